#include "winnow/tensor.h"

#include <fmt/ranges.h>

#include <new>

#include "core/elements.h"
#include "core/errors.h"

namespace winnow {
namespace {

constexpr std::align_val_t kAlignment{64};

std::shared_ptr<void> allocate_elements(DType type, int64_t count) {
  const int64_t bytes = checked_mul(count, dtype_size(type));
  try {
    if (type == DType::kString) return std::make_shared<std::string[]>(count);
    return {::operator new(bytes, kAlignment),
            [](void* data) { ::operator delete(data, kAlignment); }};
  } catch (const std::bad_alloc&) {
    throw error<ResourceExhausted>("out of host memory for a tensor of {} bytes", bytes);
  }
}

}  // namespace

int64_t element_count(std::span<const int64_t> extents) {
  // Zeros are set aside, so that the product of any of the axes is known to fit as well.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t length : extents) {
    if (length < 0) throw invalid("shape [{}] has a negative length", fmt::join(extents, ", "));
    if (length == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, length, &count)) {
      throw error<LimitExceeded>("the size of shape [{}] overflows 64 bits",
                                 fmt::join(extents, ", "));
    }
  }
  return empty ? 0 : count;
}

std::string to_string(const Extents& extents) {
  return fmt::format("[{}]", fmt::join(extents, ", "));
}

Tensor::Tensor(DType type, Extents extents) : Tensor(type, std::move(extents), nullptr) {
  owner_ = allocate_elements(type, size_);
  data_ = owner_.get();
}

Tensor::Tensor(DType type, Extents extents, void* data, std::shared_ptr<void> owner)
    : type_(type),
      extents_(std::move(extents)),
      size_(element_count(extents_)),
      data_(data),
      owner_(std::move(owner)) {
  if (dtype_size(type) == 0) throw invalid("a tensor needs an element type");
  checked_mul(size_, dtype_size(type));
}

Tensor Tensor::view(Extents extents, int64_t first) const {
  const int64_t count = element_count(extents);
  if (first < 0 || first > size_ || count > size_ - first)
    throw invalid("a view of shape {} from element {} does not fit in shape {}", to_string(extents),
                  first, to_string(extents_));
  return {type_, std::move(extents), static_cast<char*>(data_) + first * dtype_size(type_), owner_};
}

Tensor Tensor::clone() const {
  Tensor copy(type_, extents_);
  copy_elements(*this, 0, copy, 0, size_);
  return copy;
}

void Tensor::expect_type(DType type) const {
  if (type != type_) throw invalid("expected a tensor of {}, but got one of {}", type, type_);
}

void Tensor::expect_size(int64_t size) const {
  if (size != size_) throw invalid("{} values do not fill shape {}", size, to_string(extents_));
}

}  // namespace winnow
