// Nodes are put off until a fixed task, or the segment's end, needs them. Then one kernel takes
// all that is needed and ready, and with it any small work that is ready, to save a later launch.
#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "backend/schedule/fusion_waves.h"

namespace winnow {
namespace {

// Bounds on the primitives that one element's code spells out, which keep NVRTC's time short. Line
// ops and selections repeat the code of their inputs many times.
constexpr int64_t kMaxCost = 96;
constexpr int64_t kMaxLineCost = 16;
constexpr int64_t kMaxSelectionCost = 32;
constexpr int64_t kMaxSharedCost = 32;

// Keeps a kernel's compile time to about a second, and its arguments far below the limit.
constexpr int64_t kMaxKernelCost = 192;
constexpr int64_t kJobCost = 2;

class Scheduler {
 public:
  Scheduler(const FusionGraph& graph, const Recorder& recorder)
      : graph_(graph), recorder_(recorder), waiting_(graph.fixed.size() + 1) {
    for (const FusionGraph::Node& node : graph.nodes) {
      waiting_[node.after].push_back(static_cast<int>(progress_.size()));
      progress_.push_back({node.stored, node.cut, std::ssize(node.readers)});
    }
    for (int id = static_cast<int>(progress_.size()); id-- > 0;) retire_if_done(id);
  }

  std::vector<Wave> run() && {
    for (const FusionGraph::Fixed& fixed : graph_.fixed) {
      finish(fixed.needs);
      if (fixed.task != nullptr) waves_.push_back({fixed.task});
      ++fixed_done_;
    }
    std::vector<int> all(progress_.size());
    std::iota(all.begin(), all.end(), 0);
    finish(all);
    return std::move(waves_);
  }

 private:
  using Inlining = FusableFacts::Inlining;

  struct Progress {
    bool stored;
    bool cut;
    int64_t live_readers;  // Those that are not retired.
    int64_t cost = 1;      // As FusedNode::cost, when it became ready.
    bool ready = false;    // A kernel could compute it now.
    bool in_memory = false;
    bool checked = false;
    bool retired = false;  // No kernel will compute it again.

    // The last values of `fixed_done_` at which it was a target, and a target depended on it.
    int target_at = -1;
    int needed_at = -1;

    int number = -1;  // In the wave that is being gathered.
  };

  // A wave that is being gathered.
  struct Draft {
    Wave wave;
    std::vector<int> ids;  // For each of its nodes.
  };

  const FusableFacts& facts(int id) const { return graph_.nodes[id].facts; }
  bool awaits_store(int id) const { return progress_[id].stored && !progress_[id].in_memory; }
  bool awaits_check(int id) const { return facts(id).needs_check && !progress_[id].checked; }
  bool is_open(int id) const { return awaits_store(id) || awaits_check(id); }
  bool is_inlined(int producer) const { return producer >= 0 && !progress_[producer].in_memory; }

  // Whether its own launches can do all that it awaits.
  bool stands_alone(int id) const {
    return awaits_store(id) &&
           std::ranges::none_of(graph_.nodes[id].producers, [&](int p) { return is_inlined(p); });
  }

  // A fill or range of 64-bit elements, which generated code writes as fast as a tuned kernel does.
  bool is_wide_fill(int id) const {
    const auto& inputs = facts(id).inputs;
    return (inputs.empty() || (facts(id).is_view && inputs[0].repeats)) &&
           dtype_size(graph_.nodes[id].task->form->type) >= int{sizeof(uint64_t)};
  }

  void finish(const std::vector<int>& targets) {
    mark_needed(targets);
    candidates_.insert(waiting_[fixed_done_].begin(), waiting_[fixed_done_].end());
    find_ready();
    while (!wanted_.empty()) {
      emit_wanted();
      find_ready();
    }
  }

  void mark_needed(const std::vector<int>& targets) {
    std::vector<int> pending;
    for (const int id : targets) {
      progress_[id].target_at = fixed_done_;
      if (is_open(id)) pending.push_back(id);
    }
    while (!pending.empty()) {
      const int id = pending.back();
      pending.pop_back();
      if (std::exchange(progress_[id].needed_at, fixed_done_) == fixed_done_) continue;
      enlist(id);
      for (const int producer : graph_.nodes[id].producers)
        if (is_inlined(producer)) pending.push_back(producer);
    }
  }

  // A small check is no reason for a launch, even where its node is needed: it can come later.
  void enlist(int id) {
    const Progress& node = progress_[id];
    if (!node.ready || !is_open(id)) return;
    if (node.needed_at == fixed_done_ &&
        (node.target_at == fixed_done_ || awaits_store(id) || facts(id).is_large)) {
      wanted_.insert(id);
    } else if (!facts(id).is_large) {
      spare_.insert(id);
    }
  }

  void find_ready() {
    while (!candidates_.empty()) {
      const int id = candidates_.extract(candidates_.begin()).value();
      Progress& node = progress_[id];
      if (node.ready || node.retired || graph_.nodes[id].after > fixed_done_ || is_blocked(id))
        continue;
      bound_cost(id);
      if (is_blocked(id)) continue;
      node.ready = true;
      enlist(id);
      if (!node.cut) wake_readers(id);
    }
  }

  bool is_blocked(int id) const {
    return std::ranges::any_of(graph_.nodes[id].producers, [&](int p) {
      return is_inlined(p) && (progress_[p].cut || !progress_[p].ready);
    });
  }

  void wake_readers(int id) {
    candidates_.insert(graph_.nodes[id].readers.begin(), graph_.nodes[id].readers.end());
  }

  void cut(int id) {
    progress_[id].stored = progress_[id].cut = true;
    enlist(id);
  }

  bool may_inline(int producer, const FusableFacts::Input& input) const {
    const bool is_single = progress_[producer].cost == 1;
    if (input.inlining == Inlining::kViews) return is_single && facts(producer).is_view;
    return input.inlining == Inlining::kAny && (is_single || !input.repeats);
  }

  // Cuts the producers that would make the node's code too long or too slow.
  void bound_cost(int id) {
    const FusionGraph::Node& node = graph_.nodes[id];
    const int64_t limit = node.facts.is_selection       ? kMaxSelectionCost
                          : node.facts.line_threads > 0 ? kMaxLineCost
                                                        : kMaxCost;
    int64_t& cost = progress_[id].cost;
    do {
      cost = 1;
      int costliest = -1;
      for (std::size_t k = 0; k < node.producers.size(); ++k) {
        const int producer = node.producers[k];
        if (!is_inlined(producer)) continue;
        if (!may_inline(producer, node.facts.inputs[k])) cut(producer);
        if (progress_[producer].cut) continue;
        cost += progress_[producer].cost * node.facts.inputs[k].reads;
        if (costliest < 0 || progress_[producer].cost > progress_[costliest].cost)
          costliest = producer;
      }
      if (cost > limit) cut(costliest);
    } while (cost > limit);
    if (node.readers.size() > 1 && cost > kMaxSharedCost && !is_blocked(id)) cut(id);
  }

  void emit_wanted() {
    std::set<int> together;
    int selection = -1;
    for (const int id : std::exchange(wanted_, {})) {
      if (facts(id).is_selection) {
        selection = id;
      } else if (facts(id).is_large && stands_alone(id) && !is_wide_fill(id)) {
        emit({id});
      } else if (is_open(id)) {
        together.insert(id);
      }
    }
    if (!together.empty()) together.merge(spare_);

    std::vector<int> batch;
    int64_t cost = 0;
    for (const int id : together) {
      if (!is_open(id)) continue;
      batch.push_back(id);
      if ((cost += progress_[id].cost + kJobCost) < kMaxKernelCost) continue;
      emit(std::exchange(batch, {}));
      cost = 0;
    }
    if (!batch.empty()) emit(batch);
    if (selection >= 0) emit({selection});
  }

  void emit(const std::vector<int>& ids) {
    Draft draft;
    if (ids.size() == 1 && stands_alone(ids[0])) draft.wave.unfused = graph_.nodes[ids[0]].task;
    for (const int id : ids) {
      const int node = include(id, draft);
      if (awaits_store(id)) draft.wave.jobs.push_back({FusedJob::Kind::kStore, node});
      if (awaits_check(id)) draft.wave.jobs.push_back({FusedJob::Kind::kCheck, node});
    }
    for (const int id : ids) {
      progress_[id].checked = true;
      if (progress_[id].stored) put_in_memory(id);
    }

    // Readers come first, so that each node learns whether any is left for a later kernel.
    const bool is_tail = extends_tail(draft.wave);
    const bool may_store = !is_tail && !facts(ids[0]).is_selection;
    const bool is_large = std::ranges::any_of(ids, [&](int id) { return facts(id).is_large; });
    for (int node = static_cast<int>(draft.ids.size()); node-- > 0;) {
      const int id = draft.ids[node];
      progress_[id].number = -1;
      if (may_store && (is_large || !facts(id).is_large) && is_worth_storing(draft, node)) {
        draft.wave.jobs.push_back({FusedJob::Kind::kStore, node});
        put_in_memory(id);
      }
      retire_if_done(id);
    }
    is_tail ? append_to_tail(std::move(draft.wave)) : waves_.push_back(std::move(draft.wave));
  }

  // Adds a node to a wave, after the producers that it will compute, and gives its number there.
  int include(int id, Draft& draft) {
    if (progress_[id].number >= 0) return progress_[id].number;
    const FusionGraph::Node& node = graph_.nodes[id];
    const int step = node.task->steps.empty() ? FusedNode::kNoStep : node.task->steps.front();
    FusedNode fused{node.task->form.get(), &node.facts, step, {}, 1};
    for (std::size_t k = 0; k < node.producers.size(); ++k) {
      const int producer = is_inlined(node.producers[k]) ? include(node.producers[k], draft) : -1;
      fused.producers.push_back(producer);
      if (producer >= 0) fused.cost += draft.wave.nodes[producer].cost * node.facts.inputs[k].reads;
    }
    draft.wave.nodes.push_back(std::move(fused));
    draft.wave.tasks.push_back(node.task);
    draft.ids.push_back(id);
    return progress_[id].number = static_cast<int>(draft.ids.size()) - 1;
  }

  // A value that a later kernel reads is stored, or each layer of a model would add to the code of
  // the next. The exception is one that is as cheap to compute again as to load.
  bool is_worth_storing(const Draft& draft, int node) const {
    const int id = draft.ids[node];
    if (progress_[id].in_memory || progress_[id].live_readers == 0) return false;
    const FusedNode& fused = draft.wave.nodes[node];
    return (fused.cost > 1 && !facts(id).is_large) ||
           bytes_loaded(draft.wave, node) > dtype_size(fused.form->type);
  }

  // For one element, less what is broadcast and so comes from the cache.
  static int bytes_loaded(const Wave& wave, int node) {
    const FusedNode& fused = wave.nodes[node];
    int bytes = 0;
    for (std::size_t k = 0; k < fused.producers.size(); ++k) {
      const FusableFacts::Input& input = fused.facts->inputs[k];
      if (input.repeats || !fused.form->inputs[k]) continue;
      bytes +=
          fused.producers[k] < 0 ? input.element_bytes : bytes_loaded(wave, fused.producers[k]);
    }
    return bytes;
  }

  void put_in_memory(int id) {
    progress_[id].in_memory = true;
    wake_readers(id);
  }

  void retire_if_done(int id) {
    Progress& node = progress_[id];
    if (node.retired || is_open(id) || (!node.in_memory && node.live_readers > 0)) return;
    node.retired = true;
    for (const int producer : graph_.nodes[id].producers)
      if (producer >= 0) --progress_[producer].live_readers;
  }

  // Whether the wave follows a selection, whose last block can do it sooner than a launch could.
  bool extends_tail(const Wave& wave) const {
    if (waves_.empty() || waves_.back().jobs.empty()) return false;
    const Wave& last = waves_.back();
    const auto cost_of = [](const Wave& of) {
      int64_t cost = 0;
      for (const FusedJob& job : of.jobs) cost += of.nodes[job.node].cost + kJobCost;
      return cost;
    };
    return fits_tail(*last.nodes[last.jobs.front().node].facts, wave.nodes, wave.jobs, recorder_) &&
           cost_of(last) + cost_of(wave) <= kMaxKernelCost;
  }

  void append_to_tail(Wave wave) {
    Wave& last = waves_.back();
    const int first = static_cast<int>(last.nodes.size()), stage = last.jobs.back().stage + 1;
    for (FusedNode& node : wave.nodes) {
      for (int& producer : node.producers) producer += producer >= 0 ? first : 0;
      last.nodes.push_back(std::move(node));
    }
    for (const FusedJob& job : wave.jobs) last.jobs.push_back({job.kind, first + job.node, stage});
    last.tasks.insert(last.tasks.end(), wave.tasks.begin(), wave.tasks.end());
    last.unfused = nullptr;
  }

  const FusionGraph& graph_;
  const Recorder& recorder_;
  std::vector<Progress> progress_;
  int fixed_done_ = 0;

  std::vector<std::vector<int>> waiting_;  // The nodes of each value of `after`.
  std::set<int> candidates_;               // Those that may have become ready.
  std::set<int> wanted_;                   // Ready, open, and worth a launch now.
  std::set<int> spare_;                    // Ready, open and small: they join any launch.

  std::vector<Wave> waves_;
};

}  // namespace

std::vector<Wave> order_waves(const FusionGraph& graph, const Recorder& recorder) {
  return Scheduler(graph, recorder).run();
}

}  // namespace winnow
