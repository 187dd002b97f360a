#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

namespace winnow {

// Keeps the most recently used values, up to a number and to a sum of bytes. Thread-safe.
template <typename T>
class LruCache {
 public:
  LruCache(std::size_t max_entries, std::int64_t max_bytes)
      : max_entries_(max_entries), max_bytes_(max_bytes) {}

  std::int64_t max_bytes() const { return max_bytes_; }

  std::shared_ptr<const T> find(std::string_view key) {
    const std::lock_guard lock(mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  // Replaces any value that the key has.
  void insert(std::string key, std::shared_ptr<const T> value, std::int64_t bytes) {
    bytes += std::ssize(key);
    if (bytes > max_bytes_) return;
    // Built apart, so that a failed allocation leaves no entry without a key.
    Entries fresh, dropped;
    fresh.push_front({std::move(key), std::move(value), bytes});
    const std::lock_guard lock(mutex_);
    if (const auto found = by_key_.find(fresh.front().key); found != by_key_.end())
      drop(found->second, dropped);
    while (entries_.size() == max_entries_ || bytes_ + bytes > max_bytes_)
      drop(std::prev(entries_.end()), dropped);
    by_key_[fresh.front().key] = fresh.begin();
    entries_.splice(entries_.begin(), fresh);
    bytes_ += bytes;
  }

  void clear() {
    Entries dropped;
    const std::lock_guard lock(mutex_);
    while (!entries_.empty()) drop(entries_.begin(), dropped);
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const T> value;
    std::int64_t bytes;
  };
  using Entries = std::list<Entry>;

  // Values are destroyed outside the lock.
  void drop(Entries::iterator entry, Entries& dropped) {
    by_key_.erase(entry->key);
    bytes_ -= entry->bytes;
    dropped.splice(dropped.begin(), entries_, entry);
  }

  const std::size_t max_entries_;
  const std::int64_t max_bytes_;
  std::mutex mutex_;
  Entries entries_;  // Most recently used first.
  std::unordered_map<std::string_view, typename Entries::iterator> by_key_;
  std::int64_t bytes_ = 0;
};

}  // namespace winnow
