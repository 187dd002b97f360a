// Steps in which a value decides a size, or which nodes run.
#pragma once

#include "tests/backend/property/operands.h"

namespace winnow::test::property {

void slice_by_value(Operands& o);
void branch(Operands& o);
void loop(Operands& o);

}  // namespace winnow::test::property
