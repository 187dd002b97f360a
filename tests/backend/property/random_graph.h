// Small random models, and random inputs for them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "winnow/value.h"

namespace winnow::test::property {

// SplitMix64, so that a seed means the same with any standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed) {}

  uint64_t bits() {
    uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
  }

  int64_t below(int64_t end) { return static_cast<int64_t>(bits() % end); }
  int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }
  bool one_in(int64_t chances) { return below(chances) == 0; }

  template <typename T>
  T among(const std::vector<T>& choices) {
    return choices[below(std::ssize(choices))];
  }
  template <typename T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

 private:
  uint64_t state_;
};

struct GraphStyle {
  int64_t elements = 1500;  // About the most in one input.
  int64_t most_steps = 5;   // A step is one op under test, and the nodes that prepare its inputs.

  // Keeps to what ONNX defines: finite values, no overflow, good indices, and common types.
  bool portable = false;

  // Lengths change from one set of inputs to the next, and the last input is an index that makes
  // the run fail unless it is 0.
  bool as_served = false;
};

struct RandomGraph {
  struct Input {
    std::string name;
    std::function<Tensor(Dice&)> draw;
  };

  std::string model;  // In ONNX's text format.
  std::vector<Input> inputs;

  // For each output, whether every device must give the same bits. No node reads the others, whose
  // inputs are kept small.
  std::vector<bool> exact;

  std::vector<NamedValue> draw_inputs(Dice& dice) const;
};

RandomGraph random_graph(Dice& dice, const GraphStyle& style);

}  // namespace winnow::test::property
