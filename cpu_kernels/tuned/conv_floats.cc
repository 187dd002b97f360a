// The indirect convolution algorithm (Dukhan, 2019). A task lists, for a block of output positions,
// the address of the pixel under each element of the kernel, so no patch is copied. A tile of a few
// positions and filters then stays in registers from its bias to its activation.
#include "cpu_kernels/tuned/conv_floats.h"

#include <algorithm>

#include "core/errors.h"
#include "core/fault.h"
#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/reference/window.h"
#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/prefetch.h"

#ifndef WINNOW_CONV_FLOATS_SHARED
#define WINNOW_CONV_FLOATS_SHARED
namespace winnow {
namespace {

// Packed filters are [groups, panels, kernel elements, inputs, kPanelFilters], padded with zeros.
// Those of a depthwise layer count as one group, with one input.
constexpr int64_t kPanelFilters = 16;

struct Filters {
  explicit Filters(const ConvPlan& plan)
      : is_depthwise(plan.groups > 1 && plan.groups == plan.x.channels &&
                     plan.groups == plan.y.channels),
        groups(is_depthwise ? 1 : plan.groups),
        inputs(plan.x.channels / plan.groups),
        outputs(plan.y.channels / groups),
        taps(plan.kernel_size) {}

  bool is_depthwise;
  int64_t groups;
  int64_t inputs;  // Of one group, as are the outputs and the panels.
  int64_t outputs;
  int64_t taps;
  int64_t panels = ceil_div(outputs, kPanelFilters);
  int64_t panel_size = taps * inputs * kPanelFilters;
};

}  // namespace
}  // namespace winnow
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/conv_floats.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu_kernels/tuned/vector_ops-inl.h"
#include "cpu_kernels/tuned/wide_vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, kPanelFilters>;
using Vector = hn::Vec<Tag>;

constexpr int64_t kLanes = hn::MaxLanes(Tag());

// A tile's sums fill the registers.
constexpr int64_t kTileRows = 6;
constexpr int kTileVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;

// The filters that a block's tiles share stay in the second cache, and so do its pixels.
constexpr int64_t kCachedFloats = 32 << 10;
constexpr int64_t kMinBlockTiles = 10;
constexpr int64_t kMaxBlockTiles = 40;

constexpr int64_t kTermsPerTask = 1 << 18;
constexpr int64_t kFloatBytes = sizeof(float);

// What all tiles of a layer share. The bias and the residual may be null.
struct Layer {
  Filters filters;
  Activation activation;
  int64_t channels;  // Of the result.
  const float* weights;
  const float* bias;
  const float* residual;
  void* y;
  DType y_type;
};

// Memory that later tiles will read. A little is asked for with each term, so that none is waited
// for.
struct Lookahead {
  uintptr_t address;
  int64_t step;
};

// A tile's positions, and the group whose filters it applies.
struct Rows {
  const float* const* pixels;  // For each run of terms, `pitch` apart, an address for each row.
  int64_t pitch;
  int64_t runs;
  int64_t run_length;
  int64_t position;  // The first, counted through the whole batch.
  int64_t count;
  int64_t group;
  Lookahead lookahead;
};

template <ScalarOp kOp, int kCount>
HWY_INLINE void apply_to_all(const Activation& activation, Vector (&sums)[kCount]) {
  const Vector alpha = hn::Set(Tag(), activation.alpha), beta = hn::Set(Tag(), activation.beta);
  HWY_UNROLL(24)
  for (int i = 0; i < kCount; ++i) sums[i] = vector::apply<kOp>(sums[i], alpha, beta);
}

template <int kCount>
HWY_INLINE void activate(const Activation& activation, Vector (&sums)[kCount]) {
  using enum Activation::Kind;
  if (activation.kind == kRelu) return apply_to_all<ScalarOp::kRelu>(activation, sums);
  if (activation.kind == kLeakyRelu) return apply_to_all<ScalarOp::kLeakyRelu>(activation, sums);
  if (activation.kind == kHardSwish) return apply_to_all<ScalarOp::kHardSwish>(activation, sums);
  if (activation.kind == kClip) return apply_to_all<ScalarOp::kClip>(activation, sums);
}

template <typename Use>
HWY_INLINE void with_results(const Layer& layer, const Use& use) {
  if (layer.y_type == DType::kFloat32) return use(static_cast<float*>(layer.y));
  if (layer.y_type == DType::kFloat16) return use(static_cast<Half*>(layer.y));
  use(static_cast<BFloat16*>(layer.y));
}

// Finishes a tile that the result's last position, or its group's last filter, cuts short.
HWY_NOINLINE void finish_partial(const Layer& layer, int64_t rows, int64_t columns, int64_t at,
                                 const float* sums) {
  const Tag tag;
  for (int64_t i = 0; i < rows; ++i, at += layer.channels) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      Vector sum[] = {hn::LoadU(tag, sums + i * kTileColumns + column)};
      if (layer.residual != nullptr)
        sum[0] = hn::Add(sum[0], hn::LoadN(tag, layer.residual + at + column, columns - column));
      activate(layer.activation, sum);
      with_results(layer, [&]<typename T>(T* y) HWY_ATTR {
        if (columns - column >= kLanes) return store_narrow(sum[0], tag, y + at + column);
        // Some processors take dozens of cycles over a masked store.
        T lanes[kLanes];
        store_narrow(sum[0], tag, lanes);
        std::copy_n(lanes, columns - column, y + at + column);
      });
    }
  }
}

// A depthwise filter reads its own channel, which is `first_input`, and any other all of its
// group's.
template <int kVectors, bool kIsDepthwise, bool kIsWhole>
HWY_INLINE void add_terms(const Filters& filters, const Rows& rows, const float* terms,
                          int64_t first_input, int64_t columns, Lookahead& lookahead,
                          Vector (&sums)[kTileRows * kVectors]) {
  const Tag tag;
  const int64_t panel_size = filters.panel_size, end_input = first_input + rows.run_length;
  const float* const* pixels = rows.pixels;
  int64_t runs = rows.runs;
  do {
    int64_t input = first_input;
    do {
      Vector weights[kVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        const float* from =
            terms + v * kLanes / kPanelFilters * panel_size + v * kLanes % kPanelFilters;
        weights[v] = hn::LoadU(tag, from);
      }
      HWY_UNROLL(24)
      for (int s = 0; s < kTileRows * kVectors; ++s) {
        const float* from = pixels[s / kVectors] + input;
        const Vector values = !kIsDepthwise ? hn::Set(tag, *from)
                              : kIsWhole    ? hn::LoadU(tag, from + s % kVectors * kLanes)
                                            : hn::LoadN(tag, from, columns);
        sums[s] = hn::MulAdd(values, weights[s % kVectors], sums[s]);
      }
      terms += kPanelFilters;
      if (!kIsDepthwise)
        __builtin_prefetch(bits_as<const char*>(lookahead.address += lookahead.step));
    } while (!kIsDepthwise && ++input < end_input);
    pixels += rows.pitch;
  } while (--runs > 0);
}

// Applies filters [first, end) of the group, kVectors vectors of them at a time. Unless kIsWhole,
// the last vector may be partial.
template <int kVectors, bool kIsDepthwise, bool kIsWhole>
HWY_NOINLINE void convolve_tiles(const Layer& layer, const Rows& rows, uint64_t first,
                                 uint64_t end) {
  constexpr int kSums = kTileRows * kVectors;
  const Tag tag;
  const Filters& filters = layer.filters;
  const int64_t pitch = layer.channels, first_channel = rows.group * filters.outputs;
  const int64_t start = rows.position * pitch + first_channel;
  const int64_t first_input = rows.group * filters.inputs;
  const float* const panels = layer.weights + rows.group * filters.panels * filters.panel_size;
  Lookahead lookahead = rows.lookahead;
  for (uint64_t filter = first; filter < end; filter += kVectors * kLanes) {
    const int64_t at = start + filter;
    const int64_t columns =
        kIsWhole ? kVectors * kLanes : std::min<int64_t>(kVectors * kLanes, end - filter);

    // Start from the bias.
    Vector sums[kSums];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v)
      sums[v] = layer.bias == nullptr ? hn::Zero(tag)
                : kIsWhole ? hn::LoadU(tag, layer.bias + first_channel + filter + v * kLanes)
                           : hn::LoadN(tag, layer.bias + first_channel + filter + v * kLanes,
                                       columns - v * kLanes);
    HWY_UNROLL(24)
    for (int s = kVectors; s < kSums; ++s) sums[s] = sums[s % kVectors];

    add_terms<kVectors, kIsDepthwise, kIsWhole>(
        filters, rows,
        panels + filter / kPanelFilters * filters.panel_size + filter % kPanelFilters,
        kIsDepthwise ? filter : first_input, columns, lookahead, sums);

    // Add the residual, activate and store. Each row asks for its memory in the next tile.
    if (rows.count < kTileRows || columns < kVectors * kLanes) {
      float partial[kTileRows * kTileColumns];
      HWY_UNROLL(24)
      for (int s = 0; s < kSums; ++s)
        hn::StoreU(sums[s], tag, partial + s / kVectors * kTileColumns + s % kVectors * kLanes);
      finish_partial(layer, rows.count, columns, at, partial);
      continue;
    }
    const auto for_each_sum = [&](auto* row, const auto& visit) HWY_ATTR
        __attribute__((always_inline)) {
          HWY_UNROLL(24)
          for (int s = 0; s < kSums; ++s) {
            if (s % kVectors * kLanes % kPanelFilters == 0)
              prefetch(row + s % kVectors * kLanes, kTileRows * pitch * int64_t{sizeof(*row)});
            visit(sums[s], row + s % kVectors * kLanes);
            if (s % kVectors == kVectors - 1) row += pitch;
          }
        };
    if (layer.residual != nullptr)
      for_each_sum(layer.residual + at, [&](Vector& sum, const float* addend) HWY_ATTR {
        sum = hn::Add(sum, hn::LoadU(tag, addend));
      });
    activate(layer.activation, sums);
    with_results(layer, [&](auto* y) HWY_ATTR __attribute__((always_inline)) {
      for_each_sum(y + at, [&](Vector sum, auto* to) HWY_ATTR { store_narrow(sum, tag, to); });
    });
  }
}

template <int kVectors = kTileVectors>
void convolve_narrow_tile(const Layer& layer, const Rows& rows, int64_t first, int64_t end) {
  if constexpr (kVectors > 1)
    if (end - first <= (kVectors - 1) * kLanes)
      return convolve_narrow_tile<kVectors - 1>(layer, rows, first, end);
  convolve_tiles<kVectors, false, false>(layer, rows, first, end);
}

void convolve_rows(const Layer& layer, const Rows& rows, int64_t first, int64_t end) {
  const int64_t whole = end - (end - first) % kTileColumns;
  if (layer.filters.is_depthwise) {
    if (first < whole) convolve_tiles<kTileVectors, true, true>(layer, rows, first, whole);
    if (whole < end) convolve_tiles<1, true, false>(layer, rows, whole, end);
  } else {
    if (first < whole) convolve_tiles<kTileVectors, false, true>(layer, rows, first, whole);
    if (whole < end) convolve_narrow_tile(layer, rows, whole, end);
  }
}

// Finds the pixels under the window, or a pixel of zeros where it covers padding.
class PixelFinder {
 public:
  PixelFinder(const ConvPlan& plan, const Tensor& x, CpuContext& context)
      : plan_(plan),
        outer_(plan.window.begin(), plan.window.end() - 1),
        x_(x.values<float>().data()),
        zeros_(context, plan.x.channels) {
    std::ranges::fill(zeros_.span(), 0.0F);
  }

  // Fills `table`, of shape [taps, pitch], for positions [begin, end) of the batch.
  void list(int64_t begin, int64_t end, const float** table, int64_t pitch) {
    std::fill_n(table, plan_.kernel_size * pitch, zeros_.data());
    const int64_t places = plan_.y.positions, width = plan_.window.back().places;
    for (int64_t image = begin / places; image * places < end; ++image) {
      const int64_t first = std::max<int64_t>(begin - image * places, 0);
      const int64_t last = std::min(end - image * places, places);
      const auto list_line = [&](int64_t line, std::span<const Tap> rows) {
        const int64_t from = std::max(first, line * width), to = std::min(last, (line + 1) * width);
        for (const Tap& row : rows)
          list_row(image, row, from - line * width, to - from,
                   table + (image * places + from - begin), pitch);
      };
      for_each_place(outer_, first / width, ceil_div(last, width), list_line);
    }
  }

  // Whether no window of a tile covers padding: its first and last taps tell.
  bool are_inside(const float* const* entries, int64_t pitch) {
    const float* const* last = entries + (plan_.kernel_size - 1) * pitch;
    bool inside = true;
    HWY_UNROLL(6)
    for (int64_t i = 0; i < kTileRows; ++i)
      inside &= (entries[i] != zeros_.data()) & (last[i] != zeros_.data());
    return inside;
  }

 private:
  // `row` is a tap along the outer axes, and `place` the first of `count` along the last axis.
  void list_row(int64_t image, Tap row, int64_t place, int64_t count, const float** table,
                int64_t pitch) const {
    const WindowAxis across = plan_.window.back();
    const int64_t channels = plan_.x.channels;
    const float* pixels = x_ + plan_.x.offset(image, 0, row.position * across.length);
    for (int64_t k = 0; k < across.kernel; ++k) {
      const float** entries = table + (row.kernel * across.kernel + k) * pitch;
      const int64_t start = place * across.stride + k * across.dilation - across.pad_begin;
      int64_t first = 0, end = count;
      while (first < end && start + first * across.stride < 0) ++first;
      while (first < end && start + (end - 1) * across.stride >= across.length) --end;
      HWY_UNROLL(4)
      for (int64_t i = first; i < end; ++i)
        entries[i] = pixels + (start + i * across.stride) * channels;
    }
  }

  const ConvPlan& plan_;
  const Window outer_;
  const float* x_;
  Scratch<float> zeros_;
};

// A task is a block of positions by some of the strips, each of which is a tile's filters.
class Convolution {
 public:
  Convolution(const ConvPlan& plan, const Layer& layer, const Tensor& x, CpuContext& context)
      : plan_(plan), layer_(layer), context_(context), finder_(plan, x, context) {}

  void run() {
    // Threads get equal numbers of blocks. Where those are too few, the strips are cut up too.
    const int64_t threads = context_.threads().size(), tiles = ceil_div(positions_, kTileRows);
    int64_t blocks = ceil_div(tiles, std::clamp(kCachedFloats / (kTileRows * plan_.x.channels),
                                                kMinBlockTiles, kMaxBlockTiles));
    if (blocks > threads)
      blocks = std::min(tiles, round_up(blocks, blocks > 4 * threads ? 4 * threads : threads));
    const int64_t cuts = std::min(strips_, ceil_div(4 * threads, blocks));
    const int64_t pitch = ceil_div(tiles, blocks) * kTileRows;

    const auto run_tasks = [&](int64_t first, int64_t last) HWY_ATTR {
      Scratch<const float*> table(context_, filters_.taps * pitch);
      for (int64_t task = first; task < last; ++task) {
        const int64_t index = task / cuts, cut = task % cuts;
        const Block block{tiles * index / blocks * kTileRows,
                          std::min(tiles * (index + 1) / blocks * kTileRows, positions_),
                          table.data(), pitch};
        if (task == first || cut == 0) finder_.list(block.begin, block.end, table.data(), pitch);
        const int64_t end = strips_ * (cut + 1) / cuts;
        for (int64_t strip = strips_ * cut / cuts; strip < end;) {
          const int64_t own = strip % group_strips_;
          const int64_t count = std::min({cached_strips_, end - strip, group_strips_ - own});
          apply_strips(block, strip / group_strips_, own, count);
          strip += count;
        }
      }
    };
    const int64_t task_terms = pitch * depth_ * kTileColumns * ceil_div(strips_, cuts);
    context_.threads().parallel_for(blocks * cuts, kTermsPerTask / task_terms, run_tasks);
  }

 private:
  struct Block {
    int64_t begin;
    int64_t end;
    const float* const* table;
    int64_t pitch;
  };

  void apply_strips(const Block& block, int64_t group, int64_t first, int64_t count) {
    const int64_t end_filter = std::min((first + count) * kTileColumns, filters_.outputs);

    // Large filters come from memory, so the block's tiles share the asking for the next ones.
    // With small ones, each tile asks for the next tile's pixels.
    const bool streams_filters = strips_ > 2 * cached_strips_;
    const int64_t terms = count * depth_, tiles = ceil_div(block.end - block.begin, kTileRows);
    const int64_t tile_floats = kTileRows * std::min<int64_t>(across_.stride, 2) * plan_.x.channels;
    const int64_t step = streams_filters ? ceil_div(kTileColumns * kFloatBytes, tiles)
                                         : ceil_div(tile_floats * kFloatBytes, terms);
    const int64_t next_panel = group * filters_.panels + ceil_div(end_filter, kPanelFilters);
    const auto next_filters = bits_as<uintptr_t>(layer_.weights + next_panel * filters_.panel_size);

    for (int64_t tile = 0; tile < tiles; ++tile) {
      const int64_t position = block.begin + tile * kTileRows;
      const float* const* pixels = block.table + tile * kTileRows;
      const float* last_pixel = pixels[(filters_.taps - 1) * block.pitch + kTileRows - 1];
      const uintptr_t next = streams_filters ? next_filters + tile * terms * step
                                             : bits_as<uintptr_t>(last_pixel + plan_.x.channels);
      const bool joins = joinable_ > 1 && finder_.are_inside(pixels, block.pitch);
      const int64_t taps = joins ? joinable_ : 1;
      const Rows rows{.pixels = pixels,
                      .pitch = taps * block.pitch,
                      .runs = joins ? joined_runs_ : filters_.taps,
                      .run_length = taps * filters_.inputs,
                      .position = position,
                      .count = std::min(kTileRows, block.end - position),
                      .group = group,
                      .lookahead = {next, step}};
      convolve_rows(layer_, rows, first * kTileColumns, end_filter);
    }
  }

  const ConvPlan& plan_;
  const Layer& layer_;
  CpuContext& context_;
  PixelFinder finder_;

  const Filters& filters_ = layer_.filters;
  const WindowAxis& across_ = plan_.window.back();
  const int64_t positions_ = plan_.y.batch * plan_.y.positions;
  const int64_t depth_ = filters_.taps * filters_.inputs;
  const int64_t group_strips_ = ceil_div(filters_.outputs, kTileColumns);
  const int64_t strips_ = filters_.groups * group_strips_;
  const int64_t cached_strips_ = ceil_div(kCachedFloats, depth_* kTileColumns);

  // The taps of a window's row are one run of terms, where their pixels lie side by side.
  const int64_t joinable_ = plan_.groups == 1 && across_.dilation == 1 ? across_.kernel : 1;
  const int64_t joined_runs_ = filters_.taps / joinable_;
};

void convolve(const ConvPlan& plan, const ConvInputs& inputs, Tensor& y, CpuContext& context) {
  const Layer layer{.filters = Filters(plan),
                    .activation = plan.activation,
                    .channels = plan.y.channels,
                    .weights = inputs.weights.values<float>().data(),
                    .bias = values_if_any<float>(inputs.bias).data(),
                    .residual = values_if_any<float>(inputs.residual).data(),
                    .y = y.mutable_data(),
                    .y_type = y.type()};
  Convolution(plan, layer, inputs.x, context).run();
}

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(convolve);

Extents packed_filter_extents(const ConvPlan& plan) {
  const Filters filters(plan);
  return {filters.groups, filters.panels, filters.panel_size};
}

void pack_filters(const ConvPlan& plan, const Tensor& weights, Tensor& packed,
                  ThreadPool& threads) {
  const float* from = weights.values<float>().data();
  float* to = packed.mutable_values<float>().data();
  const Filters shape(plan);
  const int64_t taps = shape.taps, inputs = shape.inputs, outputs = shape.outputs;
  const int64_t panels = shape.panels, depth = inputs * taps;
  const auto pack_panels = [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      const int64_t first = panel % panels * kPanelFilters;
      const float* filters = from + (panel / panels * outputs + first) * depth;
      for (int64_t input = 0; input < inputs; ++input) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          float* row = to + (panel * depth + tap * inputs + input) * kPanelFilters;
          for (int64_t i = 0; i < kPanelFilters; ++i)
            row[i] = first + i < outputs ? filters[i * depth + input * taps + tap] : 0;
        }
      }
    }
  };
  threads.parallel_for(shape.groups * panels, grain_for(shape.panel_size * int64_t{sizeof(float)}),
                       pack_panels);
}

void conv_floats(const ConvPlan& plan, const ConvInputs& inputs, Tensor& y, CpuContext& context) {
  using enum Activation::Kind;
  const Activation::Kind kind = plan.activation.kind;
  if (kind != kNone && kind != kRelu && kind != kLeakyRelu && kind != kHardSwish && kind != kClip)
    throw invalid("a convolution cannot apply activation {}", static_cast<int>(kind));
  HWY_DYNAMIC_DISPATCH(convolve)(plan, inputs, y, context);
}

}  // namespace winnow
#endif
