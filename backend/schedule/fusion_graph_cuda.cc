#include <algorithm>

#include "backend/schedule/fusion_graph.h"

namespace winnow {
namespace {

// Bounds on the primitives that one element's code spells out, which keep NVRTC's time short. A
// line op repeats the code of its input many times.
constexpr int64_t kMaxCost = 96;
constexpr int64_t kMaxLineCost = 16;
constexpr int64_t kMaxSharedCost = 32;

class Analyzer {
 public:
  Analyzer(const Segment& segment, const Recorder& recorder)
      : segment_(segment),
        recorder_(recorder),
        buffers_(segment.buffers.size()),
        after_step_(segment.steps.size()) {}

  FusionGraph run() {
    for (const Task& task : segment_.tasks) {
      if (std::optional<FusableFacts> facts = fusable(task)) {
        add_node(task, std::move(*facts));
      } else {
        add_fixed(task);
      }
    }
    for (FusionGraph::Node& node : graph_.nodes) bound_cost(node);
    return std::move(graph_);
  }

 private:
  struct BufferHistory {
    bool touched = false;
    int node = -1;  // The last to write it, if that was a node.
    int after = 0;  // Otherwise, how many fixed tasks it takes.
    std::vector<int> readers;
  };

  // A node must be a pure function that fills a buffer of its own.
  std::optional<FusableFacts> fusable(const Task& task) const {
    if (!task.form) return std::nullopt;
    const Fusable& form = *task.form;
    const BufferSpec& output = segment_.buffers[form.output.buffer];
    if (form.output.offset != 0 || buffers_[form.output.buffer].touched || output.zeroed ||
        output.uploaded())
      return std::nullopt;
    for (const DeviceRef& input : form.inputs)
      if (input.buffer == form.output.buffer) return std::nullopt;
    return facts_of(form, recorder_);
  }

  void add_node(const Task& task, FusableFacts facts) {
    const Fusable& form = *task.form;
    const int id = static_cast<int>(graph_.nodes.size());
    FusionGraph::Node node{&task, std::move(facts), std::vector<int>(form.inputs.size(), -1)};
    for (const int32_t count : node.facts.counts)
      node.after = std::max(node.after, after_step_[segment_.count_steps[count]]);
    for (std::size_t k = 0; k < form.inputs.size(); ++k) {
      if (!form.inputs[k]) continue;
      BufferHistory& input = buffers_[form.inputs[k].buffer];
      input.touched = true;
      input.readers.push_back(id);
      node.after = std::max(node.after, input.after);
      if (input.node < 0) continue;
      node.producers[k] = input.node;
      FusionGraph::Node& producer = graph_.nodes[input.node];
      node.after = std::max(node.after, producer.after);
      ++producer.readers;
      if (dtype_size(producer.task->form->type) != node.facts.inputs[k].element_bytes)
        cut(producer);
    }
    node.stored = segment_.buffers[form.output.buffer].outlives;
    if (node.facts.line_threads > 0) cut(node);
    buffers_[form.output.buffer] = {.touched = true, .node = id};
    graph_.nodes.push_back(std::move(node));
  }

  void add_fixed(const Task& task) {
    FusionGraph::Fixed& fixed = graph_.fixed.emplace_back(FusionGraph::Fixed{&task});
    const int after = static_cast<int>(graph_.fixed.size());
    for (const int step : task.steps) after_step_[step] = after;
    for (const Launch& launch : task.launches) {
      for (const Launch::Use& use : launch.uses) {
        if (!use.ref) continue;
        BufferHistory& buffer = buffers_[use.ref.buffer];
        buffer.touched = true;
        if (buffer.node >= 0) {
          graph_.nodes[buffer.node].stored = true;
          fixed.needs.push_back(buffer.node);
        }
        if (!use.writes) continue;
        // What read the old contents cannot be computed from them later.
        for (const int reader : buffer.readers) {
          cut(graph_.nodes[reader]);
          fixed.needs.push_back(reader);
        }
        buffer = {.touched = true, .after = after};
      }
    }
  }

  static void cut(FusionGraph::Node& node) { node.stored = node.cut = true; }

  void bound_cost(FusionGraph::Node& node) {
    const int64_t limit = node.facts.line_threads > 0 ? kMaxLineCost : kMaxCost;
    do {
      node.cost = 1;
      FusionGraph::Node* costliest = nullptr;
      for (std::size_t k = 0; k < node.producers.size(); ++k) {
        if (node.producers[k] < 0) continue;
        FusionGraph::Node& producer = graph_.nodes[node.producers[k]];
        // Broadcast to a large result, it would be computed over and over.
        if (node.facts.inputs[k].repeats && producer.cost > 1) cut(producer);
        if (producer.cut) continue;
        node.cost += producer.cost * node.facts.inputs[k].reads;
        if (costliest == nullptr || producer.cost > costliest->cost) costliest = &producer;
      }
      if (node.cost > limit) cut(*costliest);
    } while (node.cost > limit);
    if (node.readers > 1 && node.cost > kMaxSharedCost) cut(node);
  }

  const Segment& segment_;
  const Recorder& recorder_;
  std::vector<BufferHistory> buffers_;
  std::vector<int> after_step_;  // How many fixed tasks it takes to finish each step.
  FusionGraph graph_;
};

}  // namespace

FusionGraph analyze_for_fusion(const Segment& segment, const Recorder& recorder) {
  return Analyzer(segment, recorder).run();
}

}  // namespace winnow
