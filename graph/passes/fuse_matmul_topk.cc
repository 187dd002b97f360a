#include <algorithm>
#include <map>

#include "core/dispatch.h"
#include "graph/passes/passes.h"
#include "graph/score_steps.h"

namespace winnow {
namespace {

using enum ScalarOp;

// With no more weight columns than this, as in a classifier, the scores are no burden.
constexpr int64_t kFewItems = 1024;

// Bounds the search, and the work of planning each tile.
constexpr int kMaxSteps = 32;

// An op that is one scalar op of its inputs, and that cannot fault.
struct Elementwise {
  std::string_view name;
  ScalarOp op;
  int inputs;
  bool needs_floats = false;
  bool swaps = false;
};

constexpr Elementwise kElementwise[] = {
    {"Add", kAdd, 2},
    {"Sub", kSub, 2},
    {"Mul", kMul, 2},
    {"Div", kDiv, 2, true},
    {"Pow", kPow, 2, true},
    {"Min", kMin, 2},
    {"Max", kMax, 2},
    {"Clip", kMax, 2},
    {"Clip", kClip, 3},
    {"Neg", kNeg, 1},
    {"Abs", kAbs, 1, true},
    {"Relu", kRelu, 1, true},
    {"Sqrt", kSqrt, 1},
    {"Reciprocal", kReciprocal, 1},
    {"Exp", kExp, 1},
    {"Log", kLog, 1},
    {"Sigmoid", kSigmoid, 1},
    {"Tanh", kTanh, 1},
    {"Cast", kCast, 1},
    {"Where", kWhere, 3},
    {"Not", kNot, 1},
    {"And", kAnd, 2},
    {"Or", kOr, 2},
    {"Equal", kEqual, 2},
    {"Less", kLess, 2},
    {"LessOrEqual", kLessOrEqual, 2},
    {"Greater", kLess, 2, false, true},
    {"GreaterOrEqual", kLessOrEqual, 2, false, true},
};

// Null unless the node can be a step.
const Elementwise* as_elementwise(const Node& node, const Sweep& sweep) {
  const auto* found = std::ranges::find_if(kElementwise, [&](const Elementwise& each) {
    return is_op(node, each.name) && std::ssize(node.inputs) == each.inputs;
  });
  const auto is_scalar_type = [&](ValueId value) {
    return value != kNoValue && is_one_of(NumberAndBoolTypes{}, sweep.element(value));
  };
  if (found == std::end(kElementwise) || !is_scalar_type(node.outputs[0]) ||
      !std::ranges::all_of(node.inputs, is_scalar_type))
    return nullptr;
  const DType type = sweep.element(node.inputs[0]);
  if (found->needs_floats && (!is_floating(type) || sweep.element(node.inputs.back()) != type))
    return nullptr;
  // Clip's bounds do not broadcast, unless they are scalars.
  const auto is_scalar = [&](ValueId bound) {
    return sweep.tensor(bound) != nullptr && sweep.tensor(bound)->rank() == 0;
  };
  if (found->name == "Clip" && !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_scalar))
    return nullptr;
  return found;
}

bool is_search_product(const Node& node, const Node& top, const Sweep& sweep) {
  const DType type = sweep.element(node.outputs[0]);
  if (!is_any_of(node, {"MatMul", "Gemm"}) || node.flag("transA") || !is_one_of(FloatTypes{}, type))
    return false;
  // A narrow product could overflow before it is scaled.
  if (node.real("alpha", 1) != 1 && dtype_size(type) < sizeof(float)) return false;
  const Tensor* b = sweep.tensor(node.inputs[1]);
  const int64_t axis = top.integer("axis", -1);
  return b == nullptr || b->rank() != 2 || (axis != -1 && axis <= 0) ||
         b->extents()[node.flag("transB") ? 0 : 1] > kFewItems;
}

// A product, and the elementwise nodes whose results reach nothing but the TopK.
struct Region {
  const Node* product = nullptr;
  std::vector<const Node*> nodes;  // Each after its readers.
};

Region find_region(const Node& top, const Sweep& sweep) {
  Region region;
  std::map<ValueId, int> readers;
  std::vector<ValueId> reads = {top.inputs[0]};
  for (std::size_t at = 0; at < reads.size(); ++at) {
    const ValueId value = reads[at];
    if (++readers[value] != sweep.uses(value) || !sweep.is_local(value)) continue;
    const Node& node = *sweep.producer(value);
    if (node.outputs.size() != 1) continue;
    if (region.product == nullptr && is_search_product(node, top, sweep)) {
      region.product = &node;
    } else if (region.nodes.size() < kMaxSteps && as_elementwise(node, sweep) != nullptr) {
      region.nodes.push_back(&node);
      reads.insert(reads.end(), node.inputs.begin(), node.inputs.end());
    }
  }
  return region;
}

// Writes a region as steps, and adds what they read to the fused node's inputs.
class StepWriter {
 public:
  StepWriter(Node& fused, Sweep& sweep) : fused_(fused), sweep_(sweep) {}

  std::vector<ScoreStep> write(const Region& region) && {
    add_product(*region.product);
    for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) add_node(**node);
    return std::move(steps_);
  }

 private:
  int operand(ValueId value) {
    const auto [known, is_new] = operands_.try_emplace(value, std::ssize(fused_.inputs));
    if (is_new) fused_.inputs.push_back(value);
    return known->second;
  }

  int add(ScalarOp op, DType type, std::vector<int> operands) {
    steps_.push_back({op, type, std::move(operands)});
    return ScoreStep::result_of(static_cast<int>(steps_.size()) - 1);
  }

  int scaled(int term, DType type, float factor) {
    if (factor == 1) return term;
    Tensor constant(type, {});
    dispatch(FloatTypes{}, type,
             [&]<typename T>() { constant.mutable_values<T>()[0] = T(factor); });
    return add(kMul, type, {term, operand(sweep_.builder(fused_).constant(constant))});
  }

  void add_product(const Node& product) {
    const DType type = sweep_.element(product.outputs[0]);
    int result = scaled(ScoreStep::kProduct, type, product.real("alpha", 1));
    const ValueId bias = input_at(product, 2);
    if (const float beta = product.real("beta", 1); bias != kNoValue && beta != 0)
      result = add(kAdd, type, {result, scaled(operand(bias), type, beta)});
    operands_[product.outputs[0]] = result;
    add_sources(fused_, product);
  }

  void add_node(const Node& node) {
    const Elementwise& form = *as_elementwise(node, sweep_);
    std::vector<int> operands;
    for (const ValueId input : node.inputs) operands.push_back(operand(input));
    if (form.swaps) std::swap(operands[0], operands[1]);
    const DType type = sweep_.element(node.outputs[0]);
    const bool copies = form.op == kCast && type == sweep_.element(node.inputs[0]);
    operands_[node.outputs[0]] = copies ? operands[0] : add(form.op, type, std::move(operands));
    add_sources(fused_, node);
  }

  Node& fused_;
  Sweep& sweep_;
  std::map<ValueId, int> operands_;
  std::vector<ScoreStep> steps_;
};

bool transposes_matrix(const Node& transpose, const Model& model) {
  if (transpose.has("perm")) return transpose.integers("perm") == Extents{1, 0};
  // Only an input's declared rank is enforced.
  const auto input = std::ranges::find(model.main.inputs, transpose.inputs[0]);
  if (input == model.main.inputs.end()) return false;
  const auto& shape = model.inputs[input - model.main.inputs.begin()].type.shape;
  return shape && shape->size() == 2;
}

}  // namespace

bool fuse_matmul_topk(Node& node, Sweep& sweep) {
  if (!is_op(node, "TopK") || !is_one_of(FloatTypes{}, sweep.element(node.inputs[0]))) return false;
  const Region region = find_region(node, sweep);
  if (region.product == nullptr) return false;

  // A table that is no constant would otherwise be transposed in every run.
  ValueId b = region.product->inputs[1];
  bool is_transposed = region.product->flag("transB");
  const Node* transpose = sweep.producer(b, "Transpose");
  if (transpose != nullptr && transposes_matrix(*transpose, sweep.model())) {
    b = transpose->inputs[0];
    is_transposed = !is_transposed;
    add_sources(node, *transpose);
  }
  node.op = "MatMulTopK";
  node.domain = kInternalDomain;
  node.opset = 1;
  node.inputs = {region.product->inputs[0], b, node.inputs[1]};
  set_attribute(node, {"transB", int64_t{is_transposed}});
  set_score_steps(node, StepWriter(node, sweep).write(region));
  return false;
}

}  // namespace winnow
