// C's descriptions of values, ports and plans, to and from the C++ ones.
#pragma once

#include "backend/c_api/boundary.h"
#include "winnow/session.h"

namespace winnow::c_api {

// Owns what C's structs point to. Moving it moves nothing that it holds.
class Storage {
 public:
  template <typename T>
  T& keep(T held) {
    auto kept = std::make_shared<T>(std::move(held));
    held_.push_back(kept);
    return *kept;
  }

 private:
  std::vector<std::shared_ptr<const void>> held_;
};

DType to_dtype(winnow_dtype dtype);
Extents to_extents(const int64_t* extents, std::size_t rank);
std::string to_text(winnow_string text);

// These use the caller's elements in place, strings aside.
CudaTensor to_cuda_tensor(const winnow_value& value);
std::vector<NamedValue> to_inputs(const winnow_value* inputs, std::size_t count);
std::vector<Feed> to_feeds(const winnow_value* inputs, std::size_t count);

// These point into their first argument.
winnow_value view_of(const Tensor& tensor, Storage& storage);
winnow_value view_of(const Value& value, Storage& storage);
winnow_value view_of(const CudaTensor& tensor, Storage& storage);
winnow_port view_of(const PortInfo& port, Storage& storage);
winnow_plan view_of(const Plan& plan, Storage& storage);

CustomOp to_custom_op(const winnow_custom_op* op);

}  // namespace winnow::c_api
