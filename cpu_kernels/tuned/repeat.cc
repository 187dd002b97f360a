#include "cpu_kernels/tuned/repeat.h"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/repeat.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Each run is written in whole vectors, and the next overwrites what it wrote too much.
template <typename T, int kVectorBytes>
void repeat_in_vectors(const void* from, int64_t count, int64_t times, void* to) {
  const hn::CappedTag<T, kVectorBytes / sizeof(T)> d;
  const int64_t lanes = hn::Lanes(d);
  T* run = static_cast<T*>(to);
  for (int64_t i = 0; i < count; ++i, run += times) {
    T value;
    std::memcpy(&value, static_cast<const T*>(from) + i, sizeof value);
    const auto values = hn::Set(d, value);
    hn::StoreU(values, d, run);
    for (int64_t at = lanes; at < times; at += lanes) hn::StoreU(values, d, run + at);
  }
}

// A store that crosses a cache line costs two, so short runs take short vectors.
template <typename T>
void repeat_as(const void* from, int64_t count, int64_t times, void* to) {
  if (times * sizeof(T) <= 32) return repeat_in_vectors<T, 32>(from, count, times, to);
  repeat_in_vectors<T, kRepeatOverrunBytes>(from, count, times, to);
}

}  // namespace

void repeat(const void* from, int element_size, int64_t count, int64_t times, void* to) {
  switch (element_size) {
    case sizeof(uint8_t):
      return repeat_as<uint8_t>(from, count, times, to);
    case sizeof(uint16_t):
      return repeat_as<uint16_t>(from, count, times, to);
    case sizeof(uint32_t):
      return repeat_as<uint32_t>(from, count, times, to);
    default:
      return repeat_as<uint64_t>(from, count, times, to);
  }
}

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(repeat);

void repeat_each(const void* from, int element_size, int64_t count, int64_t times, void* to) {
  HWY_DYNAMIC_DISPATCH(repeat)(from, element_size, count, times, to);
}

}  // namespace winnow
#endif
