#include "cpu_kernels/reference/resize.h"

#include <algorithm>

#include "core/elements.h"
#include "core/scalar_ops.h"
#include "core/shape.h"
#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/tuned/grain.h"

namespace winnow {
namespace {

// For each resized position, the elements that it mixes. It has none where it is extrapolated.
class FilterTable {
 public:
  FilterTable(const ResizePlan& plan, const ResizeAxis& axis, CpuContext& context)
      : taps_(context, axis.to * filter_width(plan, axis)), starts_(context, axis.to + 1) {
    starts_[0] = 0;
    for (int64_t i = 0; i < axis.to; ++i)
      starts_[i + 1] = starts_[i] + filter_taps(plan, axis, i, &taps_[starts_[i]]);
  }

  std::span<const WeightedTap<double>> operator[](int64_t position) {
    return taps_.span().subspan(starts_[position], starts_[position + 1] - starts_[position]);
  }

 private:
  Scratch<WeightedTap<double>> taps_;
  Scratch<int64_t> starts_;
};

// Fills `y` by calling `write(from, position, to, inner)` for each run of `inner` elements. `to` is
// the run's offset, and `from` that of the run at the start of the axis in the input.
template <typename Write>
void for_each_run(const ResizeAxis& axis, Tensor& y, CpuContext& context, const Write& write) {
  const int64_t inner = strides_of(y.extents())[axis.axis];
  const int64_t grain = grain_for(inner * dtype_size(y.type()));
  context.threads().parallel_for(y.size() / inner, grain, [&](int64_t begin, int64_t end) {
    int64_t outer = begin / axis.to;
    int64_t position = begin % axis.to;
    for (int64_t run = begin; run < end; ++run) {
      write(outer * axis.from * inner, position, run * inner, inner);
      if (++position < axis.to) continue;
      position = 0;
      ++outer;
    }
  });
}

void interpolate(const ResizePlan& plan, const ResizeAxis& axis, const Tensor& x, Tensor& y,
                 CpuContext& context) {
  FilterTable table(plan, axis, context);
  dispatch(WideFloatTypes{}, x.type(), [&]<typename T>() {
    const T* input = x.values<T>().data();
    T* output = y.mutable_values<T>().data();
    for_each_run(axis, y, context, [&](int64_t from, int64_t position, int64_t to, int64_t inner) {
      const auto taps = table[position];
      for (int64_t i = 0; i < inner; ++i) {
        double sum = taps.empty() ? plan.extrapolation : 0;
        for (const auto& tap : taps) sum += tap.weight * input[from + tap.position * inner + i];
        output[to + i] = T(sum);
      }
    });
  });
}

void pick_nearest(const ResizePlan& plan, const ResizeAxis& axis, const Tensor& x, Tensor& y,
                  CpuContext& context) {
  Scratch<int64_t> picks(context, axis.to);
  for (int64_t i = 0; i < axis.to; ++i) picks[i] = nearest_source(plan, axis, i);
  const Tensor outside = extrapolated_element(plan, x.type());
  dispatch_storage(x.type(), [&]<typename T>() {
    const T* input = static_cast<const T*>(x.data());
    T* output = static_cast<T*>(y.mutable_data());
    for_each_run(axis, y, context, [&](int64_t from, int64_t position, int64_t to, int64_t inner) {
      const int64_t pick = picks[position];
      if (pick < 0) {
        std::fill_n(output + to, inner, *static_cast<const T*>(outside.data()));
      } else if (inner == 1) {
        output[to] = input[from + pick];
      } else {
        std::copy_n(input + from + pick * inner, inner, output + to);
      }
    });
  });
}

Tensor resize_each_axis(const ResizePlan& plan, Tensor x, CpuContext& context) {
  for (const ResizeAxis& axis : plan.axes) {
    Extents extents = x.extents();
    extents[axis.axis] = axis.to;
    Tensor y = context.allocate(x.type(), extents);
    const auto pass = plan.interpolation == Interpolation::kNearest ? pick_nearest : interpolate;
    if (y.size() > 0) pass(plan, axis, x, y, context);
    x = std::move(y);
  }
  return x;
}

}  // namespace

Tensor extrapolated_element(const ResizePlan& plan, DType type) {
  Tensor element(type, {});
  fill_zero(element);
  if (!is_one_of(NumberAndBoolTypes{}, type)) return element;
  dispatch(NumberAndBoolTypes{}, type, [&]<typename T>() {
    element.mutable_values<T>()[0] = scalar::apply<ScalarOp::kCast, T>({}, plan.extrapolation);
  });
  return element;
}

Tensor resize(const ResizePlan& plan, const Tensor& x, CpuContext& context) {
  if (plan.interpolation == Interpolation::kNearest || plan.axes.empty())
    return resize_each_axis(plan, x, context);
  const bool is_whole = !is_floating(x.type());
  const DType wide = is_whole ? DType::kFloat64 : wide_type(x.type());
  Tensor y = resize_each_axis(plan, as_type(context, x, wide), context);
  if (is_whole)
    for (double& value : y.mutable_values<double>()) value = std::nearbyint(value);
  return as_type(context, y, x.type());
}

}  // namespace winnow
