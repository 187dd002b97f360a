// The graph builder's handles, which winnow.builder dresses up.
#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/values.h"
#include "winnow/recipes.h"

namespace winnow::python {
namespace {

using Pairs = std::vector<std::pair<std::string, Expr>>;
using Names = std::vector<std::string>;
using Axes = std::vector<std::pair<std::int64_t, std::string>>;

NamedExprs to_named(const Pairs& pairs) {
  NamedExprs named;
  for (const auto& [name, expr] : pairs) named.push_back({name, expr});
  return named;
}

std::vector<AxisLength> to_shape(const Axes& axes) {
  std::vector<AxisLength> shape;
  for (const auto& [length, name] : axes) shape.emplace_back(DeclaredDim{length, name});
  return shape;
}

nb::object shape_of(const Expr& expr) {
  const auto& shape = expr.type().shape;
  if (!shape) return nb::none();
  nb::list axes;
  for (const auto& [length, name] : *shape)
    axes.append(length >= 0 ? nb::cast(length) : name.empty() ? nb::none() : nb::cast(name));
  return nb::tuple(axes);
}

void bind_expr(nb::module_& module) {
  nb::class_<Expr>(module, "Expr")
      .def(nb::init<>())
      // Cloned, since the caller may go on to change its array.
      .def_static("constant", [](nb::handle array) { return Expr(to_tensor(array).clone()); })
      .def_static("literal", [](nb::handle array) { return Expr::literal(to_tensor(array)); })
      .def("name", [](const Expr& expr) { return to_str(expr.name()); })
      .def("type", [](const Expr& expr) { return readable(to_string(expr.type())); })
      .def("element", [](const Expr& expr) { return static_cast<int>(expr.type().element); })
      .def("shape", shape_of)
      .def("with_shape",
           [](const Expr& expr, const Axes& axes) { return expr.with_shape(to_shape(axes)); });
}

void bind_model(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<OnnxModel>(module, "Model")
      .def_static("load",
                  [](nb::handle path, bool map_weights) {
                    return OnnxModel::load(to_path(path), map_weights);
                  })
      .def_static(
          "parse",
          [](const nb::bytes& bytes) { return OnnxModel::parse({bytes.c_str(), bytes.size()}); })
      .def("save", [](const OnnxModel& model, nb::handle path) { model.save(to_path(path)); })
      .def("bytes",
           [](const OnnxModel& model) {
             const std::string bytes = model.bytes();
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("opset", &OnnxModel::opset)
      .def("input_names", &OnnxModel::input_names)
      .def("output_names", &OnnxModel::output_names);

  module.def("attach", [](const OnnxModel& model, const std::string& recipe, const Pairs& arguments,
                          const Names& inputs, bool keep_outputs, int opset) {
    return attach_recipe(model, recipe, {to_named(arguments), inputs, keep_outputs, opset});
  });
  module.def(
      "split",
      [](const OnnxModel& model, const Names& at) {
        const SplitModel halves = split_model(model, at);
        return std::pair(halves.backbone, halves.tail);
      },
      Unlocked());
}

void bind_graph(nb::module_& module) {
  // Python gives the condition, the carried values and the scanned ones as three lists.
  using Body = std::function<std::vector<Exprs>(const Expr&, const Exprs&)>;
  nb::class_<GraphBuilder>(module, "Graph")
      .def(nb::init<int>())
      .def(nb::init<const OnnxModel&, int>())
      .def("opset", &GraphBuilder::opset)
      .def("input",
           [](GraphBuilder& graph, const std::string& name, int type, const Axes& axes) {
             return graph.input(name, static_cast<DType>(type), to_shape(axes));
           })
      .def("output", &GraphBuilder::output)
      .def("value", &GraphBuilder::value)
      .def("constant", [](GraphBuilder& graph, const Expr& literal,
                          int type) { return graph.constant(literal, static_cast<DType>(type)); })
      .def("cast", [](GraphBuilder& graph, const Expr& x,
                      int type) { return graph.cast(x, static_cast<DType>(type)); })
      .def("op",
           [](GraphBuilder& graph, const std::string& op, const Exprs& inputs, const Pairs& named,
              int count) { return graph.op_outputs(op, inputs, to_named(named), count); })
      .def("branch", &GraphBuilder::branch)
      .def("loop",
           [](GraphBuilder& graph, const Expr& trips, const Expr& condition, const Exprs& carried,
              const Body& body) {
             return graph.loop(trips, condition, carried,
                               [&](const Expr& trip, const Exprs& state) {
                                 const std::vector<Exprs> step = body(trip, state);
                                 return LoopStep{step.at(0).at(0), step.at(1), step.at(2)};
                               });
           })
      .def("call", &GraphBuilder::call)
      .def("recipe",
           [](GraphBuilder& graph, const std::string& recipe, const Exprs& arguments,
              const Pairs& named) {
             Pairs results;
             for (const auto& [name, expr] : add_recipe(graph, recipe, arguments, to_named(named)))
               results.emplace_back(name, expr);
             return results;
           })
      .def("build", &GraphBuilder::build);
}

nb::list recipes() {
  nb::list all;
  for (const Recipe& recipe : list_recipes()) {
    nb::list parameters;
    for (const RecipeParameter& each : recipe.parameters)
      parameters.append(nb::make_tuple(each.name, each.help, each.required, each.fallback));
    all.append(nb::make_tuple(recipe.name, recipe.summary, parameters));
  }
  return all;
}

}  // namespace

void bind_builder(nb::module_& module) {
  bind_expr(module);
  bind_model(module);
  bind_graph(module);
  module.def("recipes", recipes);
}

}  // namespace winnow::python
