// One generated kernel. Its grid is divided among jobs, none of which reads what another writes.
// Or else the grid runs one selection, and the last block to finish goes on to a tail: further
// stages of jobs, each of which may read what those before it wrote.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cuda_kernels/fusion/fusable.h"

namespace winnow {

struct FusedNode {
  // For what belongs to no node and cannot fault, as writing the extents of an output does.
  static constexpr int kNoStep = -1;

  const Fusable* form;
  const FusableFacts* facts;
  int64_t step;

  // For each input, the node to compute it from, or -1 to load it.
  std::vector<int> producers;

  // How many primitives the code for one element spells out.
  int64_t cost;
};

struct FusedJob {
  enum class Kind : uint8_t {
    kStore,  // Writes the node's output.
    kCheck,  // Looks for faults in all of the node, however little of it is read.
  };

  Kind kind;
  int node;
  int stage = 0;  // Jobs are in order of this.
};

struct FusedKernel {
  std::string source;
  Launch launch;  // Complete but for `kernel`.

  // For each node, where its step lies in the arguments, or -1.
  std::vector<int32_t> step_arguments;
};

FusedKernel write_fused_kernel(std::span<const FusedNode> nodes, std::span<const FusedJob> jobs,
                               DeviceRef run_state, const Recorder& recorder);

// Whether the last block of `selection` would do these jobs sooner than a launch of their own.
bool fits_tail(const FusableFacts& selection, std::span<const FusedNode> nodes,
               std::span<const FusedJob> jobs, const Recorder& recorder);

}  // namespace winnow
