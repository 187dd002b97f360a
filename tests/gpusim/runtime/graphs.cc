// Graphs: building, launching and updating them.
#include <algorithm>
#include <unordered_map>

#include "tests/gpusim/runtime/work.h"

namespace gpusim {
namespace {

struct Step {
  Work work;
  std::vector<size_t> dependencies;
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
    return steps[index_of[node]];
  }

  cudaGraph_t source = nullptr;
  std::vector<Step> steps;
  std::unordered_map<cudaGraphNode_t, size_t> index_of;
  Clock last_launch;  // Launches of one executable run one after another.
};

Handles<cudaGraphExec_t, Executable>& executables() {
  return immortal<Handles<cudaGraphExec_t, Executable>>();
}

Executable flatten(const Graph& graph) {
  Executable executable;
  for (const Node& node : graph.nodes) {
    executable.index_of[node.handle] = executable.steps.size();
    Step& step = executable.steps.emplace_back(Step{node.work});
    for (const cudaGraphNode_t dependency : node.dependencies) {
      step.dependencies.push_back(executable.index_of.at(dependency));
    }
  }
  return executable;
}

void assign_timelines(std::vector<Step>& steps) {
  std::vector<bool> continued(steps.size());
  for (Step& step : steps) {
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

void launch(Executable& executable, Stream& stream) {
  StreamOrder& order = stream_order();
  order_with_default_stream(stream);
  order.join(stream.clock, executable.last_launch);
  std::vector<Clock> clocks(executable.steps.size(), stream.clock);
  for (size_t i = 0; i < clocks.size(); ++i) {
    const Step& step = executable.steps[i];
    for (const size_t dependency : step.dependencies) order.join(clocks[i], clocks[dependency]);
    if (step.enabled) step.work.run();
    order.finish_operation(step.work.name, step.timeline, clocks[i]);
    order.join(stream.clock, clocks[i]);
  }
  executable.last_launch = stream.clock;
  count({.graph_launches = 1});
}

cudaGraphExecUpdateResult compare(const std::vector<Step>& old, const std::vector<Step>& fresh) {
  if (old.size() != fresh.size()) return cudaGraphExecUpdateErrorTopologyChanged;
  for (size_t i = 0; i < old.size(); ++i) {
    if (old[i].dependencies != fresh[i].dependencies)
      return cudaGraphExecUpdateErrorTopologyChanged;
    if (old[i].work.type != fresh[i].work.type) return cudaGraphExecUpdateErrorNodeTypeChanged;
  }
  return cudaGraphExecUpdateSuccess;
}

void replace(cudaGraphExec_t executable, cudaGraphNode_t node, Work work) {
  Work& old = executables()[executable].step(node).work;
  require(old.type == work.type);
  // A copy's name tells its direction, which may not change.
  require(work.type != cudaGraphNodeTypeMemcpy || old.name == work.name);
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
  return infallible_api(__func__, [&] { graphs().remove(graph); });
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
    auto executable = std::make_shared<Executable>(flatten(graphs()[graph]));
    executable->source = graph;
    assign_timelines(executable->steps);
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

GPUSIM_EXPORT cudaError_t cudaGraphNodeSetEnabled(cudaGraphExec_t executable, cudaGraphNode_t node,
                                                  unsigned enabled) {
  return api(__func__, [&] { executables()[executable].step(node).enabled = enabled != 0; });
}

GPUSIM_EXPORT cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
                                              cudaGraphExecUpdateResultInfo* outcome) {
  return api(__func__, [&] {
    std::vector<Step>& steps = executables()[executable].steps;
    std::vector<Step> fresh = flatten(graphs()[graph]).steps;
    *outcome = {compare(steps, fresh)};
    require(outcome->result == cudaGraphExecUpdateSuccess, cudaErrorGraphExecUpdateFailure);
    for (size_t i = 0; i < steps.size(); ++i) steps[i].work = std::move(fresh[i].work);
  });
}

}  // namespace gpusim
