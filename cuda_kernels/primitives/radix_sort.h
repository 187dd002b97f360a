// A stable sort of (key, value) pairs across the whole device, with no wait for their count.
#pragma once

#include "cuda_kernels/launch.h"

namespace winnow {

struct RadixSortPlan {
  Dim count;  // Its capacity is at most kMaxRadixSortCount.

  // Only these bits of a key decide its place; the others travel with it.
  int begin_bit = 0;
  int end_bit = 64;
};

inline constexpr int64_t kMaxRadixSortCount = (int64_t{1} << 31) - 1;

struct SortPairs {
  DeviceRef keys;    // uint64_t.
  DeviceRef values;  // uint32_t.
};

// Sorts into new scratch, in rising order of key; equal keys keep their order. The input is only
// read. Where it has no values, each key's value is its position.
// A capacity of up to 3,072 takes one launch; more take one, and another for every 8 bits.
SortPairs launch_radix_sort(const RadixSortPlan& plan, SortPairs input, Recorder& recorder);

}  // namespace winnow
