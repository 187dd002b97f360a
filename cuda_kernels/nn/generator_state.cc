#include <cstring>
#include <random>

#include "cuda_kernels/nn/random.h"

namespace winnow {

Tensor initial_generator_state(std::optional<uint32_t> seed) {
  GeneratorState state{};
  if (seed) {
    // As the C++ standard seeds std::mt19937.
    state.words[0] = *seed;
    for (uint32_t i = 1; i < GeneratorState::kTwisterWords; ++i)
      state.words[i] = std::mt19937::initialization_multiplier *
                           (state.words[i - 1] ^ state.words[i - 1] >> 30) +
                       i;
  } else {
    std::random_device entropy;
    state.key = uint64_t{entropy()} << 32 | entropy();
  }
  Tensor bytes(DType::kUint8, {sizeof(state)});
  std::memcpy(bytes.mutable_data(), &state, sizeof(state));
  return bytes;
}

}  // namespace winnow
