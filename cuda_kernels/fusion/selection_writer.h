// Writes the call of TopK's or NonMaxSuppression's device code, on inputs that may be computed.
#pragma once

#include "cuda_kernels/fusion/element_writer.h"

namespace winnow {

// The bounds that its kernel is compiled for.
struct LaunchBounds {
  int max_threads;
  int min_blocks;
};

// Gives the launch its name and grid too. With a tail, only the last block gets past this code.
LaunchBounds write_selection(std::span<const FusedNode> nodes, int node, bool has_tail,
                             ElementWriter& elements, KernelText& text, const Recorder& recorder);

}  // namespace winnow
