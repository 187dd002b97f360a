#include "backend/session/plan_cache.h"

namespace winnow {
namespace {

constexpr std::size_t kMaxPlans = 128;

}  // namespace

std::shared_ptr<const Replay> PlanCache::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->second;
}

void PlanCache::insert(std::string key, std::shared_ptr<const Replay> replay) {
  const std::lock_guard lock(mutex_);
  if (by_key_.contains(key)) return;
  if (entries_.size() == kMaxPlans) {
    by_key_.erase(entries_.back().first);
    entries_.pop_back();
  }
  // Built apart, so that a failed allocation leaves no entry without a key.
  decltype(entries_) fresh;
  fresh.emplace_front(std::move(key), std::move(replay));
  by_key_[fresh.front().first] = fresh.begin();
  entries_.splice(entries_.begin(), fresh);
}

void PlanCache::clear() {
  const std::lock_guard lock(mutex_);
  by_key_.clear();
  entries_.clear();
}

}  // namespace winnow
