// Nodes are put off until a fixed task, or the segment's end, needs them. Then one kernel takes
// all that is needed and ready, and with it any small work that is ready, to save a later launch.
#include <algorithm>
#include <numeric>
#include <set>

#include "backend/schedule/fuse.h"
#include "backend/schedule/fusion_graph.h"
#include "cuda_kernels/fusion/fused_kernel.h"

namespace winnow {
namespace {

// Keeps a kernel's compile time to about a second, and its arguments far below the limit.
constexpr int64_t kMaxKernelCost = 192;

// For what belongs to no node and cannot fault, as writing the extents of an output does.
constexpr int kNoStep = -1;

struct NotCompiled {};

class Fuser {
 public:
  Fuser(const Segment& segment, const Recorder& recorder, const CompileKernel& compile)
      : graph_(analyze_for_fusion(segment, recorder)),
        recorder_(recorder),
        compile_(compile),
        progress_(graph_.nodes.size()) {}

  std::vector<Task> run() {
    for (const FusionGraph::Fixed& fixed : graph_.fixed) {
      finish(fixed.needs);
      tasks_.push_back(*fixed.task);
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
    return graph_.nodes[id].facts.may_fault && !progress_[id].checked;
  }
  bool is_open(int id) const { return awaits_store(id) || awaits_check(id); }
  bool is_inlined(int producer) const { return producer >= 0 && !progress_[producer].in_memory; }

  bool is_large(int id) const {
    return capacity(graph_.nodes[id].facts.extents) >= recorder_.tuning("fusion_large_elements");
  }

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

  void emit_own_launches(int id) {
    tasks_.push_back(*graph_.nodes[id].task);
    progress_[id].in_memory = progress_[id].checked = true;
  }

  void emit(std::span<const int> ids) {
    if (ids.size() == 1 && awaits_store(ids[0]) && stands_alone(ids[0]))
      return emit_own_launches(ids[0]);
    std::vector<FusedNode> nodes;
    std::vector<int> numbers(graph_.nodes.size(), -1);
    std::vector<FusedJob> jobs;
    for (const int id : ids) {
      const int node = include(id, nodes, numbers);
      if (awaits_store(id)) jobs.push_back({FusedJob::Kind::kStore, node});
      if (awaits_check(id)) jobs.push_back({FusedJob::Kind::kCheck, node});
    }
    for (const int id : ids)
      progress_[id] = {.in_memory = graph_.nodes[id].stored, .checked = true};

    FusedKernel fused =
        write_fused_kernel(nodes, jobs, {Segment::kStateBuffer}, recorder_.device());
    if (fused.launch.grid.blocks == 0) return;
    const std::optional<const void*> kernel = compile_(fused.source);
    if (!kernel) throw NotCompiled{};
    fused.launch.kernel = *kernel;
    std::set<int> steps;
    for (const FusedNode& node : nodes) steps.insert(static_cast<int>(node.step));
    steps.erase(kNoStep);
    tasks_.push_back({{std::move(fused.launch)}, {steps.begin(), steps.end()}});
  }

  // Adds a node to a kernel, after the producers that it will compute, and gives its number there.
  int include(int id, std::vector<FusedNode>& nodes, std::vector<int>& numbers) const {
    if (numbers[id] >= 0) return numbers[id];
    const FusionGraph::Node& node = graph_.nodes[id];
    const int step = node.task->steps.empty() ? kNoStep : node.task->steps.front();
    FusedNode fused{node.task->form.get(), &node.facts, step, {}, node.cost};
    for (const int producer : node.producers)
      fused.producers.push_back(is_inlined(producer) ? include(producer, nodes, numbers) : -1);
    nodes.push_back(std::move(fused));
    return numbers[id] = static_cast<int>(nodes.size()) - 1;
  }

  const FusionGraph graph_;
  const Recorder& recorder_;
  const CompileKernel& compile_;
  std::vector<Progress> progress_;
  int fixed_done_ = 0;
  std::vector<Task> tasks_;
};

}  // namespace

void fuse(Segment& segment, const Recorder& recorder, const CompileKernel& compile) {
  try {
    segment.tasks = Fuser(segment, recorder, compile).run();
  } catch (const NotCompiled&) {
    return;
  }
}

}  // namespace winnow
