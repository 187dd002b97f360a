#pragma once

#include "backend/ops/op.h"

namespace winnow {

// Joins the results of a body's trips along a new `axis`, or with `has_axis` joins such stacks.
// Only control flow uses it, so it is in no registry.
extern const OpDef kStack;

}  // namespace winnow
