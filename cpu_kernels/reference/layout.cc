#include "cpu_kernels/reference/layout.h"

#include <numeric>

#include "core/dispatch.h"
#include "core/elements.h"
#include "core/fault.h"
#include "core/function_ref.h"

namespace winnow {
namespace {

// Sets each element of `y`, in order, to the one that `source` points at.
void generate(Tensor& y, FunctionRef<const void*(int64_t)> source) {
  dispatch_storage(y.type(), [&]<typename T>() {
    T* const to = static_cast<T*>(y.mutable_data());
    for (int64_t at = 0; at < y.size(); ++at) to[at] = *static_cast<const T*>(source(at));
  });
}

// The addresses of a tensor's elements, whatever their type.
class Elements {
 public:
  explicit Elements(const Tensor& tensor)
      : first_(static_cast<const char*>(tensor.data())), size_(dtype_size(tensor.type())) {}

  const void* operator[](int64_t at) const { return first_ + at * size_; }

 private:
  const char* first_;
  int64_t size_;
};

}  // namespace

void strided_copy_reference(const StridedView& view, const Tensor& x, Tensor& y) {
  const Extents extents = to_extents(view.extents);
  const Extents strides = to_extents(view.strides);
  const int64_t offset = view.offset.value();
  const Elements from(x);
  Extents index(extents.size());
  generate(y, [&](int64_t) {
    const int64_t at = std::inner_product(index.begin(), index.end(), strides.begin(), offset);
    advance(index, extents);
    return from[at];
  });
}

void concat_reference(const ConcatPlan& plan, std::span<const Tensor> inputs, Tensor& y) {
  for (int64_t row = 0, written = 0; written < y.size(); ++row) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const int64_t width = plan.lengths[i].value() * plan.inner.value();
      copy_elements(inputs[i], row * width, y, written, width);
      written += width;
    }
  }
}

void pad_reference(const PadPlan& plan, const Tensor& x, const Tensor& constant, Tensor& y) {
  const Extents extents = to_extents(plan.extents);
  const Elements from(x);
  Extents index(extents.size());
  generate(y, [&](int64_t) {
    int64_t at = plan.kept.offset.value();
    bool inside = true;
    for (int axis = 0; axis < plan.kept.rank(); ++axis) {
      const int64_t source = pad_source(plan.mode, index[axis] - plan.before[axis].value(),
                                        plan.kept.extents[axis].value());
      inside = inside && source >= 0;
      at += source * plan.kept.strides[axis].value();
    }
    advance(index, extents);
    return inside ? from[at] : constant.data();
  });
}

void fill_reference(const FillPlan& plan, Tensor& y) {
  dispatch_storage(y.type(), [&]<typename T>() {
    const T value = *static_cast<const T*>(plan.value.data());
    std::fill_n(static_cast<T*>(y.mutable_data()), y.size(), value);
  });
}

void range_reference(const RangePlan& plan, Tensor& y) {
  const int64_t integer_start = plan.integer_start.value();
  dispatch(FloatTypes{} + SignedTypes{}, plan.type, [&]<typename T>() {
    const std::span<T> to = y.mutable_values<T>();
    for (int64_t i = 0; i < y.size(); ++i) {
      if constexpr (std::is_integral_v<T>) {
        to[i] = static_cast<T>(integer_start + i * plan.integer_step);
      } else {
        to[i] = T(static_cast<Wide<T>>(plan.real_start + static_cast<double>(i) * plan.real_step));
      }
    }
  });
}

void band_reference(const BandPlan& plan, const Tensor& x, Tensor& y) {
  const int64_t rows = plan.rows.value();
  const int64_t columns = plan.columns.value();
  const Elements from(x);
  Tensor zero(y.type(), {});
  fill_zero(zero);
  generate(y, [&](int64_t at) {
    const int64_t diagonal = at % columns - at / columns % rows;
    if (diagonal < plan.lowest || diagonal > plan.highest) return zero.data();
    return plan.value.size() > 0 ? plan.value.data() : from[at];
  });
}

void one_hot_reference(const OneHotPlan& plan, const Tensor& indices, const Tensor& values,
                       Tensor& y) {
  const std::vector<int64_t> hot = to_int64s(indices);
  const int64_t depth = plan.depth.value();
  const int64_t inner = plan.inner.value();
  const Elements off_and_on(values);
  generate(y, [&](int64_t at) {
    const int64_t index = hot[at / (depth * inner) * inner + at % inner];
    const bool on = (plan.wraps ? wrap_index(index, depth) : index) == at / inner % depth;
    return off_and_on[on ? 1 : 0];
  });
}

void reverse_sequence_reference(const ReverseSequencePlan& plan, const Tensor& x,
                                std::span<const int64_t> lengths, Tensor& y) {
  if (y.size() == 0) return;
  const int64_t batches = plan.batches.value();
  const int64_t steps = plan.steps.value();
  const int64_t inner = plan.inner.value();
  for (int64_t batch = 0; batch < batches; ++batch) {
    const int64_t length = lengths[batch];
    if (length < 0 || length > steps)
      throw_fault({FaultKind::kValueOutOfRange, batch, length, steps});
    const auto offset_of = [&](int64_t step) {
      return (plan.time_major ? step * batches + batch : batch * steps + step) * inner;
    };
    for (int64_t step = 0; step < steps; ++step)
      copy_elements(x, offset_of(step < length ? length - 1 - step : step), y, offset_of(step),
                    inner);
  }
}

}  // namespace winnow
