#pragma once

#include <functional>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "winnow/cuda.h"

namespace winnow {

struct Node;

// A node's attributes. The getters throw InvalidModel where one is absent or has another type,
// except that an absent list is empty.
class WINNOW_API Attributes {
 public:
  explicit Attributes(const Node& node) : node_(&node) {}

  bool has(std::string_view name) const;
  std::int64_t integer(std::string_view name) const;
  float real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;
  const std::vector<std::int64_t>& integers(std::string_view name) const;
  const std::vector<float>& reals(std::string_view name) const;
  const std::vector<std::string>& texts(std::string_view name) const;

 private:
  const Node* node_;
};

struct TensorType {
  DType type = DType::kUndefined;  // kUndefined for an optional input that is left out.
  Extents extents;
};

struct CustomShapes {
  std::vector<TensorType> outputs;
  std::int64_t workspace_bytes = 0;  // From the session's pool, for the CUDA launcher.
};

struct CustomLaunch {
  CudaStream stream;
  std::span<const CudaTensor> inputs;
  std::span<const CudaTensor> outputs;
  void* workspace;
};

// An op of the caller's own, for SessionOptions::custom_ops. Concurrent runs call its functions
// at the same time. To refuse an input, throw InvalidArgument.
struct CustomOp {
  std::string domain;
  std::string name;
  int first_opset = 1;
  int last_opset = std::numeric_limits<int>::max();

  std::function<CustomShapes(const Attributes&, std::span<const TensorType> inputs)> shape_rule;

  std::function<void(const Attributes&, std::span<const Tensor> inputs, std::span<Tensor> outputs)>
      cpu;

  // Optional. It must only enqueue on the stream, which may be capturing: what it enqueues is
  // then replayed for later runs with the same shapes.
  std::function<void(const Attributes&, const CustomLaunch&)> cuda;
};

}  // namespace winnow
