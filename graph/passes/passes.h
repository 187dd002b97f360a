// Each pass is in the file of its name. optimize() sets their order.
#pragma once

#include "graph/passes/sweep.h"

namespace winnow {

// Cast and DequantizeLinear, whose results may be several times their input's size.
inline bool is_conversion(const Node& node) {
  return is_any_of(node, {"Cast", "DequantizeLinear"});
}

enum class Conversions : std::uint8_t { kKeep, kFoldIfSmall };

// Runs the nodes whose inputs are all constant, unless that would take much more memory.
Sweep::Pass fold_constants(const Model& model, const OptimizeOptions& options,
                           Conversions conversions);

// Identity, a Cast to the type that the value has, and Dropout outside training.
bool remove_no_ops(Node& node, Sweep& sweep);

// An If whose condition is constant becomes the nodes of one branch.
bool inline_constant_if(Node& node, Sweep& sweep);

// Equal small constants become one value, and equal nodes one node.
Sweep::Pass merge_duplicates(const OptimizeOptions& options);

// A gather from a converted table becomes a conversion of what is gathered.
bool convert_after_gather(Node& node, Sweep& sweep);

// The float ops that spell one of these out become that op. Both are in fuse_spelled_out_layers.cc.
bool fuse_layer_norm(Node& node, Sweep& sweep);
bool fuse_gelu(Node& node, Sweep& sweep);

// Compress becomes NonZero and Gather, so that all users of a mask share one count.
bool lower_compress(Node& node, Sweep& sweep);

// `if boxes are empty then [] else suppress(boxes)` becomes `suppress(boxes)`, which gives [] too.
Sweep::Pass remove_empty_guard();

// A Loop that slices ids, gathers their rows and reduces them becomes EmbeddingBag.
bool fuse_embedding_bag(Node& node, Sweep& sweep);

// Likewise for the Loop that collects its bags in a sequence.
bool fuse_bag_sequence(Node& node, Sweep& sweep);

// A product that only TopK reads, directly or through elementwise ops, becomes MatMulTopK, which
// need not hold all of it.
bool fuse_matmul_topk(Node& node, Sweep& sweep);

// A threshold and a TopK for each class in turn become one of each for all classes.
Sweep::Pass batch_class_selections();

// BatchNormalization of a convolution's result, or a Mul or Add by channel, goes into its weights
// and bias.
bool fold_batch_norm(Node& node, Sweep& sweep);

// Convolutions keep their results with the channel axis last, as do the ops between them, and take
// in the residual sum and the activation that follow.
Sweep::Pass use_channels_last(const OptimizeOptions& options);

// For the GPU: such a convolution's weights get their channels last too.
Sweep::Pass lay_out_weights(const OptimizeOptions& options);

}  // namespace winnow
