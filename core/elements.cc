#include "core/elements.h"

#include <cstring>
#include <limits>

#include "core/dispatch.h"
#include "core/errors.h"

namespace winnow {
namespace {

// Saturates, since converting a float that does not fit is undefined.
template <typename T>
int64_t to_int64(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<int64_t>(value);
  } else {
    const double real = static_cast<Wide<T>>(value);
    if (real >= 0x1p63) return std::numeric_limits<int64_t>::max();
    return real > -0x1p63 ? static_cast<int64_t>(real) : std::numeric_limits<int64_t>::min();
  }
}

}  // namespace

std::vector<int64_t> to_int64s(const Tensor& tensor) {
  std::vector<int64_t> result(tensor.size());
  dispatch(Types<int64_t>{} + NumberAndBoolTypes{}, tensor.type(), [&]<typename T>() {
    const auto values = tensor.values<T>();
    std::transform(values.begin(), values.end(), result.begin(), to_int64<T>);
  });
  return result;
}

std::vector<double> to_doubles(const Tensor& tensor) {
  return dispatch(NumberAndBoolTypes{}, tensor.type(), [&]<typename T>() {
    const auto values = tensor.values<T>();
    return std::vector<double>(values.begin(), values.end());
  });
}

void copy_elements(const Tensor& from, int64_t from_first, Tensor& to, int64_t to_first,
                   int64_t count) {
  if (from.type() != to.type())
    throw invalid("expected a tensor of {}, but got one of {}", to.type(), from.type());
  if (count == 0) return;
  if (from.type() == DType::kString) {
    std::copy_n(from.values<std::string>().begin() + from_first, count,
                to.mutable_values<std::string>().begin() + to_first);
    return;
  }
  const int64_t size = dtype_size(from.type());
  std::memcpy(static_cast<char*>(to.mutable_data()) + to_first * size,
              static_cast<const char*>(from.data()) + from_first * size, count * size);
}

void fill_zero(Tensor& tensor) {
  if (tensor.type() == DType::kString) {
    for (std::string& text : tensor.mutable_values<std::string>()) text.clear();
  } else if (tensor.size() > 0) {
    std::memset(tensor.mutable_data(), 0, tensor.bytes());
  }
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type() || a.extents() != b.extents()) return false;
  if (a.type() != DType::kString)
    return a.size() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0;
  const auto texts = a.values<std::string>();
  return std::equal(texts.begin(), texts.end(), b.values<std::string>().begin());
}

Extents strides_of(const Extents& extents) {
  Extents strides(extents.size(), 1);
  for (std::size_t axis = extents.size(); axis-- > 1;)
    strides[axis - 1] = checked_mul(strides[axis], extents[axis]);
  return strides;
}

}  // namespace winnow
