// A segment with its memory laid out: all that a queue needs to run it, any number of times.
#pragma once

#include <span>
#include <vector>

#include "backend/schedule/segment.h"

namespace winnow {

// A copy between the staging memory and a buffer, and any that follow it in the arena.
struct Transfer {
  DeviceRef device;
  int64_t staging_offset;
  int64_t bytes;
};

struct Schedule {
  Segment segment;

  // For each buffer: where it lies in the arena, and where in the staging memory, or -1.
  std::vector<int64_t> arena_offsets;
  std::vector<int64_t> staging_offsets;
  int64_t arena_bytes = 0;
  int64_t staging_bytes = 0;

  // In the order in which they are enqueued, around the segment's tasks.
  std::vector<Transfer> uploads;
  std::vector<Transfer> downloads;

  // Where the run's state, and each of the segment's downloads, lands in the staging memory.
  int64_t state_offset = 0;
  std::vector<int64_t> download_offsets;

  int64_t launch_count() const;

  // Writes what is to be uploaded. `inputs` are the run's, by position.
  void stage(std::byte* staging, std::span<const Tensor* const> inputs) const;

  // After the wait: throws the error that a kernel recorded, if any, or gives the run's state.
  const RunState& check(const std::byte* staging) const;
};

Schedule make_schedule(Segment segment);

}  // namespace winnow
