#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "backend/trace/replay.h"

namespace winnow {

// The most recently used replays, by a key made of the inputs' shapes. Thread-safe.
class PlanCache {
 public:
  std::shared_ptr<const Replay> find(const std::string& key);
  void insert(std::string key, std::shared_ptr<const Replay> replay);
  void clear();

 private:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<const Replay>>>;

  std::mutex mutex_;
  Entries entries_;  // Most recently used first.
  std::unordered_map<std::string_view, Entries::iterator> by_key_;
};

}  // namespace winnow
