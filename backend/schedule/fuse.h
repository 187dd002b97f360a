#pragma once

#include <functional>
#include <optional>
#include <string>

#include "backend/schedule/segment.h"

namespace winnow {

// Gives the kernel for a generated source, or nothing if there is none to be had.
using CompileKernel = std::function<std::optional<const void*>(const std::string& source)>;

// Replaces the segment's fusable tasks by generated kernels, unless one fails to compile.
void fuse(Segment& segment, const Recorder& recorder, const CompileKernel& compile);

}  // namespace winnow
