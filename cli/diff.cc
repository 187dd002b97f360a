#include "cli/diff.h"

#include <fmt/format.h>

#include <filesystem>

#include "cli/inputs.h"
#include "winnow/io.h"

namespace winnow::cli {
namespace {

namespace fs = std::filesystem;

std::map<std::string, double> parse_tolerances(const std::vector<std::string>& arguments,
                                               const char* flag) {
  std::map<std::string, double> by_name;
  for (const std::string& argument : arguments) {
    const auto [name, value] = split_optional_name(argument);
    by_name[name] = parse_real(value, flag);
  }
  return by_name;
}

// A folder of test_data_set folders stands for those.
std::vector<std::string> expand(const std::vector<std::string>& folders) {
  std::vector<std::string> expanded;
  for (const std::string& folder : folders) {
    const std::vector<std::string> below = data_sets_in(folder);
    if (below.empty()) expanded.push_back(folder);
    expanded.insert(expanded.end(), below.begin(), below.end());
  }
  return expanded;
}

// Where one data set comes from. With no input given, it is drawn.
struct Source {
  ModelOptions inputs;
  std::string against;
};

std::vector<Source> sources_of(const DiffCommand& command) {
  std::vector<std::string> data = expand(command.data_folders);
  const std::vector<std::string> against = expand(command.against_folders);
  const ModelOptions& model = command.model;
  if (data.empty() && !model.gives_inputs()) {
    if (!against.empty() && fs::exists(fs::path(against.front()) / "input_0.pb")) {
      data = against;
    } else if (fs::is_directory(model.model)) {
      data = data_sets_in(model.model);
    }
  }
  if (data.empty()) data.emplace_back();
  if (!against.empty() && against.size() != data.size())
    throw InvalidArgument(fmt::format("--against gives {} sets of outputs for {} sets of inputs",
                                      against.size(), data.size()));
  std::vector<Source> sources;
  for (const std::string& folder : data) {
    sources.push_back({model, against.empty() ? "" : against[sources.size()]});
    sources.back().inputs.data_folder = folder;
  }
  return sources;
}

fs::path model_file(const DiffCommand& command) {
  const fs::path path = command.model.model;
  return fs::is_directory(path) ? path / kModelFile : path;
}

class Comparison {
 public:
  explicit Comparison(const DiffCommand& command)
      : command_(command), sources_(sources_of(command)), differ_(open({})) {
    // Every data set has to be seen first, since one may replace an initializer.
    std::vector<std::string> names;
    for (const Source& source : sources_)
      for (const std::string& name : unknown_names(load_given(source.inputs, ports()), ports()))
        names.push_back(name);
    if (!names.empty()) differ_ = open(names);
  }

  const Differ& run() {
    DrawOptions draw = draw_options(command_.model);
    int trials = command_.trials;
    for (const Source& source : sources_) {
      if (!source.inputs.gives_inputs()) {
        say_inputs_are_random(ports(), draw.seed);
        compare_drawn(draw, source.against);
        --trials;
        continue;
      }
      const std::string& folder = source.inputs.data_folder;
      DiffData data{folder.empty() ? "the given inputs" : folder,
                    load_given(source.inputs, ports())};
      if (draw.like.empty()) draw.like = data.inputs;
      compare(std::move(data), source.against);
    }
    for (; trials > 0; --trials) compare_drawn(draw, "");
    return differ_;
  }

 private:
  const std::vector<PortInfo>& ports() const { return differ_.session().inputs(); }

  Differ open(std::vector<std::string> overridable) const {
    SessionOptions session = command_.common.session_options();
    session.overridable = std::move(overridable);
    if (!command_.against_folders.empty() && session.device == "auto" && gpu_count() == 0)
      session.device = "cpu";
    DiffOptions options = command_.options;
    options.absolute = parse_tolerances(command_.absolute, "--atol");
    options.relative = parse_tolerances(command_.relative, "--rtol");
    options.fp64 = command_.reference == "fp64";
    const fs::path path = model_file(command_);
    Differ differ([path](const SessionOptions& variant) { return Session(path, variant); }, session,
                  options);
    say_if_no_gpu(differ.session(), command_.common);
    return differ;
  }

  void compare_drawn(DrawOptions& draw, const std::string& against) {
    draw.run = command_.common.run_options();
    compare({fmt::format("seed {}", draw.seed), random_inputs(differ_.session(), draw)}, against);
    ++draw.seed;
  }

  void compare(DiffData data, const std::string& against) {
    if (!against.empty())
      data.against = load_numbered(against, "output", differ_.session().outputs());
    differ_.compare(data, command_.common.run_options());
  }

  const DiffCommand& command_;
  std::vector<Source> sources_;
  Differ differ_;
};

void expect_separate_files(const DiffCommand& command) {
  if (command.repro_folder.empty()) return;
  const fs::path repro = command.repro_folder, junit = command.junit_file;
  if (same_file(repro / kModelFile, model_file(command)))
    throw InvalidArgument(fmt::format("--repro {} would replace the model", command.repro_folder));
  if (junit.empty()) return;
  const bool is_data =
      junit.extension() == ".pb" && same_file(junit, repro / "test_data_set_0" / junit.filename());
  if (is_data || same_file(junit, repro / kModelFile))
    throw InvalidArgument(
        fmt::format("'{}' would be written twice: by --junit and by --repro", command.junit_file));
}

}  // namespace

ExitCode DiffCommand::execute() const {
  expect_separate_files(*this);
  const Differ differ = Comparison(*this).run();
  fmt::print("{}", differ.report(json ? DiffFormat::kJson : DiffFormat::kText));
  std::fflush(stdout);
  if (!junit_file.empty()) write_file(junit_file, differ.report(DiffFormat::kJunit));
  if (!repro_folder.empty() && !differ.passed())
    fmt::print(
        stderr, "{}\n",
        differ.write_repro(repro_folder).value_or("No one node fails, so none was written."));
  return differ.passed() ? kDone : kResultsDiffer;
}

}  // namespace winnow::cli
