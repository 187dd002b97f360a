// The host tensors that a caller gives a run to write its outputs to.
#pragma once

#include <span>

#include "backend/session/request.h"

namespace winnow {

inline bool is_given(const Tensor& output) { return output.type() != DType::kUndefined; }

// Throws InvalidArgument unless there is one for each port, apart from the inputs and one another.
void check_given_outputs(std::span<const PortInfo> ports, const Request& request);

// Copies each result that its kernel has not written there, and replaces it by the given tensor.
void fill_given_outputs(std::span<const PortInfo> ports, std::span<const Tensor> given,
                        std::span<Value> results);

}  // namespace winnow
