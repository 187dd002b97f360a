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
  const Value* borrowed = nullptr;  // A caller's input. `Interpreter::slot` copies it to `host`.

  bool filled() const { return host || traced; }

  void clear() {
    host.reset();
    traced.reset();
    borrowed = nullptr;
  }
};

}  // namespace winnow
