// Stream compaction in two steps. The output's pitch is the count, so nothing can be written until
// all of the input is seen. It is read once, into one bit for each element, and the bits are then
// expanded into indices.
#include "cuda_kernels/select/nonzero.h"

#include <algorithm>

#include "core/dispatch.h"
#include "cuda_kernels/primitives/arrival_counter.cuh"
#include "cuda_kernels/primitives/divisor.h"
#include "cuda_kernels/primitives/line_group.cuh"

namespace winnow {
namespace {

constexpr int kMarksPerWord = 32;
constexpr int kOneBlockThreads = 1024;
constexpr int kOneBlockMaxWords = 4 * kOneBlockThreads;
constexpr int kTileThreads = 256;  // A tile is one word of marks for each thread.
constexpr int kTileElements = kTileThreads * kMarksPerWord;

struct Input {
  int32_t rank;
  int32_t is_aligned;   // For vector loads.
  uint64_t value_bits;  // Those that a zero has clear: all but a float's sign.
  Dim extents[kMaxNonZeroRank];

  __device__ int64_t size(const Run& run) const {
    int64_t elements = 1;
#pragma unroll
    for (int axis = 0; axis < kMaxNonZeroRank; ++axis)
      if (axis < rank) elements *= run.size(extents[axis]);
    return elements;
  }
};

template <typename Element>
__device__ bool is_nonzero(Element element, uint64_t value_bits) {
  return (element & Element(value_bits)) != 0;
}

__device__ bool is_nonzero(Bytes16 element, uint64_t value_bits) {
  return is_nonzero(element.low | element.high, value_bits);
}

template <typename Element>
struct alignas(kVectorBytes) Vector {
  static constexpr int kSize = kVectorBytes / sizeof(Element);
  Element at[kSize];
};

// Fills a word of `marks` for each 32 of the `size` elements. The whole block calls it.
template <typename Element>
__device__ void mark(const Input& input, const Element* __restrict__ x, int size, uint32_t* marks) {
  constexpr int kSize = Vector<Element>::kSize;
  constexpr int kLoadsInFlight = 2;
  const int step = blockDim.x * kSize;
  for (int start = 0; start < size; start += kLoadsInFlight * step) {
    const auto first_of = [&](int load) { return start + load * step + int(threadIdx.x) * kSize; };
    const auto is_vector = [&](int first) { return input.is_aligned && first + kSize <= size; };
    uint4 loaded[kLoadsInFlight] = {};
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load)
      if (is_vector(first_of(load)))
        loaded[load] = *reinterpret_cast<const uint4*>(x + first_of(load));

#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      const int first = first_of(load);
      const auto vector = bits_as<Vector<Element>>(loaded[load]);
      uint32_t word = 0;
#pragma unroll
      for (int i = 0; i < kSize; ++i) word |= is_nonzero(vector.at[i], input.value_bits) << i;
      if (!is_vector(first))
        for (int i = 0; i < ::min(kSize, size - first); ++i)
          word |= is_nonzero(x[first + i], input.value_bits) << i;

      word <<= first % kMarksPerWord;
#pragma unroll
      for (int distance = 1; distance < kMarksPerWord / kSize; distance *= 2)
        word |= __shfl_xor_sync(kAllLanes, word, distance);
      if (first % kMarksPerWord == 0 && first < size) marks[first / kMarksPerWord] = word;
    }
  }
  __syncthreads();
}

// Writes the columns of the output. The whole block makes one and calls it.
template <typename Index>
class IndexWriter {
 public:
  __device__ IndexWriter(const Input& input, const Run& run, int64_t* indices, int64_t count)
      : rank_(input.rank), indices_(indices), count_(count) {
    // Raw storage, since shared variables cannot have constructors.
    __shared__ Index storage[kMaxNonZeroRank * sizeof(Divisor<Index>) / sizeof(Index)];
    extents_ = reinterpret_cast<Divisor<Index>*>(storage);
    Dim extent = 1;
#pragma unroll
    for (int axis = 1; axis < kMaxNonZeroRank; ++axis)
      if (axis == threadIdx.x) extent = input.extents[axis];
    if (threadIdx.x < rank_) extents_[threadIdx.x] = Divisor<Index>(run.size(extent));
  }

  // Each thread brings one word, which together mark the elements from `first` on. Writes their
  // indices from `column` on, and returns how many there are.
  __device__ int expand(uint32_t word, Index first, int words, int64_t column) const {
    __shared__ uint2 words_and_ranks[kOneBlockThreads];
    __syncthreads();
    const Prefix<uint32_t> ranks = LineGroup{int(blockDim.x)}.scan<uint32_t>(__popc(word));
    words_and_ranks[threadIdx.x] = {word, ranks.before};
    __syncthreads();
    if (ranks.total == 0) return 0;

    const uint32_t bit = 1u << threadIdx.x % kMarksPerWord;
    for (int at = threadIdx.x; at < words * kMarksPerWord; at += blockDim.x) {
      const auto [marks, rank] = words_and_ranks[at / kMarksPerWord];
      if ((marks & bit) != 0) write(first + at, column + rank + __popc(marks & (bit - 1)));
    }
    return ranks.total;
  }

 private:
  __device__ void write(Index element, int64_t column) const {
#pragma unroll 1
    for (int axis = rank_ - 1; axis > 0; --axis) {
      const Index quotient = extents_[axis].quotient(element);
      indices_[axis * count_ + column] = element - quotient * extents_[axis].divisor;
      element = quotient;
    }
    if (rank_ > 0) indices_[column] = element;
  }

  int rank_;
  Divisor<Index>* extents_;
  int64_t* indices_;
  int64_t count_;
};

template <typename Element>
__global__ void __launch_bounds__(kOneBlockThreads, 1)
    nonzero_one_block(Input input, const Element* x, Dim count, int64_t* indices, Run run) {
  __shared__ uint32_t marks[kOneBlockMaxWords];
  const int size = input.size(run);
  const int words = ceil_div(size, kMarksPerWord);

  // Turn the elements into bits, and count them.
  mark(input, x, size, marks);
  uint32_t found = 0;
  for (int word = threadIdx.x; word < words; word += blockDim.x) found += __popc(marks[word]);
  found = LineGroup{int(blockDim.x)}.sum(found);
  if (threadIdx.x == 0) run.set_count(count, found);

  // Expand the bits into indices.
  const IndexWriter<uint32_t> writer(input, run, indices, found);
  for (int first = 0, column = 0; first < words; first += blockDim.x) {
    const int word = first + threadIdx.x;
    column += writer.expand(word < words ? marks[word] : 0, first * kMarksPerWord,
                            ::min(words - first, int(blockDim.x)), column);
  }
}

// Replaces each count with the sum of those before it, and returns the sum of all.
__device__ uint64_t scan_in_place(uint64_t* counts, int64_t size) {
  const int64_t share = ceil_div(size, kTileThreads);
  const int64_t begin = threadIdx.x * share;
  const int64_t end = ::min(begin + share, size);
  uint64_t own = 0;
  for (int64_t at = begin; at < end; ++at) own += counts[at];
  auto [before, total] = LineGroup{kTileThreads}.scan(own);
  for (int64_t at = begin; at < end; ++at) {
    const uint64_t tile_count = counts[at];
    counts[at] = before;
    before += tile_count;
  }
  return total;
}

template <typename Element>
__global__ void __launch_bounds__(kTileThreads)
    nonzero_mark(Input input, const Element* x, uint32_t* marks, uint64_t* tile_columns,
                 ArrivalCounter* arrivals, Dim count, Run run) {
  __shared__ uint32_t tile_marks[kTileThreads];
  const int64_t size = input.size(run);
  const int64_t tiles = ceil_div(size, kTileElements);

  // Turn each tile's elements into bits, and count them.
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int tile_size = ::min(size - tile * kTileElements, int64_t{kTileElements});
    mark(input, x + tile * kTileElements, tile_size, tile_marks);
    const uint32_t word = threadIdx.x * kMarksPerWord < tile_size ? tile_marks[threadIdx.x] : 0;
    marks[tile * kTileThreads + threadIdx.x] = word;
    const uint32_t found = LineGroup{kTileThreads}.sum<uint32_t>(__popc(word));
    if (threadIdx.x == 0) tile_columns[tile] = found;
  }

  // The last block to finish scans the counts, for each tile's first column.
  if (!arrivals->block_is_last(gridDim.x)) return;
  const uint64_t found = scan_in_place(tile_columns, tiles);
  if (threadIdx.x == 0) run.set_count(count, found);
}

template <typename Index>
__global__ void __launch_bounds__(kTileThreads)
    nonzero_expand(Input input, const uint32_t* marks, const uint64_t* tile_columns, Dim count,
                   int64_t* indices, Run run) {
  const int64_t tiles = ceil_div(input.size(run), kTileElements);
  const IndexWriter<Index> writer(input, run, indices, run.size(count));
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x)
    writer.expand(marks[tile * kTileThreads + threadIdx.x], tile * kTileElements, kTileThreads,
                  tile_columns[tile]);
}

uint64_t value_bits(DType type) {
  if (type == DType::kComplex64) return 0x7fffffff7fffffff;
  if (type == DType::kComplex128) return ~uint64_t{0} >> 1;
  return is_floating(type) ? ~(uint64_t{1} << (dtype_bits(type) - 1)) : ~uint64_t{0};
}

template <typename Element>
void launch(const Input& input, DeviceRef x, const Dim& count, DeviceRef indices,
            Recorder& recorder) {
  const int64_t size = count.capacity();
  if (size <= std::min<int64_t>(recorder.tuning("nonzero_one_block_elements"),
                                kOneBlockMaxWords * kMarksPerWord)) {
    const int threads = size <= kTileElements / 2 ? kTileThreads : kOneBlockThreads;
    return recorder.launch("nonzero_one_block", nonzero_one_block<Element>, {1, threads}, input, x,
                           count, indices, recorder.run());
  }

  constexpr int kBlocksPerMultiprocessor = 32;
  const int64_t tiles = ceil_div(size, kTileElements);
  const Grid grid{
      std::min<int64_t>(tiles, recorder.device().multiprocessors * kBlocksPerMultiprocessor),
      kTileThreads};
  const DeviceRef marks = recorder.scratch(tiles * kTileThreads * sizeof(uint32_t));
  const DeviceRef tile_columns = recorder.scratch(tiles * sizeof(uint64_t));
  recorder.launch("nonzero_mark", nonzero_mark<Element>, grid, input, x, marks, tile_columns,
                  recorder.zeroed_scratch(sizeof(ArrivalCounter)), count, recorder.run());
  recorder.launch("nonzero_expand",
                  recorder.fits_32_bits(size) ? nonzero_expand<uint32_t> : nonzero_expand<uint64_t>,
                  grid, input, marks, tile_columns, count, indices, recorder.run());
}

}  // namespace

void launch_nonzero(const DeviceTensor& x, const Dim& count, DeviceRef indices,
                    Recorder& recorder) {
  if (count.capacity() == 0) return;
  Input input{.rank = static_cast<int32_t>(x.shape.size()),
              .is_aligned = x.data.alignment() == kVectorBytes,
              .value_bits = value_bits(x.type)};
  std::copy(x.shape.begin(), x.shape.end(), input.extents);
  dispatch_storage(x.type, [&]<typename Element>() {
    if constexpr (std::is_trivial_v<Element>)
      launch<Element>(input, x.data, count, indices, recorder);
  });
}

}  // namespace winnow
