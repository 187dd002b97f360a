#pragma once

#include "cuda_kernels/indexing/row_locator.cuh"
#include "cuda_kernels/indexing/undo_log.h"

namespace winnow::indexing {

// A log is this, then `capacity` offsets, and then as many units. Its save kernel writes all of it.
struct alignas(kVectorBytes) LogHeader {
  int64_t units;
  int64_t capacity;  // Even, so that the units are aligned.
  int64_t unit_bytes;

  // In bytes from the start of the state's buffer, or -1 for a bad index.
  __device__ int64_t* offsets() { return reinterpret_cast<int64_t*>(this + 1); }

  template <typename Unit>
  __device__ Unit* values() {
    return reinterpret_cast<Unit*>(offsets() + capacity);
  }
};

struct LogShape {
  int64_t capacity;
  int64_t data_offset;  // Of the data in its buffer.

  LogShape(int64_t most_units, DeviceRef data)
      : capacity(round_up(most_units, 2)), data_offset(data.offset) {}

  int64_t bytes(int unit_bytes) const {
    return sizeof(LogHeader) + capacity * (sizeof(int64_t) + unit_bytes);
  }
};

// For a whole grid. `place_of` gives where in `data` an update's unit goes, or kNowhere.
template <typename Unit, typename PlaceOf>
__device__ void save_units(LogShape shape, uint64_t units, const Unit* data, LogHeader* log,
                           PlaceOf place_of) {
  if (thread_in_grid<uint64_t>() == 0) *log = {int64_t(units), shape.capacity, sizeof(Unit)};
  int64_t* const offsets = log->offsets();
  Unit* const values = reinterpret_cast<Unit*>(offsets + shape.capacity);
  for (uint64_t at = thread_in_grid<uint64_t>(); at < units; at += threads_in_grid<uint64_t>()) {
    const uint64_t place = place_of(at);
    offsets[at] =
        place == kNowhere<uint64_t> ? -1 : shape.data_offset + int64_t(place * sizeof(Unit));
    if (place != kNowhere<uint64_t>) values[at] = data[place];
  }
}

}  // namespace winnow::indexing
