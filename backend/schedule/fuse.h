// Replaces a segment's fusable tasks by generated kernels. See docs/fusion.md.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/schedule/segment.h"
#include "cuda_kernels/fusion/fused_kernel.h"

namespace winnow {

// What one generated kernel computes.
struct FusedGroup {
  std::vector<int> tasks;  // Indices of unfused tasks. One may be computed more than once.
  std::string source;

  // For each of `tasks`, where its step number lies in the launch's arguments, as an int64_t, or -1
  // if the kernel does not take it.
  std::vector<int32_t> step_arguments;

  // What the generator was given: a node for each of `tasks`, less its form and facts.
  std::vector<FusedNode> nodes;
  std::vector<FusedJob> jobs;
};

// Gives a kernel for each generated source, or nothing if any is not to be had.
using CompileKernels =
    std::function<std::optional<std::vector<const void*>>(std::span<const std::string> sources)>;

// The tasks to run instead of the segment's, each with an `origin` or a `group`. Nothing if the
// kernels could not be compiled.
std::optional<std::vector<Task>> fuse(const Segment& segment, const Recorder& recorder,
                                      const CompileKernels& compile);

// The group's launch, all but `kernel`, for new forms of its `tasks`, in that order. They name the
// same buffers, with any sizes and offsets. Nothing if the group's source cannot compute them.
std::optional<Launch> refit(const FusedGroup& group, std::span<const Fusable> forms,
                            const Recorder& recorder);

// Equal for two sizes of a form only if `fuse` treats them alike. Sources may differ all the same,
// as where a length becomes 1. Whether work fits a selection's tail depends on several forms, so
// there it is `refit` that refuses what has grown too large.
uint32_t fusion_regime(const Fusable& form, const Recorder& recorder);

}  // namespace winnow
