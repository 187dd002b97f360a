#pragma once

#include "graph/load/load.h"
#include "graph/load/source.h"

namespace winnow {

// Binds names to values, checks each node against its schema, rewrites old spellings, expands
// functions and infers types.
Model resolve(const SourceModel& source, const LoadOptions& options);

}  // namespace winnow
