// Finds recipes by name, binds their arguments, and attaches them to models.
#include <fmt/ranges.h>

#include <cctype>
#include <set>

#include "core/dispatch.h"
#include "core/elements.h"
#include "graph/authoring/recipes/recipe.h"

namespace winnow {
namespace exprs {

Parameter required(const char* name, const char* help, const ValueType& input_type) {
  return {{name, help, true, {}, input_type}, {}};
}

Parameter option(const char* name, const char* help, const Expr& fallback,
                 const ValueType& input_type) {
  std::string text;
  if (const Tensor* value = constant_of(fallback))
    text = value->type() == DType::kString ? text_of(fallback, name)
           : value->type() == DType::kBool ? fmt::to_string(value->values<bool>()[0])
                                           : fmt::to_string(to_doubles(*value)[0]);
  return {{name, help, false, text, input_type}, fallback};
}

Expr Arguments::tensor(const std::string& name, std::initializer_list<int> ranks) const {
  const Expr& given = named.at(name);
  const Expr expr = given.data().draft ? given : GraphBuilder(graph).constant(given);
  if (ranks.size() == 0) return expr;
  if (!expr.type().shape && ranks.size() == 1)
    return expr.with_shape(std::vector<AxisLength>(*ranks.begin(), -1));
  if (std::find(ranks.begin(), ranks.end(), rank_of(expr)) == ranks.end())
    throw invalid("{} is {}, but must have rank {}", name, to_string(expr.type()),
                  fmt::join(std::vector(ranks), " or "));
  return expr;
}

Expr Arguments::as(DType type, const std::string& name, std::initializer_list<int> ranks) const {
  const Expr expr = tensor(name, ranks);
  try {
    if (constant_of(expr) == nullptr) return cast(expr, type);
    return GraphBuilder(graph).constant(named.at(name), type);
  } catch (Error& failure) {
    failure.add_context(name);
    throw;
  }
}

Expr Arguments::indices(const std::string& name, std::initializer_list<int> ranks) const {
  const Expr expr = tensor(name);
  if (!is_one_of(IntegerTypes{}, expr.type().element) && constant_of(expr) == nullptr)
    throw invalid("{} must hold integers, but is {}", name, to_string(expr.type()));
  return as(DType::kInt64, name, ranks);
}

Expr Arguments::scalar(DType type, const std::string& name) const {
  const Expr expr = as(type, name, {0, 1});
  if (rank_of(expr) == 0) return expr;
  if (known_length(expr, 0) > 1) throw invalid("{} must be one number", name);
  return squeeze(expr, 0);
}

Expr Arguments::filler(const std::string& name, const Expr& like) const {
  const DType type = like.type().element;
  if (has(name)) return scalar(type, name);
  return GraphBuilder(graph).constant(type == DType::kString ? Expr("") : Expr(0), type);
}

int64_t Arguments::integer(const std::string& name, int64_t least) const {
  const int64_t value = integer_of(named.at(name), name);
  if (value < least) throw invalid("{} is {}, but must be at least {}", name, value, least);
  return value;
}

std::string Arguments::choice(const std::string& name,
                              std::initializer_list<std::string_view> among) const {
  std::string value = text_of(named.at(name), name);
  if (std::find(among.begin(), among.end(), value) == among.end())
    throw invalid("{} is '{}', but must be one of {}", name, value,
                  fmt::join(std::vector(among), ", "));
  return value;
}

}  // namespace exprs

namespace {

using exprs::Parameter;
using exprs::RecipeDefinition;
using exprs::RecipeOutline;

const exprs::RecipeTable& all_recipes() {
  static const exprs::RecipeTable kAll = [] {
    exprs::RecipeTable all;
    for (const auto family : {exprs::detection_recipes, exprs::ranking_recipes,
                              exprs::sample_recipes, exprs::dense_recipes, exprs::ragged_recipes})
      for (RecipeDefinition& definition : family()) all.push_back(std::move(definition));
    return all;
  }();
  return kAll;
}

const RecipeDefinition& find_recipe(std::string name) {
  std::replace(name.begin(), name.end(), '-', '_');
  std::vector<std::string_view> names;
  for (const RecipeDefinition& definition : all_recipes()) {
    if (definition.recipe.name == name) return definition;
    names.push_back(definition.recipe.name);
  }
  throw invalid("there is no recipe '{}'; there are {}", name, fmt::join(names, ", "));
}

const Parameter& find_parameter(const RecipeOutline& recipe, const std::string& name) {
  std::vector<std::string_view> names;
  for (const Parameter& parameter : recipe.parameters) {
    if (parameter.name == name) return parameter;
    names.push_back(parameter.name);
  }
  throw invalid("{} has no parameter '{}'; it has {}", recipe.name, name, fmt::join(names, ", "));
}

RecipeOutline adapted(RecipeOutline recipe, const std::set<std::string>& given) {
  if (recipe.adapt != nullptr) recipe.adapt(recipe, given);
  return recipe;
}

exprs::Arguments bind(GraphBuilder& graph, const RecipeDefinition& definition,
                      const Exprs& positional, const NamedExprs& named) {
  const RecipeOutline& recipe = definition.recipe;
  exprs::Arguments arguments{graph, {}, positional};
  if (!definition.takes_any_number) {
    if (positional.size() > recipe.parameters.size())
      throw invalid("{} takes at most {} arguments", recipe.name, recipe.parameters.size());
    for (std::size_t at = 0; at < positional.size(); ++at)
      arguments.named[recipe.parameters[at].name] = positional[at];
  }
  for (const auto& [name, expr] : named) {
    Expr& slot = arguments.named[find_parameter(recipe, name).name];
    if (slot) throw invalid("{}: '{}' is given twice", recipe.name, name);
    slot = expr;
  }
  std::set<std::string> given;
  for (const auto& [name, expr] : arguments.named)
    if (expr) given.insert(name);
  const RecipeOutline for_call = adapted(recipe, given);
  for (const Parameter& parameter : for_call.parameters) {
    Expr& slot = arguments.named[parameter.name];
    if (!slot) slot = parameter.default_expr;
    if (!slot && parameter.required)
      throw invalid("{} needs '{}': {}", recipe.name, parameter.name, parameter.help);
  }
  return arguments;
}

bool is_text(const Expr& expr) {
  const Tensor* constant = constant_of(expr);
  return constant != nullptr && constant->type() == DType::kString && constant->rank() == 0;
}

// As "pred_boxes" has "boxes", while "extra" does not have "x".
bool has_word(std::string name, const std::string& word) {
  for (char& letter : name) {
    const auto code = static_cast<unsigned char>(letter);
    letter = std::isalpha(code) != 0 ? static_cast<char>(std::tolower(code)) : '_';
  }
  return ("_" + name + "_").find("_" + word + "_") != std::string::npos;
}

class Attachment {
 public:
  Attachment(const OnnxModel& model, const RecipeOutline& recipe, int opset)
      : graph_(model, opset), recipe_(recipe), unread_(model.output_names()) {
    for (const std::string& name : model.input_names()) ports_.insert(name);
  }

  OnnxModel build(const AttachOptions& options) {
    std::vector<std::string> kept = unread_;
    for (const auto& [name, expr] : options.arguments) {
      const bool names_tensor =
          is_text(expr) && !is_text(find_parameter(recipe_, name).default_expr);
      try {
        arguments_.push_back({name, names_tensor ? read(exprs::text_of(expr, name)) : expr});
      } catch (Error& failure) {
        failure.add_context(name);
        throw;
      }
    }
    for (const std::string& name : options.inputs) add_input(find_parameter(recipe_, name));
    supply_the_rest();
    const NamedExprs results = add_recipe(graph_, recipe_.name, {}, arguments_);

    if (!options.keep_outputs) kept = unread_;
    ports_.insert(kept.begin(), kept.end());
    for (const auto& [name, expr] : results)
      graph_.output(ports_.contains(name) ? recipe_.name + "_" + name : name, expr);
    for (const std::string& name : kept) graph_.output(name, graph_.value(name));
    return graph_.build();
  }

 private:
  Expr read(std::string name) {
    std::erase(unread_, name);
    return graph_.value(name);
  }

  void add_input(const Parameter& parameter) {
    const ValueType& type = parameter.input_type;
    if (type.kind == ValueKind::kNone)
      throw invalid("{}: '{}' cannot be an input of the model", recipe_.name, parameter.name);
    ports_.insert(parameter.name);
    arguments_.push_back(
        {parameter.name, declare_input(*graph_.constant(0).data().draft, parameter.name, type)});
  }

  bool is_missing(const Parameter& parameter) const {
    return parameter.required &&
           std::none_of(arguments_.begin(), arguments_.end(),
                        [&](auto& each) { return each.name == parameter.name; });
  }

  void supply_the_rest() {
    for (const Parameter& parameter : recipe_.parameters) {
      if (!is_missing(parameter)) continue;
      const auto namesake = std::find_if(unread_.begin(), unread_.end(), [&](const auto& output) {
        return has_word(output, parameter.name);
      });
      if (namesake != unread_.end()) {
        arguments_.push_back({parameter.name, read(*namesake)});
      } else if (parameter.input_type.kind != ValueKind::kNone) {
        add_input(parameter);
      }
    }
    for (const Parameter& parameter : recipe_.parameters)
      if (is_missing(parameter) && !unread_.empty())
        arguments_.push_back({parameter.name, read(unread_.front())});
  }

  GraphBuilder graph_;
  const RecipeOutline& recipe_;
  std::vector<std::string> unread_;  // Of the model's outputs.
  std::set<std::string> ports_;
  NamedExprs arguments_;
};

}  // namespace

std::vector<Recipe> list_recipes() {
  std::vector<Recipe> recipes;
  for (const RecipeDefinition& definition : all_recipes()) {
    const RecipeOutline& recipe = definition.recipe;
    recipes.push_back(
        {recipe.name, recipe.summary, {recipe.parameters.begin(), recipe.parameters.end()}});
  }
  return recipes;
}

NamedExprs add_recipe(GraphBuilder& graph, const std::string& recipe, const Exprs& positional,
                      const NamedExprs& named) {
  const RecipeDefinition& definition = find_recipe(recipe);
  exprs::Arguments arguments = bind(graph, definition, positional, named);
  NamedExprs results;
  explaining_opset(*graph.constant(0).data().draft, definition.recipe.name,
                   [&] { results = definition.add(arguments); });
  return results;
}

OnnxModel attach_recipe(const OnnxModel& model, const std::string& name,
                        const AttachOptions& options) {
  std::set<std::string> given(options.inputs.begin(), options.inputs.end());
  for (const NamedExpr& argument : options.arguments) given.insert(argument.name);
  const RecipeOutline recipe = adapted(find_recipe(name).recipe, given);
  try {
    return Attachment(model, recipe, options.opset).build(options);
  } catch (const OpsetTooOld& failure) {
    if (options.opset != 0) throw;
    return Attachment(model, recipe, static_cast<int>(*failure.value())).build(options);
  }
}

}  // namespace winnow
