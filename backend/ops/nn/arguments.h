// What the definitions of neural-network ops share.
#pragma once

#include <utility>

#include "backend/ops/op.h"
#include "cpu_kernels/product.h"
#include "cpu_kernels/tuned/onednn.h"

namespace winnow {

// The meaning of a text attribute's value.
template <typename Meaning>
Meaning choose(const Node& node, std::string_view attribute,
               std::initializer_list<std::pair<std::string_view, Meaning>> choices) {
  const std::string& text = node.text(attribute);
  for (const auto& [name, meaning] : choices)
    if (name == text) return meaning;
  throw invalid("{} \"{}\" is unknown", attribute, text);
}

// An integer attribute that must be at least 1.
int64_t positive(const Node& node, std::string_view attribute);

Extents input_extents(const OpCall& call, int input);

// Throws unless the input, which messages call `name`, is absent or has this shape.
void expect_shape(const OpCall& call, int input, std::string_view name, const Extents& extents);

// The input in `type`, or an undefined tensor where it is left out.
Tensor input_as(CpuCall& call, int input, DType type);

// The same, in the type in which to compute on input 0: narrow floats widen to float.
Tensor wide_input(CpuCall& call, int input);

// Has `kernel` fill a tensor of that type, and narrows it to give output 0.
void compute_wide(CpuCall& call, const Extents& extents, FunctionRef<void(Tensor& y)> kernel);

// Float, double, float16 or bfloat16.
bool is_usual_float(DType type);

Multiply multiply_for(const CpuCall& call);

// The node's own. Its weights, if it has any, are input 1.
OneDnnCache& onednn_cache(CpuCall& call);

}  // namespace winnow
