#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "winnow/dtype.h"
#include "winnow/export.h"

namespace winnow {

// The length of each axis, outermost first.
using Extents = std::vector<std::int64_t>;

// Throws InvalidArgument on a negative length and LimitExceeded where the product overflows.
WINNOW_API std::int64_t element_count(std::span<const std::int64_t> extents);

// Such as "[2, 3]".
WINNOW_API std::string to_string(const Extents& extents);

// A dense, row-major tensor in host memory. Copies share their elements.
class WINNOW_API Tensor {
 public:
  // No tensor at all: its type is kUndefined.
  Tensor() = default;

  // Allocates elements, which start uninitialised (strings start empty).
  Tensor(DType type, Extents extents);

  // Uses `data` in place, and holds `owner` for as long as any copy does.
  Tensor(DType type, Extents extents, void* data, std::shared_ptr<void> owner = nullptr);

  // Copies `values`, whose number must fit `extents`.
  template <typename T>
  static Tensor of(Extents extents, const std::vector<T>& values) {
    Tensor tensor(kDTypeOf<T>, std::move(extents));
    tensor.expect_size(static_cast<std::int64_t>(values.size()));
    std::copy(values.begin(), values.end(), tensor.mutable_values<T>().begin());
    return tensor;
  }

  DType type() const { return type_; }
  const Extents& extents() const { return extents_; }
  int rank() const { return static_cast<int>(extents_.size()); }
  std::int64_t size() const { return size_; }
  std::int64_t bytes() const { return size_ * dtype_size(type_); }

  const void* data() const { return data_; }
  void* mutable_data() { return data_; }
  const std::shared_ptr<void>& owner() const { return owner_; }

  // The elements. Throws InvalidArgument unless the tensor holds `T`.
  template <typename T>
  std::span<const T> values() const {
    expect_type(kDTypeOf<T>);
    return {static_cast<const T*>(data_), static_cast<std::size_t>(size_)};
  }
  template <typename T>
  std::span<T> mutable_values() {
    expect_type(kDTypeOf<T>);
    return {static_cast<T*>(data_), static_cast<std::size_t>(size_)};
  }

  // A tensor over this one's elements, from element `first` on.
  Tensor view(Extents extents, std::int64_t first = 0) const;

  // A tensor with its own copy of the elements.
  Tensor clone() const;

 private:
  void expect_type(DType type) const;
  void expect_size(std::int64_t size) const;

  DType type_ = DType::kUndefined;
  Extents extents_;
  std::int64_t size_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<void> owner_;
};

}  // namespace winnow
