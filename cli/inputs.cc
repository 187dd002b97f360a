#include "cli/inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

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

void expect_folder(const std::string& folder) {
  if (!fs::is_directory(folder)) throw InvalidArgument(fmt::format("{}: no such folder", folder));
}

}  // namespace

std::vector<std::string> subfolders(const std::string& folder) {
  expect_folder(folder);
  std::vector<std::string> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder))
    if (entry.is_directory()) found.push_back(entry.path());
  std::sort(found.begin(), found.end());
  return found;
}

std::vector<std::string> data_sets_in(const std::string& folder) {
  std::vector<std::string> found = subfolders(folder);
  std::erase_if(found, [](const fs::path& below) {
    return !below.filename().string().starts_with("test_data_set");
  });
  return found;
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

std::vector<NamedValue> load_numbered(const std::string& folder, const std::string& prefix,
                                      const std::vector<PortInfo>& ports) {
  expect_folder(folder);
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

std::vector<std::string> unknown_names(const std::vector<NamedValue>& inputs,
                                       const std::vector<PortInfo>& ports) {
  std::vector<std::string> names;
  for (const NamedValue& input : inputs)
    if (!input.name.empty() && find_port(ports, input.name) == nullptr) names.push_back(input.name);
  return names;
}

DrawOptions draw_options(const ModelOptions& options) {
  DrawOptions draw{.seed = options.seed};
  for (const std::string& argument : options.shapes) {
    const auto [name, text] = split_assignment(argument, "--shape");
    Extents& extents = draw.shapes[name] = {};
    std::istringstream parts(text);
    for (std::string part; std::getline(parts, part, 'x');)
      extents.push_back(parse_integer(part, "--shape"));
  }
  for (const std::string& argument : options.ranges) {
    const auto [name, text] = split_optional_name(argument);
    const std::size_t colon = text.find(':');
    if (colon == std::string::npos)
      throw InvalidArgument(fmt::format("--range takes [NAME=]LOW:HIGH, not '{}'", argument));
    draw.ranges[name] = {parse_real(text.substr(0, colon), "--range"),
                         parse_real(text.substr(colon + 1), "--range")};
  }
  return draw;
}

void say_inputs_are_random(const std::vector<PortInfo>& ports, std::uint64_t seed) {
  if (std::any_of(ports.begin(), ports.end(), [](const PortInfo& port) { return port.required; }))
    fmt::print(stderr, "No input was given: using random values with seed {}.\n", seed);
}

void say_if_no_gpu(const Session& session, const CommonOptions& common) {
  if (!session.uses_gpu() && common.session.device == "auto")
    fmt::print(stderr, "No GPU was found: running on the CPU.\n");
}

LoadedModel load_model(const ModelOptions& options, const CommonOptions& common) {
  SessionOptions session_options = common.session_options();
  Session session(options.model, session_options);
  if (!options.gives_inputs()) {
    DrawOptions draw = draw_options(options);
    draw.run = common.run_options();
    say_inputs_are_random(session.inputs(), options.seed);
    return {session, random_inputs(session, draw)};
  }
  std::vector<NamedValue> inputs = load_given(options, session.inputs());
  session_options.overridable = unknown_names(inputs, session.inputs());
  if (!session_options.overridable.empty()) session = Session(options.model, session_options);
  return {std::move(session), std::move(inputs)};
}

}  // namespace winnow::cli
