#include "backend/session/context_pool.h"

namespace winnow {

void ContextPool::GiveBack::operator()(Context* context) const {
  std::unique_ptr<Context> owned(context);
  if (std::uncaught_exceptions() > 0) owned->frame = {};  // A failed run leaves values behind.
  const std::lock_guard lock(pool->mutex_);
  try {
    pool->unused_.push_back(std::move(owned));
  } catch (const std::bad_alloc&) {
    return;  // A deleter may not throw. The next run makes another context.
  }
}

ContextPool::Lease ContextPool::take() {
  Lease lease(nullptr, {this});
  {
    const std::lock_guard lock(mutex_);
    for (std::size_t i = unused_.size(); i-- > 0 && !lease;) {
      if (unused_[i]->queue && !unused_[i]->queue->idle()) continue;
      lease.reset(unused_[i].release());
      unused_.erase(unused_.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
  if (!lease) lease.reset(new Context);
  if (gpu_ != nullptr && !lease->queue) lease->queue = gpu_->make_queue();
  lease->replay = nullptr;
  return lease;
}

void ContextPool::clear() {
  std::vector<std::unique_ptr<Context>> dropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(unused_);
}

}  // namespace winnow
