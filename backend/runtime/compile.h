#pragma once

#include "backend/runtime/gpu.h"
#include "backend/schedule/fuse.h"
#include "winnow/session.h"

namespace winnow {

// How a session gets its generated kernels; empty if fusion is off. It logs only its first failure,
// so a session makes one. Without a `gpu` it gives null kernels, which do for describing a run.
CompileKernels compile_for(const SessionOptions& options, Gpu* gpu);

}  // namespace winnow
