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

// The middle part of a box, such that boxes which conflict have cores that meet. Along each axis,
// such boxes overlap by more than the threshold's share of either's length, so each can give up
// half of that share at both ends. It gives up a little less, to allow for rounding, and nothing
// where its area is too small or too large to round well. An empty box stays empty.
inline __device__ Box core_of(const Box& box, const NmsRule& rule) {
  const float share = 0.49f * rule.iou_threshold;
  const float x = share * (box.right - box.left), y = share * (box.bottom - box.top);
  const bool rounds_well = fminf(fminf(x, y), share * box.area()) > 1e-30f && box.area() < INFINITY;
  return rounds_well ? Box{box.left + x, box.top + y, box.right - x, box.bottom - y} : box;
}

// A tile sees the boxes whose cores reach into it or its margin. These say more of one such box.
enum Placement : uint32_t {
  kEnclosed = 1,  // The tile also sees every box that could conflict with this one.
  kAtHome = 2,    // Its centre lies in the tile. Each box is at home in exactly one.
};
inline constexpr int kPlacementBits = 2;

// In [low, high], even where those are infinite.
inline __device__ float middle(float low, float high) {
  return fminf(fmaxf(low / 2 + high / 2, low), high);
}

// The cells along one axis. Each reaches from its start to the next one's, so some are empty.
struct Cells {
  const float* starts;  // The first is -infinity.
  uint32_t count;
  float margin;  // Finite.

  // Calls `visit(cell, placement)` for each cell that sees [low, high]. An interval that meets
  // this one ends no lower than `low` and begins no higher than `high`, and rounding keeps that
  // order. So a cell that would see even those two points sees every such interval.
  template <typename Visit>
  __device__ void for_each_seeing(float low, float high, const Visit& visit) const {
    const float centre = middle(low, high);
    uint32_t cell =
        partition_point(count - 1, [&](uint32_t i) { return starts[i + 1] <= low - margin; });
    for (; cell < count && starts[cell] <= high + margin; ++cell) {
      const auto ends_above = [&](float x) { return cell == count - 1 || x < starts[cell + 1]; };
      if (!ends_above(starts[cell])) continue;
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

  // Calls `visit(tile, placement)` for each tile that sees a core, which is not empty.
  template <typename Visit>
  __device__ void for_each_tile_seeing(const Box& core, const Visit& visit) const {
    const Cells columns{lefts, grid.columns, grid.x_margin};
    columns.for_each_seeing(core.left, core.right, [&](uint32_t column, uint32_t across) {
      const Cells rows{tops + column * grid.rows, grid.rows, grid.y_margin};
      rows.for_each_seeing(core.top, core.bottom, [&](uint32_t row, uint32_t down) {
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

  // Makes up to `tiles` tiles, which are no more than the `count` samples. Returns how many
  // samples lie in tiles that have more than `crowd` of them.
  __device__ uint32_t cut(const List& list, const StoredBoxes& boxes, uint32_t count,
                          uint32_t tiles, uint32_t crowd, Tiling& tiling) {
    // Choose the numbers of columns and rows, and the margins.
    __shared__ TileGrid grid;
    if (threadIdx.x < kLanes) {
      const Box box = list.box(boxes, indices_[lane_id() * count / kLanes]);
      const TileGrid chosen = choose_grid(core_of(box, list.rule), tiles);
      if (lane_id() == 0) tiling.grid = grid = chosen;
    }

    // Sort by x, and cut into columns.
    sort_in_block(centres_, count);
    if (const uint32_t column = threadIdx.x; column < grid.columns) {
      const auto x_at = [&](uint32_t i) { return number(key_of<uint32_t>(centres_[i])); };
      const Cut left = cut_at(column, grid.columns, grid.x_margin, count, x_at);
      tiling.lefts[column] = left.place;
      column_starts_[column] = left.samples_before;
    }
    if (threadIdx.x == 0) column_starts_[grid.columns] = count;
    __syncthreads();

    // Sort each column by y.
    for (uint32_t i = threadIdx.x; i < count; i += kThreads) {
      const uint32_t column =
          partition_point(grid.columns, [&](uint32_t at) { return column_starts_[at + 1] <= i; });
      centres_[i] = make_entry(column, centres_[i]);
    }
    sort_in_block(centres_, count);

    // Cut it into rows.
    uint32_t in_tile = 0;
    if (const uint32_t tile = threadIdx.x; tile < grid.columns * grid.rows) {
      const uint32_t column = tile / grid.rows, row = tile % grid.rows;
      const uint32_t first = column_starts_[column], size = column_starts_[column + 1] - first;
      const auto y_at = [&](uint32_t i) { return number(centres_[first + i]); };
      const Cut top = cut_at(row, grid.rows, grid.y_margin, size, y_at);
      const Cut bottom = cut_at(row + 1, grid.rows, grid.y_margin, size, y_at);
      tiling.tops[tile] = top.place;
      in_tile = bottom.samples_before - top.samples_before;
    }
    return whole_block().sum(in_tile > crowd ? in_tile : 0);
  }

 private:
  // Cuts lie on multiples of this many margins. Closer ones would leave most boxes in several
  // tiles. They fall together instead, so a crowd keeps one tile and does not swamp the others.
  static constexpr float kMarginsBetweenCuts = 6;

  struct Cut {
    float place;
    uint32_t samples_before;
  };

  // The start of one of `cells` cells, which share `count` samples in rising order.
  template <typename SampleAt>
  __device__ static Cut cut_at(uint32_t cell, uint32_t cells, float margin, uint32_t count,
                               const SampleAt& sample_at) {
    if (cell == 0 || count == 0) return {-INFINITY, 0};
    if (cell == cells) return {INFINITY, count};
    const float step = kMarginsBetweenCuts * margin;
    const float place = floorf(sample_at(cell * count / cells) / step) * step;
    return {place, partition_point(count, [&](uint32_t i) { return sample_at(i) < place; })};
  }

  __device__ static constexpr OrderKey<uint32_t> ascending() {
    OrderKey<uint32_t> order = score_order();
    order.flip = 0;
    return order;
  }
  __device__ static uint32_t key(float number) { return ascending()(bits_as<uint32_t>(number)); }
  __device__ static float number(uint32_t key) {
    return bits_as<float>(element_with_key(ascending(), key));
  }

  // From a core for each lane. Quantiles keep a few odd boxes from mattering.
  __device__ static TileGrid choose_grid(const Box& core, uint32_t tiles) {
    enum Measure : uint8_t { kX, kY, kWidth, kHeight };
    constexpr int kLowDecile = 3, kHighDecile = kLanes - 1 - kLowDecile;
    uint32_t keys[] = {key(middle(core.left, core.right)), key(middle(core.top, core.bottom)),
                       key(core.right - core.left), key(core.bottom - core.top)};
    sort_lanes(keys);
    const auto ranked = [&](Measure measure, int rank) {
      return number(__shfl_sync(kAllLanes, keys[measure], rank));
    };
    const auto spread = [&](Measure of) {
      return ranked(of, kHighDecile) - ranked(of, kLowDecile);
    };

    // A margin takes in a large core at home on the tile's edge, and those that compete with it.
    const auto margin = [&](Measure of) {
      return fminf(fmaxf(ranked(of, kHighDecile), FLT_MIN), FLT_MAX / 2 / kMarginsBetweenCuts);
    };
    const float x_margin = margin(kWidth), y_margin = margin(kHeight);

    // Tiles should be square, as measured in margins.
    const float aspect = (spread(kX) / x_margin) / (spread(kY) / y_margin);
    const uint32_t rows = fminf(fmaxf(rintf(sqrtf(tiles / aspect)), 1), tiles);
    return {tiles / rows, tiles / (tiles / rows), x_margin, y_margin};
  }

  Entry centres_[kMaxSamples];  // The key of x, or later the column, above the key of y.
  uint32_t indices_[kMaxSamples];
  uint32_t column_starts_[kMaxTiles + 1];  // Among the samples.
};

}  // namespace winnow::nms
