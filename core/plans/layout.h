// Plans of the ops that arrange or generate elements, other than strided views.
#pragma once

#include "core/plans/pad_index.h"
#include "core/plans/strided_view.h"

namespace winnow {

// Input i is [outer, lengths[i], inner], and the result is [outer, length, inner].
struct ConcatPlan {
  Dim outer;
  Shape lengths;
  Dim inner;
  Dim length;

  // Whether `length` is a new count, which the kernel sets: a sum of different counts is no Dim.
  bool sets_length = false;
};

// The result has `extents`, and holds the elements of `kept` from position `before` on. Negative
// pads are already cut from `kept`, whose last stride is 1. There is at least one axis. Only in
// constant mode can `kept` be empty when the result is not.
struct PadPlan {
  PadMode mode;
  StridedView kept;
  Shape before;
  Shape extents;
};

// `count` copies of `value`, which holds one element.
struct FillPlan {
  Dim count;
  Tensor value;
};

// Element i is start + i * step. Real types compute that in double, and then round.
struct RangePlan {
  DType type;
  Dim count;
  Dim integer_start = 0;
  int64_t integer_step = 0;
  double real_start = 0;
  double real_step = 0;
};

// Matrices that are zero except where column - row lies in [lowest, highest]. There they hold
// `value`, or the input's element if `value` is no tensor.
struct BandPlan {
  Dim matrices;
  Dim rows;
  Dim columns;
  int64_t lowest;
  int64_t highest;
  Tensor value;
};

// Indices of shape [outer, inner] give a result of shape [outer, depth, inner].
struct OneHotPlan {
  Dim outer;
  Dim depth;
  Dim inner;
  bool wraps;  // Whether a negative index counts from the end.
};

// The data is [batches, steps, inner], or [steps, batches, inner] if `time_major`.
struct ReverseSequencePlan {
  Dim batches;
  Dim steps;
  Dim inner;
  bool time_major;
};

}  // namespace winnow
