#include "tests/support/harness.h"

#include <algorithm>

#include "tests/support/op_model.h"
#include "winnow/session.h"

namespace winnow::test {
namespace {

constexpr const char* kTargetNames[] = {"reference", "tuned CPU", "GPU"};

// An Op or a Text, ready to run.
struct Case {
  std::string model;
  std::vector<NamedValue> inputs;
  std::map<std::string, int64_t> tuning;
  bool is_op;
  bool separate_buffers = is_op;
  bool rewrites = !is_op;
};

Case make_case(const Op& op, const std::vector<Tensor>& inputs) {
  OpModel model = make_op_model(op, inputs);
  Case result{std::move(model.text), std::move(model.inputs), op.tuning, true};
  result.tuning.emplace("max_host_bytes", -1);  // Or small cases would never reach a kernel.
  // Compress reaches the GPU only as NonZero and Gather, and a pass packs constant bytes.
  result.rewrites = op.name == "Compress" || op.name == "MatMulInteger";
  return result;
}

Case make_case(const Text& text, const std::vector<Tensor>& inputs) {
  Case result{text.model, {}, text.tuning, false};
  for (const Tensor& input : inputs) result.inputs.push_back({"", input});
  return result;
}

// Sessions on one pool share their fused kernels, and NVRTC takes longer than gpusim does.
std::optional<GpuPool> pool_for(Target target, const Case& test) {
  if (target != Target::kCuda || test.is_op) return std::nullopt;
  static const GpuPool kShared;
  return kShared;
}

// An Op is there to test its own kernel, with every buffer's end in the simulator's sight.
Session open(Target target, const Case& test) {
  const bool op_reference = test.is_op && target == Target::kReference;
  return Session::from_bytes(test.model, {.device = target == Target::kCuda ? "cuda" : "cpu",
                                          .threads = target == Target::kReference ? 1 : 3,
                                          .pool = pool_for(target, test),
                                          .reference_kernels = target == Target::kReference,
                                          .rewrites = test.rewrites && !op_reference,
                                          .fusion = !test.is_op,
                                          .separate_buffers = test.separate_buffers,
                                          .tuning = test.tuning});
}

std::vector<Tensor> run(Target target, const Case& test, bool must_use_gpu = true) {
  RunStats stats;
  std::vector<Tensor> outputs;
  for (const Value& value : open(target, test).run(test.inputs, {.stats = &stats}))
    outputs.push_back(value.tensor());
  if (target == Target::kCuda && test.is_op && must_use_gpu && stats.cpu_nodes > 0)
    ADD_FAILURE() << "the op ran on the CPU";
  return outputs;
}

std::vector<Target> targets(bool with_gpu = true) {
  std::vector<Target> all = {Target::kReference, Target::kCpu};
  if (with_gpu && has_gpu()) all.push_back(Target::kCuda);
  return all;
}

testing::AssertionResult all_give(std::span<const Target> targets, const Case& test,
                                  const std::vector<Tensor>& expected, Tolerance tolerance) {
  for (const Target target : targets) {
    const char* name = kTargetNames[static_cast<int>(target)];
    const std::vector<Tensor> outputs = run(target, test);
    if (outputs.size() != expected.size())
      return testing::AssertionFailure() << name << " gives " << outputs.size() << " outputs";
    for (std::size_t i = 0; i < outputs.size(); ++i)
      if (const auto difference = mismatch(outputs[i], expected[i], tolerance))
        return testing::AssertionFailure() << name << ", output " << i << ": " << *difference;
  }
  if (test.separate_buffers || targets.back() != Target::kCuda) return testing::AssertionSuccess();
  Case separate = test;  // An arena hides overruns.
  separate.separate_buffers = true;
  return all_give(targets.last(1), separate, expected, tolerance) << " (with separate buffers)";
}

testing::AssertionResult agree(const Case& test, Tolerance tolerance) {
  const std::vector<Target> all = targets();
  return all_give(std::span(all).subspan(1), test, run(Target::kReference, test), tolerance);
}

Launches launches(const Case& test) {
  const Plan plan = open(Target::kCpu, test).plan(test.inputs, "cuda");
  if (!plan.incomplete.empty()) ADD_FAILURE() << plan.incomplete;
  Launches result{.waits = static_cast<int>(plan.segments.size())};
  for (const PlannedSegment& segment : plan.segments)
    for (const PlannedLaunch& launch : segment.launches) result.names.push_back(launch.kernel);
  return result;
}

}  // namespace

bool has_gpu() { return gpu_count() > 0; }

std::vector<Tensor> run(Target target, const Op& op, const std::vector<Tensor>& inputs) {
  return run(target, make_case(op, inputs));
}

std::vector<Tensor> run(Target target, const Text& text, const std::vector<Tensor>& inputs) {
  return run(target, make_case(text, inputs));
}

testing::AssertionResult same(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  const auto difference = mismatch(actual, expected, tolerance);
  return difference ? testing::AssertionFailure() << *difference : testing::AssertionSuccess();
}

testing::AssertionResult devices_agree(const Op& op, const std::vector<Tensor>& inputs,
                                       Tolerance tolerance) {
  return agree(make_case(op, inputs), tolerance);
}

testing::AssertionResult devices_agree(const Text& text, const std::vector<Tensor>& inputs,
                                       Tolerance tolerance) {
  return agree(make_case(text, inputs), tolerance);
}

testing::AssertionResult gives(const Op& op, const std::vector<Tensor>& inputs,
                               const std::vector<Tensor>& expected, Tolerance tolerance,
                               bool cpu_only) {
  return all_give(targets(!cpu_only), make_case(op, inputs), expected, tolerance);
}

testing::AssertionResult fails_with(const Op& op, const std::vector<Tensor>& inputs,
                                    const std::string& part) {
  Case test = make_case(op, inputs);
  test.rewrites = false;  // Or the error would name a node that the rewrite made.
  std::string first;
  for (const Target target : targets()) {
    const char* name = kTargetNames[static_cast<int>(target)];
    try {
      run(target, test, false);
      return testing::AssertionFailure() << name << " gives no error";
    } catch (const Error& error) {
      if (first.empty()) first = error.what();
      if (error.what() != first || first.find(part) == std::string::npos)
        return testing::AssertionFailure()
               << name << " says: " << error.what() << "\nreference says: " << first;
    }
  }
  return testing::AssertionSuccess();
}

bool Launches::has(const std::string& name) const {
  return std::find(names.begin(), names.end(), name) != names.end();
}

Launches launches_of(const Op& op, const std::vector<Tensor>& inputs) {
  return launches(make_case(op, inputs));
}

Launches launches_of(const Text& text, const std::vector<Tensor>& inputs) {
  return launches(make_case(text, inputs));
}

}  // namespace winnow::test
