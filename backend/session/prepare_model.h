// Hands graph/ what it needs of the backend, which it cannot include.
#pragma once

#include <functional>

#include "backend/executor/cpu_call.h"
#include "graph/load/load.h"

namespace winnow {

using ModelLoader = std::function<Model(const LoadOptions&)>;

// Loads and optimises.
Model prepare_model(const ModelLoader& load, const SessionOptions& options,
                    const Registry& registry, const CpuResources& cpu);

}  // namespace winnow
