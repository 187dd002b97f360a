#pragma once

#include "backend/session/engine.h"

namespace winnow {

// Session::enqueue.
PendingRun enqueue(const std::shared_ptr<Engine>& engine, const std::vector<Feed>& feeds,
                   const EnqueueOptions& options, QueueObserver* observer = nullptr);

}  // namespace winnow
