// What the passes over convolutional networks share.
#pragma once

#include <algorithm>
#include <numeric>

#include "graph/ir.h"

namespace winnow {

// The types in which networks are run.
inline bool is_network_float(DType type) {
  return type == DType::kFloat32 || type == DType::kFloat16 || type == DType::kBFloat16;
}

// The `perm` that moves the channel axis last.
inline Extents channels_last_order(int rank) {
  Extents order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

// Whether a pool or a normalisation is not in training mode, and has only its first output.
inline bool gives_only_inference(const Node& node) {
  const auto is_absent = [](ValueId output) { return output == kNoValue; };
  return !node.flag("training_mode") && node.integer("spatial", 1) == 1 &&
         std::all_of(node.outputs.begin() + 1, node.outputs.end(), is_absent);
}

// Whether, broadcast to images of this rank, it is the same at all positions and in all images.
inline bool varies_by_channel(const Tensor& constant, int rank) {
  const int channel_axis = constant.rank() + 1 - rank;
  return constant.rank() <= rank &&
         (constant.size() == 1 ||
          (channel_axis >= 0 && constant.extents()[channel_axis] == constant.size()));
}

// Moves each RoiAlign to just before its first reader.
void delay_roi_align(Graph& graph);

}  // namespace winnow
