#pragma once

#include <memory>
#include <optional>

#include "core/cpu_context.h"
#include "core/plans/random.h"

namespace winnow {

// One node's random numbers. Each call goes on where the last stopped, and calls may overlap. With
// a seed, the uniform numbers are those of NumPy's RandomState.
class RandomStream {
 public:
  explicit RandomStream(std::optional<uint32_t> seed);
  ~RandomStream();

  void fill(const Distribution& distribution, Tensor& y);

  // Zeroes each element with probability `ratio` and scales the rest. `kept` says which.
  void drop_out(const Tensor& x, double ratio, Tensor& y, std::span<bool> kept);

  // For each row of unnormalised log-probabilities, draws a row of `samples`.
  void draw_classes(const Tensor& logits, Tensor& samples, CpuContext& context);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace winnow
