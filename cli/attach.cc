#include "cli/attach.h"

#include <fmt/ranges.h>

#include <charconv>
#include <optional>

#include "cli/split.h"
#include "winnow/error.h"
#include "winnow/io.h"
#include "winnow/recipes.h"

namespace winnow::cli {
namespace {

// One number, or several with commas between.
template <typename T>
std::optional<Expr> parse_numbers(const std::string& text) {
  std::vector<T> numbers;
  const char* end = text.data() + text.size();
  for (const char* at = text.data(); at < end;) {
    const auto [next, status] = std::from_chars(at, end, numbers.emplace_back());
    if (status != std::errc{} || (next != end && *next != ',')) return std::nullopt;
    at = next + 1;
  }
  return text.find(',') == std::string::npos ? Expr(numbers[0]) : Expr(numbers);
}

Expr load_constant(const std::string& path) {
  const std::vector<NamedValue> values = load_values(path);
  if (values.size() != 1)
    throw InvalidArgument(fmt::format("'{}' holds {} arrays, not one", path, values.size()));
  return values[0].value.tensor();
}

Expr parse_argument(const std::string& text) {
  if (text.starts_with('@')) return load_constant(text.substr(1));
  if (text.starts_with(':')) return text.substr(1);
  if (text == "true" || text == "false") return text == "true";
  if (const auto whole = parse_numbers<std::int64_t>(text)) return *whole;
  return parse_numbers<double>(text).value_or(text);
}

}  // namespace

AttachCommand::AttachCommand() {
  for (const Recipe& each : list_recipes())
    for (const RecipeParameter& parameter : each.parameters) arguments[parameter.name];
}

ExitCode AttachCommand::execute() const {
  AttachOptions options{.keep_outputs = keep_outputs, .opset = opset};
  for (const auto& [name, text] : arguments) {
    if (text == "input") {
      options.inputs.push_back(name);
    } else if (!text.empty()) {
      options.arguments.push_back({name, parse_argument(text)});
    }
  }
  const OnnxModel attached = attach_recipe(OnnxModel::load(model, map_weights), recipe, options);
  attached.save(output);
  report_written(output, attached);
  return kDone;
}

std::string flag_of(std::string parameter) {
  std::replace(parameter.begin(), parameter.end(), '_', '-');
  return "--" + parameter;
}

std::string describe_recipes() {
  std::string text =
      "A parameter takes a number, a list such as 1,2, true or false, @FILE for a .npy or .pb\n"
      "file, the name of one of the model's tensors (:NAME if it reads as something else), or\n"
      "`input` to become an input of the model. Tensors that are not named come from the model's\n"
      "outputs.\n";
  for (const Recipe& recipe : list_recipes()) {
    if (recipe.parameters.empty()) continue;
    text += fmt::format("\n{}: {}\n", recipe.name, recipe.summary);
    for (const RecipeParameter& parameter : recipe.parameters)
      text +=
          fmt::format("  {:20}{}{}\n", flag_of(parameter.name), parameter.help,
                      parameter.fallback.empty() ? "" : " (default: " + parameter.fallback + ")");
  }
  return text;
}

}  // namespace winnow::cli
