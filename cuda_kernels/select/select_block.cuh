// How one block finds the k best of any number of entries, reading each of them once. As in
// BlockSelect (Johnson, Douze and Jegou, "Billion-scale similarity search with GPUs", 2017), most
// entries meet only a running bound. NVRTC compiles this too.
#pragma once

#include "cuda_kernels/select/select_entry.cuh"

namespace winnow {

// The state of a radix selection (Alabi et al., "Fast k-selection algorithms for graphics
// processing units", 2012): the k-th entry lies in [low, high()]. The whole block keeps a copy, and
// each of its threads owns four bins of the histogram.
template <typename Key>
struct RadixRange {
  using Entry = EntryOf<Key>;
  static constexpr int kEntryBits = 8 * sizeof(Entry);

  Entry low = 0;
  int32_t open_bits = kEntryBits;  // The low bits, in which the range's entries may differ.
  uint32_t before = 0;             // How many entries lie below the range.
  uint32_t through = ~0u;          // And how many up to its end.

  __device__ Entry high() const {
    return open_bits == 0 ? low : low | kNoEntry<Entry> >> (kEntryBits - open_bits);
  }

  __device__ static void clear(uint4* histogram) {
    histogram[threadIdx.x] = {};
    __syncthreads();
  }

  // For an entry in the range.
  __device__ void count(Entry entry, uint4* histogram) const {
    const uint32_t digit = uint32_t(entry >> digit_shift()) & (4 * blockDim.x - 1);
    atomicAdd(reinterpret_cast<uint32_t*>(histogram) + digit, 1);
  }

  // Shrinks the range to the bin of the k-th entry, given this thread's bins.
  __device__ void narrow(uint4 bins, uint32_t k, const EntryFormat<Key>& format) {
    __shared__ uint3 chosen;
    const uint32_t sizes[] = {bins.x, bins.y, bins.z, bins.w};
    uint32_t sum = before + whole_block().scan(bins.x + bins.y + bins.z + bins.w).before;
#pragma unroll
    for (int bin = 0; bin < 4; sum += sizes[bin++])
      if (sum < k && k <= sum + sizes[bin]) chosen = {4 * threadIdx.x + bin, sum, sum + sizes[bin]};
    __syncthreads();
    open_bits = digit_shift();
    low |= Entry{chosen.x} << open_bits;
    before = chosen.y;
    through = chosen.z;
    // Skip the zeros between the key and the index.
    if (open_bits <= kEntryBits - 8 * format.element_bytes)
      open_bits = ::min(open_bits, format.index_bits);
  }

 private:
  __device__ int digit_shift() const {
    return ::max(open_bits - LineGroup::log2(4 * blockDim.x), 0);
  }
};

// Entries that pass a running bound queue in shared memory. When the queue overflows, a radix
// selection thins it out and lowers the bound. The whole block makes one and makes every call.
template <typename Key>
class BlockSelector {
 public:
  using Entry = EntryOf<Key>;

  // `capacity` is more than `k`, unless no more entries than that will come. `histogram` has an
  // element for each thread. Entries above `bound` are ignored.
  __device__ BlockSelector(const EntryFormat<Key>& format, int k, Entry* queue, int capacity,
                           uint4* histogram, Entry bound = kNoEntry<Entry> - 1)
      : format_(format),
        k_(k),
        queue_(queue),
        capacity_(capacity),
        histogram_(histogram),
        bound_(bound) {
    clear();
  }

  // Empties the queue, but keeps the bound.
  __device__ void clear() {
    __syncthreads();
    if (threadIdx.x == 0) size() = 0;
  }

  // Says that at least k entries are no greater than the greatest of the threads' `entry`.
  __device__ void bound_by_greatest(Entry entry) {
    struct Words {  // A group's shared states are aligned to only 8 bytes.
      uint64_t at[sizeof(Entry) / sizeof(uint64_t)];
    };
    const auto merge = [](Words a, Words b) {
      return bits_as<Words>(greater(bits_as<Entry>(a), bits_as<Entry>(b)));
    };
    bound_ = lesser(bound_, bits_as<Entry>(whole_block().all_reduce(bits_as<Words>(entry), merge)));
  }

  // Takes the tile's entries from `floor` up. Returns whether any in the block passed the bound.
  template <typename Tile>
  __device__ bool offer(const Tile& tile, Entry floor = 0) {
    uint32_t pending = entries_within(tile, floor, bound_);
    const int busy_threads = __syncthreads_count(pending != 0);
    if (busy_threads == 0) return false;
    if (4 * busy_threads > 3 * blockDim.x && 2 * k_ <= blockDim.x) {
      bound_by_thread_minima(tile, pending);
      pending &= entries_within(tile, Entry{0}, bound_);
    }
    // While the queue overflows, thin it out and try the rest against the lower bound.
    while (__syncthreads_or((pending = enqueue(tile, pending)) != 0) != 0) {
      thin_out(capacity_, k_ + (capacity_ - k_) / 8);
      pending &= entries_within(tile, Entry{0}, bound_);
    }
    return true;
  }

  // Leaves the k best, or all if there are fewer, in order at the front of the queue, and returns
  // their number.
  __device__ int finish() {
    __syncthreads();
    const int worth_sorting = ::max(k_ + k_ / 4, ::max(2 * kLanes, int(blockDim.x) / 2));
    if (size() > worth_sorting) thin_out(size(), worth_sorting);
    sort_in_block(queue_, size());
    return ::min(size(), k_);
  }

 private:
  __device__ static int& size() {
    __shared__ int entries;
    return entries;
  }

  // A cheap bound on the k-th best entry. Each warp finds its ceil(k / warps)-th best, so at least
  // k entries are no worse than the worst of those. On shuffled data only about 3 k entries pass.
  template <typename Tile>
  __device__ void bound_by_thread_minima(const Tile& tile, uint32_t pending) {
    Entry least[] = {kNoEntry<Entry>};
#pragma unroll
    for (int i = 0; i < Tile::kSize; ++i)
      if ((pending >> i & 1) != 0) least[0] = lesser(least[0], tile[i]);
    sort_lanes(least);
    const int last_lane = (k_ - 1) >> LineGroup::log2(blockDim.x / kLanes);
    bound_by_greatest(lane_id() == last_lane ? least[0] : 0);
  }

  // Returns the entries that found no room.
  template <typename Tile>
  __device__ uint32_t enqueue(const Tile& tile, uint32_t pending) {
    if (pending == 0) return 0;
    int slot = atomicAdd(&size(), __popc(pending));
#pragma unroll
    for (int i = 0; i < Tile::kSize; ++i) {
      if ((pending >> i & 1) == 0 || slot >= capacity_) continue;
      queue_[slot++] = tile[i];
      pending ^= 1 << i;
    }
    return pending;
  }

  // Cuts the `count` queued entries down to at most `most`, which is at least k.
  __device__ void thin_out(int count, int most) {
    // Narrow a range around the k-th entry, a histogram at a time.
    RadixRange<Key> range;
    while (range.through > most) {
      range.clear(histogram_);
      const Entry high = range.high();
#pragma unroll 2
      for (int slot = threadIdx.x; slot < count; slot += blockDim.x)
        if (const Entry entry = queue_[slot]; range.low <= entry && entry <= high)
          range.count(entry, histogram_);
      __syncthreads();
      range.narrow(histogram_[threadIdx.x], k_, format_);
    }
    bound_ = lesser(bound_, range.high());

    // Compact the queue in place: an entry only moves to a slot that has been read.
    if (threadIdx.x == 0) size() = 0;
    for (int first = 0; first < count; first += blockDim.x) {
      const int slot = first + threadIdx.x;
      const Entry entry = slot < count ? queue_[slot] : kNoEntry<Entry>;
      __syncthreads();
      if (entry <= bound_) queue_[atomicAdd(&size(), 1)] = entry;
    }
    __syncthreads();
  }

  const EntryFormat<Key>& format_;
  int k_;
  Entry* queue_;
  int capacity_;
  uint4* histogram_;
  Entry bound_;
};

}  // namespace winnow
