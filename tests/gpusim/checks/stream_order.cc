#include "tests/gpusim/checks/stream_order.h"

#include <sys/mman.h>

#include <optional>
#include <span>

#include "tests/gpusim/report.h"

namespace gpusim {
namespace {

constexpr size_t kRememberedUses = 1024;  // Per allocation.

// The first offset that two sorted lists have in common.
std::optional<uint64_t> first_overlap(std::span<const Range> a, std::span<const Range> b) {
  for (auto x = a.begin(), y = b.begin(); x != a.end() && y != b.end();) {
    if (x->end <= y->begin) {
      ++x;
    } else if (y->end <= x->begin) {
      ++y;
    } else {
      return std::max(x->begin, y->begin);
    }
  }
  return std::nullopt;
}

void protect(const Allocation& allocation, Range range, int protection) {
  const Range pages = whole_pages(allocation);
  const uint64_t first = (allocation.address + range.begin) / kPageBytes * kPageBytes;
  const uint64_t begin = std::max(pages.begin, first);
  const uint64_t end = std::min(pages.end, allocation.address + range.end);
  if (begin < end) mprotect(reinterpret_cast<void*>(begin), end - begin, protection);
}

}  // namespace

Timeline StreamOrder::new_timeline() {
  issued_.push_back(0);
  completed_.push_back(0);
  return issued_.size() - 1;
}

void StreamOrder::join(Clock& clock, const Clock& other) const {
  for (const auto& [timeline, tick] : other) clock[timeline] = std::max(clock[timeline], tick);
  std::erase_if(clock, [&](const auto& entry) { return entry.second <= completed_[entry.first]; });
}

void StreamOrder::finish_operation(const std::string& name, Timeline timeline, Clock& clock) {
  const uint64_t tick = clock[timeline] = ++issued_[timeline];
  for (const std::shared_ptr<Allocation>& allocation : memory().take_touched()) {
    allocation->touched = false;
    if (!options().checks) continue;
    History& history = histories_[allocation->address];
    if (history.allocation.lock() != allocation) history = {allocation};
    for (const Access access : {Access::kRead, Access::kWrite, Access::kAtomic}) {
      Use use{name, timeline, tick, access, allocation->footprint(access).take()};
      if (use.ranges.empty()) continue;
      check(*allocation, history, use, clock);
      history.uses.push_back(std::move(use));
      if (history.uses.size() > kRememberedUses) history.uses.pop_front();
    }
    if (allocation->on_host()) guard(*allocation);
  }
}

void StreamOrder::check(const Allocation& allocation, const History& history, const Use& use,
                        const Clock& clock) const {
  for (const Use& earlier : history.uses) {
    if (earlier.access == use.access && use.access != Access::kWrite) continue;
    const auto known = clock.find(earlier.timeline);
    if (known != clock.end() && known->second >= earlier.tick) continue;
    if (const std::optional<uint64_t> offset = first_overlap(earlier.ranges, use.ranges)) {
      fault(
          format("%s: missing order between streams (a race): its %s at offset %lu of %s does "
                 "not wait for the %s by %s; no event, graph edge or synchronisation links them",
                 use.operation.c_str(), name_of(use.access), *offset, allocation.describe().c_str(),
                 name_of(earlier.access), earlier.operation.c_str()));
    }
  }
}

void StreamOrder::host_waited(const Clock& clock) {
  for (const auto& [timeline, tick] : clock) {
    completed_[timeline] = std::max(completed_[timeline], tick);
  }
  forget_completed();
}

void StreamOrder::host_waited_for_all() {
  completed_ = issued_;
  forget_completed();
}

bool StreamOrder::host_follows(const Clock& clock) const {
  return std::all_of(clock.begin(), clock.end(),
                     [&](const auto& entry) { return entry.second <= completed_[entry.first]; });
}

void StreamOrder::forget_completed() {
  for (auto entry = histories_.begin(); entry != histories_.end();) {
    History& history = entry->second;
    std::erase_if(history.uses,
                  [&](const Use& use) { return use.tick <= completed_[use.timeline]; });
    const std::shared_ptr<Allocation> allocation = history.allocation.lock();
    if (allocation != nullptr && allocation->on_host()) guard(*allocation);
    const bool idle = allocation == nullptr || history.uses.empty();
    entry = idle ? histories_.erase(entry) : std::next(entry);
  }
}

// Pages that the device is yet to read become read-only, and those it is yet to write unreadable.
void StreamOrder::guard(Allocation& allocation) {
  unguard(allocation);
  const auto history = histories_.find(allocation.address);
  if (history == histories_.end()) return;
  for (const auto& [access, protection] :
       {std::pair{Access::kRead, PROT_READ}, std::pair{Access::kWrite, PROT_NONE},
        std::pair{Access::kAtomic, PROT_NONE}}) {
    Range bounds{UINT64_MAX, 0};
    for (const Use& use : history->second.uses) {
      if (use.access != access) continue;
      const Range span{use.ranges.front().begin, use.ranges.back().end};
      if (span.begin >= bounds.begin && span.end <= bounds.end) continue;
      watch_host_accesses();
      protect(allocation, bounds = span, protection);
      allocation.guarded = true;
    }
  }
}

void StreamOrder::unguard_all() {
  for (const auto& [address, history] : histories_) {
    const std::shared_ptr<Allocation> allocation = history.allocation.lock();
    if (allocation != nullptr && allocation->on_host()) memory().touch(*allocation);
  }
}

void StreamOrder::check_host_access(const Allocation& allocation, uint64_t address,
                                    bool writes) const {
  const auto history = histories_.find(allocation.address);
  if (history == histories_.end()) return;
  const uint64_t offset = address - allocation.address;
  const Range touched[] = {{offset, offset + 1}};  // A signal handler calls this: no allocation.
  for (const Use& use : history->second.uses) {
    const bool conflicts = writes || use.access != Access::kRead;
    if (!conflicts || !first_overlap(use.ranges, touched)) continue;
    fault(
        format("host %s of pinned memory before the wait: offset %lu of %s, without "
               "synchronising with the %s by %s",
               writes ? "write" : "read", offset, allocation.describe().c_str(),
               name_of(use.access), use.operation.c_str()));
  }
}

void StreamOrder::check_idle(const Allocation& allocation, const char* call) const {
  const auto history = histories_.find(allocation.address);
  if (history == histories_.end() || history->second.uses.empty()) return;
  fault(format("%s: use after free: nothing waited for %s, which uses %s", call,
               history->second.uses.back().operation.c_str(), allocation.describe().c_str()));
}

StreamOrder& stream_order() { return immortal<StreamOrder>(); }

}  // namespace gpusim
