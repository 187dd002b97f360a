#include "backend/runtime/library_handles.h"

namespace winnow {

void LibraryHandles::lend(FunctionRef<void(Set&)> call) {
  std::list<Set> lent;
  std::unique_lock lock(mutex_);
  if (idle_.empty()) idle_.emplace_back();
  lent.splice(lent.begin(), idle_, idle_.begin());
  lock.unlock();
  const auto take_back = [&] {
    lock.lock();
    idle_.splice(idle_.begin(), lent);
  };
  try {
    call(lent.front());
  } catch (...) {
    take_back();  // Graphs that were captured with these handles may still run.
    throw;
  }
  take_back();
}

}  // namespace winnow
