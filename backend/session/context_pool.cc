#include "backend/session/context_pool.h"

#include <algorithm>

namespace winnow {

ContextPool::Lease::~Lease() {
  if (!context_) return;
  if (std::uncaught_exceptions() > 0) context_->frame = {};  // A failed run leaves values behind.
  try {
    pool_->shelf_.lock()->unused.push_back(context_);
  } catch (const std::bad_alloc&) {
    // A destructor may not throw. The next run makes another context.
    if (context_->queue) context_->queue->leave_to_graph(context_);
  }
}

ContextPool::~ContextPool() {
  try {
    clear();
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // The GPU is out of reach, as in a forked child, or else the log has thrown.
  }
  for (const std::shared_ptr<Context>& context : shelf_.lock()->unused)
    if (context->queue) context->queue->leave_to_graph(context);
}

ContextPool::Lease ContextPool::take() {
  if (gpu_ == nullptr) return take_in_scope();
  const DeviceScope scope(gpu_->index());
  return take_in_scope();
}

ContextPool::Lease ContextPool::take_in_scope() {
  std::shared_ptr<Context> found = take_finished(false);
  Lease lease(*this, found ? std::move(found) : std::make_shared<Context>());
  retire(*lease);
  if (gpu_ != nullptr && !lease->queue) lease->queue = gpu_->make_queue(host_memory_);
  return lease;
}

// Gives the newest context that is free, and retires others whose runs it finds to have finished.
// Runs mostly finish in order, so unless it `sweeps_all` it stops at the first that has not.
std::shared_ptr<Context> ContextPool::take_finished(bool sweeps_all) {
  std::shared_ptr<Context> newest;
  Contexts older;
  std::vector<std::weak_ptr<Context>> captured;
  {
    const auto shelf = shelf_.lock();
    Contexts& unused = shelf->unused;
    std::shared_ptr<Context>* found = nullptr;
    for (std::shared_ptr<Context>& context : unused) {
      if (context->was_enqueued && context->queue->is_held_by_graph()) continue;
      if (context->was_enqueued && !context->queue->has_finished()) {
        if (found != nullptr && !sweeps_all) break;
        continue;
      }
      if (found != nullptr && (*found)->was_enqueued) older.push_back(*found);
      found = &context;
    }
    captured = shelf->captured;
    if (found != nullptr) newest = *found;
    std::erase_if(unused, [&](const std::shared_ptr<Context>& context) {
      return context == newest || std::ranges::count(older, context) > 0;
    });
  }
  // Outside the lock, since an owner's deleter and the log may do anything.
  for (const std::shared_ptr<Context>& context : older) retire(*Lease(*this, context));
  report_graph_errors(captured);
  return newest;
}

void ContextPool::retire(Context& context) {
  if (!context.was_enqueued) return;
  UnseenErrors errors;
  bool was_captured = false;
  {
    const std::lock_guard lock(context.mutex);
    errors = context.queue->take_unseen_errors();
    was_captured = std::exchange(context.is_captured, false);
  }
  if (was_captured)
    std::erase_if(shelf_.lock()->captured, [&](const std::weak_ptr<Context>& watched) {
      return watched.expired() || watched.lock().get() == &context;
    });
  context.was_enqueued = false;
  context.held.clear();
  context.owners.clear();
  if (errors.count > 0) report_(errors);
}

void ContextPool::watch_graph(const Lease& lease) {
  shelf_.lock()->captured.push_back(lease.context_);
  const std::lock_guard lock(lease->mutex);
  lease->is_captured = true;
}

void ContextPool::report_graph_errors(const std::vector<std::weak_ptr<Context>>& captured) {
  for (const std::weak_ptr<Context>& watched : captured) {
    const std::shared_ptr<Context> context = watched.lock();
    if (!context) continue;
    std::unique_lock lock(context->mutex);
    if (!context->is_captured || !context->queue->is_held_by_graph()) continue;
    const UnseenErrors errors = context->queue->take_unseen_errors();
    lock.unlock();
    if (errors.count > 0) report_(errors);
  }
}

void ContextPool::sweep() {
  if (gpu_ == nullptr) return;
  const DeviceScope scope(gpu_->index());
  if (std::shared_ptr<Context> found = take_finished(true)) retire(*Lease(*this, std::move(found)));
}

void ContextPool::clear() {
  std::optional<DeviceScope> scope;
  if (gpu_ != nullptr) scope.emplace(gpu_->index());
  Contexts dropped;
  std::vector<std::weak_ptr<Context>> captured;
  {
    const auto shelf = shelf_.lock();
    const auto free = std::ranges::partition(shelf->unused, [](const auto& context) {
      return context->queue && context->queue->is_held_by_graph();
    });
    dropped.assign(free.begin(), free.end());
    shelf->unused.erase(free.begin(), free.end());
    captured = shelf->captured;
  }
  for (const std::shared_ptr<Context>& context : dropped) {
    if (context->queue) context->queue->let_finish();
    retire(*context);
  }
  report_graph_errors(captured);
}

}  // namespace winnow
