#pragma once

#include <memory>
#include <optional>

#include "winnow/value.h"

namespace winnow {

struct Traced;

// One value of a run: the value itself, or while tracing what the tracer knows of it.
struct Slot {
  std::optional<Value> host;
  std::shared_ptr<Traced> traced;

  bool filled() const { return host || traced; }
};

}  // namespace winnow
