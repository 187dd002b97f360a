#include "backend/executor/trip_stack.h"

#include <algorithm>

#include "backend/executor/helper_step.h"
#include "backend/ops/stack.h"

namespace winnow {
namespace {

constexpr std::size_t kTripsInBatch = 1024;

}  // namespace

void TripStack::push(Slot trip) {
  if (trips_.size() == kTripsInBatch) batches_.push_back(join(trips_, false));
  trips_.push_back(std::move(trip));
}

Slot TripStack::finish() {
  batches_.push_back(join(trips_, false));
  return batches_.size() == 1 ? std::move(batches_.front()) : join(batches_, true);
}

Slot TripStack::join(std::vector<Slot>& parts, bool are_batches) {
  if (reversed_) std::ranges::reverse(parts);
  const auto step = make_helper_step(kStack, static_cast<int>(parts.size()),
                                     {{"axis", axis_}, {"has_axis", int64_t{are_batches}}});
  Slot joined = interpreter_.apply(step, parts, owner_);
  parts.clear();
  return joined;
}

}  // namespace winnow
