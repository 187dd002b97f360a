// What an Expr holds, and the parts of the builder that are free of protobuf.
#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "core/errors.h"
#include "core/function_ref.h"
#include "winnow/builder.h"

namespace winnow {

struct ExprData {
  ValueType type;
  std::optional<Tensor> constant;
  bool is_literal = false;  // A constant whose element type is still open.

  // Once it is in a graph.
  std::shared_ptr<Draft> draft;
  std::string name;
  int scope = 0;  // The body that defines it; 0 is the main graph.
};

ValueType tensor_type(DType element, const std::vector<AxisLength>& shape);

// Null unless the expression is a constant.
const Tensor* constant_of(const Expr& expr);

// The element type that a constant gets where nothing calls for another.
DType natural_type(const Expr& expr);

// Throws InvalidArgument where an integer type cannot hold a value.
Tensor convert_constant(const Tensor& tensor, DType type);

// The opset at hand cannot express something. explaining_opset() turns it into the caller's error.
class Inexpressible : public InvalidArgument {
  using InvalidArgument::InvalidArgument;
};

// Its value() is the first opset that can express the call.
class OpsetTooOld : public InvalidArgument {
  using InvalidArgument::InvalidArgument;
};

// GraphBuilder::input, for a type that may have no shape.
Expr declare_input(Draft& draft, const std::string& name, const ValueType& type);

// Runs `add`. Where that is inexpressible, tries it at each later opset to name the first that can.
void explaining_opset(Draft& draft, std::string_view what, FunctionRef<void()> add);

// One use of an op, with its arguments placed as the schema at `opset` has them.
struct Invocation {
  std::string op;
  int opset = 0;
  Exprs inputs;
  std::map<std::string, Expr> attributes;
  int outputs = 1;
  bool is_imported = false;  // Its declared shapes may be wrong, so inference may fail.

  // Each is an empty expression where the argument is absent.
  Expr input(std::size_t position) const;
  Expr attribute(const std::string& name) const;

  std::int64_t integer(const std::string& name, std::int64_t fallback) const;
  std::string text(const std::string& name, const std::string& fallback) const;
};

// Handles what the schemas do not tell of an older opset: meanings that changed, and ops that it
// lacks. It gives the outputs where other ops stand in for the call, and otherwise may edit it.
std::optional<Exprs> adapt_to_opset(GraphBuilder& graph, Invocation& call);

}  // namespace winnow
