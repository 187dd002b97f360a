#pragma once

#include <string_view>
#include <vector>

#include "integrations/triton/copier.h"
#include "integrations/triton/errors.h"
#include "integrations/triton/ports.h"

namespace winnow::triton {

using Shape = std::vector<int64_t>;

struct Input {
  const char* name;
  winnow_dtype dtype;
  Shape shape;
  std::vector<Piece> pieces;

  // For strings, in place of pieces.
  std::vector<std::byte> text;
  std::vector<winnow_string> strings;
};

// One of Triton's requests, from when it arrives until it is answered.
class Request {
 public:
  explicit Request(TRITONBACKEND_Request* handle) : handle_(handle) {}

  // Throws Failure for what is wrong with this request by itself.
  void read(const Ports& ports, bool is_batched, Copier& copier);

  TRITONBACKEND_Request* handle() const { return handle_; }
  const std::vector<Input>& inputs() const { return inputs_; }  // By name.
  const std::vector<const char*>& output_names() const { return output_names_; }
  int64_t rows() const { return rows_; }

  // Whether winnow's proof that rows are independent covers the two in one run.
  bool can_join(const Request& other) const;

  // Whether an input is on a GPU, or Triton may want an output on this one.
  bool has_tensor_on_gpu(int gpu) const;

  // Adds an output, and gives its memory. That need not be on the GPU that is asked for.
  Piece add_output(const char* name, winnow_dtype dtype, const Shape& shape, size_t bytes, int gpu);

  // Sends the outputs or the error, and gives the request back to Triton.
  void answer(Status error) noexcept;

 private:
  TRITONBACKEND_Response* response();

  TRITONBACKEND_Request* handle_;
  TRITONBACKEND_Response* response_ = nullptr;
  std::vector<Input> inputs_;
  std::vector<const char*> output_names_;
  int64_t rows_ = 1;
  bool is_joinable_ = false;
};

}  // namespace winnow::triton
