// Nodes are put off until a fixed task, or the segment's end, needs them. Then one kernel takes
// all that is needed and ready, and with it any small work that is ready, to save a later launch.
#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>

#include "backend/schedule/fuse.h"
#include "backend/schedule/fusion_graph.h"

namespace winnow {
namespace {

// Keeps a kernel's compile time to about a second, and its arguments far below the limit.
constexpr int64_t kMaxKernelCost = 192;

// For what belongs to no node and cannot fault, as writing the extents of an output does.
constexpr int kNoStep = -1;

class Fuser {
 public:
  Fuser(const Segment& segment, const Recorder& recorder)
      : segment_(segment),
        graph_(analyze_for_fusion(segment, recorder)),
        recorder_(recorder),
        progress_(graph_.nodes.size()) {}

  std::vector<Task> run() {
    for (const FusionGraph::Fixed& fixed : graph_.fixed) {
      finish(fixed.needs);
      emit_copy(*fixed.task);
      ++fixed_done_;
    }
    std::vector<int> all(graph_.nodes.size());
    std::iota(all.begin(), all.end(), 0);
    finish(all);
    return std::move(tasks_);
  }

 private:
  struct Progress {
    bool in_memory = false;
    bool checked = false;
    bool ready = false;
    bool needed = false;
  };

  bool awaits_store(int id) const { return graph_.nodes[id].stored && !progress_[id].in_memory; }
  bool awaits_check(int id) const {
    return graph_.nodes[id].facts.needs_check && !progress_[id].checked;
  }
  bool is_open(int id) const { return awaits_store(id) || awaits_check(id); }
  bool is_inlined(int producer) const { return producer >= 0 && !progress_[producer].in_memory; }

  bool is_large(int id) const { return graph_.nodes[id].facts.is_large; }
  int index_of(const Task& task) const { return static_cast<int>(&task - segment_.tasks.data()); }

  // Whether its own launches can do all that it awaits.
  bool stands_alone(int id) const {
    const std::vector<int>& producers = graph_.nodes[id].producers;
    return std::none_of(producers.begin(), producers.end(), [&](int p) { return is_inlined(p); });
  }

  void finish(const std::vector<int>& targets) {
    while (std::any_of(targets.begin(), targets.end(), [&](int id) { return is_open(id); })) {
      survey(targets);
      emit_wave();
    }
  }

  void survey(const std::vector<int>& targets) {
    for (std::size_t id = 0; id < progress_.size(); ++id) {
      const FusionGraph::Node& node = graph_.nodes[id];
      progress_[id].needed = false;
      progress_[id].ready = node.after <= fixed_done_ &&
                            std::all_of(node.producers.begin(), node.producers.end(), [&](int p) {
                              return !is_inlined(p) || (!graph_.nodes[p].cut && progress_[p].ready);
                            });
    }
    for (const int id : targets) progress_[id].needed = is_open(id);
    for (std::size_t id = progress_.size(); id-- > 0;)
      for (const int producer : graph_.nodes[id].producers)
        if (progress_[id].needed && is_inlined(producer)) progress_[producer].needed = true;
  }

  void emit_wave() {
    std::vector<int> wave;
    bool worth_a_launch = false;
    for (int id = 0; id < std::ssize(progress_); ++id) {
      if (!progress_[id].ready || !is_open(id)) continue;
      if (!is_large(id)) {
        wave.push_back(id);
        worth_a_launch |= progress_[id].needed;
      } else if (progress_[id].needed && awaits_store(id) && stands_alone(id)) {
        emit_own_launches(id);
      } else if (progress_[id].needed) {
        wave.push_back(id);
        worth_a_launch = true;
      }
    }
    if (!worth_a_launch) return;
    for (auto first = wave.begin(); first != wave.end();) {
      auto last = first;
      for (int64_t cost = 0; last != wave.end() && cost < kMaxKernelCost; ++last)
        cost += graph_.nodes[*last].cost + 2;
      emit({first, last});
      first = last;
    }
  }

  void emit_copy(const Task& task) { tasks_.emplace_back(task).origin = index_of(task); }

  void emit_own_launches(int id) {
    emit_copy(*graph_.nodes[id].task);
    progress_[id].in_memory = progress_[id].checked = true;
  }

  void emit(std::span<const int> ids) {
    if (ids.size() == 1 && awaits_store(ids[0]) && stands_alone(ids[0]))
      return emit_own_launches(ids[0]);
    auto group = std::make_shared<FusedGroup>();
    std::vector<int> numbers(graph_.nodes.size(), -1);
    Task task{.may_fault = false, .group = group};
    for (const int id : ids) {
      const int node = include(id, *group, numbers);
      if (awaits_store(id)) group->jobs.push_back({FusedJob::Kind::kStore, node});
      if (awaits_check(id)) group->jobs.push_back({FusedJob::Kind::kCheck, node});
      // Only a node's own check records its faults, or else its store if it needs no check.
      if (awaits_check(id) || !graph_.nodes[id].facts.needs_check)
        task.may_fault |= graph_.nodes[id].task->may_fault;
    }
    for (const int id : ids)
      progress_[id] = {.in_memory = graph_.nodes[id].stored, .checked = true};

    FusedKernel fused =
        write_fused_kernel(group->nodes, group->jobs, {Segment::kStateBuffer}, recorder_.device());
    if (fused.launch.grid.blocks == 0) return;
    group->source = std::move(fused.source);
    group->step_arguments = std::move(fused.step_arguments);
    std::set<int> steps;
    for (FusedNode& node : group->nodes) {
      if (node.step != kNoStep) steps.insert(static_cast<int>(node.step));
      node.form = nullptr;
      node.facts = nullptr;
    }
    task.launches.push_back(std::move(fused.launch));
    task.steps.assign(steps.begin(), steps.end());
    tasks_.push_back(std::move(task));
  }

  // Adds a node to a kernel, after the producers that it will compute, and gives its number there.
  int include(int id, FusedGroup& group, std::vector<int>& numbers) const {
    if (numbers[id] >= 0) return numbers[id];
    const FusionGraph::Node& node = graph_.nodes[id];
    const int step = node.task->steps.empty() ? kNoStep : node.task->steps.front();
    FusedNode fused{node.task->form.get(), &node.facts, step, {}, node.cost};
    for (const int producer : node.producers)
      fused.producers.push_back(is_inlined(producer) ? include(producer, group, numbers) : -1);
    group.nodes.push_back(std::move(fused));
    group.tasks.push_back(index_of(*node.task));
    return numbers[id] = static_cast<int>(group.nodes.size()) - 1;
  }

  const Segment& segment_;
  const FusionGraph graph_;
  const Recorder& recorder_;
  std::vector<Progress> progress_;
  int fixed_done_ = 0;
  std::vector<Task> tasks_;
};

}  // namespace

std::optional<std::vector<Task>> fuse(const Segment& segment, const Recorder& recorder,
                                      const CompileKernels& compile) {
  std::vector<Task> tasks = Fuser(segment, recorder).run();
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
  FusedKernel fused =
      write_fused_kernel(nodes, group.jobs, {Segment::kStateBuffer}, recorder.device());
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
  for (const FusableFacts::Input& input : facts->inputs) append(input.repeats);
  return regime;
}

}  // namespace winnow
