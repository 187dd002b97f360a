#include "graph/authoring/expr.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "core/dispatch.h"
#include "core/elements.h"
#include "graph/authoring/vocabulary.h"

namespace winnow {
namespace {

std::shared_ptr<ExprData> constant_data(Tensor tensor, bool is_literal) {
  if (tensor.type() == DType::kUndefined) throw invalid("a constant needs a tensor");
  const ValueType type =
      tensor_type(tensor.type(), {tensor.extents().begin(), tensor.extents().end()});
  return std::make_shared<ExprData>(ExprData{type, std::move(tensor), is_literal});
}

template <typename T>
bool holds(int64_t whole, double real) {
  if constexpr (std::is_same_v<T, bool>) {
    return real == 0 || real == 1;
  } else {
    return std::in_range<T>(whole) && static_cast<double>(whole) == real;
  }
}

}  // namespace

Expr::Expr(std::initializer_list<int64_t> numbers) : Expr(std::vector(numbers)) {}
Expr::Expr(const std::vector<int64_t>& numbers)
    : Expr(literal(Tensor::of({std::ssize(numbers)}, numbers))) {}
Expr::Expr(const std::vector<double>& numbers)
    : Expr(literal(Tensor::of({std::ssize(numbers)}, numbers))) {}
Expr::Expr(const char* text) : Expr(std::string(text)) {}
Expr::Expr(const std::string& text) : Expr(Tensor::of<std::string>({}, {text})) {}
Expr::Expr(DType type) : Expr(static_cast<int>(type)) {}
Expr::Expr(Tensor tensor) : data_(constant_data(std::move(tensor), false)) {}

Expr Expr::literal(Tensor numbers) {
  if (!is_one_of(Types<bool, int64_t, double>{}, numbers.type()))
    throw invalid("a literal is bool, int64 or double, not {}", numbers.type());
  return Expr(constant_data(std::move(numbers), true));
}

const ExprData& Expr::data() const {
  if (!data_) throw invalid("an expression is empty where a value is needed");
  return *data_;
}

const std::string& Expr::name() const { return data().name; }
const ValueType& Expr::type() const { return data().type; }

Expr Expr::with_shape(const std::vector<AxisLength>& shape) const {
  auto copy = std::make_shared<ExprData>(data());
  copy->type.shape.emplace(shape.begin(), shape.end());
  return Expr(std::move(copy));
}

ValueType tensor_type(DType element, const std::vector<AxisLength>& shape) {
  return {.kind = ValueKind::kTensor,
          .element = element,
          .shape = std::vector<DeclaredDim>(shape.begin(), shape.end())};
}

const Tensor* constant_of(const Expr& expr) {
  if (!expr) return nullptr;
  const std::optional<Tensor>& constant = expr.data().constant;
  return constant ? &*constant : nullptr;
}

DType natural_type(const Expr& expr) {
  const DType type = expr.type().element;
  return expr.data().is_literal && type == DType::kFloat64 ? DType::kFloat32 : type;
}

Tensor convert_constant(const Tensor& tensor, DType type) {
  if (tensor.type() == type) return tensor;
  if (!is_one_of(NumberAndBoolTypes{}, type) || !is_one_of(NumberAndBoolTypes{}, tensor.type()))
    throw invalid("a constant of {} cannot become {}", tensor.type(), type);
  const std::vector<int64_t> wholes = to_int64s(tensor);
  const std::vector<double> reals = to_doubles(tensor);
  Tensor result(type, tensor.extents());
  dispatch(NumberAndBoolTypes{}, type, [&]<typename T>() {
    const std::span<T> values = result.mutable_values<T>();
    for (std::size_t at = 0; at < values.size(); ++at) {
      if constexpr (std::is_integral_v<T>) {
        if (!holds<T>(wholes[at], reals[at])) throw invalid("{} cannot hold {}", type, reals[at]);
        values[at] = static_cast<T>(wholes[at]);
      } else {
        values[at] = T(static_cast<Wide<T>>(reals[at]));
      }
    }
  });
  return result;
}

Expr Invocation::input(std::size_t position) const {
  return position < inputs.size() ? inputs[position] : Expr();
}

Expr Invocation::attribute(const std::string& name) const {
  const auto found = attributes.find(name);
  return found == attributes.end() ? Expr() : found->second;
}

int64_t Invocation::integer(const std::string& name, int64_t fallback) const {
  return attribute(name) ? exprs::integer_of(attribute(name), name) : fallback;
}

std::string Invocation::text(const std::string& name, const std::string& fallback) const {
  return attribute(name) ? exprs::text_of(attribute(name), name) : fallback;
}

GraphBuilder GraphBuilder::of(const Exprs& exprs) {
  for (const Expr& expr : exprs)
    if (expr && expr.data().draft) return GraphBuilder(expr.data().draft);
  throw invalid("at least one argument must be a value of a graph, such as an input");
}

Expr GraphBuilder::op(const std::string& op, const Exprs& inputs, const NamedExprs& named) {
  return op_outputs(op, inputs, named).front();
}

Expr GraphBuilder::cast(const Expr& x, DType type) {
  if (x.data().is_literal) return constant(x, type);
  return x.type().element == type && x.data().draft ? x : op("Cast", {x}, {{"to", type}});
}

Expr GraphBuilder::slice(const Expr& x, const Expr& starts, const Expr& ends, const Expr& axes,
                         const Expr& steps) {
  return op("Slice", {x, starts, ends, axes, steps});
}

Exprs GraphBuilder::topk(const Expr& x, const Expr& k, int axis, bool largest) {
  return op_outputs("TopK", {x, k}, {{"axis", axis}, {"largest", largest}});
}

Expr GraphBuilder::pad(const Expr& x, const Expr& pads, const Expr& value, const Expr& axes) {
  return op("Pad", {x, pads, value, axes});
}

Expr GraphBuilder::clip(const Expr& x, const Expr& low, const Expr& high) {
  return op("Clip", {x, low, high});
}

Expr GraphBuilder::squeeze(const Expr& x, const Expr& axes) { return op("Squeeze", {x, axes}); }
Expr GraphBuilder::unsqueeze(const Expr& x, const Expr& axes) { return op("Unsqueeze", {x, axes}); }

Exprs GraphBuilder::split(const Expr& x, const Expr& lengths, int axis) {
  return op_outputs("Split", {x, lengths}, {{"axis", axis}});
}

Expr GraphBuilder::resize(const Expr& x, const NamedExprs& named) {
  return op("Resize", {x}, named);
}

Expr GraphBuilder::less_or_equal(const Expr& a, const Expr& b) { return op("LessOrEqual", {a, b}); }

Expr GraphBuilder::greater_or_equal(const Expr& a, const Expr& b) {
  return op("GreaterOrEqual", {a, b});
}

Expr operator+(const Expr& a, const Expr& b) { return exprs::apply("Add", {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return exprs::apply("Sub", {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return exprs::apply("Mul", {a, b}); }
Expr operator/(const Expr& a, const Expr& b) { return exprs::apply("Div", {a, b}); }

namespace exprs {

std::vector<int64_t> integers_of(const Expr& expr, std::string_view what) {
  const Tensor* constant = constant_of(expr);
  if (constant == nullptr) throw invalid("{} must be a constant", what);
  try {
    return to_int64s(convert_constant(*constant, DType::kInt64));
  } catch (Error& failure) {
    failure.add_context(std::string(what));
    throw;
  }
}

int64_t integer_of(const Expr& expr, std::string_view what) {
  const std::vector<int64_t> values = integers_of(expr, what);
  if (values.size() != 1) throw invalid("{} must be one integer, not {}", what, values.size());
  return values[0];
}

std::string text_of(const Expr& expr, std::string_view what) {
  const Tensor* constant = constant_of(expr);
  if (constant == nullptr || constant->type() != DType::kString || constant->size() != 1)
    throw invalid("{} must be a string", what);
  return constant->values<std::string>()[0];
}

std::vector<AxisLength> declared_shape(const Expr& x) {
  const auto& shape = x.type().shape;
  if (!shape) throw invalid("the rank of '{}' is unknown; give it a shape", x.name());
  return {shape->begin(), shape->end()};
}

Extents first_axes(int64_t count, int64_t from) {
  Extents axes(count);
  std::iota(axes.begin(), axes.end(), from);
  return axes;
}

int rank_of(const Expr& x) { return static_cast<int>(declared_shape(x).size()); }

int64_t known_length(const Expr& x, int64_t axis) {
  const auto& shape = x.type().shape;
  return shape ? (*shape)[normalize_axis(axis, std::ssize(*shape))].length : -1;
}

Expr apply(const std::string& op, const Exprs& inputs, const NamedExprs& named) {
  return GraphBuilder::of(inputs).op(op, inputs, named);
}

Expr cast(const Expr& x, DType type) { return GraphBuilder::of({x}).cast(x, type); }

Expr length(const Expr& x, int64_t axis) { return gather(apply("Shape", {x}), axis); }

Expr lengths(const Expr& x, int64_t first, int64_t last) {
  return apply("Shape", {x}, {{"start", first}, {"end", last}});
}

Expr element(const Expr& vector, int64_t position) {
  if (constant_of(vector) != nullptr) return integers_of(vector, "the list").at(position);
  return gather(vector, position);
}

Expr list(const Exprs& parts) {
  if (std::all_of(parts.begin(), parts.end(), constant_of)) {
    std::vector<int64_t> joined;
    for (const Expr& part : parts)
      for (const int64_t value : integers_of(part, "the list")) joined.push_back(value);
    return joined;
  }
  Exprs vectors;
  for (const Expr& part : parts) {
    if (constant_of(part) != nullptr) {
      vectors.emplace_back(integers_of(part, "the list"));
    } else {
      vectors.push_back(rank_of(part) == 0 ? unsqueeze(part, 0) : part);
    }
  }
  return vectors.size() == 1 ? vectors[0] : concat(vectors, 0);
}

Expr reshape(const Expr& x, const Exprs& shape) {
  return apply("Reshape", {x, list(shape)}, {{"allowzero", 1}});
}

Expr ravel(const Expr& x) {
  return x.type().shape && rank_of(x) == 1 ? x : apply("Reshape", {x, {-1}});
}

Expr filled(const Exprs& shape, const Expr& value) {
  Exprs all = shape;
  all.push_back(value);
  return GraphBuilder::of(all).op("Expand", {value, list(shape)});
}

Expr slice(const Expr& x, int64_t axis, const Expr& start, const Expr& end) {
  return apply("Slice", {x, list({start}), list({end}), axis});
}

}  // namespace exprs
}  // namespace winnow
