// CumSum; docs/kernels/scan-reduce.md describes the regimes.
#include "cuda_kernels/lines/scan.h"

#include <algorithm>

#include "cuda_kernels/lines/line_task.cuh"
#include "cuda_kernels/lines/scan_row.cuh"
#include "cuda_kernels/primitives/scan_chain.cuh"
#include "cuda_kernels/primitives/ticket_counter.cuh"

namespace winnow {
namespace {

constexpr int kThreads = LineLayout::kUsualBlockThreads;

// Fewer, since whole columns may make only a few warps for each multiprocessor.
constexpr int kColumnThreads = 128;

// A tile that waits for others should be large, but has to leave room for other blocks.
constexpr int tile_elements_per_thread(int element_bytes) { return element_bytes == 8 ? 16 : 32; }

struct Scan {
  AxisSplit lines;
  LineLayout layout;
  int32_t exclusive;
  int32_t reverse;
  int64_t is_aligned;  // Both tensors, for vector accesses.
};

// Does the job of PacksByElement, but moves a pack whole if it is aligned.
template <typename T>
class RowMemory {
 public:
  static constexpr int kSize = Pack<T>::kSize;

  __device__ RowMemory(const Scan& scan, const PlacedLine& line, const T* x, T* y)
      : row{line.group, line.length, scan.exclusive != 0, scan.reverse != 0},
        x_(x + line.first),
        y_(y + line.first),
        is_aligned_(scan.is_aligned && line.first % kSize == 0) {}

  template <int kCount>
  __device__ void load(int64_t first, int step, Pack<T> (&packs)[kCount]) const {
    const auto whole = [&](int i) {
      return bits_as<Pack<T>>(__ldg(reinterpret_cast<const uint4*>(x_ + first + i * step)));
    };
    if (are_whole(first, step, kCount)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) packs[i] = whole(i);
      return;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int64_t at = first + i * step;
      packs[i] =
          is_whole(at) ? whole(i) : gather_pack<T>(row, at, [&](int64_t j) { return x_[j]; });
    }
  }

  template <int kCount>
  __device__ void store(int64_t first, int step, const Pack<T> (&packs)[kCount]) const {
    const auto store_whole = [&](int i) {
      // nvcc would split a plain store, to share code with the other path.
      const auto words = bits_as<uint4>(packs[i]);
      asm("st.global.wb.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(y_ + first + i * step), "r"(words.x),
          "r"(words.y), "r"(words.z), "r"(words.w)
          : "memory");
    };
    if (are_whole(first, step, kCount)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) store_whole(i);
      return;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int64_t at = first + i * step;
      if (__any_sync(kAllLanes, row.holds(at) && !is_whole(at))) {
        store_by_element(at, packs[i]);
      } else if (row.holds(at)) {
        store_whole(i);
      }
    }
  }

  const ScannedRow row;

 private:
  __device__ bool is_whole(int64_t first) const {
    return is_aligned_ && first >= 0 && row.holds(first + kSize - 1);
  }

  // For the whole warp.
  __device__ bool are_whole(int64_t first, int step, int count) const {
    return __all_sync(kAllLanes, is_whole(first) && is_whole(first + (count - 1) * step));
  }

  // By way of shared memory, so that neighbouring lanes store neighbouring elements.
  __device__ void store_by_element(int64_t first, const Pack<T>& pack) const {
    __shared__ uint4 staged[kThreads];
    const int lanes = row.group.lanes();
    const int lane = threadIdx.x & (lanes - 1);
    const int place = row.reverse ? lanes - 1 - lane : lane;
    uint4* packs = staged + (threadIdx.x - lane);
    __syncwarp();
    packs[place] = bits_as<uint4>(pack);
    __syncwarp();
#pragma unroll 1
    for (int at = lane; at < lanes * kSize; at += lanes)
      if (const int64_t j = first - place * kSize + at; row.holds(j))
        y_[j] = reinterpret_cast<const T*>(packs)[at];
  }

  const T* x_;
  T* y_;
  bool is_aligned_;
};

template <typename T>
__global__ void __launch_bounds__(kThreads, 3)
    cumsum_rows(Scan scan, const T* __restrict__ x, T* __restrict__ y, Run run) {
  const ActualLines rows({scan.lines.outer, scan.lines.length, 1}, {scan.layout.threads}, run);
  for (int64_t bundle = blockIdx.x; rows.has_bundle(bundle); bundle += gridDim.x) {
    const RowMemory<T> memory(scan, rows.line_in(bundle), x, y);
    scan_row<T>(memory.row, memory);
  }
}

// A RowMemory for a forward scan of one tile, in a row that is aligned and made of whole packs.
template <typename T>
struct WholePacks {
  const T* x;
  T* y;
  uint32_t last;  // Where the last pack starts.
  uint32_t end;   // Of what is stored: 0 in a group that has no row of its own.

  // Past the row, its last pack stands in. That reaches only sums which are not stored.
  template <int kCount>
  __device__ void load(uint32_t first, int step, Pack<T> (&packs)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      packs[i] = bits_as<Pack<T>>(
          __ldg(reinterpret_cast<const uint4*>(x + ::min(first + i * step, last))));
  }

  template <int kCount>
  __device__ void store(uint32_t first, int step, const Pack<T> (&packs)[kCount]) const {
    T* const to = y + first;
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      if (first + i * step < end)
        *reinterpret_cast<uint4*>(to + i * step) = bits_as<uint4>(packs[i]);
  }
};

struct PlainRows {
  uint32_t count;
  uint32_t length;
};

// The usual case of cumsum_rows, with the same bits in half the instructions: an inclusive, forward
// scan of known, aligned rows that have a warp or more each, and are one tile long.
template <typename T, int kRowThreads>
__global__ void __launch_bounds__(kThreads, 4)
    cumsum_plain_rows(PlainRows rows, const T* __restrict__ x, T* __restrict__ y) {
  // Find the group's row.
  const ScannedRow row{{kRowThreads}, rows.length, /*exclusive=*/false, /*reverse=*/false};
  const uint32_t index = blockIdx.x * (kThreads / kRowThreads) + threadIdx.x / kRowThreads;
  const uint64_t first = uint64_t{::min(index, rows.count - 1)} * rows.length;
  const WholePacks<T> packs{x + first, y + first, rows.length - Pack<T>::kSize,
                            index < rows.count ? rows.length : 0};

  // Load the row, sum within it, and store it.
  RowTile<T, kWholeRowRounds, /*kKeepsWidened=*/true> tile(row, 0, packs);
  tile.prepare(row);
  tile.finish(row, 0, empty_sum<ScanSum<T>>(), packs);
}

// One element in the place of a Pack.
template <typename T>
struct Single {
  static constexpr int kSize = 1;

  T value;

  __device__ T get(int /*i*/) const { return value; }
  __device__ void set(int /*i*/, T new_value) { value = new_value; }
};

// Each thread sums one `Unit` of neighbouring columns, in serial order.
template <typename T, typename Unit>
__global__ void __launch_bounds__(kColumnThreads, 4)
    cumsum_columns(Scan scan, const Unit* __restrict__ x, Unit* __restrict__ y, Run run) {
  constexpr int kLoadsInFlight = 8;
  const int64_t length = run.size(scan.lines.length);
  const int64_t width = run.size(scan.lines.inner) / Unit::kSize;
  const int64_t count = run.size(scan.lines.outer) * width;
  const int64_t step = scan.reverse ? -width : width;
  for (int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; index < count;
       index += int64_t{gridDim.x} * blockDim.x) {
    int64_t at = index + (index / width + (scan.reverse ? 1 : 0)) * (length - 1) * width;
    ScanSum<T> sums[Unit::kSize];
    for (auto& sum : sums) sum = scan_start<ScanSum<T>>(scan.exclusive);
#pragma unroll 1
    for (int64_t left = length; left > 0; left -= kLoadsInFlight, at += kLoadsInFlight * step) {
      // Load a few rows together, and then sum and store each.
      Unit units[kLoadsInFlight] = {};
#pragma unroll
      for (int j = 0; j < kLoadsInFlight; ++j)
        if (j < left) units[j] = x[at + j * step];
#pragma unroll
      for (int j = 0; j < kLoadsInFlight; ++j) {
#pragma unroll
        for (int i = 0; i < Unit::kSize; ++i)
          units[j].set(i, scan_step<T>(sums[i], units[j].get(i), scan.exclusive));
        if (j < left) y[at + j * step] = units[j];
      }
    }
  }
}

// The two kinds of tile for cumsum_tiles. Each loads its elements when it is made.
template <typename T>
class LongRowTile {
 public:
  __device__ static ActualLines lines(const Scan& scan, const Run& run) {
    return {{scan.lines.outer, scan.lines.length, 1}, {kThreads}, run};
  }

  __device__ LongRowTile(const Scan& scan, const PlacedLine& line, int64_t index, const T* x, T* y)
      : memory_(scan, line, x, y), index_(index), tile_(memory_.row, index, memory_) {}

  __device__ ScanSum<T> prepare() { return tile_.prepare(memory_.row); }
  __device__ void finish(ScanSum<T> carry) { tile_.finish(memory_.row, index_, carry, memory_); }

 private:
  RowMemory<T> memory_;
  int64_t index_;
  RowTile<T, tile_elements_per_thread(sizeof(T)) / Pack<T>::kSize> tile_;
};

template <typename T>
class ColumnTile {
 public:
  __device__ static ActualLines lines(const Scan& scan, const Run& run) {
    return {scan.lines, scan.layout, run};
  }

  __device__ ColumnTile(const Scan& scan, const PlacedLine& line, int64_t index, const T* x, T* y)
      : group_(line.group),
        exclusive_(scan.exclusive != 0),
        step_(scan.reverse ? -line.stride : line.stride) {
    const int64_t begin = (index * group_.threads + group_.rank()) * kCount;
    const int64_t first = line.offset(scan.reverse ? line.length - 1 - begin : begin);
    count_ = group_.idle ? 0 : ::min(line.length - begin, int64_t{kCount});
    y_ = y + first;
    x += first;
#pragma unroll
    for (int i = 0; i < kCount; ++i, x += step_)
      values_[i] = Sum(i < count_ ? *x : T(empty_sum<Sum>()));
  }

  __device__ ScanSum<T> prepare() {
    Sum own = empty_sum<Sum>();
#pragma unroll
    for (const Sum value : values_) own += value;
    const Prefix<Sum> prefix = group_.scan(own);
    before_ = prefix.before;
    return prefix.total;
  }

  __device__ void finish(ScanSum<T> carry) {
    Sum sum = carry + before_;
#pragma unroll
    for (int i = 0; i < kCount; ++i, y_ += step_) {
      if (i >= count_) return;
      *y_ = scan_step<T>(sum, values_[i], exclusive_);
    }
  }

 private:
  using Sum = ScanSum<T>;
  static constexpr int kCount = tile_elements_per_thread(sizeof(T));

  LineGroup group_;
  bool exclusive_;
  int64_t step_;
  int count_;
  T* y_;
  Sum values_[kCount];
  Sum before_;
};

// A block takes one tile of each line in a bundle. Bundles vary fastest, so that the tiles it
// waits for started as long ago as can be. Lines of one tile need none of the last three pointers.
template <typename T, typename Tile>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 8 ? 2 : 3)
    cumsum_tiles(Scan scan, uint32_t bundles, const T* __restrict__ x, T* __restrict__ y,
                 TicketCounter* tickets, TileSlot<ScanSum<T>>* slots, ArrivalCounter* departures,
                 Run run) {
  using Sum = ScanSum<T>;
  // Take the next tile.
  const ActualLines lines = Tile::lines(scan, run);
  const int64_t most_tiles = scan.layout.segments;
  const uint32_t turn = most_tiles > 1 ? tickets->take(gridDim.x) : blockIdx.x;
  const uint32_t index = turn / bundles;
  const uint32_t bundle = turn - index * bundles;
  const int tile_bits = LineGroup::log2(scan.layout.threads * tile_elements_per_thread(sizeof(T)));
  const uint32_t tiles = ((lines.length() - 1) >> tile_bits) + 1;
  if (!lines.has_bundle(bundle) || index >= tiles) return;

  // Load it, and sum within it.
  const PlacedLine line = lines.line_in(bundle);
  Tile tile(scan, line, index, x, y);
  const Sum total = tile.prepare();

  // Look back for the sum of the tiles before it.
  const TileChain<Sum> chain(line.group, slots + bundle * most_tiles * line.group.per_block());
  Sum carry = scan_start<Sum>(scan.exclusive);
  if (most_tiles > 1) {
    chain.publish(index, total);
    carry += chain.sum_before(index);
  }

  // Store it, and leave the scratch zeroed.
  tile.finish(carry);
  if (most_tiles > 1) chain.leave(index, tiles, departures + bundle * chain_counters(most_tiles));
}

template <typename T, typename Tile>
void launch_tiles(const Scan& scan, DeviceRef x, DeviceRef y, Recorder& recorder) {
  const int64_t bundles = bundle_capacity(scan.lines, scan.layout), tiles = scan.layout.segments;
  DeviceRef tickets, slots, departures;
  if (tiles > 1) {
    const int64_t lines = bundles * (kThreads / scan.layout.threads);
    tickets = recorder.zeroed_scratch(sizeof(TicketCounter));
    slots = recorder.zeroed_scratch(lines * tiles * sizeof(TileSlot<ScanSum<T>>));
    departures = recorder.zeroed_scratch(bundles * chain_counters(tiles) * sizeof(ArrivalCounter));
  }
  recorder.launch(tiles > 1 ? "cumsum_single_pass" : "cumsum_column_tiles", cumsum_tiles<T, Tile>,
                  {bundles * tiles, kThreads}, scan, bundles, x, y, tickets, slots, departures,
                  recorder.run());
}

template <typename T>
void launch_columns(const Scan& scan, DeviceRef x, DeviceRef y, Recorder& recorder) {
  constexpr int64_t kMaxBlocks = 1 << 15;
  const auto launch = [&]<typename Unit>() {
    const int64_t blocks = ceil_div(line_capacity(scan.lines) / Unit::kSize, kColumnThreads);
    recorder.launch("cumsum_columns", cumsum_columns<T, Unit>,
                    {std::min(blocks, kMaxBlocks), kColumnThreads}, scan, x, y, recorder.run());
  };
  const Dim& inner = scan.lines.inner;
  if (scan.is_aligned && inner.is_known() && inner.value() % Pack<T>::kSize == 0) {
    launch.template operator()<Pack<T>>();
  } else {
    launch.template operator()<Single<T>>();
  }
}

template <typename T>
bool has_plain_rows(const Scan& scan, const Recorder& recorder) {
  const AxisSplit& rows = scan.lines;
  return scan.is_aligned && !scan.exclusive && !scan.reverse && scan.layout.threads >= kWarpSize &&
         rows.outer.is_known() && rows.length.is_known() &&
         rows.length.value() % Pack<T>::kSize == 0 &&
         rows.length.value() <= scan.layout.threads * kWholeRowRounds * Pack<T>::kSize &&
         recorder.fits_32_bits(rows.outer.value());
}

template <typename T>
void launch(const Scan& scan, DeviceRef x, DeviceRef y, Recorder& recorder) {
  const LineLayout& layout = scan.layout;
  if (layout.has_whole_rows() && has_plain_rows<T>(scan, recorder)) {
    const PlainRows rows{static_cast<uint32_t>(scan.lines.outer.value()),
                         static_cast<uint32_t>(scan.lines.length.value())};
    const auto kernel = layout.threads == 32    ? cumsum_plain_rows<T, 32>
                        : layout.threads == 64  ? cumsum_plain_rows<T, 64>
                        : layout.threads == 128 ? cumsum_plain_rows<T, 128>
                                                : cumsum_plain_rows<T, kThreads>;
    recorder.launch("cumsum_rows", kernel, {bundle_capacity(scan.lines, layout), kThreads}, rows, x,
                    y);
  } else if (layout.has_whole_rows()) {
    recorder.launch("cumsum_rows", cumsum_rows<T>, line_grid(scan.lines, layout), scan, x, y,
                    recorder.run());
  } else if (layout.stride == 1) {
    launch_tiles<T, LongRowTile<T>>(scan, x, y, recorder);
  } else if (layout.threads == 1) {
    launch_columns<T>(scan, x, y, recorder);
  } else {
    launch_tiles<T, ColumnTile<T>>(scan, x, y, recorder);
  }
}

LineLayout whole_row_layout(const AxisSplit& rows, int element_bytes) {
  const int per_pack = kVectorBytes / element_bytes, per_thread = kWholeRowRounds * per_pack;
  LineLayout layout = layout_lines(rows, per_thread, kThreads);
  // Where rows are whole packs, two threads fill a sector, and more would leave rounds idle.
  const int64_t length = rows.length.capacity();
  while (length % per_pack == 0 && layout.threads > 2 && layout.threads / 2 * per_thread >= length)
    layout.threads /= 2;
  return layout;
}

}  // namespace

LineLayout cumsum_layout(const ScanPlan& plan, const Recorder& recorder) {
  const int element_bytes = dtype_size(plan.type);
  const int per_thread = tile_elements_per_thread(element_bytes);
  const int64_t length = plan.lines.length.capacity();
  const int64_t lines = line_capacity(plan.lines);

  LineLayout layout{kThreads};
  if (provably_equal(plan.lines.inner, 1)) {
    if (length <= recorder.tuning("cumsum_short_row") ||
        lines >= recorder.tuning("cumsum_many_rows"))
      return whole_row_layout(plan.lines, element_bytes);
  } else {
    layout = layout_lines(plan.lines, per_thread, kThreads);
    if (length <= recorder.tuning("cumsum_short_column") ||
        lines >= recorder.tuning("cumsum_many_columns_bytes") / element_bytes)
      return {.threads = 1, .stride = kWarpSize};
  }
  layout.segments = ceil_div(length, int64_t{layout.threads} * per_thread);
  return layout;
}

void launch_cumsum(const ScanPlan& plan, DeviceRef x, DeviceRef y, Recorder& recorder) {
  if (line_capacity(plan.lines) == 0 || plan.lines.length.capacity() == 0) return;
  const Scan scan{plan.lines, cumsum_layout(plan, recorder), plan.exclusive, plan.reverse,
                  std::min(x.alignment(), y.alignment()) == kVectorBytes};
  dispatch(WrappingSumTypes{}, wrapping_sum_type(plan.type),
           [&]<typename T>() { launch<T>(scan, x, y, recorder); });
}

}  // namespace winnow
