#include <algorithm>
#include <set>
#include <unordered_map>

#include "backend/schedule/fuse.h"
#include "backend/schedule/fusion_waves.h"

namespace winnow {
namespace {

int index_of(const Task* task, const Segment& segment) {
  return static_cast<int>(task - segment.tasks.data());
}

// Nothing if the wave has no elements.
std::optional<Task> generate(Wave wave, const Segment& segment, const Recorder& recorder) {
  FusedKernel fused = write_fused_kernel(wave.nodes, wave.jobs, {Segment::kStateBuffer}, recorder);
  if (fused.launch.grid.blocks == 0) return std::nullopt;
  Task task{.may_fault = false};
  task.launches.push_back(std::move(fused.launch));

  // A node's faults are recorded by its check, or if it needs none by its store.
  for (const FusedJob& job : wave.jobs)
    if (job.kind == FusedJob::Kind::kCheck || !wave.nodes[job.node].facts->needs_check)
      task.may_fault |= wave.tasks[job.node]->may_fault;

  std::set<int> steps;
  std::vector<int> tasks;
  for (const Task* unfused : wave.tasks) {
    steps.insert(unfused->steps.begin(), unfused->steps.end());
    tasks.push_back(index_of(unfused, segment));
  }
  task.steps.assign(steps.begin(), steps.end());
  for (FusedNode& node : wave.nodes) {
    node.form = nullptr;
    node.facts = nullptr;
  }
  task.group = std::make_shared<FusedGroup>(
      FusedGroup{std::move(tasks), std::move(fused.source), std::move(fused.step_arguments),
                 std::move(wave.nodes), std::move(wave.jobs)});
  return task;
}

// Whether each stage after the first still suits the selection's last block.
bool tail_fits(std::span<const FusedNode> nodes, std::span<const FusedJob> jobs,
               const Recorder& recorder) {
  for (int stage = 1; stage <= jobs.back().stage; ++stage)
    if (!fits_tail(*nodes[jobs.front().node].facts, nodes,
                   std::ranges::equal_range(jobs, stage, {}, &FusedJob::stage), recorder))
      return false;
  return true;
}

}  // namespace

std::optional<std::vector<Task>> fuse(const Segment& segment, const Recorder& recorder,
                                      const CompileKernels& compile) {
  const FusionGraph graph = analyze_for_fusion(segment, recorder);
  std::vector<Task> tasks;
  for (Wave& wave : order_waves(graph, recorder)) {
    if (wave.unfused != nullptr) {
      tasks.emplace_back(*wave.unfused).origin = index_of(wave.unfused, segment);
    } else if (std::optional<Task> task = generate(std::move(wave), segment, recorder)) {
      tasks.push_back(std::move(*task));
    }
  }

  std::vector<std::string> sources;
  std::unordered_map<std::string_view, std::size_t> places;
  for (const Task& task : tasks)
    if (task.group && places.emplace(task.group->source, sources.size()).second)
      sources.push_back(task.group->source);
  if (sources.empty()) return tasks;

  const std::optional<std::vector<const void*>> kernels = compile(sources);
  if (!kernels) return std::nullopt;
  for (Task& task : tasks)
    if (task.group) task.launches.front().kernel = kernels->at(places.at(task.group->source));
  return tasks;
}

std::optional<Launch> refit(const FusedGroup& group, std::span<const Fusable> forms,
                            const Recorder& recorder) {
  std::vector<FusedNode> nodes = group.nodes;
  std::vector<FusableFacts> facts(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    std::optional<FusableFacts> found = facts_of(forms[i], recorder);
    if (!found || forms[i].output.offset != 0) return std::nullopt;
    facts[i] = std::move(*found);
    nodes[i].form = &forms[i];
    nodes[i].facts = &facts[i];
  }
  if (!tail_fits(nodes, group.jobs, recorder)) return std::nullopt;
  FusedKernel fused = write_fused_kernel(nodes, group.jobs, {Segment::kStateBuffer}, recorder);
  if (fused.launch.grid.blocks == 0 || fused.source != group.source) return std::nullopt;
  return std::move(fused.launch);
}

uint32_t fusion_regime(const Fusable& form, const Recorder& recorder) {
  uint32_t regime = may_fault(form) ? 1 : 0;
  const std::optional<FusableFacts> facts = facts_of(form, recorder);
  if (!facts) return regime;
  const auto append = [&](bool bit) { regime = regime << 1 | (bit ? 1 : 0); };
  regime |= 2;
  append(form.output.offset == 0);
  append(capacity(facts->extents) == 0);
  append(facts->is_large);
  append(facts->needs_check);
  append(facts->tail_threads > 0);
  for (const FusableFacts::Input& input : facts->inputs) {
    append(input.repeats);
    if (!facts->is_selection) continue;
    append(input.inlining == FusableFacts::Inlining::kAny);
    append(input.inlining == FusableFacts::Inlining::kViews);
  }
  return regime;
}

}  // namespace winnow
