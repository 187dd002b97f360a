#include "cpu_kernels/reference/wide.h"

#include <cmath>
#include <limits>

#include "cpu_kernels/tuned/elementwise.h"

namespace winnow {
namespace {

template <typename To, typename From>
To convert(From value) {
  const Wide<From> wide = value;
  if constexpr (std::is_integral_v<To> && !std::is_same_v<To, bool> && !std::is_integral_v<From>) {
    if (wide >= Wide<From>(std::numeric_limits<To>::max())) return std::numeric_limits<To>::max();
    if (wide <= Wide<From>(std::numeric_limits<To>::min())) return std::numeric_limits<To>::min();
    if (std::isnan(wide)) return 0;
  }
  return To(static_cast<Wide<To>>(wide));
}

template <typename FromTypes, typename ToTypes>
void convert_all(const Tensor& x, Tensor& y) {
  dispatch(FromTypes{}, x.type(), [&]<typename From>() {
    dispatch(ToTypes{}, y.type(), [&]<typename To>() {
      const auto values = x.values<From>();
      std::transform(values.begin(), values.end(), y.mutable_values<To>().begin(),
                     convert<To, From>);
    });
  });
}

}  // namespace

DType wide_type(DType type) {
  if (!is_floating(type)) return DType::kUint64;
  return type == DType::kFloat64 ? type : DType::kFloat32;
}

Tensor as_type(CpuContext& context, const Tensor& x, DType type) {
  if (x.type() == type || x.type() == DType::kUndefined) return x;
  Tensor y = context.allocate(type, x.extents());
  if (is_one_of(FloatTypes{}, x.type()) && is_one_of(FloatTypes{}, type)) {
    const Shape flat{x.size()};
    const void* const operand = x.data();
    elementwise_tuned({ScalarOp::kCast, {}, type, flat, {{x.type(), flat}}}, {&operand, 1},
                      y.mutable_data(), context.threads());
  } else if (is_one_of(WideTypes{}, type)) {
    convert_all<NumberAndBoolTypes, WideTypes>(x, y);
  } else {
    convert_all<WideTypes, NumberAndBoolTypes>(x, y);
  }
  return y;
}

}  // namespace winnow
