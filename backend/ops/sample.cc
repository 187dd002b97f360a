// The kernels of the functions that the `sample` recipe writes. Their bodies, in
// graph/authoring/recipes/sample_graph.cc, say the same in ONNX.
#include "cpu_kernels/tuned/sample.h"

#include "backend/ops/nn/arguments.h"
#include "backend/ops/rows/row_call.h"
#include "core/elements.h"
#include "core/plans/sample_inputs.h"
#include "cuda_kernels/select/sample.h"
#include "graph/recipe_domain.h"

namespace winnow {
namespace {

using enum SampleInput;

enum Output : uint8_t { kTokens, kProbabilities, kLogprobs, kTopTokens, kTopLogprobs, kOutputs };

constexpr int position(SampleInput input) { return static_cast<int>(input); }

SampleOperand plan_logits(const Extents& shape) {
  if (shape.size() != 3 || shape[1] == 0 || shape[2] == 0)
    throw invalid("logits must be [batch, positions, vocabulary] with a token to draw, but are {}",
                  to_string(shape));
  if (shape[2] > kMaxVocabulary)
    throw invalid("a vocabulary of {} passes the limit of {}", shape[2], kMaxVocabulary);
  return {.first = (shape[1] - 1) * shape[2], .stride = shape[1] * shape[2], .length = shape[2]};
}

SampleOperand plan_control(std::string_view name, const Extents& shape, int64_t rows) {
  const int64_t count = element_count(shape);
  if (shape.size() > 1 || (count != 1 && count != rows))
    throw invalid("{} must be one number or one for each of {} rows, but has shape {}", name, rows,
                  to_string(shape));
  return {.stride = count == 1 ? 0 : 1, .length = 1};
}

SampleOperand plan_list(std::string_view name, const Extents& shape, int64_t rows) {
  if (shape.size() != 2 || (shape[0] != 1 && shape[0] != rows) || shape[1] > INT32_MAX)
    throw invalid("{} must be one list or one for each of {} rows, but has shape {}", name, rows,
                  to_string(shape));
  return {.stride = shape[0] == 1 ? 0 : shape[1], .length = shape[1]};
}

void check_lengths(const SamplePlan& plan) {
  const int64_t words = ceil_div(plan.vocabulary(), kMaskWordBits);
  if (plan.has(kMask) && (plan[kMask].length != words || plan[kMask].type != DType::kInt32))
    throw invalid("a row of mask must be {} words of int32 for {} tokens, but is {} of {}", words,
                  plan.vocabulary(), plan[kMask].length, plan[kMask].type);
  if (plan.has(kDenseBias) && plan[kDenseBias].length != plan.vocabulary())
    throw invalid("a row of logit_bias has {} values, but the vocabulary has {} tokens",
                  plan[kDenseBias].length, plan.vocabulary());
  if (plan[kBiasTokens].length != plan[kBiasValues].length)
    throw invalid("a row of logit_bias has {} values, but one of bias_tokens has {}",
                  plan[kBiasValues].length, plan[kBiasTokens].length);
}

SamplePlan plan_sample(const OpCall& call) {
  const bool is_whole = call.node().op == "Sample";
  const int operands = is_whole ? kSampleOperands : position(kMinP);
  if (const int most = is_whole ? kOutputs : kLogprobs; std::ssize(call.node().outputs) > most)
    throw invalid("it has {} outputs, but may have {}", call.node().outputs.size(), most);
  const Extents logits = input_extents(call, position(kLogits));
  SamplePlan plan{.top_logprobs = -1, .operands = {plan_logits(logits)}};
  plan.rows = logits[0];
  for (int i = 0; i < operands; ++i) {
    const auto& [name, holds_integers] = kSampleInputs[i];
    SampleOperand& operand = plan.operands[i];
    if (i != position(kLogits))
      operand = (i < position(kDenseBias) ? plan_control : plan_list)(name, input_extents(call, i),
                                                                      plan.rows);
    operand.type = call.type(i);
    if (!(holds_integers ? is_one_of(IndexTypes{}, operand.type)
                         : is_one_of(SampleRealTypes{}, operand.type)))
      throw invalid("{} cannot be of type {}", name, operand.type);
    operand.element_bytes = dtype_size(operand.type);
  }
  check_lengths(plan);
  if (is_whole)
    plan.top_logprobs = std::min<int64_t>(call.integer(position(kLogprobCount)), plan.vocabulary());
  return plan;
}

DType type_of(int output) {
  return output == kTokens || output == kTopTokens ? DType::kInt64 : DType::kFloat32;
}

Shape shape_of(int output, const SamplePlan& plan) {
  if (output < kTopTokens) return {plan.rows};
  return {plan.rows, std::max<int64_t>(plan.top_logprobs, 0)};
}

void sample_cpu(CpuCall& call) {
  const SamplePlan plan = plan_sample(call);
  SampleAddresses inputs{};
  for (int i = 0; i < kSampleOperands; ++i)
    if (plan.operands[i].length > 0) inputs.of[i] = call.input(i).data();
  std::array<Tensor, kOutputs> outputs;
  for (int i = 0; i < kOutputs; ++i) {
    outputs[i] = call.allocate(type_of(i), to_extents(shape_of(i, plan)));
    if (call.wants_output(i)) call.set_output(i, outputs[i]);
  }
  const auto integers = [&](Output i) { return outputs[i].mutable_values<int64_t>().data(); };
  const auto reals = [&](Output i) { return outputs[i].mutable_values<float>().data(); };
  (call.wants_reference() ? sample_reference : sample_tuned)(
      plan, inputs,
      {integers(kTokens), reals(kProbabilities), reals(kLogprobs), integers(kTopTokens),
       reals(kTopLogprobs)},
      call);
}

int64_t greatest_k(const CudaCall& call) {
  const Tensor* known = call.known(position(kTopK));
  if (known == nullptr) return 0;
  const auto [least, most] = std::ranges::minmax(to_int64s(*known));
  return least > 0 ? most : 0;
}

void sample_cuda(CudaCall& call) {
  const SamplePlan plan = plan_sample(call);
  std::array<DeviceRef, kSampleOperands> inputs;
  for (int i = 0; i < kSampleOperands; ++i)
    if (plan.operands[i].length > 0) inputs[i] = call.input(i).data;
  const auto output = [&](Output i) {
    const Shape shape = shape_of(i, plan);
    return call.wants_output(i) ? call.output(i, type_of(i), shape).data
                                : call.recorder().scratch(capacity(shape) * dtype_size(type_of(i)));
  };
  const DeviceSampleResults results{output(kTokens), output(kProbabilities), output(kLogprobs),
                                    output(kTopTokens), output(kTopLogprobs)};
  if (plan.rows > 0) launch_sample(plan, greatest_k(call), inputs, results, call.recorder());
}

// Every operand's first axis is the batch's, or broadcasts to it.
void sample_rows(RowCall& call) {
  rows::Axes batch;
  for (int i = 0; i < kSampleOperands; ++i) {
    if (!call.has_input(i)) continue;
    const rows::Axes axes = call.axes(i);
    if (axes.empty()) continue;
    rows::expect_no_rows(std::span(axes).subspan(1));
    batch = call.broadcast(batch, {axes[0]});
  }
  for (const int output : {kTokens, kProbabilities, kLogprobs})
    if (call.wants_output(output)) call.set_output(output, batch);
  batch.push_back({call.some_length()});
  for (const int output : {kTopTokens, kTopLogprobs})
    if (call.wants_output(output)) call.set_output(output, batch);
}

}  // namespace

void register_sample(OpTable& table) {
  for (const std::string_view op : {"Sample", "SampleTopP"})
    table.add({.op = op,
               .domain = kRecipeDomain,
               .last_opset = 1,
               .cpu = sample_cpu,
               .cuda = on_cuda(sample_cuda),
               .host_inputs = {position(kLogprobCount)},
               .exact = true,
               .cost = Cost::kSelects,
               .rows = sample_rows});
}

}  // namespace winnow
