// How the lines of an [outer, length, inner] tensor are dealt to threads. A layout follows from the
// capacities alone, never from the card or from an address, and so does the order of additions.
#pragma once

#include "cuda_kernels/launch.h"

namespace winnow {

struct LineLayout {
  static constexpr int kUsualBlockThreads = 256;
  static constexpr int kMaxBlockThreads = 1024;

  // Those of a LineGroup.
  int32_t threads = 1;
  int32_t stride = 1;

  // How many blocks share each line.
  int64_t segments = 1;

  int block_threads() const { return threads > kUsualBlockThreads ? threads : kUsualBlockThreads; }

  // Whether one group takes each whole row, which is when the templates of
  // cuda_kernels/lines/lines.cuh give the launcher's bits to any kernel that calls them with
  // `LineGroup{threads}`.
  bool has_whole_rows() const { return stride == 1 && segments == 1; }
};

// A layout in which each thread takes about `per_thread` elements, or more where a row would need
// more than `max_row_threads`.
LineLayout layout_lines(const AxisSplit& lines, int per_thread, int max_row_threads);

// The same with long lines split over blocks, if there are too few to keep a card busy.
LineLayout split_long_lines(LineLayout layout, const AxisSplit& lines, const Recorder& recorder);

// The most lines that there can be.
int64_t line_capacity(const AxisSplit& lines);

// The most bundles, each being the lines that a block works on at once.
int64_t bundle_capacity(const AxisSplit& lines, const LineLayout& layout);

// For a kernel that uses for_each_line_task.
Grid line_grid(const AxisSplit& lines, const LineLayout& layout);

}  // namespace winnow
