// Random ops. A node's generator lives in device memory and its kernels advance it, so every run
// and every replay of a graph draws fresh numbers, on any stream.
#pragma once

#include <optional>

#include "core/plans/random.h"
#include "cuda_kernels/launch.h"

namespace winnow {

struct GeneratorState {
  static constexpr int kTwisterWords = 624;

  // Without a seed: Philox's key, and how many blocks have taken a sequence of their own.
  uint64_t key;
  unsigned long long sequences;

  // With one: the Mersenne Twister's latest words, which one block at a time may use.
  SpinLock lock;
  uint32_t words[kTwisterWords];
};

// The bytes of a GeneratorState that has drawn nothing.
Tensor initial_generator_state(std::optional<uint32_t> seed);

// With a seed it gives the CPU's sequence, from one more launch, of a single block.
struct DeviceGenerator {
  DeviceRef state;
  bool is_seeded;
};

// These take the four usual floats.

void launch_draw(const Distribution& distribution, const DeviceGenerator& generator,
                 const DeviceTensor& y, Recorder& recorder);

// `kept` may be absent.
void launch_dropout(double ratio, const DeviceGenerator& generator, const DeviceTensor& x,
                    DeviceRef y, DeviceRef kept, Recorder& recorder);

// `logits` is [rows, classes], and `samples` is [rows, draws] of int32 or int64.
void launch_multinomial(const DeviceGenerator& generator, const DeviceTensor& logits,
                        const DeviceTensor& samples, Recorder& recorder);

}  // namespace winnow
