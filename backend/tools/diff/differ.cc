#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "backend/session/engine.h"
#include "backend/tools/diff/detections.h"
#include "backend/tools/diff/node_checker.h"
#include "graph/files/node_model.h"
#include "winnow/io.h"

namespace winnow {
namespace diff {
namespace {

// One to trace, one to replay, and one as a CUDA graph.
constexpr int kMostPlanRuns = 3;

struct Switch {
  bool SessionOptions::* option;
  bool simpler;
  const char* meaning;
};

constexpr Switch kSwitches[] = {
    {&SessionOptions::cuda_graphs, false, "without CUDA graphs (--no-graphs)"},
    {&SessionOptions::fusion, false, "without fusion (--no-fusion)"},
    {&SessionOptions::rewrites, false, "without rewrites (--no-rewrites)"},
    {&SessionOptions::separate_buffers, true, "without the arena (--separate-buffers)"}};

SessionOptions on_named_device(SessionOptions options) {
  if (!options.device_weights.empty())
    throw invalid("the reference cannot read weights that are on the device");
  if (options.device == "auto") options.device = "cuda";
  return options;
}

SessionOptions node_by_node(SessionOptions options) {
  options.rewrites = options.fusion = false;
  return options;
}

bool allows_tf32(const SessionOptions& options) {
  return options.tf32 || std::ranges::any_of(options.tuning, [](const auto& entry) {
           return entry.first.ends_with("_tf32") && entry.second != 0;
         });
}

bool all_pass(const std::vector<Finding>& findings) {
  return std::ranges::all_of(findings, [](const Finding& at) { return at.difference.passed(); });
}

// The type of a value as a model would declare it.
ValueType declared_type(const Value& value, ValueType inferred) {
  if (value.kind() != ValueKind::kTensor) return inferred;
  ValueType type{ValueKind::kTensor, inferred.optional, value.tensor().type()};
  type.shape.emplace();
  for (const int64_t length : value.tensor().extents()) type.shape->push_back({length});
  return type;
}

void write_case(const Program& program, const Culprit& culprit, const std::string& folder) {
  const Node& node = *culprit.step->node;
  const std::string data = folder + "/test_data_set_0";
  std::filesystem::create_directories(data);
  const auto save = [&](const char* prefix, std::span<const ValueId> ids,
                        std::span<const Value> values) {
    std::vector<ValueType> types(ids.size());
    std::set<ValueId> saved;
    const auto path = [&](std::size_t n) { return fmt::format("{}/{}_{}.pb", data, prefix, n); };
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] == kNoValue) continue;
      types[i] = declared_type(values[i], program.model().values[ids[i]].type);
      // Unnamed and so matched by position, since a name need not be unique.
      if (saved.insert(ids[i]).second)
        save_value(path(saved.size() - 1), {"", values[i]}, types[i]);
    }
    for (std::size_t stale = saved.size(); std::filesystem::remove(path(stale));) ++stale;
    return types;
  };
  std::vector<ValueId> read = node.inputs;
  read.insert(read.end(), node.captures.begin(), node.captures.end());
  const std::vector<ValueType> inputs = save("input", read, culprit.execution.inputs);
  const std::vector<ValueType> outputs = save("output", node.outputs, culprit.execution.outputs);
  write_file(folder + "/model.onnx", write_node_model(program.model(), node, inputs, outputs));
}

}  // namespace
}  // namespace diff

using namespace diff;

class Differ::State {
 public:
  State(Open open, const SessionOptions& session_options, DiffOptions options)
      : open_(std::move(open)),
        session_options_(on_named_device(session_options)),
        options_(std::move(options)),
        session_(open_(session_options_)),
        stepwise_(open_(node_by_node(session_options_))),
        engine_(*engine_of(stepwise_)),
        detections_(options_, session_.outputs()),
        report_{session_.device_name(), session_.uses_gpu()} {
    for (const Step& step : program().main().steps)
      for (const ValueId id : step.node->outputs) producers_[id] = &step;
    check_names();
  }

  const Session& session() const { return session_; }
  const Report& report() const { return report_; }

  void compare(const DiffData& data, const RunOptions& run) {
    if (!session_.uses_gpu() && !data.against)
      throw invalid(
          "this would compare the CPU with itself: use a GPU, or another runtime's outputs");
    DataSetReport result{data.name};
    const Request request = engine_.make_request(data.inputs, run);
    Baseline baseline{program(), options_};
    try {
      baseline.reference = record_reference(program(), request,
                                            session_.uses_gpu() && allows_tf32(session_options_));
    } catch (const InvalidArgument& refusal) {
      result.plan = check_same_refusal(data, run, refusal, result.plan_stats);
      if (result.plan->passed) throw;
      return report_.data_sets.push_back(std::move(result));
    }
    if (options_.fp64) record_truth(baseline, request);

    NodeChecker isolated(baseline, NodeChecker::Mode::kIsolated);
    walk(request, isolated);
    result.isolated = isolated.check();
    result.gpu_nodes = isolated.count(Place::kCuda);
    result.cpu_nodes = isolated.count(Place::kCpu);
    result.host_nodes = isolated.count(Place::kHost);
    if (!culprit_) culprit_ = isolated.culprit();

    NodeChecker end_to_end(baseline, NodeChecker::Mode::kEndToEnd,
                           data.against.value_or(std::vector<NamedValue>{}));
    if (const auto outputs = walk(request, end_to_end))
      judge_outputs(baseline, *outputs, baseline.reference.outputs, false, end_to_end.check());
    result.end_to_end = end_to_end.check();
    if (!inherited_ && !result.end_to_end->passed) inherited_ = end_to_end.culprit();

    std::vector<Value> outputs;
    result.plan = check_plan(session_, baseline, data, run, outputs, result.plan_stats);
    if (!result.plan->passed && result.end_to_end->passed)
      result.plan->note = find_switch(baseline, data, run);
    if (data.against && !outputs.empty())
      result.against = check_against(baseline, end_to_end, outputs, *data.against);
    report_.data_sets.push_back(std::move(result));
  }

  std::optional<std::string> write_repro(const std::string& folder) const {
    const std::optional<Culprit>& chosen = culprit_ ? culprit_ : inherited_;
    if (!chosen) return std::nullopt;
    write_case(program(), *chosen, folder);
    const std::string flags = chosen->tolerance
                                  ? fmt::format("--rtol {} --atol {}", chosen->tolerance->relative,
                                                chosen->tolerance->absolute)
                                  : "--exact";
    return fmt::format(
        "Wrote node '{}' alone{}. Run it with: winnow test {} --device {} {}",
        printable(chosen->step->node->name),
        culprit_ ? "" : ", although it differs only with the inputs that it inherits", folder,
        session_options_.device, flags);
  }

 private:
  const Program& program() const { return engine_.program(); }

  void check_names() const {
    const std::vector<ValueInfo>& values = program().model().values;
    for (const auto* tolerances : {&options_.absolute, &options_.relative}) {
      for (const auto& [name, tolerance] : *tolerances) {
        if (!(tolerance >= 0) || std::isinf(tolerance))
          throw invalid("a tolerance must be finite and not negative, but one is {}", tolerance);
        if (!name.empty() && !is_output(name) &&
            std::ranges::find(values, name, &ValueInfo::name) == values.end())
          throw invalid("there is a tolerance for '{}', but the model has no such value", name);
      }
    }
    for (const std::string& name : options_.ignore)
      if (!is_output(name)) throw invalid("the model has no output '{}' to ignore", name);
    if (!options_.ignore.empty() &&
        std::ranges::all_of(session_.outputs(), [&](const PortInfo& port) {
          return std::ranges::count(options_.ignore, port.name) > 0;
        }))
      throw invalid("every output is ignored, which leaves nothing to compare");
  }

  bool is_output(const std::string& name) const {
    return std::ranges::find(session_.outputs(), name, &PortInfo::name) != session_.outputs().end();
  }

  void record_truth(Baseline& baseline, const Request& request) const {
    try {
      baseline.fp64 = record_in_fp64(program(), request, baseline.reference);
    } catch (Error& error) {
      error.add_context("in double precision");
      throw;
    }
  }

  // Gives the outputs, unless the run fails.
  std::optional<std::vector<Value>> walk(Request request, NodeChecker& checker) {
    request.observer = &checker;
    try {
      return engine_.run(request, *engine_.contexts().take());
    } catch (const InvalidArgument& error) {
      checker.failed(error);
      return std::nullopt;
    }
  }

  Check check_same_refusal(const DiffData& data, RunOptions run, const Error& refusal,
                           RunStats& stats) const {
    std::string outcome = "gives a result";
    run.stats = &stats;
    try {
      session_.run(data.inputs, run);
    } catch (const InvalidArgument& error) {
      if (std::string_view(error.what()) == refusal.what()) return {};
      outcome = fmt::format("fails with \"{}\"", error.what());
    }
    return {
        .error = fmt::format("it {}, but the reference fails with \"{}\"", outcome, refusal.what()),
        .passed = false};
  }

  Finding output_finding(std::size_t output) const {
    Finding finding{.value = session_.outputs()[output].name};
    if (const Step* step = producer(program().model().main.outputs[output])) {
      finding.node = step->node->name;
      finding.op = step->node->op;
      finding.sources = step->node->sources;
    }
    return finding;
  }

  const Step* producer(ValueId id) const {
    return producers_.contains(id) ? producers_.at(id) : nullptr;
  }

  // `foreign` results come from another runtime, which owes winnow no bits.
  void judge_outputs(const Baseline& baseline, std::span<const Value> actual,
                     std::span<const Value> expected, bool foreign, Check& check) const {
    check.outputs.clear();
    bool matched = false;
    for (std::size_t i = 0; i < actual.size(); ++i) {
      Finding finding = output_finding(i);
      const std::string& name = finding.value;
      const Noise noise = baseline.reference.output_noise[i];
      if (std::ranges::count(options_.ignore, name) > 0) continue;
      if (noise.random) {
        finding.compared = false;
        finding.note = "not compared, since it depends on random numbers";
      } else if (detections_.covers(i)) {
        if (std::exchange(matched, true)) continue;
        finding.difference = detections_.match(actual, expected);
        finding.note = fmt::format("{} detections, in any order", finding.difference.elements);
      } else {
        std::optional<Tolerance> tolerance;
        if (foreign || noise.rounding != Rounding::kNone || has_own_tolerance(name, options_))
          tolerance = tolerance_for(name, expected[i], noise.rounding, options_);
        finding.difference = measure(actual[i], expected[i], tolerance);
        if (baseline.fp64)
          finding.fp64 = errors_against(baseline.fp64->outputs[i], expected[i], actual[i]);
      }
      check.outputs.push_back(std::move(finding));
    }
    check.passed &= all_pass(check.outputs);
  }

  // Runs until the plan has taken its final form. `outputs` gets the last results.
  Check check_plan(const Session& session, const Baseline& baseline, const DiffData& data,
                   RunOptions run, std::vector<Value>& outputs, RunStats& stats) const {
    Check check;
    run.stats = &stats;
    for (int i = 0; i < kMostPlanRuns && check.passed; ++i) {
      if (i > 1 && (stats.cuda_graph || !stats.replayed)) break;
      std::vector<Value> last;
      try {
        last = std::exchange(outputs, session.run(data.inputs, run));
      } catch (const InvalidArgument& error) {
        return {.error = error.what(), .passed = false};
      }
      judge_outputs(baseline, outputs, baseline.reference.outputs, false, check);
      for (std::size_t at = 0; at < last.size(); ++at) {
        if (baseline.reference.output_noise[at].random) continue;
        if (const auto change = mismatch(outputs[at], last[at])) {
          check.passed = false;
          check.error = fmt::format("output '{}' changes from run {} to run {}: {}",
                                    session.outputs()[at].name, i, i + 1, *change);
        }
      }
    }
    return check;
  }

  std::string find_switch(const Baseline& baseline, const DiffData& data,
                          const RunOptions& run) const {
    for (const auto& [option, simpler, meaning] : kSwitches) {
      if (session_options_.*option == simpler) continue;
      SessionOptions options = session_options_;
      options.*option = simpler;
      std::vector<Value> outputs;
      RunStats stats;
      if (check_plan(open_(options), baseline, data, run, outputs, stats).passed)
        return fmt::format("it passes {}", meaning);
    }
    return "no single switch cures it; unlike the other checks, it keeps sizes on the device";
  }

  Check check_against(const Baseline& baseline, const NodeChecker& ours,
                      std::span<const Value> outputs, const std::vector<NamedValue>& given) {
    std::map<std::string_view, const Value*> theirs;
    for (const auto& [name, value] : given) theirs[name] = &value;
    std::vector<Value> expected;
    for (const PortInfo& port : session_.outputs()) {
      if (!theirs.contains(port.name) && std::ranges::count(options_.ignore, port.name) == 0)
        throw invalid("the other runtime's results lack output '{}'", port.name);
      expected.push_back(theirs.contains(port.name) ? *theirs.at(port.name) : Value{});
    }
    Check check;
    judge_outputs(baseline, outputs, expected, true, check);

    for (const Step& step : program().main().steps) {
      Execution execution = *baseline.reference.find(step, 0);
      for (std::size_t i = 0; i < execution.outputs.size() && !execution.total.random; ++i) {
        const ValueId id = step.node->outputs[i];
        if (ours.kept(id) == nullptr) continue;
        Finding finding = ours.finding_for(step, id);
        finding.execution = 0;
        const Value& wanted = execution.outputs[i] = *theirs.at(finding.value);
        finding.difference =
            measure(*ours.kept(id), wanted,
                    tolerance_for(finding.value, wanted, execution.total.rounding, options_));
        if (const Execution* wide = baseline.fp64 ? baseline.fp64->find(step, 0) : nullptr)
          finding.fp64 = errors_against(wide->outputs[i], wanted, *ours.kept(id));
        if (!finding.difference.passed() && !check.first) {
          check.first = finding;
          if (!culprit_ && !check.passed)
            culprit_ = {&step, execution, finding.difference.tolerance};
        }
        check.nodes.push_back(std::move(finding));
      }
    }
    return check;
  }

  const Open open_;
  const SessionOptions session_options_;
  const DiffOptions options_;
  const Session session_;
  const Session stepwise_;
  Engine& engine_;  // The stepwise session's.
  const DetectionMatcher detections_;
  std::unordered_map<ValueId, const Step*> producers_;
  Report report_;
  std::optional<Culprit> culprit_;
  std::optional<Culprit> inherited_;  // The first node to differ end to end.
};

Differ::Differ(Open open, const SessionOptions& session, const DiffOptions& options)
    : state_(std::make_shared<State>(std::move(open), session, options)) {}

const Session& Differ::session() const { return state_->session(); }
bool Differ::passed() const { return state_->report().passed(); }

void Differ::compare(const DiffData& data, const RunOptions& options) {
  try {
    state_->compare(data, options);
  } catch (Error& error) {
    if (!data.name.empty()) error.add_context(data.name);
    throw;
  }
}

std::string Differ::report(DiffFormat format) const {
  if (format == DiffFormat::kJson) return as_json(state_->report());
  return format == DiffFormat::kJunit ? as_junit(state_->report()) : as_text(state_->report());
}

std::optional<std::string> Differ::write_repro(const std::string& folder) const {
  return state_->write_repro(folder);
}

}  // namespace winnow
