#include "backend/session/context_pool.h"

#include <algorithm>

namespace winnow {

ContextPool::Lease::~Lease() {
  if (!context_) return;
  if (std::uncaught_exceptions() > 0) context_->frame = {};  // A failed run leaves values behind.
  try {
    pool_->shelf_.lock()->unused.push_back(std::move(context_));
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
  if (gpu_ != nullptr) {
    const DeviceScope scope(gpu_->index());
    return take_in_scope();
  }
  // A run on the CPU is over when its context comes back.
  const auto shelf = shelf_.lock();
  if (shelf->unused.empty()) return {*this, std::make_shared<Context>()};
  Lease lease(*this, std::move(shelf->unused.back()));
  shelf->unused.pop_back();
  return lease;
}

ContextPool::Lease ContextPool::take_in_scope() {
  Leftovers leftovers;
  std::shared_ptr<Context> found;
  {
    const auto shelf = shelf_.lock();
    const auto newest = retire_finished(*shelf, false, leftovers);
    if (newest != shelf->unused.end()) {
      found = std::move(*newest);
      shelf->unused.erase(newest);
    }
  }
  Lease lease(*this, found ? std::move(found) : std::make_shared<Context>());
  report(leftovers);
  if (gpu_ != nullptr && !lease->queue) lease->queue = gpu_->make_queue(host_memory_);
  return lease;
}

// Gives the newest context that is free. Runs mostly finish in order, so unless it is asked for
// `all` it stops at the first that has not, once it has one.
ContextPool::Contexts::iterator ContextPool::retire_finished(Shelf& shelf, bool all,
                                                             Leftovers& leftovers) {
  auto newest = shelf.unused.end();
  for (auto at = shelf.unused.begin(); at != shelf.unused.end(); ++at) {
    Context& context = **at;
    if (context.was_enqueued && context.queue->is_held_by_graph()) continue;
    if (context.was_enqueued && !context.queue->has_finished()) {
      if (newest != shelf.unused.end() && !all) break;
      continue;
    }
    retire(context, shelf, leftovers);
    newest = at;
  }
  note_graph_errors(shelf, leftovers);
  return newest;
}

void ContextPool::retire(Context& context, Shelf& shelf, Leftovers& leftovers) {
  if (!context.was_enqueued) return;
  if (UnseenErrors errors = context.queue->take_unseen_errors(); errors.count > 0)
    leftovers.errors.push_back(std::move(errors));
  leftovers.owners.insert(leftovers.owners.end(), context.owners.begin(), context.owners.end());
  context.owners.clear();
  context.held.clear();
  context.was_enqueued = false;
  if (std::exchange(context.is_captured, false))
    std::erase_if(shelf.captured, [&](const std::weak_ptr<Context>& watched) {
      return watched.expired() || watched.lock().get() == &context;
    });
}

void ContextPool::note_graph_errors(Shelf& shelf, Leftovers& leftovers) {
  for (const std::weak_ptr<Context>& watched : shelf.captured) {
    const std::shared_ptr<Context> context = watched.lock();
    if (!context) continue;
    const std::lock_guard lock(context->mutex);
    if (!context->queue->is_held_by_graph()) continue;
    if (UnseenErrors errors = context->queue->take_unseen_errors(); errors.count > 0)
      leftovers.errors.push_back(std::move(errors));
  }
}

void ContextPool::report(const Leftovers& leftovers) const {
  for (const UnseenErrors& errors : leftovers.errors) report_(errors);
}

void ContextPool::watch_graph(const Lease& lease) {
  shelf_.lock()->captured.push_back(lease.context_);
  lease->is_captured = true;
}

void ContextPool::sweep() {
  if (gpu_ == nullptr) return;
  const DeviceScope scope(gpu_->index());
  Leftovers leftovers;
  retire_finished(*shelf_.lock(), true, leftovers);
  report(leftovers);
}

void ContextPool::clear() {
  std::optional<DeviceScope> scope;
  if (gpu_ != nullptr) scope.emplace(gpu_->index());
  Contexts dropped;
  {
    const auto shelf = shelf_.lock();
    const auto free = std::ranges::partition(shelf->unused, [](const auto& context) {
      return context->queue && context->queue->is_held_by_graph();
    });
    dropped.assign(free.begin(), free.end());
    shelf->unused.erase(free.begin(), free.end());
  }
  for (const std::shared_ptr<Context>& context : dropped)
    if (context->queue) context->queue->let_finish();
  Leftovers leftovers;
  {
    const auto shelf = shelf_.lock();
    for (const std::shared_ptr<Context>& context : dropped) retire(*context, *shelf, leftovers);
    note_graph_errors(*shelf, leftovers);
  }
  report(leftovers);
}

}  // namespace winnow
