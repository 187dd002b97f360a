// The sampler in plain ONNX, step for step as core/plans/sample_draw.h has it, so that a runtime
// which rounds each op correctly draws the tokens of winnow's kernels.
#pragma once

#include "winnow/builder.h"

namespace winnow::exprs {

// Adds the inputs, nodes and outputs of the functions Sample and SampleTopP.
void write_sample_body(GraphBuilder& graph);
void write_sample_top_p_body(GraphBuilder& graph);

}  // namespace winnow::exprs
