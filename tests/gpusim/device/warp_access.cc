#include "tests/gpusim/device/warp_access.h"

#include <algorithm>

#include "tests/gpusim/checks/unwritten.h"
#include "tests/gpusim/device/block.h"
#include "tests/gpusim/device/module.h"
#include "tests/gpusim/report.h"

namespace gpusim {
namespace {

constexpr uint64_t kSectorBytes = 32;
constexpr unsigned kBanks = 32;
constexpr unsigned kBankBytes = 4;

}  // namespace

WarpAccess::WarpAccess(Warp& warp, const Instruction& instruction, LaneMask lanes, Access access)
    : warp_(warp),
      instruction_(instruction),
      access_(access),
      bytes_(instruction.access_bytes),
      lanes_(lanes) {
  if (!warp.unwritten.empty()) {
    require_written(warp, instruction, instruction.sources[0], lanes, "is used as an address");
  }
  const Row& row = warp[instruction.sources[0]];
  const uint64_t displacement = instruction.offset;
  const uint64_t kept = instruction.shared ? UINT32_MAX : UINT64_MAX;
  const uint64_t window = instruction.shared ? kSharedWindow : 0;
  const auto address = [&](unsigned lane) {
    return ((row.get<uint64_t>(lane) + displacement) & kept) + window;
  };
  locate(address(std::countr_zero(lanes)));

  const uint64_t base = base_;
  const uint64_t last_offset = size_ - bytes_;
  uint64_t inside = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) offsets_[lane] = address(lane) - base;
  for (uint64_t lane = 0; lane < kWarpSize; ++lane) {
    inside |= uint64_t{offsets_[lane] <= last_offset} << lane;
  }
  lanes_ &= inside;
  check_alignment();
  dense_ = is_dense();
  if (space_ == kGlobal) count_sectors();
  if (space_ == kShared && !dense_) count_bank_conflicts();
  if (space_ == kGlobal && written_ != nullptr) record_footprint();
}

void WarpAccess::locate(uint64_t address) {
  Block& block = warp_.block;
  base_ = address / kWindowBytes * kWindowBytes;
  if (base_ == kSharedWindow) {
    space_ = kShared;
    data_ = block.shared.data();
    size_ = block.shared.size();
    written_ = &block.shared_written;
  } else if (base_ == kLocalWindow) {
    data_ = warp_.local.data();
    size_ = lane_stride_ = block.grid.program.local_bytes;
  } else if (base_ == kParamWindow && access_ == Access::kRead) {
    data_ = const_cast<std::byte*>(block.grid.launch.parameters.data());
    size_ = block.grid.launch.parameters.size();
  } else {
    space_ = kGlobal;
    allocation_ = &find_allocation(address);
    base_ = allocation_->address;
    data_ = allocation_->data;
    size_ = allocation_->size;
    written_ = &allocation_->written;
  }
  if (address - base_ + bytes_ > size_) fault_out_of_bounds(address);
  if (!block.grid.checks) written_ = nullptr;
}

Allocation& WarpAccess::find_allocation(uint64_t address) const {
  Grid& grid = warp_.block.grid;
  Allocation*& last = grid.last_allocation[&instruction_ - grid.program.code.data()];
  if (last == nullptr || !last->holds(address, bytes_)) {
    last = memory().find(address);
    if (last == nullptr) fault_out_of_bounds(address);
    memory().touch(*last);
  }
  return *last;
}

void WarpAccess::fault_out_of_bounds(uint64_t address) const {
  if (space_ == kGlobal) {
    warp_.fault(instruction_, lanes_, memory().explain_miss(address, bytes_, access_));
  }
  const char* space = space_ == kShared ? "shared" : base_ == kLocalWindow ? "local" : "parameter";
  warp_.fault(instruction_, lanes_,
              format("out-of-bounds %s of %u bytes at offset %d of %lu bytes of %s memory",
                     name_of(access_), bytes_, static_cast<int32_t>(address), size_, space));
}

void WarpAccess::check_alignment() const {
  uint64_t low_bits = 0;
  for (uint64_t lane = 0; lane < kWarpSize; ++lane) {
    low_bits |= (offsets_[lane] + base_) & -(uint64_t{lanes_} >> lane & 1);
  }
  if ((low_bits & (bytes_ - 1)) == 0) return;
  for_lanes(lanes_, [&](unsigned lane) {
    const uint64_t address = base_ + offsets_[lane];
    if (address % bytes_ == 0) return;
    warp_.fault(instruction_, 1u << lane,
                format("misaligned %s of %u bytes at %#lx", name_of(access_), bytes_, address));
  });
}

bool WarpAccess::is_dense() const {
  const unsigned first = std::countr_zero(lanes_);
  if (!std::has_single_bit((uint64_t{lanes_} >> first) + 1)) return false;
  const uint64_t origin = offsets_[first] - first * bytes_;
  const int shift = std::countr_zero(bytes_);
  uint64_t strays = 0;
  for (uint64_t lane = 0; lane < kWarpSize; ++lane) {
    strays |= (offsets_[lane] ^ (origin + (lane << shift))) & -(uint64_t{lanes_} >> lane & 1);
  }
  return strays == 0;
}

Range WarpAccess::dense_range() const {
  const uint64_t begin = offsets_[std::countr_zero(lanes_)];
  return {begin, begin + std::popcount(lanes_) * bytes_};
}

void WarpAccess::count_sectors() const {
  Counters& counters = warp_.block.grid.counters;
  const uint64_t total = std::popcount(lanes_) * bytes_;
  if (access_ != Access::kWrite) counters.global_read_bytes += total;
  if (access_ != Access::kRead) counters.global_write_bytes += total;
  const auto sector = [&](uint64_t offset) { return (base_ + offset) / kSectorBytes; };
  if (dense_) {
    counters.global_sectors += sector(dense_range().end - 1) - sector(dense_range().begin) + 1;
    return;
  }
  uint64_t seen[kWarpSize];
  uint64_t* end = seen;
  uint64_t highest = 0;
  for_lanes(lanes_, [&](unsigned lane) {
    const uint64_t at = sector(offsets_[lane]);
    if (at > highest || (at != highest && std::find(seen, end, at) == end)) *end++ = at;
    highest = std::max(highest, at);
  });
  counters.global_sectors += end - seen;
}

// Wide accesses are served a half or a quarter of the warp at a time. Each part takes as many
// passes as its busiest bank has distinct words.
void WarpAccess::count_bank_conflicts() const {
  const unsigned part_lanes = kWarpSize / std::max(bytes_ / kBankBytes, 1u);
  for (unsigned first = 0; first < kWarpSize; first += part_lanes) {
    uint32_t words[kBanks][kWarpSize];
    uint8_t depths[kBanks] = {};
    uint8_t deepest = 1;
    for_lanes(lanes_ & ByteSet::ones(part_lanes) << first, [&](unsigned lane) {
      const uint32_t word = offsets_[lane] / kBankBytes;
      uint32_t* bank = words[word % kBanks];
      uint8_t& depth = depths[word % kBanks];
      for (unsigned i = 0; i < depth; ++i) {
        if (bank[i] == word) return;
      }
      bank[depth++] = word;
      deepest = std::max(deepest, depth);
    });
    warp_.block.grid.counters.shared_bank_conflicts += deepest - 1;
  }
}

void WarpAccess::record_footprint() const {
  // The host may poll what a volatile access or a system-wide atomic writes, with no wait.
  if (instruction_.strong && allocation_->on_host() &&
      (access_ != Access::kAtomic ||
       quote_statement(instruction_.source).find(".sys") != std::string::npos)) {
    return;
  }
  // Volatile and ordered accesses are meant to be concurrent, as atomics are.
  Footprint& footprint = allocation_->footprint(instruction_.strong ? Access::kAtomic : access_);
  const auto record = [&](Range range) {
    footprint.bytes.assign(range, true);
    footprint.widen(range);
  };
  if (dense_) return record(dense_range());
  for_lanes(lanes_, [&](unsigned lane) { record({offsets_[lane], offsets_[lane] + bytes_}); });
}

void WarpAccess::check_races(LaneMask changed) const {
  if (std::optional<GlobalRaces>& global = warp_.block.grid.races; global && space_ == kGlobal) {
    global->access(warp_, instruction_, lanes_, base_, offsets_, access_, changed);
  }
  std::optional<SharedRaces>& races = warp_.block.races;
  if (!races) return;
  if (space_ == kShared) races->access(warp_, instruction_, lanes_, offsets_, access_, changed);
  if (instruction_.strong && access_ != Access::kWrite) races->acquire(warp_.index);
}

void WarpAccess::note_poll() const {
  warp_.note_poll();
  (space_ == kGlobal ? warp_.block.grid.polled_global : warp_.block.grid.polled_shared) = true;
}

// A load from global memory that is wholly unwritten is a fault at once. Otherwise the elements
// that are wholly unwritten are marked, and reported if they come to matter.
void WarpAccess::check_written(unsigned elements) const {
  LaneMask unwritten[4] = {};
  if (written_ != nullptr &&
      !(dense_ && written_->find(dense_range(), false) == dense_range().end)) {
    const unsigned width = bytes_ / elements;
    for_lanes(lanes_, [&](unsigned lane) {
      const uint64_t flags = written_->flags(offsets_[lane], bytes_);
      if (flags == ByteSet::ones(bytes_)) return;
      if (flags == 0 && space_ == kGlobal) {
        warp_.fault(
            instruction_, 1u << lane,
            format("%s of uninitialised (never written) memory: %u bytes at offset %lu of %s",
                   name_of(access_), bytes_, offsets_[lane], allocation_->describe().c_str()));
      }
      for (unsigned i = 0; i < elements; ++i) {
        unwritten[i] |= LaneMask{(flags >> i * width & ByteSet::ones(width)) == 0} << lane;
      }
    });
  }
  for (unsigned i = 0; i < elements; ++i) {
    mark_unwritten(warp_, instruction_.results[i], lanes_, unwritten[i]);
  }
}

// Storing an unwritten value leaves the bytes unwritten, which is how padding travels. A store to
// global memory of nothing else is a fault.
void WarpAccess::mark_written(unsigned elements) const {
  if (written_ == nullptr) return;
  const auto unwritten = [&](unsigned i) {
    return unwritten_lanes(warp_, instruction_.sources[1 + i]) & lanes_;
  };
  if (dense_) {
    written_->assign(dense_range(), true);
  } else {
    for_lanes(lanes_, [&](unsigned lane) {
      written_->set_flags(offsets_[lane], bytes_, ByteSet::ones(bytes_));
    });
  }
  const unsigned width = bytes_ / elements;
  LaneMask wholly = lanes_;
  for (unsigned i = 0; i < elements; ++i) {
    wholly &= unwritten(i);
    for_lanes(unwritten(i),
              [&](unsigned lane) { written_->set_flags(offsets_[lane] + i * width, width, 0); });
  }
  if (space_ == kGlobal) {
    require_written(warp_, instruction_, instruction_.sources[1], wholly,
                    "is stored to global memory");
  }
}

void WarpAccess::finish_load(unsigned elements) {
  if (instruction_.strong) note_poll();
  check_races(0);
  check_written(elements);
}

void WarpAccess::finish_store(unsigned elements, LaneMask changed) {
  if (space_ == kGlobal && changed != 0) warp_.block.grid.progressed = true;
  check_races(changed);
  mark_written(elements);
}

void WarpAccess::finish_atomic(unsigned elements, LaneMask changed, bool exchanges) {
  if (changed != lanes_ && instruction_.results[0] != kNoSlot) note_poll();
  if (exchanges) {  // An exchange may serve as the first store.
    mark_unwritten(warp_, instruction_.results[0], lanes_, 0);
    return finish_store(elements, changed);
  }
  if (space_ == kGlobal && changed != 0) warp_.block.grid.progressed = true;
  check_races(changed);
  require_written(warp_, instruction_, instruction_.sources[1], lanes_, "goes into an atomic");
  check_written(elements);
}

}  // namespace gpusim
