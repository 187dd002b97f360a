#include "backend/tools/diff/convolution_bound.h"

#include <cmath>

#include "backend/ops/nn/conv_node.h"
#include "core/elements.h"

namespace winnow::diff {
namespace {

Value magnitudes_of(const Value& value) {
  if (value.kind() != ValueKind::kTensor) return value;
  std::vector<double> elements = to_doubles(value.tensor());
  for (double& element : elements) element = std::abs(element);
  return Tensor::of(value.tensor().extents(), elements);
}

// What is lost outside the additions, as a share of the terms' magnitudes.
double other_rounding(DType type, Rounding rounding) {
  if (type == DType::kFloat16) return 0x1p-11;
  if (type == DType::kBFloat16) return 0x1p-8;
  const bool is_tf32 = rounding == Rounding::kFloat16;
  return is_tf32 ? 0x1p-9 : 0;
}

}  // namespace

double convolution_bound(const Step& step, const Execution& execution, const CpuResources& cpu) {
  const Tensor& weights = execution.inputs[kConvWeights].tensor();
  if (weights.size() == 0) return 0;
  const int64_t filters = is_transposed_conv(*step.node)
                              ? weights.extents()[1] * step.node->integer("group")
                              : weights.extents()[0];
  const int64_t terms = weights.size() / filters + 1;

  std::vector<Value> magnitudes;
  for (const Value& input : execution.inputs) magnitudes.push_back(magnitudes_of(input));
  double largest = 0;
  for (const double sum : to_doubles(call_in_fp64(step, magnitudes, cpu).front().tensor()))
    if (std::isfinite(sum)) largest = std::max(largest, sum);
  const double unit = weights.type() == DType::kFloat64 ? 0x1p-53 : 0x1p-24;
  return (static_cast<double>(terms) * unit +
          other_rounding(weights.type(), execution.own.rounding)) *
         largest;
}

}  // namespace winnow::diff
