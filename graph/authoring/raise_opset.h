// Respells a model for a later opset. ONNX's own converter changes what some ops compute.
#pragma once

#include "graph/authoring/model_file.h"

namespace winnow {

// `opset` is the model's own, or a later one from kFirstBuilderOpset on, in which case functions
// are inlined. Throws InvalidModel for a node whose meaning that opset cannot express.
void raise_opset(onnx::ModelProto& model, int opset);

// Inlines the functions, and raises all nodes to the latest of their opsets and `least`.
void inline_at_opset(onnx::ModelProto& model, int least);

}  // namespace winnow
