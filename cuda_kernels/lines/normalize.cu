#include "cuda_kernels/lines/normalize.h"

#include "core/dispatch.h"
#include "cuda_kernels/lines/line_task.cuh"
#include "cuda_kernels/lines/lines.cuh"

namespace winnow {
namespace {

// Doubles take twice the registers, which a full block does not have.
constexpr int max_threads(int element_bytes) {
  return LineLayout::kMaxBlockThreads / (element_bytes == sizeof(double) ? 2 : 1);
}

template <typename T>
__global__ void __launch_bounds__(max_threads(sizeof(T)), 1)
    softmax_lines(bool logarithm, AxisSplit lines, LineLayout layout, const T* __restrict__ x,
                  T* __restrict__ y, Run run) {
  const ActualLines actual(lines, layout, run);
  for (int64_t bundle = blockIdx.x; actual.has_bundle(bundle); bundle += gridDim.x) {
    const PlacedLine line = actual.line_in(bundle);
    softmax_line<T>(line.group, logarithm, line.length, line.of(x),
                    [&](int64_t j, T value) { y[line.offset(j)] = value; });
  }
}

template <typename T>
__global__ void __launch_bounds__(LineLayout::kUsualBlockThreads, 2)
    softmax_segment_sums(AxisSplit lines, LineLayout layout, const T* __restrict__ x,
                         ShiftedSum<Wide<T>>* sums, Run run) {
  for_each_line_task(lines, layout, run, [&](const LineTask& task) {
    const PlacedLine& line = task.line;
    const auto sum = fold_line(line.group, LogSumExpReducer<T>{}, task.begin, task.end, line.of(x));
    if (line.leads()) sums[line.index * layout.segments + task.segment] = sum;
  });
}

template <typename T>
__global__ void __launch_bounds__(LineLayout::kUsualBlockThreads, 2)
    softmax_segments(bool logarithm, AxisSplit lines, LineLayout layout, const T* __restrict__ x,
                     const ShiftedSum<Wide<T>>* sums, T* __restrict__ y, Run run) {
  using Real = Wide<T>;
  for_each_line_task(lines, layout, run, [&](const LineTask& task) {
    const PlacedLine& line = task.line;
    auto total = merge_segments(line.group, LogSumExpReducer<T>{},
                                sums + line.index * layout.segments, layout.segments);
    if (isinf(total.shift)) total.sum = NAN;  // As the sum of exp(x - shift) would be.
    const Real normalizer = logarithm ? log(total.sum) : 1 / total.sum;
    visit_share(line.group, task.begin, task.end, line.of(x), [&](int64_t j, Real value) {
      const Real shifted = value - total.shift;
      y[line.offset(j)] = T(logarithm ? shifted - normalizer : exp(shifted) * normalizer);
    });
  });
}

template <typename T>
void launch_softmax(const SoftmaxPlan& plan, const LineLayout& layout, DeviceRef x, DeviceRef y,
                    Recorder& recorder) {
  const Grid grid = line_grid(plan.lines, layout);
  if (layout.segments == 1) {
    return recorder.launch(layout.stride == 1 ? "softmax_rows" : "softmax_columns",
                           softmax_lines<T>, grid, plan.logarithm, plan.lines, layout, x, y,
                           recorder.run());
  }
  const DeviceRef sums =
      recorder.scratch(line_capacity(plan.lines) * layout.segments * sizeof(ShiftedSum<Wide<T>>));
  recorder.launch("softmax_segment_sums", softmax_segment_sums<T>, grid, plan.lines, layout, x,
                  sums, recorder.run());
  recorder.launch("softmax_segments", softmax_segments<T>, grid, plan.logarithm, plan.lines, layout,
                  x, sums, y, recorder.run());
}

__device__ void set_statistic(void* statistics, DType type, int64_t row, float value) {
  if (statistics == nullptr) return;
  if (type == DType::kFloat32) {
    static_cast<float*>(statistics)[row] = value;
  } else {
    static_cast<BFloat16*>(statistics)[row] = BFloat16(value);
  }
}

template <typename T>
__global__ void __launch_bounds__(max_threads(sizeof(T)), 1)
    layer_norm_rows(LayerNormPlan plan, bool is_rms, LineLayout layout, const T* __restrict__ x,
                    const T* __restrict__ scale, const T* __restrict__ bias, T* __restrict__ y,
                    void* means, void* inverse_deviations, Run run) {
  using Real = Wide<T>;
  const ActualLines actual({plan.rows, plan.length, 1}, {layout.threads}, run);
  for (int64_t bundle = blockIdx.x; actual.has_bundle(bundle); bundle += gridDim.x) {
    const PlacedLine row = actual.line_in(bundle);
    // Find the mean, and then the variance of the centred values.
    const auto values = hold_line<T>(row.group, row.length, row.of(x));
    const Real mean = is_rms ? Real(0) : values.sum() / Real(row.length);
    const auto centred = values.map([mean](Real value) { return value - mean; });
    const Real squares = centred.map([](Real value) { return value * value; }).sum();
    const Real inverse_deviation = 1 / sqrt(squares / Real(row.length) + plan.epsilon);
    if (row.leads()) {
      set_statistic(means, plan.statistics_type, row.index, mean);
      set_statistic(inverse_deviations, plan.statistics_type, row.index, inverse_deviation);
    }

    // Normalise, scale and shift.
    const int64_t first_scale = plan.scale_per_row ? row.first : 0;
    const int64_t first_bias = plan.bias_per_row ? row.first : 0;
    centred.for_each([&](int64_t j, Real value) {
      const Real scaled = value * inverse_deviation * Real(scale[first_scale + j]);
      y[row.offset(j)] = T(bias == nullptr ? scaled : scaled + Real(bias[first_bias + j]));
    });
  }
}

}  // namespace

LineLayout softmax_layout(const SoftmaxPlan& plan, const Recorder& recorder) {
  return split_long_lines(layout_lines(plan.lines, kLineBatch, max_threads(dtype_size(plan.type))),
                          plan.lines, recorder);
}

void launch_softmax(const SoftmaxPlan& plan, DeviceRef x, DeviceRef y, Recorder& recorder) {
  if (plan.lines.length.capacity() == 0) return;
  const LineLayout layout = softmax_layout(plan, recorder);
  dispatch(FloatTypes{}, plan.type,
           [&]<typename T>() { launch_softmax<T>(plan, layout, x, y, recorder); });
}

void launch_layer_norm(const LayerNormPlan& plan, bool is_rms, const LayerNormRefs& refs,
                       Recorder& recorder) {
  if (plan.length.capacity() == 0 && !refs.mean && !refs.inverse_deviation) return;
  const AxisSplit rows{plan.rows, plan.length, 1};
  const LineLayout layout = layout_lines(rows, kLineBatch, max_threads(dtype_size(plan.type)));
  dispatch(FloatTypes{}, plan.type, [&]<typename T>() {
    recorder.launch("layer_norm_rows", layer_norm_rows<T>, line_grid(rows, layout), plan, is_rms,
                    layout, refs.x, refs.scale, refs.bias, refs.y, refs.mean,
                    refs.inverse_deviation, recorder.run());
  });
}

}  // namespace winnow
