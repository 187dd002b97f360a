// What the elementwise launcher tells its kernels.
#pragma once

#include "cuda_kernels/elementwise/elementwise.h"
#include "cuda_kernels/primitives/divisor.h"

namespace winnow::elementwise {

inline constexpr int kThreads = 256;

// The result's merged axes, innermost first.
struct Axes {
  int32_t rank;
  int32_t has_divisors;  // Offsets fit 32 bits, and only the outermost length may be on the device.
  int64_t count;         // Of elements, or -1 where only the device knows it.
  Divisor<uint32_t> divisors[kMaxBroadcastAxes];
  Dim lengths[kMaxBroadcastAxes];
};

enum class Pattern : uint8_t {
  kDense,    // Has the result's shape, and is aligned for vectors.
  kFixed,    // The same for all of a thread's vectors: a scalar, or a row that the threads span.
  kLocated,  // Found anew for each vector.
};

struct Access {
  uint8_t axes;  // Bit k is set if the operand runs along axis k.
  Pattern pattern;
  uint8_t aligned;  // Whether its first element is aligned for a vector.
  uint8_t unused = 0;
};

// Threads work in teams. A team takes `team.divisor * vectors_per_thread` consecutive vectors, and
// deals them out in turn.
struct Job {
  Axes axes;
  Divisor<uint32_t> team;
  int32_t vectors_per_thread;
  int32_t signature;  // An index into kScalarSignatures.
  int32_t result_aligned;
  ScalarParams params;
  Access operands[kMaxOperands];
  int32_t unused = 0;
};

struct Kernel {
  void (*function)(Job, Run, const void*, const void*, const void*, void*) = nullptr;
  int lanes = 0;  // Elements in a vector.
  int batch = 0;  // Vectors that a thread loads at once.
};

// Each gives the kernel that holds the signature, or an empty one. They are apart so that no file
// takes long to compile.
Kernel streaming_kernel(int signature);
Kernel unary_kernel(int signature);
Kernel general_kernel(int signature);

}  // namespace winnow::elementwise
