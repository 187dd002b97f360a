// The passes that keep quantised weights packed, in the order in which they run.
#pragma once

#include "core/function_ref.h"
#include "graph/load/vendor/expansion.h"
#include "graph/passes/sweep.h"

namespace winnow {

// No sum of this many products of centred bytes passes 32 bits.
inline constexpr int64_t kMostExactTerms = 1 << 15;

// Whether it has this length in every run, and at most one axis.
bool has_length(ValueId value, int64_t length, const Sweep& sweep);

// Puts a formula in the place of a node with one output. Gives true, for the pass to return.
bool expand_in_place(const Node& node, Sweep& sweep,
                     FunctionRef<vendor::Term(vendor::Expansion&)> formula);

// A MatMul or Gemm whose weights come from DequantizeLinear multiplies their codes instead, and
// QLinearMatMul becomes MatMulInteger and a rounding.
bool lower_quantized_products(Node& node, Sweep& sweep);

// ConvInteger and QLinearConv become MatMulInteger over patches, or with groups a float Conv.
bool lower_integer_convolutions(Node& node, Sweep& sweep);

// MaxPool of bytes goes through floats, which hold them exactly.
bool pool_bytes_as_floats(Node& node, Sweep& sweep);

// MatMulInteger with constant weights gets them in panels.
bool pack_integer_weights(Node& node, Sweep& sweep);

// Such a product takes in the Cast, the scales and the bias that follow it. No bit changes.
bool fuse_integer_scaling(Node& node, Sweep& sweep);

}  // namespace winnow
