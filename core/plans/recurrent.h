#pragma once

#include <array>
#include <vector>

#include "core/plans/activation.h"
#include "core/portable.h"

namespace winnow {

struct RecurrentPlan {
  // Each has the value of its number of gates.
  enum class Cell : uint8_t { kSimple = 1, kGru = 3, kLstm = 4 };

  struct Direction {
    bool reversed;
    std::array<Activation, 3> activations;  // The spec's f, g and h.
  };

  Cell cell;
  std::vector<Direction> directions;
  int64_t steps;
  int64_t batch;
  int64_t features;
  int64_t hidden;
  float clip;  // Bounds each gate before its activation.
  bool batch_first;
  bool couples_forget_gate;  // In an LSTM.
  bool linear_before_reset;  // In a GRU.

  int64_t gates() const { return static_cast<int64_t>(cell); }
};

}  // namespace winnow
