// Graphs: building, launching and updating them.
#include <algorithm>
#include <unordered_map>

#include "tests/gpusim/runtime/work.h"

namespace gpusim {
namespace {

struct Step;

// A graph or a child graph, as it was instantiated.
struct Body {
  std::vector<Step> steps;
  References references;
};

struct Step {
  Work work;
  std::vector<size_t> dependencies;
  Body child;
  // Steps share a timeline only along a chain of edges, so a missing edge shows as a race.
  Timeline timeline = 0;
  bool enabled = true;
};

struct Executable {
  Step& step(cudaGraphNode_t node) {
    if (!graphs().all().contains(source)) {
      fault(format("%s: the node's graph was destroyed", current_call()));
    }
    require(index_of.contains(node));
    return body.steps[index_of[node]];
  }

  cudaGraph_t source = nullptr;
  Body body;
  std::unordered_map<cudaGraphNode_t, size_t> index_of;
  Clock last_launch;  // Launches of one executable run one after another.
};

Handles<cudaGraphExec_t, Executable>& executables() {
  return immortal<Handles<cudaGraphExec_t, Executable>>();
}

std::unordered_map<cudaGraphNode_t, size_t> index_nodes(const Graph& graph) {
  std::unordered_map<cudaGraphNode_t, size_t> index_of;
  for (const Node& node : graph.nodes) index_of.emplace(node.handle, index_of.size());
  return index_of;
}

Body body_of(const Graph& graph) {
  const auto index_of = index_nodes(graph);
  Body body{.references = graph.references};
  for (const Node& node : graph.nodes) {
    Step& step = body.steps.emplace_back(Step{node.work});
    if (const auto child = std::move(step.work.child)) step.child = body_of(*child);
    for (const cudaGraphNode_t dependency : node.dependencies) {
      step.dependencies.push_back(index_of.at(dependency));
    }
  }
  return body;
}

void assign_timelines(std::vector<Step>& steps) {
  std::vector<bool> continued(steps.size());
  for (Step& step : steps) {
    assign_timelines(step.child.steps);
    const auto open = std::find_if(step.dependencies.begin(), step.dependencies.end(),
                                   [&](size_t index) { return !continued[index]; });
    if (open == step.dependencies.end()) {
      step.timeline = stream_order().new_timeline();
    } else {
      step.timeline = steps[*open].timeline;
      continued[*open] = true;
    }
  }
}

// Advances `clock` past all the steps, and gathers the references that they need.
void run(const Body& body, Clock& clock, References& held) {
  StreamOrder& order = stream_order();
  held.insert(held.end(), body.references.begin(), body.references.end());
  std::vector<Clock> clocks(body.steps.size(), clock);
  for (size_t i = 0; i < clocks.size(); ++i) {
    const Step& step = body.steps[i];
    for (const size_t dependency : step.dependencies) order.join(clocks[i], clocks[dependency]);
    if (step.work.type == cudaGraphNodeTypeGraph) {
      run(step.child, clocks[i], held);
    } else if (step.enabled) {
      step.work.execute();
    }
    order.finish_operation(step.work.name, step.timeline, clocks[i]);
    order.join(clock, clocks[i]);
  }
}

void launch(Executable& executable, Stream& stream) {
  order_with_default_stream(stream);
  stream_order().join(stream.clock, executable.last_launch);
  References held;
  run(executable.body, stream.clock, held);
  executable.last_launch = stream.clock;
  hold_until(stream.clock, held);
  count({.graph_launches = 1});
}

// A copy's name tells its direction, which may not change.
bool same_direction(const Work& old, const Work& fresh) {
  return old.type != cudaGraphNodeTypeMemcpy || old.name == fresh.name;
}

cudaGraphExecUpdateResult compare(const Body& old, const Body& fresh) {
  if (old.steps.size() != fresh.steps.size()) return cudaGraphExecUpdateErrorTopologyChanged;
  for (size_t i = 0; i < old.steps.size(); ++i) {
    const Step& was = old.steps[i];
    const Step& now = fresh.steps[i];
    if (was.dependencies != now.dependencies) return cudaGraphExecUpdateErrorTopologyChanged;
    if (was.work.type != now.work.type) return cudaGraphExecUpdateErrorNodeTypeChanged;
    if (!same_direction(was.work, now.work)) return cudaGraphExecUpdateErrorParametersChanged;
    if (const auto inner = compare(was.child, now.child); inner != cudaGraphExecUpdateSuccess)
      return inner;
  }
  return cudaGraphExecUpdateSuccess;
}

void update(Body& old, Body fresh) {
  old.references = std::move(fresh.references);
  for (size_t i = 0; i < old.steps.size(); ++i) {
    old.steps[i].work = std::move(fresh.steps[i].work);
    update(old.steps[i].child, std::move(fresh.steps[i].child));
  }
}

std::shared_ptr<Graph> clone(const Graph& graph) {
  const auto index_of = index_nodes(graph);
  const auto copy = std::make_shared<Graph>(Graph{.references = graph.references});
  for (const Node& node : graph.nodes) {
    const cudaGraphNodeType type = node.work.type;
    require(type != cudaGraphNodeTypeMemAlloc && type != cudaGraphNodeTypeMemFree,
            cudaErrorNotSupported);
    std::vector<cudaGraphNode_t> dependencies;
    for (const cudaGraphNode_t dependency : node.dependencies)
      dependencies.push_back(copy->nodes[index_of.at(dependency)].handle);
    copy->add(node.work, std::move(dependencies));
  }
  return copy;
}

void replace(cudaGraphExec_t executable, cudaGraphNode_t node, Work work) {
  Work& old = executables()[executable].step(node).work;
  require(old.type == work.type && same_direction(old, work));
  require(old.type != cudaGraphNodeTypeKernel || old.device == work.device);
  old = std::move(work);
}

Node& find_node(cudaGraphNode_t handle) {
  for (const auto& [unused, graph] : graphs().all()) {
    for (Node& node : graph->nodes) {
      if (node.handle == handle) return node;
    }
  }
  fault(format("%s: the node's graph was destroyed", current_call()));
}

cudaGraphNode_t add_node(cudaGraph_t graph, const cudaGraphNode_t* after, size_t count, Work work) {
  return graphs()[graph].add(std::move(work), {after, after + count});
}

}  // namespace

cudaGraphNode_t Graph::add(Work work, std::vector<cudaGraphNode_t> dependencies) {
  static uintptr_t serial = 0;
  for (const cudaGraphNode_t dependency : dependencies) {
    require(std::count(dependencies.begin(), dependencies.end(), dependency) == 1);
    require(std::any_of(nodes.rbegin(), nodes.rend(),
                        [&](const Node& node) { return node.handle == dependency; }));
  }
  nodes.push_back(
      {std::move(work), std::move(dependencies), reinterpret_cast<cudaGraphNode_t>(++serial)});
  return nodes.back().handle;
}

GPUSIM_EXPORT cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned) {
  return api(__func__, [&] { *graph = graphs().add(std::make_shared<Graph>()); });
}

GPUSIM_EXPORT cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return infallible_api(__func__, [&] {
    if (is_being_captured(graph)) fault_in_capture("the graph belongs to the capture");
    graphs().remove(graph);
  });
}

GPUSIM_EXPORT cudaError_t cudaGraphClone(cudaGraph_t* copy, cudaGraph_t graph) {
  return api(__func__, [&] { *copy = graphs().add(clone(graphs()[graph])); });
}

GPUSIM_EXPORT cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                                     const cudaGraphNode_t* after, size_t count,
                                                     cudaGraph_t child) {
  return api(__func__, [&] {
    *node = add_node(graph, after, count,
                     {cudaGraphNodeTypeGraph, "a child graph", nullptr, clone(graphs()[child])});
  });
}

GPUSIM_EXPORT cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                                 const cudaGraphNode_t* after, size_t count,
                                                 const cudaKernelNodeParams* launch) {
  return api(__func__, [&] { *node = add_node(graph, after, count, kernel_work(*launch)); });
}

GPUSIM_EXPORT cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t* node, cudaGraph_t graph,
                                                   const cudaGraphNode_t* after, size_t count,
                                                   void* to, const void* from, size_t bytes,
                                                   cudaMemcpyKind kind) {
  return api(__func__,
             [&] { *node = add_node(graph, after, count, copy_work({to, from, bytes, kind})); });
}

GPUSIM_EXPORT cudaError_t cudaGraphAddMemsetNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                                 const cudaGraphNode_t* after, size_t count,
                                                 const cudaMemsetParams* fill) {
  return api(__func__, [&] { *node = add_node(graph, after, count, fill_work(*fill)); });
}

GPUSIM_EXPORT cudaError_t cudaGraphAddHostNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                               const cudaGraphNode_t* after, size_t count,
                                               const cudaHostNodeParams* call) {
  return api(__func__,
             [&] { *node = add_node(graph, after, count, host_work(call->fn, call->userData)); });
}

GPUSIM_EXPORT cudaError_t cudaGraphAddEmptyNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                                const cudaGraphNode_t* after, size_t count) {
  return api(__func__, [&] {
    *node = add_node(graph, after, count, {cudaGraphNodeTypeEmpty, "an empty node", [] {}});
  });
}

GPUSIM_EXPORT cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* handles,
                                            size_t* count) {
  return api(__func__, [&] {
    const std::vector<Node>& nodes = graphs()[graph].nodes;
    for (size_t i = 0; handles != nullptr && i < *count; ++i) {
      handles[i] = i < nodes.size() ? nodes[i].handle : nullptr;
    }
    *count = handles == nullptr ? nodes.size() : std::min(*count, nodes.size());
  });
}

GPUSIM_EXPORT cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType* type) {
  return api(__func__, [&] { *type = find_node(node).work.type; });
}

GPUSIM_EXPORT cudaError_t cudaGraphKernelNodeSetParams(cudaGraphNode_t node,
                                                       const cudaKernelNodeParams* launch) {
  return api(__func__, [&] {
    require(find_node(node).work.type == cudaGraphNodeTypeKernel);
    find_node(node).work = kernel_work(*launch);
  });
}

GPUSIM_EXPORT cudaError_t cudaGraphInstantiate(cudaGraphExec_t* handle, cudaGraph_t graph,
                                               unsigned long long) {
  return api(__func__, [&] {
    const Graph& source = graphs()[graph];
    auto executable =
        std::make_shared<Executable>(Executable{graph, body_of(source), index_nodes(source)});
    assign_timelines(executable->body.steps);
    *handle = executables().add(std::move(executable));
  });
}

GPUSIM_EXPORT cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* handle, cudaGraph_t graph,
                                                        unsigned long long flags) {
  return cudaGraphInstantiate(handle, graph, flags);
}

GPUSIM_EXPORT cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return infallible_api(__func__, [&] { executables().remove(executable); });
}

GPUSIM_EXPORT cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t) {
  return api(__func__, [&] { executables().share(executable); });
}

GPUSIM_EXPORT cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  return api(__func__, [&] {
    Stream& stream = find_stream(handle);
    if (stream.capturing()) fault_in_capture("a graph cannot be launched into a capture");
    launch(executables()[executable], stream);
  });
}

GPUSIM_EXPORT cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t executable,
                                                           cudaGraphNode_t node,
                                                           const cudaKernelNodeParams* launch) {
  return api(__func__, [&] { replace(executable, node, kernel_work(*launch)); });
}

GPUSIM_EXPORT cudaError_t cudaGraphExecMemcpyNodeSetParams1D(cudaGraphExec_t executable,
                                                             cudaGraphNode_t node, void* to,
                                                             const void* from, size_t bytes,
                                                             cudaMemcpyKind kind) {
  return api(__func__, [&] {
    require(bytes != 0);
    replace(executable, node, copy_work({to, from, bytes, kind}));
  });
}

GPUSIM_EXPORT cudaError_t cudaGraphExecMemsetNodeSetParams(cudaGraphExec_t executable,
                                                           cudaGraphNode_t node,
                                                           const cudaMemsetParams* fill) {
  return api(__func__, [&] { replace(executable, node, fill_work(*fill)); });
}

GPUSIM_EXPORT cudaError_t cudaGraphExecChildGraphNodeSetParams(cudaGraphExec_t executable,
                                                               cudaGraphNode_t node,
                                                               cudaGraph_t child) {
  return api(__func__, [&] {
    Step& step = executables()[executable].step(node);
    Body fresh = body_of(graphs()[child]);
    require(step.work.type == cudaGraphNodeTypeGraph &&
            compare(step.child, fresh) == cudaGraphExecUpdateSuccess);
    update(step.child, std::move(fresh));
  });
}

GPUSIM_EXPORT cudaError_t cudaGraphNodeSetEnabled(cudaGraphExec_t executable, cudaGraphNode_t node,
                                                  unsigned enabled) {
  return api(__func__, [&] {
    Step& step = executables()[executable].step(node);
    const cudaGraphNodeType type = step.work.type;
    require(type == cudaGraphNodeTypeKernel || type == cudaGraphNodeTypeMemcpy ||
            type == cudaGraphNodeTypeMemset);
    step.enabled = enabled != 0;
  });
}

GPUSIM_EXPORT cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
                                              cudaGraphExecUpdateResultInfo* outcome) {
  return api(__func__, [&] {
    Body& body = executables()[executable].body;
    Body fresh = body_of(graphs()[graph]);
    *outcome = {compare(body, fresh)};
    require(outcome->result == cudaGraphExecUpdateSuccess, cudaErrorGraphExecUpdateFailure);
    update(body, std::move(fresh));
  });
}

}  // namespace gpusim
