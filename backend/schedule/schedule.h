// A segment with its memory laid out: all that a queue needs to run it, any number of times.
#pragma once

#include <span>
#include <vector>

#include "backend/schedule/segment.h"
#include "core/errors.h"
#include "cuda_kernels/indexing/undo_log.h"

namespace winnow {

// The blocks of memory that a queue keeps for whichever schedule it runs.
enum class Region : uint8_t {
  kRunState,
  kArena,
  kZeroed,     // All zero between any two nodes, so it is never cleared.
  kConstants,  // Each schedule's own, uploaded once.
  kStaging,    // Pinned and mapped.
  kNone,       // A weight, a bound buffer, or one that fusion has made needless.
};

struct Location {
  Region region = Region::kNone;
  int64_t offset = 0;
};

// A copy between the staging memory and a buffer, and any that follow it in the arena.
struct Transfer {
  DeviceRef device;
  int64_t staging_offset;
  int64_t bytes;
};

// The transfers in one direction. A large one is a single buffer's, and goes in pieces. The queue
// finds a large upload its staging memory, since pinned inputs need none.
struct Transfers {
  std::vector<Transfer> small;
  std::vector<Transfer> large;
};

// Elements that the host puts in the staging memory.
struct Staged {
  int32_t buffer;
  int64_t staging_offset;
};

// A log that can be applied once `launches` of the segment's launches are on the stream.
struct SavedLog {
  UndoLog buffers;
  int64_t launches;
};

struct Schedule {
  Segment segment;
  int64_t launch_count = 0;
  bool may_fault = false;

  std::vector<Location> locations;  // One for each buffer.
  int64_t arena_bytes = 0;
  int64_t zeroed_bytes = 0;
  int64_t staging_bytes = 0;

  // The staging memory and the arena both start with room for the constants, for a schedule's
  // first run. One that returns gets a block for them.
  int64_t constant_bytes = 0;
  std::vector<Staged> constants;

  std::vector<Staged> small_uploads;
  Transfers uploads;
  Transfers downloads;
  int64_t piece_bytes = 0;

  // Where each of the segment's downloads lands in the staging memory.
  std::vector<int64_t> download_offsets;

  // Of this segment and the run's earlier ones, in order.
  std::vector<SavedLog> undo_logs;

  bool is_empty() const {
    return launch_count == 0 && uploads.small.empty() && uploads.large.empty() &&
           downloads.small.empty() && downloads.large.empty();
  }

  // The error that a kernel recorded, blamed on its node.
  InvalidArgument error_of(const FaultRecord& fault) const;
};

// Transfers of several times `piece_bytes` go in pieces.
Schedule make_schedule(Segment segment, int64_t piece_bytes);

}  // namespace winnow
