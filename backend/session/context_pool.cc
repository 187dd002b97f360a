#include "backend/session/context_pool.h"

namespace winnow {

void ContextPool::GiveBack::operator()(Context* context) const {
  std::unique_ptr<Context> owned(context);
  if (std::uncaught_exceptions() > 0) owned->frame = {};  // A failed run leaves values behind.
  try {
    pool->unused_.lock()->push_back(std::move(owned));
  } catch (const std::bad_alloc&) {
    return;  // A deleter may not throw. The next run makes another context.
  }
}

ContextPool::Lease ContextPool::take() {
  Lease lease(nullptr, {this});
  {
    const auto unused = unused_.lock();
    for (std::size_t i = unused->size(); i-- > 0 && !lease;) {
      if ((*unused)[i]->queue && !(*unused)[i]->queue->idle()) continue;
      lease.reset((*unused)[i].release());
      unused->erase(unused->begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
  if (!lease) lease.reset(new Context);
  if (gpu_ != nullptr && !lease->queue) lease->queue = gpu_->make_queue();
  lease->replay = nullptr;
  return lease;
}

void ContextPool::clear() {
  std::vector<std::unique_ptr<Context>> dropped;
  dropped.swap(*unused_.lock());
}

}  // namespace winnow
