#pragma once

#include "core/cpu_context.h"
#include "core/portable.h"

namespace winnow {

// TopK of rows of floats that come a tile at a time, and are never held whole. A row is divided
// into parts, each of which is offered in order, by one thread at a time.
class RunningTopK {
 public:
  // Rows have at least k elements, and no more than kMaxSelectLength.
  RunningTopK(int64_t rows, int64_t parts, int64_t k, bool largest, CpuContext& context);

  // `scores` holds, for rows from `first_row` on, `length` elements from `first_index` on.
  void offer(int64_t part, int64_t first_row, int64_t first_index, int64_t length,
             std::span<const float> scores);

  // Writes [rows, k] of each, best first.
  void finish(Tensor& values, Tensor& indices, ThreadPool& threads);

  // The candidates of one part of one row.
  struct Queue {
    uint64_t* entries;
    int64_t size;
    uint64_t bound;  // Only a lesser entry can be among the best.
  };

 private:
  int64_t rows_;
  int64_t parts_;
  int64_t k_;
  int64_t capacity_;
  bool largest_;
  Scratch<uint64_t> entries_;  // A row's parts follow one another.
  Scratch<Queue> queues_;      // A part's rows do, so that threads share no cache line.
};

}  // namespace winnow
