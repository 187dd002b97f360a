// User objects: resources of the program's that graphs, and launches in flight, keep alive.
#pragma once

#include <memory>
#include <vector>

#include "tests/gpusim/checks/stream_order.h"
#include "tests/gpusim/runtime/api.h"

namespace gpusim {

struct UserObject;

// One element for each reference. The object's destructor falls due when the last one goes.
using References = std::vector<std::shared_ptr<UserObject>>;

// Keeps the references until the host knows that the work before `end` is over.
void hold_until(const Clock& end, const References& references);

// Call this without the lock. Like CUDA, it runs the destructors on another thread.
void run_due_destructors();

}  // namespace gpusim
