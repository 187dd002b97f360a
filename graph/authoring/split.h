// Cuts a model into a backbone and a tail.
#pragma once

#include <span>

#include "winnow/onnx_model.h"
#include "winnow/operators.h"

namespace winnow {

// The public split_model, given what the backend knows of each op.
SplitModel split_model(const OnnxModel& model, const std::vector<std::string>& at,
                       std::span<const OperatorInfo> operators);

}  // namespace winnow
