// One memory instruction of one warp: where each lane's bytes are, checked and counted.
#pragma once

#include <cstddef>

#include "tests/gpusim/device/memory.h"
#include "tests/gpusim/device/warp.h"

namespace gpusim {

class WarpAccess {
 public:
  // Takes as many of `lanes` as address the same allocation or space as the first. Faults on an
  // address that is misaligned or out of bounds.
  WarpAccess(Warp& warp, const Instruction& instruction, LaneMask lanes, Access access);

  LaneMask lanes() const { return lanes_; }
  std::byte* pointer(unsigned lane) const { return data_ + lane * lane_stride_ + offsets_[lane]; }

  // Tell the checkers and the scheduler what was done, with `elements` registers a lane.
  void finish_load(unsigned elements);
  void finish_store(unsigned elements, LaneMask changed);
  void finish_atomic(unsigned elements, LaneMask changed, bool exchanges);

 private:
  enum Space { kGlobal, kShared, kPrivate };

  void locate(uint64_t address);
  Allocation& find_allocation(uint64_t address) const;
  [[noreturn]] void fault_out_of_bounds(uint64_t address) const;
  void check_alignment() const;
  bool is_dense() const;
  Range dense_range() const;
  void count_sectors() const;
  void count_bank_conflicts() const;
  void record_footprint() const;
  void check_races(LaneMask changed) const;
  void note_poll() const;
  void check_written(unsigned elements) const;
  void mark_written(unsigned elements) const;

  Warp& warp_;
  const Instruction& instruction_;
  const Access access_;
  const unsigned bytes_;
  LaneMask lanes_;
  bool dense_ = false;  // The lanes are neighbours, and so are their bytes.

  Space space_ = kPrivate;
  uint64_t base_ = 0;
  uint64_t size_ = 0;
  std::byte* data_ = nullptr;
  uint64_t lane_stride_ = 0;
  Allocation* allocation_ = nullptr;
  ByteSet* written_ = nullptr;  // Null where that is not tracked.
  uint64_t offsets_[kWarpSize];
};

template <typename Visit>
void for_accesses(Warp& warp, const Instruction& instruction, LaneMask lanes, Access access,
                  Visit visit) {
  while (lanes != 0) {
    WarpAccess part(warp, instruction, lanes, access);
    visit(part);
    lanes &= ~part.lanes();
  }
}

}  // namespace gpusim
