#pragma once

#include "backend/executor/program.h"

namespace winnow {

// A step that is no node of the model, such as the one that stacks a loop's results. It has
// `inputs` inputs and one output, and is placed where its inputs are.
std::shared_ptr<const Step> make_helper_step(const OpDef& definition, int inputs,
                                             std::vector<Attribute> attributes = {});

}  // namespace winnow
