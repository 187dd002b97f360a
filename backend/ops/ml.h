// What the definitions of the ai.onnx.ml ops and the text ops share.
#pragma once

#include "backend/ops/op.h"
#include "backend/ops/rows/rules.h"
#include "core/function_ref.h"
#include "cpu_kernels/reference/scores.h"

namespace winnow {

inline OpDef ml_op(std::string_view name, void (*cpu)(CpuCall&), rows::Rule row_rule = nullptr) {
  constexpr int kNewestMlOpset = 5;
  return {.op = name,
          .domain = "ai.onnx.ml",
          .last_opset = kNewestMlOpset,
          .cpu = cpu,
          .rows = row_rule};
}

// The first of these attributes that the node has, as a tensor. Each holds a tensor, a list or one
// value. Throws if there is none.
Tensor first_attribute(const Node& node, std::initializer_list<std::string_view> names);

// The position of `name` among `choices`. Throws, naming the attribute, if it is not there.
int choice_of(std::string_view attribute, std::string_view name,
              std::initializer_list<std::string_view> choices);

// Throws unless an attribute has `expected` entries.
void expect_entries(std::string_view attribute, std::size_t entries, int64_t expected);

// An input of shape [samples, features], or [features] for one sample.
struct SampleShape {
  int64_t samples;
  int64_t features;
};
SampleShape sample_shape(const Tensor& x);

using Features = std::span<const double>;
using Scores = std::span<double>;

// Sets output 0 to [samples, width], of a float `type`. `score` may run on several threads.
void regress(CpuCall& call, DType type, int64_t width, ScoreTransform transform,
             FunctionRef<void(Features, Scores)> score);

// Sets output 0 to labels and output 1 to [samples, width]. `score` returns a position in `labels`.
void classify(CpuCall& call, const Tensor& labels, int64_t width, ScoreTransform transform,
              FunctionRef<int64_t(Features, Scores)> score);

// The node's post_transform, where that is a string.
ScoreTransform post_transform(const Node& node);

// Gives both of two classes a score, from the second one's, and returns the winner. A probability
// stands against its complement, and a margin against its negative.
int64_t score_two_classes(double second, bool is_probability, Scores scores);

}  // namespace winnow
