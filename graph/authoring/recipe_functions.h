// The ONNX functions that recipes call. A model holds their bodies, for other runtimes.
#pragma once

#include <string>
#include <vector>

#include "winnow/builder.h"

namespace winnow_onnx {
class ModelProto;
}
namespace onnx = winnow_onnx;

namespace winnow {

// Adds a node that calls one. At least one input is in a graph.
Exprs call_recipe_function(const std::string& name, const Exprs& inputs,
                           const std::vector<ValueType>& outputs);

// Adds the functions that the model's graphs call and that it lacks, written for its opset.
void define_recipe_functions(onnx::ModelProto& model);

// Takes them out again. Inlined, they would lose their kernels.
void forget_recipe_functions(onnx::ModelProto& model);

}  // namespace winnow
