#include "cli/inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "cli/random_inputs.h"
#include "winnow/io.h"

namespace winnow::cli {
namespace {

namespace fs = std::filesystem;

const PortInfo* find_port(const std::vector<PortInfo>& ports, const std::string& name) {
  const auto found = std::find_if(ports.begin(), ports.end(),
                                  [&](const PortInfo& port) { return port.name == name; });
  return found == ports.end() ? nullptr : &*found;
}

// An entry of --input, which needs no name where the file has its own.
std::vector<NamedValue> load_argument(const std::string& argument,
                                      const std::vector<PortInfo>& ports) {
  if (argument.find('=') == std::string::npos || fs::exists(argument)) return load_values(argument);
  const auto [name, path] = split_assignment(argument, "--input");
  const PortInfo* port = find_port(ports, name);
  const std::vector<NamedValue> values =
      load_values(path, port != nullptr ? port->type : ValueType{});
  for (const NamedValue& value : values)
    if (values.size() == 1 || value.name == name) return {{name, value.value}};
  throw InvalidArgument(
      fmt::format("{}: none of its {} arrays is named '{}'", path, values.size(), name));
}

std::vector<NamedValue> load_given(const ModelOptions& options,
                                   const std::vector<PortInfo>& ports) {
  std::vector<NamedValue> inputs;
  for (const std::string& argument : options.input_files)
    for (NamedValue& value : load_argument(argument, ports)) inputs.push_back(std::move(value));
  if (options.data_folder.empty()) return inputs;
  const std::size_t explicit_inputs = inputs.size();
  for (NamedValue& value : load_numbered(options.data_folder, "input", ports))
    if (std::none_of(inputs.begin(), inputs.begin() + explicit_inputs,
                     [&](const NamedValue& given) { return given.name == value.name; }))
      inputs.push_back(std::move(value));
  return inputs;
}

}  // namespace

std::vector<NamedValue> load_numbered(const std::string& folder, const std::string& prefix,
                                      const std::vector<PortInfo>& ports) {
  if (!fs::is_directory(folder)) throw InvalidArgument(fmt::format("{}: no such folder", folder));
  std::vector<NamedValue> values;
  for (std::size_t n = 0;; ++n) {
    const fs::path path = fs::path(folder) / fmt::format("{}_{}.pb", prefix, n);
    if (!fs::exists(path)) {
      if (n < ports.size()) continue;
      return values;
    }
    NamedValue value = load_values(path, n < ports.size() ? ports[n].type : ValueType{}).front();
    if (find_port(ports, value.name) == nullptr && n < ports.size()) value.name = ports[n].name;
    values.push_back(std::move(value));
  }
}

LoadedModel load_model(const ModelOptions& options, SessionOptions session_options) {
  Session session(options.model, session_options);
  if (options.input_files.empty() && options.data_folder.empty()) {
    std::vector<NamedValue> inputs = random_inputs(session.inputs(), options.shapes, options.seed);
    if (!inputs.empty())
      fmt::print(stderr, "No input was given: using random values with seed {}.\n", options.seed);
    return {std::move(session), std::move(inputs)};
  }

  std::vector<NamedValue> inputs = load_given(options, session.inputs());
  // A name that is no input may be an initializer's, which was folded in as a constant.
  for (const NamedValue& input : inputs)
    if (!input.name.empty() && find_port(session.inputs(), input.name) == nullptr)
      session_options.overridable.push_back(input.name);
  if (!session_options.overridable.empty()) session = Session(options.model, session_options);
  return {std::move(session), std::move(inputs)};
}

}  // namespace winnow::cli
