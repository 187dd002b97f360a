// Writes ONNX graphs. Ops are given as the newest opset spells them, and come out as the target
// opset does.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "winnow/onnx_model.h"
#include "winnow/value.h"

namespace winnow {

class Draft;
struct ExprData;

// A number, a name such as "batch", or -1 for a length that is free.
struct AxisLength : DeclaredDim {
  AxisLength(DeclaredDim dim) : DeclaredDim(std::move(dim)) {}
  AxisLength(int length) : DeclaredDim{length, {}} {}
  AxisLength(std::int64_t length) : DeclaredDim{length, {}} {}
  AxisLength(const char* name) : DeclaredDim{-1, name} {}
};

// An argument of an op: a value of a graph, a constant, or nothing. Literal numbers take the
// element type that their use calls for, while a Tensor keeps its own.
class WINNOW_API Expr {
 public:
  Expr() = default;

  template <typename T>
    requires std::is_arithmetic_v<T>
  Expr(T number) : Expr(literal(Tensor::of<Widest<T>>({}, {static_cast<Widest<T>>(number)}))) {}
  Expr(std::initializer_list<std::int64_t> numbers);
  Expr(const std::vector<std::int64_t>& numbers);
  Expr(const std::vector<double>& numbers);
  Expr(const char* text);
  Expr(const std::string& text);
  Expr(DType type);  // For attributes such as Cast's "to".
  Expr(Tensor tensor);

  // Literal numbers of any rank, from a tensor of bool, int64 or double.
  static Expr literal(Tensor numbers);

  explicit operator bool() const { return data_ != nullptr; }

  // Empty unless it is in a graph.
  const std::string& name() const;

  // As far as ONNX's inference can tell.
  const ValueType& type() const;

  // The same value, with a shape that the caller knows better.
  Expr with_shape(const std::vector<AxisLength>& shape) const;

  // For winnow's own use.
  explicit Expr(std::shared_ptr<const ExprData> data) : data_(std::move(data)) {}
  const ExprData& data() const;

 private:
  template <typename T>
  using Widest =
      std::conditional_t<std::is_same_v<T, bool>, bool,
                         std::conditional_t<std::is_integral_v<T>, std::int64_t, double>>;

  std::shared_ptr<const ExprData> data_;
};

using Exprs = std::vector<Expr>;

struct NamedExpr {
  std::string name;
  Expr expr;
};

using NamedExprs = std::vector<NamedExpr>;

struct LoopStep {
  Expr keep_going;  // Left out, the loop goes on.
  Exprs carried;
  Exprs scanned;  // Stacked along a new first axis.
};

// Every method throws InvalidArgument on a bad argument, and the builder stays usable. Where the
// opset cannot express a call, the message and Error::value() give the first opset that can.
// Copies share one graph, which is not safe to use from several threads at once.
class WINNOW_API GraphBuilder {
 public:
  explicit GraphBuilder(int opset);

  // Goes on from a model, keeping its inputs, names and metadata, but none of its outputs. The
  // model is converted where `opset` is above its own; 0 stands for its own, and at least 9.
  explicit GraphBuilder(const OnnxModel& model, int opset = 0);

  // The builder of the first expression that is in a graph.
  static GraphBuilder of(const Exprs& exprs);

  int opset() const;

  Expr input(const std::string& name, DType type, const std::vector<AxisLength>& shape);
  void output(const std::string& name, const Expr& expr);

  // A value of the model that the builder started from.
  Expr value(const std::string& name) const;

  // Without `type`, literals become bool, int64 or float.
  Expr constant(const Expr& literal, DType type = DType::kUndefined);

  // Any op of the default domain, as in "LessOrEqual" or "less_or_equal". `named` holds attributes
  // and inputs alike. The result is the first output.
  Expr op(const std::string& op, const Exprs& inputs, const NamedExprs& named = {});

  // The first `count` outputs; for 0, those that are not optional.
  Exprs op_outputs(const std::string& op, const Exprs& inputs, const NamedExprs& named = {},
                   int count = 0);

  // Shorthands for op().
  Expr cast(const Expr& x, DType type);
  Expr slice(const Expr& x, const Expr& starts, const Expr& ends, const Expr& axes = {},
             const Expr& steps = {});
  Exprs topk(const Expr& x, const Expr& k, int axis = -1, bool largest = true);
  Expr pad(const Expr& x, const Expr& pads, const Expr& value = {}, const Expr& axes = {});
  Expr clip(const Expr& x, const Expr& low, const Expr& high);
  Expr squeeze(const Expr& x, const Expr& axes);
  Expr unsqueeze(const Expr& x, const Expr& axes);
  Exprs split(const Expr& x, const Expr& lengths, int axis = 0);
  Expr resize(const Expr& x, const NamedExprs& named);
  Expr less_or_equal(const Expr& a, const Expr& b);
  Expr greater_or_equal(const Expr& a, const Expr& b);

  // An If. What the callbacks add goes into its bodies, which may read outer expressions.
  Exprs branch(const Expr& condition, const std::function<Exprs()>& then_body,
               const std::function<Exprs()>& else_body);

  // A Loop; `trips` or `condition` may be left out. The result is the carried expressions, then the
  // scanned ones.
  Exprs loop(const Expr& trips, const Expr& condition, const Exprs& carried,
             const std::function<LoopStep(const Expr& trip, const Exprs& carried)>& body);

  // Copies in another model's graph, converted to this opset, and gives its outputs.
  Exprs call(const OnnxModel& model, const Exprs& inputs);

  // The model, with the lowest IR version that fits and without nodes that no output needs.
  OnnxModel build() const;

 private:
  explicit GraphBuilder(std::shared_ptr<Draft> draft) : draft_(std::move(draft)) {}

  std::shared_ptr<Draft> draft_;
};

// ONNX's Add, Sub, Mul and Div. One side must be in a graph.
WINNOW_API Expr operator+(const Expr& a, const Expr& b);
WINNOW_API Expr operator-(const Expr& a, const Expr& b);
WINNOW_API Expr operator*(const Expr& a, const Expr& b);
WINNOW_API Expr operator/(const Expr& a, const Expr& b);

}  // namespace winnow
