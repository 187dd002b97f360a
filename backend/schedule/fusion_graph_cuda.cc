#include <algorithm>

#include "backend/schedule/fusion_graph.h"

namespace winnow {
namespace {

class Analyzer {
 public:
  Analyzer(const Segment& segment, const Recorder& recorder)
      : segment_(segment),
        recorder_(recorder),
        buffers_(segment.buffers.size()),
        after_step_(segment.steps.size()) {}

  FusionGraph run() {
    for (const Task& task : segment_.tasks) {
      std::optional<FusableFacts> facts = fusable(task);
      if (!facts) {
        add_fixed(task);
      } else if (facts->is_selection) {
        add_selection(task, std::move(*facts));
      } else {
        add_node(task, std::move(*facts));
      }
    }
    return std::move(graph_);
  }

 private:
  struct BufferHistory {
    bool touched = false;
    int node = -1;  // The last to write it, if that was a node.
    int after = 0;  // Otherwise, how many fixed tasks it takes.
    std::vector<int> readers;
  };

  // A node must be a pure function that fills buffers of its own.
  std::optional<FusableFacts> fusable(const Task& task) const {
    if (!task.form) return std::nullopt;
    const Fusable& form = *task.form;
    const BufferSpec& output = segment_.buffers[form.output.buffer];
    if (form.output.offset != 0 || buffers_[form.output.buffer].touched || output.zeroed ||
        output.uploaded())
      return std::nullopt;
    for (const DeviceRef& other : form.others)
      if (other && buffers_[other.buffer].touched) return std::nullopt;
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
      producer.readers.push_back(id);
      if (dtype_size(producer.task->form->type) != node.facts.inputs[k].element_bytes)
        cut(producer);
    }
    node.stored = segment_.buffers[form.output.buffer].outlives;
    if (node.facts.line_threads > 0) cut(node);
    buffers_[form.output.buffer] = {.touched = true, .node = id};
    graph_.nodes.push_back(std::move(node));
  }

  void add_selection(const Task& task, FusableFacts facts) {
    add_node(task, std::move(facts));
    cut(graph_.nodes.back());
    graph_.nodes.back().after = static_cast<int>(graph_.fixed.size());
    graph_.fixed.push_back({nullptr, {static_cast<int>(graph_.nodes.size()) - 1}});

    const int after = static_cast<int>(graph_.fixed.size());
    for (const int step : task.steps) after_step_[step] = after;
    buffers_[task.form->output.buffer] = {.touched = true, .after = after};
    for (const DeviceRef& other : task.form->others)
      if (other) buffers_[other.buffer] = {.touched = true, .after = after};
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
