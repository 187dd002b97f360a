// The memory that the device can reach. Allocations have exact sizes and gaps between them, and a
// device address is never used twice.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/gpusim/device/byte_set.h"

namespace gpusim {

enum class Access : uint8_t { kRead, kWrite, kAtomic };

// What fresh memory holds, so that relying on zeros shows even without the checkers.
constexpr int kGarbageByte = 0xcd;

// The bytes that the operation now running has accessed in one way.
struct Footprint {
  explicit Footprint(uint64_t size) : bytes(size) {}
  void widen(Range range) {
    bounds = {std::min(bounds.begin, range.begin), std::max(bounds.end, range.end)};
  }
  std::vector<Range> take();

  ByteSet bytes;
  Range bounds{UINT64_MAX, 0};
};

struct Allocation : std::enable_shared_from_this<Allocation> {
  enum Kind : uint8_t { kDevice, kVariable, kPinned, kManaged, kRegistered };

  Allocation(Kind kind, uint64_t size);
  ~Allocation();

  bool on_host() const { return kind >= kPinned; }
  bool owns_pages() const { return kind == kPinned || kind == kManaged; }
  bool holds(uint64_t at, uint64_t bytes) const {
    return at - address <= size && bytes <= size - (at - address);
  }
  Footprint& footprint(Access access) { return footprints[static_cast<int>(access)]; }
  std::string describe() const;

  const Kind kind;
  const uint64_t size;
  uint64_t address = 0;  // As the program sees it. The host cannot dereference a device address.
  std::byte* data = nullptr;
  int device = 0;  // Of a kDevice allocation. No other device can reach it.
  ByteSet written;
  Footprint footprints[3];
  bool touched = false;        // By the operation now running.
  bool guarded = false;        // Some of its pages are protected from the host.
  int host_steps_left = 4096;  // Harmless accesses to protected pages that may yet be stepped over.
};

class Memory {
 public:
  // Null when the machine is out of memory. `host` is the memory of a kRegistered allocation.
  std::shared_ptr<Allocation> create(Allocation::Kind kind, uint64_t size, void* host = nullptr);
  void insert(const std::shared_ptr<Allocation>& allocation);
  void remove(const Allocation& allocation, const char* cause);

  Allocation* find(uint64_t address) const;
  const std::map<uint64_t, std::shared_ptr<Allocation>>& live() const { return live_; }
  static bool is_device_address(uint64_t address);

  // The call that freed the allocation that was last at this address, or null.
  const char* freed_by(uint64_t address) const;

  // Why no allocation holds these bytes, as in "out-of-bounds write of 4 bytes at ...".
  std::string explain_miss(uint64_t address, uint64_t bytes, Access access) const;

  // An operation calls this before it accesses an allocation.
  void touch(Allocation& allocation);
  const std::vector<std::shared_ptr<Allocation>>& touched() const { return touched_; }
  std::vector<std::shared_ptr<Allocation>> take_touched() { return std::move(touched_); }

  // Checks and records an access by a copy or a library routine, and gives the host's pointer.
  // With `needs_written`, reading bytes that nothing wrote is a fault.
  std::byte* access(const std::string& who, uint64_t address, uint64_t bytes, Access access,
                    bool needs_written = false);

 private:
  struct Freed {
    uint64_t size;
    const char* cause;
  };

  std::map<uint64_t, std::shared_ptr<Allocation>> live_;
  std::map<uint64_t, Freed> freed_;
  std::vector<std::shared_ptr<Allocation>> touched_;
  uint64_t device_bytes_issued_ = 0;
};

Memory& memory();

const char* name_of(Access access);

// Lifts the protection that catches the host's early accesses to pinned memory.
void unguard(Allocation& allocation);

constexpr uint64_t kPageBytes = 4096;

// The pages that hold nothing but this pinned or registered allocation.
Range whole_pages(const Allocation& allocation);

}  // namespace gpusim
