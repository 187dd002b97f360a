// Cuts the plane into tiles that hold about equally many of a list's boxes: first into columns, and
// then each column into rows, as in Sort-Tile-Recursive packing (Leutenegger, Lopez and Edgington,
// 1997). The cuts come from a sample. Poor cuts cost time, but never change a result.
#pragma once

#include <cfloat>
#include <cmath>

#include "cuda_kernels/primitives/partition_point.cuh"
#include "cuda_kernels/select/nms_lists.cuh"

namespace winnow::nms {

inline constexpr int kMaxTiles = kThreads;
inline constexpr int kMaxSamples = 4096;

// A tile sees the boxes that reach into it or its margin. These say more of one such box.
enum Placement : uint32_t {
  kEnclosed = 1,  // The tile also sees every box that touches this one.
  kAtHome = 2,    // Its centre lies in the tile. Each box is at home in exactly one.
};
inline constexpr int kPlacementBits = 2;

// In [low, high], even where those are infinite.
inline __device__ float middle(float low, float high) {
  return fminf(fmaxf(low / 2 + high / 2, low), high);
}

// The cells along one axis. Each reaches from its start to the next one's.
struct Cells {
  const float* starts;  // The first is -infinity.
  uint32_t count;
  float margin;  // Finite.

  // Calls `visit(cell, placement)` for each cell that sees [low, high]. An interval that touches
  // this one ends above `low` and begins below `high`, and rounding keeps that order. So a cell
  // that would see even those two points sees every such interval.
  template <typename Visit>
  __device__ void for_each_seeing(float low, float high, const Visit& visit) const {
    const float centre = middle(low, high);
    uint32_t cell =
        partition_point(count - 1, [&](uint32_t i) { return starts[i + 1] <= low - margin; });
    for (; cell < count && starts[cell] <= high + margin; ++cell) {
      const auto ends_above = [&](float x) { return cell == count - 1 || x < starts[cell + 1]; };
      const bool is_enclosed = starts[cell] <= low + margin && ends_above(high - margin);
      const bool is_at_home = starts[cell] <= centre && ends_above(centre);
      visit(cell, (is_enclosed ? kEnclosed : 0) | (is_at_home ? kAtHome : 0));
    }
  }
};

struct TileGrid {
  uint32_t columns;
  uint32_t rows;  // In each column.
  float x_margin;
  float y_margin;
};

struct alignas(uint4) Tiling {
  TileGrid grid;
  float lefts[kMaxTiles];  // Of the columns.
  float tops[kMaxTiles];   // Of the tiles, which are numbered column by column.

  // The whole block calls it.
  __device__ void copy_from(const Tiling& other) {
    if (threadIdx.x == 0) grid = other.grid;
    __syncthreads();
    if (threadIdx.x < grid.columns) lefts[threadIdx.x] = other.lefts[threadIdx.x];
    if (threadIdx.x < grid.columns * grid.rows) tops[threadIdx.x] = other.tops[threadIdx.x];
    __syncthreads();
  }

  // Calls `visit(tile, placement)` for each tile that sees a box, which is not empty.
  template <typename Visit>
  __device__ void for_each_tile_seeing(const Box& box, const Visit& visit) const {
    const Cells columns{lefts, grid.columns, grid.x_margin};
    columns.for_each_seeing(box.left, box.right, [&](uint32_t column, uint32_t across) {
      const Cells rows{tops + column * grid.rows, grid.rows, grid.y_margin};
      rows.for_each_seeing(box.top, box.bottom, [&](uint32_t row, uint32_t down) {
        visit(column * grid.rows + row, across & down);
      });
    });
  }
};

// Some of a list's boxes, in shared memory. The whole block makes each call.
class BoxSample {
 public:
  // Takes the candidate at a scattered place among each `stride` boxes, unless it is empty, and
  // returns how many it has taken.
  __device__ uint32_t draw(const List& list, const StoredBoxes& boxes,
                           const Scores<StoredScores>& scores, uint32_t stride) {
    constexpr uint32_t kGoldenRatio = 0x9e3779b9;
    uint32_t count = 0;
    for (uint32_t first = 0; first * stride < list.length; first += kThreads) {
      const uint32_t i = first + threadIdx.x;
      const uint32_t index =
          ::min(i * stride + __umulhi(i * kGoldenRatio, stride), list.length - 1);
      Box box = empty_box();
      bool is_taken = i * stride < list.length;
      if (is_taken) {
        box = list.box(boxes, index);
        is_taken = scores.is_candidate(scores.reader.entry(index)) & !is_empty(box);
      }
      const Prefix<uint32_t> places = whole_block().scan<uint32_t>(is_taken);
      if (is_taken) {
        centres_[count + places.before] =
            make_entry(key(middle(box.left, box.right)), key(middle(box.top, box.bottom)));
        indices_[count + places.before] = index;
      }
      count += places.total;
    }
    __syncthreads();
    return count;
  }

  // Makes up to `tiles` tiles, which are no more than the `count` samples.
  __device__ void cut(const List& list, const StoredBoxes& boxes, uint32_t count, uint32_t tiles,
                      Tiling& tiling) {
    __shared__ TileGrid grid;
    if (threadIdx.x < kLanes) {
      const TileGrid chosen =
          choose_grid(list.box(boxes, indices_[lane_id() * count / kLanes]), tiles);
      if (lane_id() == 0) tiling.grid = grid = chosen;
    }

    // Sort by x, and cut into columns.
    sort_in_block(centres_, count);
    const auto column_start = [&](uint32_t column) { return column * count / grid.columns; };
    if (const uint32_t column = threadIdx.x; column < grid.columns)
      tiling.lefts[column] =
          column == 0 ? -INFINITY : number(key_of<uint32_t>(centres_[column_start(column)]));
    __syncthreads();

    // Sort each column by y, and cut it into rows.
    for (uint32_t i = threadIdx.x; i < count; i += kThreads)
      centres_[i] = make_entry(((i + 1) * grid.columns - 1) / count, centres_[i]);
    sort_in_block(centres_, count);
    if (const uint32_t tile = threadIdx.x; tile < grid.columns * grid.rows) {
      const uint32_t column = tile / grid.rows, row = tile % grid.rows;
      const uint32_t first = column_start(column), size = column_start(column + 1) - first;
      tiling.tops[tile] = row == 0 ? -INFINITY : number(centres_[first + row * size / grid.rows]);
    }
  }

 private:
  __device__ static constexpr OrderKey<uint32_t> ascending() {
    OrderKey<uint32_t> order = score_order();
    order.flip = 0;
    return order;
  }
  __device__ static uint32_t key(float number) { return ascending()(bits_as<uint32_t>(number)); }
  __device__ static float number(uint32_t key) {
    return bits_as<float>(element_with_key(ascending(), key));
  }

  // From a box for each lane. Quantiles keep a few odd boxes from mattering.
  __device__ static TileGrid choose_grid(const Box& box, uint32_t tiles) {
    enum Measure : uint8_t { kX, kY, kWidth, kHeight };
    constexpr int kLowDecile = 3, kHighDecile = kLanes - 1 - kLowDecile;
    uint32_t keys[] = {key(middle(box.left, box.right)), key(middle(box.top, box.bottom)),
                       key(box.right - box.left), key(box.bottom - box.top)};
    sort_lanes(keys);
    const auto ranked = [&](Measure measure, int rank) {
      return number(__shfl_sync(kAllLanes, keys[measure], rank));
    };
    const auto spread = [&](Measure of) {
      return ranked(of, kHighDecile) - ranked(of, kLowDecile);
    };

    // A margin takes in a large box at home on the tile's edge, and the boxes that compete with it.
    const float x_margin = fminf(ranked(kWidth, kHighDecile), FLT_MAX);
    const float y_margin = fminf(ranked(kHeight, kHighDecile), FLT_MAX);

    // Tiles should be square, as measured in margins.
    const float aspect = (spread(kX) / x_margin) / (spread(kY) / y_margin);
    const uint32_t rows = fminf(fmaxf(rintf(sqrtf(tiles / aspect)), 1), tiles);
    return {tiles / rows, tiles / (tiles / rows), x_margin, y_margin};
  }

  Entry centres_[kMaxSamples];  // The key of x, or later the column, above the key of y.
  uint32_t indices_[kMaxSamples];
};

}  // namespace winnow::nms
