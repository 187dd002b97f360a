#include "backend/trace/traced.h"

namespace winnow {

Lease Numbering::take() {
  struct Taken {
    Taken(std::shared_ptr<State> from, int taken) : state(std::move(from)), number(taken) {}
    ~Taken() { state->released.push_back(number); }

    std::shared_ptr<State> state;
    int number;
  };
  State& state = *state_;
  if (state.free.empty()) state.free.push_back(state.next++);
  // So that the destructor never allocates.
  if (std::cmp_less(state.released.capacity(), state.next)) state.released.reserve(2 * state.next);
  const auto taken = std::make_shared<Taken>(state_, state.free.back());
  state.free.pop_back();
  return {taken, &taken->number};
}

std::vector<int> Numbering::take_released() {
  std::vector<int> released = state_->released;
  state_->free.insert(state_->free.end(), released.begin(), released.end());
  state_->released.clear();
  return released;
}

}  // namespace winnow
