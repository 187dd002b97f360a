// Where the tracer has put each value of the run that it follows.
#pragma once

#include "backend/trace/segment_template.h"

namespace winnow {

// A register or a binding, which is released when the last copy goes.
using Lease = std::shared_ptr<const int>;

// Numbers the registers of a trace, or its bindings, and reuses those that are released.
class Numbering {
 public:
  explicit Numbering(int first) : state_(std::make_shared<State>(State{first})) {}

  Lease take();

  // Those whose leases have ended. They are free from now on, so a step must release them.
  std::vector<int> take_released();

 private:
  struct State {
    int next;
    std::vector<int> released;
    std::vector<int> free;
  };

  std::shared_ptr<State> state_;
};

// Device memory as a run's values share it. It lives as long as one of them does.
struct Buffer {
  BufferSpec spec;
  BufferSource source;
  bool writable = true;
  bool is_state = false;  // An input of the caller's that an output replaces.
  Lease binding;          // Once it has outlived a segment.

  // Its index in the open segment, or -1 until that uses it.
  int32_t id = -1;
};

// It is known, on the host, on the device, or several of those; or it is sizes that no kernel has
// needed yet.
struct Traced : std::enable_shared_from_this<Traced> {
  Symbol symbol;
  std::string_view name;
  std::shared_ptr<Buffer> buffer;
  Lease host_register;
  bool is_in_register = false;

  const Facts& facts() const { return *symbol.facts; }
  bool is_on_host() const { return is_in_register || facts().known; }

  // Whether only one slot holds it.
  bool is_sole() const { return weak_from_this().use_count() == 1; }
};

// Null where an input is left out.
using TracedOperands = std::span<Traced* const>;
using TracedResults = std::vector<std::shared_ptr<Traced>>;

}  // namespace winnow
