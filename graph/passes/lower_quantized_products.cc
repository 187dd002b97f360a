#include "core/dispatch.h"
#include "core/plans/panels.h"
#include "graph/load/vendor/quantized_terms.h"
#include "graph/passes/quantized.h"

namespace winnow {
namespace {

using namespace vendor;

// A constant matrix that a DequantizeLinear gives to a product.
struct Weights {
  const Node* dequantize;
  const Node* transpose;  // May be null.
  bool by_columns;        // Stored as [columns, depth].
  int64_t depth;
  int64_t columns;
  int64_t block;  // 0 for one scale in each column, or one in all.
};

bool is_short_integer(DType type) {
  return dtype_bits(type) <= 8 && !is_floating(type) && type != DType::kBool;
}

// Whether its parameters are constants of these extents, or else single, in its result's type.
bool has_parameters(const Node& dequantize, const Extents& extents, const Sweep& sweep) {
  const Tensor* scale = sweep.tensor(dequantize.inputs[1]);
  const Tensor* zero = sweep.tensor(input_at(dequantize, 2));
  if (scale == nullptr || scale->type() != sweep.element(dequantize.outputs[0]) ||
      (zero == nullptr && input_at(dequantize, 2) != kNoValue))
    return false;
  const auto fits = [&](const Tensor* x) {
    return x == nullptr || (scale->size() == 1 ? x->size() == 1 : x->extents() == extents);
  };
  return fits(scale) && fits(zero);
}

std::optional<Weights> find_weights(const Node& product, const Sweep& sweep) {
  const Node* transpose = sweep.producer(product.inputs[1], "Transpose");
  if (transpose != nullptr && transpose->has("perm") &&
      transpose->integers("perm") != Extents{1, 0})
    return std::nullopt;
  const Node* dequantize = sweep.producer(
      transpose != nullptr ? transpose->inputs[0] : product.inputs[1], "DequantizeLinear");
  const Tensor* codes = dequantize != nullptr ? sweep.tensor(dequantize->inputs[0]) : nullptr;
  if (codes == nullptr || codes->rank() != 2 || codes->size() == 0 ||
      !is_short_integer(codes->type()))
    return std::nullopt;

  const bool by_columns = (transpose != nullptr) != product.flag("transB");
  const int depth_axis = by_columns ? 1 : 0;
  Weights weights{dequantize,
                  transpose,
                  by_columns,
                  codes->extents()[depth_axis],
                  codes->extents()[1 - depth_axis],
                  dequantize->integer("block_size", 0)};
  if (has_parameters(*dequantize, {}, sweep) && weights.block == 0) return weights;

  // The scales run along the columns, and in blocks along the depth too.
  const int64_t axis = dequantize->integer("axis", 1);
  const int wanted_axis = weights.block != 0 ? depth_axis : 1 - depth_axis;
  if (axis != wanted_axis && axis != wanted_axis - 2) return std::nullopt;
  Extents extents = {weights.columns};
  if (weights.block != 0) {
    if (!is_block_size(weights.block)) return std::nullopt;
    extents.insert(extents.begin() + depth_axis, ceil_div(weights.depth, weights.block));
  }
  if (!has_parameters(*dequantize, extents, sweep)) return std::nullopt;
  if (sweep.tensor(dequantize->inputs[1])->size() == 1) weights.block = 0;
  return weights;
}

// Where the other operand is dequantised bytes too, the product stays in integers.
Term multiply_integers(Expansion& add, const Node& a, const Weights& weights) {
  const Node& b = *weights.dequantize;
  const auto list = [&](const Node& node, int input) {
    const Term x = add.term(input_at(node, input));
    return x ? x.reshape({-1}) : x;
  };
  const Term codes = add.term(b.inputs[0]);
  const Term sums =
      integer_product(add, add.term(a.inputs[0]),
                      weights.by_columns ? codes.transpose({1, 0}) : codes, list(a, 2), list(b, 2));
  return sums.to(DType::kFloat32) * (list(a, 1) * list(b, 1));
}

Term multiply_blocks(Expansion& add, const Term& a, const Weights& weights) {
  const Node& dequantize = *weights.dequantize;
  const Term codes = add.term(dequantize.inputs[0]);
  const DType type = codes.type();
  const int bits = dtype_bits(type);
  const bool is_signed = type == DType::kInt8 || type == DType::kInt4 || type == DType::kInt2;
  const int offset = is_signed ? 1 << (bits - 1) : 0;
  const auto columns = weights.by_columns ? std::optional(weights.columns) : std::nullopt;
  const auto parameter = [&](const Term& x, int added) {
    if (weights.block != 0) return in_panels(add, x, {.columns = columns, .offset = added});
    return in_panels(add, x.reshape({-1}).expand({weights.columns}),
                     {.columns = weights.columns, .offset = added});
  };

  // Codes become unsigned, and then a missing zero point means the middle of their range.
  const Term scales = add.term(dequantize.inputs[1]);
  Term zeros = add.term(input_at(dequantize, 2));
  if (!zeros && !is_signed) zeros = add.number(0, DType::kUint8).expand({scales.shape()});
  const Terms inputs = {a, in_panels(add, codes, {columns, kWordBits / bits, offset}),
                        parameter(scales, 0), zeros ? parameter(zeros, offset) : zeros};
  const int64_t block = weights.block != 0 ? weights.block : round_up(weights.depth, kPanelColumns);
  return add.call(kInternalDomain, "PackedMatMulNBits", inputs, {a.type()},
                  {{"K", weights.depth},
                   {"N", weights.columns},
                   {"bits", int64_t{bits}},
                   {"block_size", block}})[0];
}

const Node* dequantized_bytes(ValueId value, const Sweep& sweep) {
  const Node* dequantize = sweep.producer(value, "DequantizeLinear");
  const bool fits = dequantize != nullptr && sweep.element(value) == DType::kFloat32 &&
                    is_one_of(Types<int8_t, uint8_t>{}, sweep.element(dequantize->inputs[0])) &&
                    has_parameters(*dequantize, {}, sweep);
  return fits ? dequantize : nullptr;
}

bool lower_float_product(Node& node, Sweep& sweep) {
  const std::optional<Weights> weights = find_weights(node, sweep);
  if (!weights || node.flag("transA")) return false;
  const bool allows_integers = weights->block == 0 && weights->depth <= kMostExactTerms &&
                               dtype_bits(sweep.element(weights->dequantize->inputs[0])) == 8;
  const Node* bytes = allows_integers ? dequantized_bytes(node.inputs[0], sweep) : nullptr;
  for (const Node* taken : {weights->dequantize, weights->transpose, bytes})
    if (taken != nullptr) add_sources(node, *taken);

  return expand_in_place(node, sweep, [&](Expansion& add) {
    Term y = bytes != nullptr ? multiply_integers(add, *bytes, *weights)
                              : multiply_blocks(add, add.input(0), *weights);
    const float alpha = node.real("alpha", 1), beta = node.real("beta", 1);
    if (alpha != 1) y = y * alpha;
    if (const Term bias = add.input(2); bias && beta != 0) y = y + (beta != 1 ? bias * beta : bias);
    return y;
  });
}

bool lower_qlinear_matmul(const Node& node, Sweep& sweep) {
  enum Input : uint8_t { kA, kAScale, kAZero, kB, kBScale, kBZero, kYScale, kYZero };
  const auto is_constant = [&](int input, int64_t length) {
    const Tensor* x = sweep.tensor(node.inputs[input]);
    return x != nullptr && x->rank() <= 1 && (x->size() == 1 || x->size() == length);
  };
  const Tensor* b = sweep.tensor(node.inputs[kB]);
  const int64_t columns = b != nullptr && b->rank() == 2 ? b->extents()[1] : 1;
  if (b != nullptr && b->rank() == 2 && b->extents()[0] > kMostExactTerms) return false;
  for (const int input : {kA, kB, kYZero})
    if (is_floating(sweep.element(node.inputs[input]))) return false;
  if (!is_constant(kAScale, 1) || !is_constant(kBScale, columns) || !is_constant(kYScale, 1))
    return false;

  return expand_in_place(node, sweep, [&](Expansion& add) {
    const auto scale = [&](int input) {
      const Term x = add.input(input).to(DType::kFloat32);
      return is_constant(input, 1) ? x.reshape({}) : x;
    };
    const Term sums =
        integer_product(add, add.input(kA), add.input(kB), add.input(kAZero), add.input(kBZero));
    return requantized(add, sums, scale(kAScale) * scale(kBScale) / scale(kYScale),
                       add.input(kYZero));
  });
}

}  // namespace

bool expand_in_place(const Node& node, Sweep& sweep, FunctionRef<Term(Expansion&)> formula) {
  std::vector<Node> added;
  Expansion add(sweep.model(), added, node);
  const Term result = formula(add);
  for (Node& each : added) sweep.add(std::move(each));
  sweep.replace(node, node.outputs[0], result.id());
  return true;
}

bool lower_quantized_products(Node& node, Sweep& sweep) {
  if (is_any_of(node, {"MatMul", "Gemm"})) return lower_float_product(node, sweep);
  return is_op(node, "QLinearMatMul") && lower_qlinear_matmul(node, sweep);
}

}  // namespace winnow
