#include "tests/gpusim/device/memory.h"

#include <sys/mman.h>

#include <cstring>
#include <utility>

#include "tests/gpusim/report.h"

namespace gpusim {
namespace {

constexpr uint64_t kDeviceBase = 0x2000'0000'0000;
constexpr uint64_t kDeviceEnd = 0x5000'0000'0000;
constexpr uint64_t kGapBytes = 1 << 20;
constexpr uint64_t kMaxGarbageBytes = 1 << 20;  // Beyond this, untouched pages stay unmapped.
constexpr size_t kRememberedFrees = 1 << 16;

uint64_t round_up(uint64_t value, uint64_t step) { return (value + step - 1) / step * step; }

// The entry with the highest address at or below `address`, or null.
template <typename Map>
const typename Map::value_type* at_or_below(const Map& map, uint64_t address) {
  const auto above = map.upper_bound(address);
  return above == map.begin() ? nullptr : &*std::prev(above);
}

uint64_t* live_bytes(const Allocation& allocation) {
  if (allocation.kind == Allocation::kVariable) return nullptr;
  return allocation.on_host() ? &totals().live_pinned_bytes : &totals().live_device_bytes;
}

}  // namespace

std::vector<Range> Footprint::take() {
  std::vector<Range> runs = bytes.runs(std::exchange(bounds, {UINT64_MAX, 0}));
  for (const Range run : runs) bytes.assign(run, false);
  return runs;
}

Allocation::Allocation(Kind kind, uint64_t size)
    : kind(kind),
      size(size),
      written(size),
      footprints{Footprint(size), Footprint(size), Footprint(size)} {}

Allocation::~Allocation() {
  unguard(*this);
  if (owns_pages() && data != nullptr) munmap(data, size);
  if (!on_host()) std::free(data);
}

std::string Allocation::describe() const {
  constexpr const char* kNames[] = {"device allocation", "device variable", "pinned allocation",
                                    "managed allocation", "registered host range"};
  return format("the %lu-byte %s at %#lx", size, kNames[kind], address);
}

std::shared_ptr<Allocation> Memory::create(Allocation::Kind kind, uint64_t size, void* host) {
  if (kind == Allocation::kPinned || kind == Allocation::kManaged) {
    host = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  } else if (kind != Allocation::kRegistered) {
    host = std::calloc(size + 1, 1);
  }
  if (host == nullptr || host == MAP_FAILED) return nullptr;
  auto allocation = std::make_shared<Allocation>(kind, size);
  allocation->data = static_cast<std::byte*>(host);
  if (allocation->on_host()) {
    allocation->address = reinterpret_cast<uint64_t>(host);
  } else {
    allocation->address = kDeviceBase + device_bytes_issued_ + kGapBytes;
    device_bytes_issued_ += round_up(size, kGapBytes) + kGapBytes;
  }
  if (kind == Allocation::kDevice) {
    std::memset(host, kGarbageByte, std::min(size, kMaxGarbageBytes));
  } else {
    allocation->written.assign({0, size}, true);  // The host's writes cannot be seen.
  }
  return allocation;
}

void Memory::insert(const std::shared_ptr<Allocation>& allocation) {
  if (!live_.emplace(allocation->address, allocation).second) return;
  if (uint64_t* level = live_bytes(*allocation)) *level += allocation->size;
}

void Memory::remove(const Allocation& allocation, const char* cause) {
  if (uint64_t* level = live_bytes(allocation)) *level -= allocation.size;
  if (freed_.size() >= kRememberedFrees) freed_.erase(freed_.begin());
  freed_[allocation.address] = {allocation.size, cause};
  live_.erase(uint64_t{allocation.address});
}

Allocation* Memory::find(uint64_t address) const {
  const auto* entry = at_or_below(live_, address);
  return entry != nullptr && entry->second->holds(address, 1) ? entry->second.get() : nullptr;
}

bool Memory::is_device_address(uint64_t address) {
  return address >= kDeviceBase && address < kDeviceEnd;
}

const char* Memory::freed_by(uint64_t address) const {
  const auto* freed = at_or_below(freed_, address);
  const bool held = freed != nullptr && address - freed->first < freed->second.size;
  return held && find(address) == nullptr ? freed->second.cause : nullptr;
}

std::string Memory::explain_miss(uint64_t address, uint64_t bytes, Access access) const {
  const std::string what = format("%s of %lu bytes at %#lx", name_of(access), bytes, address);
  if (const char* cause = freed_by(address)) {
    return format("use after free: %s, in an allocation freed by %s", what.c_str(), cause);
  }
  for (const uint64_t probe : {address, address + kGapBytes / 2}) {
    const auto* near = at_or_below(live_, probe);
    if (near == nullptr || probe - near->first >= near->second->size + kGapBytes / 2) continue;
    return format("out-of-bounds %s: offset %ld of %s", what.c_str(),
                  static_cast<int64_t>(address - near->first), near->second->describe().c_str());
  }
  return "out-of-bounds " + what + ", which is neither device memory nor pinned";
}

void Memory::touch(Allocation& allocation) {
  if (std::exchange(allocation.touched, true)) return;
  unguard(allocation);
  touched_.push_back(allocation.shared_from_this());
}

std::byte* Memory::access(const std::string& who, uint64_t address, uint64_t bytes, Access access,
                          bool needs_written) {
  Allocation* allocation = find(address);
  if (allocation == nullptr || !allocation->holds(address, bytes)) {
    fault(who + ": " + explain_miss(address, bytes, access));
  }
  touch(*allocation);
  const Range range{address - allocation->address, address - allocation->address + bytes};
  if (options().checks) {
    const uint64_t unwritten = needs_written ? allocation->written.find(range, false) : range.end;
    if (unwritten < range.end) {
      fault(format("%s: read of uninitialised memory at offset %lu of %s", who.c_str(), unwritten,
                   allocation->describe().c_str()));
    }
    allocation->footprint(access).bytes.assign(range, true);
    allocation->footprint(access).widen(range);
    if (access != Access::kRead) allocation->written.assign(range, true);
  }
  return allocation->data + range.begin;
}

Memory& memory() { return immortal<Memory>(); }

const char* name_of(Access access) {
  return access == Access::kRead ? "read" : access == Access::kWrite ? "write" : "atomic update";
}

Range whole_pages(const Allocation& allocation) {
  const uint64_t end = allocation.address + allocation.size;
  if (allocation.owns_pages()) return {allocation.address, round_up(end, kPageBytes)};
  return {round_up(allocation.address, kPageBytes), end / kPageBytes * kPageBytes};
}

void unguard(Allocation& allocation) {
  if (!std::exchange(allocation.guarded, false)) return;
  const Range pages = whole_pages(allocation);
  mprotect(reinterpret_cast<void*>(pages.begin), pages.end - pages.begin, PROT_READ | PROT_WRITE);
}

}  // namespace gpusim
