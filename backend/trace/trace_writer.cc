#include "backend/trace/trace_writer.h"

namespace winnow {
namespace {

constexpr int64_t kMaxKeptSteps = 20'000;

}  // namespace

void TraceWriter::skip(std::span<const TraceStep> done) {
  done_ += std::ssize(done);
  for (const TraceStep& step : done)
    if (const auto* guard = std::get_if<Guard>(&step)) guards_.push_back(*guard);
}

void TraceWriter::rewind(bool last) {
  position_ = 0;
  next_guard_ = 0;
  is_last_ = last;
}

bool TraceWriter::add(TraceStep step) {
  if (position_ < done_) {
    ++position_;
    return true;
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  try {
    run_step(step, runner_);
  } catch (const InvalidArgument&) {
    if (is_last_ || !overtakes_checks(step)) throw;
    fail(std::current_exception());
    return false;
  }
  keep(std::move(step));
  return true;
}

const Guard& TraceWriter::add_guard(Guard::Kind kind, std::vector<int> items) {
  if (position_ < done_) {
    ++position_;
    return guards_[next_guard_++];
  }
  if (is_last_) guards_.clear();
  guards_.push_back(observe(kind, std::move(items), runner_));
  keep(guards_.back());
  return guards_.back();
}

void TraceWriter::keep(TraceStep step) {
  position_ = ++done_;
  if (done_ > kMaxKeptSteps) steps_.reset();
  if (steps_) steps_->push_back(std::move(step));
}

std::optional<std::vector<TraceStep>> TraceWriter::take_steps() { return std::move(steps_); }

}  // namespace winnow
