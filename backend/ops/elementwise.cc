// Comparisons, logic, arithmetic and activations.
#include "backend/ops/formula.h"
#include "backend/ops/rows/rules.h"
#include "backend/ops/size_rules.h"
#include "core/dispatch.h"

namespace winnow {
namespace {

using enum ScalarOp;

template <ScalarOp kOp>
Term unary(Formula& f) {
  return f.apply(kOp, {f.input(0)});
}

template <ScalarOp kOp>
Term with_alpha(Formula& f) {
  return f.apply(kOp, {f.input(0)}, {f.node().real("alpha")});
}

template <ScalarOp kOp>
Term binary(Formula& f) {
  return f.apply(kOp, {f.input(0), f.input(1)});
}

// Folds the inputs from the left.
template <ScalarOp kOp>
Term variadic(Formula& f) {
  Term result = f.input(0);
  for (int i = 1; i < f.call().input_count(); ++i) result = f.apply(kOp, {result, f.input(i)});
  return result;
}

template <ScalarOp kOp, bool kSwapped = false>
Term compare(Formula& f) {
  if (kSwapped) broadcast(f.call().shape(0), f.call().shape(1));  // An error keeps their order.
  return f.apply(kOp, DType::kBool, {f.input(kSwapped ? 1 : 0), f.input(kSwapped ? 0 : 1)});
}

// For the ops of real numbers that ONNX also allows on integers.
Term on_reals(Formula& f, ScalarOp op, ScalarParams params) {
  const Term x = f.input(0);
  const DType real = is_floating(x.type) ? x.type : DType::kFloat64;
  return f.cast(f.apply(op, {f.cast(x, real)}, params), x.type);
}

Term error_function(Formula& f) { return on_reals(f, kErf, {}); }

Term shrink(Formula& f) {
  return on_reals(f, kShrink, {f.node().real("lambd"), f.node().real("bias")});
}

Term absolute(Formula& f) {
  return is_one_of(UnsignedTypes{}, f.call().type(0)) ? f.input(0) : unary<kAbs>(f);
}

Term bit_shift(Formula& f) {
  const std::string& direction = f.node().text("direction");
  if (direction == "LEFT") return binary<kShiftLeft>(f);
  if (direction == "RIGHT") return binary<kShiftRight>(f);
  throw invalid("direction '{}' is neither LEFT nor RIGHT", direction);
}

Term modulo(Formula& f) { return f.node().flag("fmod") ? binary<kFmod>(f) : binary<kMod>(f); }

Term mean(Formula& f) {
  const Term sum = variadic<kAdd>(f);
  return f.apply(kDiv, {sum, f.literal(sum.type, f.call().input_count())});
}

// The type in which a base is raised to an exponent.
DType power_type(DType base, DType exponent) {
  if (base == exponent) return base;
  if (!is_floating(base)) return is_floating(exponent) ? DType::kFloat64 : DType::kInt64;
  return base == DType::kFloat64 || exponent == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

Term power(Formula& f) {
  const Term base = f.input(0), exponent = f.input(1);
  const DType type = power_type(base.type, exponent.type);
  return f.cast(f.apply(kPow, {f.cast(base, type), f.cast(exponent, type)}), base.type);
}

Term where(Formula& f) { return f.apply(kWhere, {f.input(0), f.input(1), f.input(2)}); }

Term clip_bound(Formula& f, int input) {
  Term bound = f.input(input);
  if (product(bound.shape) != 1)
    throw invalid("a bound must hold one element, but has shape {}", to_string(bound.shape));
  bound.shape.clear();
  return bound;
}

Term clip(Formula& f) {
  const bool has_low = f.call().has_input(1), has_high = f.call().has_input(2);
  if (has_low && has_high) return f.apply(kClip, {f.input(0), clip_bound(f, 1), clip_bound(f, 2)});
  if (has_low) return f.apply(kMax, {f.input(0), clip_bound(f, 1)});
  return has_high ? f.apply(kMin, {f.input(0), clip_bound(f, 2)}) : f.input(0);
}

Term parametric_relu(Formula& f) {
  const Term x = f.input(0);
  const Term slope = f.input(1);
  if (broadcast(x.shape, slope.shape) != x.shape)
    throw invalid("a slope of shape {} does not broadcast to {}", to_string(slope.shape),
                  to_string(x.shape));
  return is_one_of(UnsignedTypes{}, x.type) ? x : f.apply(kPRelu, {x, slope});
}

Term selu(Formula& f) {
  return f.apply(kSelu, {f.input(0)}, {f.node().real("alpha"), f.node().real("gamma")});
}

Term hard_sigmoid(Formula& f) {
  return f.apply(kHardSigmoid, {f.input(0)}, {f.node().real("alpha"), f.node().real("beta")});
}

Term gelu(Formula& f) {
  const std::string_view approximate = f.node().text("approximate", "none");
  if (approximate == "none") return unary<kGelu>(f);
  if (approximate == "tanh") return unary<kGeluTanh>(f);
  throw invalid("approximate '{}' is neither none nor tanh", approximate);
}

// A NaN or an infinity stays one as a float, so that serves for the float8 types.
Term classify(Formula& f, ScalarOp op, ScalarParams params) {
  const Term x = f.input(0);
  return f.apply(op, DType::kBool, {is_scalar_type(x.type) ? x : f.cast(x, DType::kFloat32)},
                 params);
}

Term is_nan(Formula& f) { return classify(f, kIsNaN, {}); }

Term is_inf(Formula& f) {
  return classify(f, kIsInf,
                  {static_cast<float>(f.node().flag("detect_positive")),
                   static_cast<float>(f.node().flag("detect_negative"))});
}

template <sizes::Binary kBinary>
SizeTensor fold_sizes(const OpCall& call) {
  return combine_sizes(call, [](const Shape& x) { return sizes::fold(kBinary, x); });
}

template <sizes::Binary kBinary>
SizeTensor compare_sizes(const OpCall& call) {
  SizeTensor result = fold_sizes<kBinary>(call);
  result.type = DType::kBool;
  return result;
}

SizeTensor not_sizes(const OpCall& call) {
  return combine_sizes(call, [](const Shape& x) { return 1 - x[0]; });
}

SizeTensor negate_sizes(const OpCall& call) {
  return combine_sizes(call, [](const Shape& x) { return -x[0]; });
}

SizeTensor absolute_sizes(const OpCall& call) {
  return combine_sizes(call, [](const Shape& x) { return max(x[0], -x[0]); });
}

SizeTensor where_sizes(const OpCall& call) {
  return combine_sizes(call, [](const Shape& x) {
    if (x[0].is_known()) return x[0].value() != 0 ? x[1] : x[2];
    return x[2] + x[0] * (x[1] - x[2]);
  });
}

using SizeRule = SizeTensor (*)(const OpCall&);

// Correctly rounded steps in a fixed order.
constexpr OpDef exact(SizeRule size_rule = nullptr) {
  return {.size_rule = size_rule, .exact = true};
}

constexpr OpDef filter(SizeRule size_rule = nullptr) {
  return {.size_rule = size_rule, .exact = true, .filters = true};
}

// An integer divisor may be zero.
constexpr OpDef division(SizeRule size_rule = nullptr) {
  return {.size_rule = size_rule, .exact = true, .may_fault = true};
}

constexpr OpDef with_rows(rows::Rule rule, OpDef traits) {
  traits.rows = rule;
  return traits;
}

constexpr OpDef kOps[] = {
    formula_op<compare<kEqual>>("Equal",
                                with_rows(rows::equal, filter(compare_sizes<sizes::equal>))),
    formula_op<compare<kLess>>("Less", filter(compare_sizes<sizes::less>)),
    formula_op<compare<kLess, true>>("Greater", filter(compare_sizes<sizes::greater>)),
    formula_op<compare<kLessOrEqual>>("LessOrEqual", filter(compare_sizes<sizes::at_most>)),
    formula_op<compare<kLessOrEqual, true>>("GreaterOrEqual",
                                            filter(compare_sizes<sizes::at_least>)),
    formula_op<binary<kAnd>>("And", filter(fold_sizes<min>)),
    formula_op<binary<kOr>>("Or", filter(fold_sizes<max>)),
    formula_op<binary<kXor>>("Xor", filter()),
    formula_op<unary<kNot>>("Not", filter(not_sizes)),
    formula_op<bit_shift>("BitShift", filter()),
    formula_op<binary<kAnd>>("BitwiseAnd", filter()),
    formula_op<binary<kOr>>("BitwiseOr", filter()),
    formula_op<binary<kXor>>("BitwiseXor", filter()),
    formula_op<unary<kNot>>("BitwiseNot", filter()),

    formula_op<binary<kAdd>>("Add", with_rows(rows::add, exact(fold_sizes<sizes::add>))),
    formula_op<binary<kSub>>("Sub", with_rows(rows::subtract, exact(fold_sizes<sizes::subtract>))),
    formula_op<binary<kMul>>("Mul", with_rows(rows::multiply, exact(fold_sizes<sizes::multiply>))),
    formula_op<binary<kDiv>>("Div", with_rows(rows::quotient, division(fold_sizes<sizes::divide>))),
    formula_op<modulo>("Mod", division()),
    formula_op<power>("Pow"),
    formula_op<variadic<kMin>>("Min", exact(fold_sizes<min>)),
    formula_op<variadic<kMax>>("Max", exact(fold_sizes<max>)),
    formula_op<variadic<kAdd>>("Sum", exact()),
    formula_op<mean>("Mean", exact()),
    formula_op<where>("Where", with_rows(rows::where, filter(where_sizes))),
    formula_op<clip>("Clip", exact()),
    formula_op<is_nan>("IsNaN", exact()),
    formula_op<is_inf>("IsInf", exact()),

    formula_op<unary<kNeg>>("Neg", exact(negate_sizes)),
    formula_op<absolute>("Abs", with_rows(rows::abs, exact(absolute_sizes))),
    formula_op<unary<kSign>>("Sign", exact()),
    formula_op<unary<kFloor>>("Floor", exact()),
    formula_op<unary<kCeil>>("Ceil", exact()),
    formula_op<unary<kRound>>("Round", exact()),
    formula_op<unary<kSqrt>>("Sqrt", exact()),
    formula_op<unary<kReciprocal>>("Reciprocal", exact()),
    formula_op<unary<kExp>>("Exp"),
    formula_op<unary<kLog>>("Log"),
    formula_op<unary<kExpm1>>("Expm1"),
    formula_op<unary<kLog1p>>("Log1p"),
    formula_op<error_function>("Erf"),
    formula_op<unary<kSin>>("Sin"),
    formula_op<unary<kCos>>("Cos"),
    formula_op<unary<kTan>>("Tan"),
    formula_op<unary<kAsin>>("Asin"),
    formula_op<unary<kAcos>>("Acos"),
    formula_op<unary<kAtan>>("Atan"),
    formula_op<unary<kSinh>>("Sinh"),
    formula_op<unary<kCosh>>("Cosh"),
    formula_op<unary<kTanh>>("Tanh"),
    formula_op<unary<kAsinh>>("Asinh"),
    formula_op<unary<kAcosh>>("Acosh"),
    formula_op<unary<kAtanh>>("Atanh"),

    formula_op<unary<kRelu>>("Relu", exact()),
    formula_op<unary<kSigmoid>>("Sigmoid"),
    formula_op<with_alpha<kLeakyRelu>>("LeakyRelu", exact()),
    formula_op<parametric_relu>("PRelu", exact()),
    formula_op<with_alpha<kElu>>("Elu"),
    formula_op<selu>("Selu"),
    formula_op<with_alpha<kCelu>>("Celu"),
    formula_op<hard_sigmoid>("HardSigmoid", exact()),
    formula_op<unary<kHardSwish>>("HardSwish", exact()),
    formula_op<unary<kSoftplus>>("Softplus"),
    formula_op<unary<kSoftsign>>("Softsign", exact()),
    formula_op<gelu>("Gelu"),
    formula_op<unary<kMish>>("Mish"),
    formula_op<with_alpha<kSwish>>("Swish"),
    formula_op<shrink>("Shrink", exact()),
    formula_op<with_alpha<kThresholdedRelu>>("ThresholdedRelu", exact()),
};

}  // namespace

void register_elementwise(OpTable& table) {
  for (const OpDef& definition : kOps)
    table.add(definition.rows != nullptr ? definition : with_rows(rows::elementwise, definition));
}

}  // namespace winnow
