#include "graph/passes/optimize.h"

#include "graph/passes/images.h"
#include "graph/passes/passes.h"
#include "graph/passes/quantized.h"

namespace winnow {
namespace {

// Copies of a node share its bodies.
void unshare_bodies(Graph& graph) {
  for (Node& node : graph.nodes) {
    for (Attribute& attribute : node.attributes) {
      auto* body = std::get_if<std::shared_ptr<Graph>>(&attribute.value);
      if (body == nullptr) continue;
      *body = std::make_shared<Graph>(**body);
      unshare_bodies(**body);
    }
  }
}

}  // namespace

void optimize(Model& model, const OptimizeOptions& options) {
  const auto fold = [&](Conversions conversions) {
    return fold_constants(model, options, conversions);
  };
  remove_dead_nodes(model);
  if (options.rewrite) {
    // Tables stay as they are stored until their gathers have been found.
    Sweep::run(model,
               {remove_no_ops, inline_constant_if, fold(Conversions::kKeep), remove_empty_guard(),
                lower_compress, fuse_embedding_bag, fuse_bag_sequence});
    Sweep::run(model, {remove_no_ops, convert_after_gather, lower_quantized_products,
                       lower_integer_convolutions, pool_bytes_as_floats});
    Sweep::run(model, {remove_no_ops, fold(Conversions::kFoldIfSmall), pack_integer_weights});
    Sweep::run(model, {fold(Conversions::kFoldIfSmall)});
    Sweep::run(model, {merge_duplicates(options)});
    Sweep::run(model, {fuse_integer_scaling, fuse_layer_norm, fuse_gelu});
    Sweep::run(model, {fuse_matmul_topk, batch_class_selections()});
    Sweep::run(model, {fold_batch_norm});
    delay_roi_align(model.main);
    Sweep::run(model, {use_channels_last(options)});
  } else {
    Sweep::run(model, {fold(Conversions::kFoldIfSmall)});
  }
  update_captures(model);
}

void adapt_to_gpu(Model& model, const OptimizeOptions& options) {
  unshare_bodies(model.main);
  Sweep::run(model, {lay_out_weights(options)});
}

}  // namespace winnow
