// Hands graph/ what it needs of the backend, which it cannot include.
#pragma once

#include <functional>

#include "backend/executor/cpu_call.h"
#include "graph/load/load.h"

namespace winnow {

using ModelLoader = std::function<Model(const LoadOptions&)>;

// Runs a node on the CPU. Nothing, if it is random, fails or allocates more than `max_bytes`.
std::optional<std::vector<Value>> fold_node(const Node& node, std::span<const Value> inputs,
                                            int64_t max_bytes, const Registry& registry,
                                            const CpuResources& cpu);

// Loads and optimises.
Model prepare_model(const ModelLoader& load, const SessionOptions& options,
                    const Registry& registry, const CpuResources& cpu);

// Only a program for the GPU loads the GPU's libraries, to learn whether they are there.
Program make_program(Model model, bool for_gpu, const Registry& registry, const CpuResources& cpu);

}  // namespace winnow
