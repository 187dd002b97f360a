#include "cpu_kernels/tuned/finite.h"

#include <atomic>

#include "cpu_kernels/tuned/grain.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/finite.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// x - x is zero exactly where x is finite.
bool is_finite_run(const float* values, std::size_t count) {
  const hn::ScalableTag<float> tag;
  auto bits = hn::Zero(tag);
  std::size_t at = 0;
  for (; at + hn::Lanes(tag) <= count; at += hn::Lanes(tag)) {
    const auto x = hn::LoadU(tag, values + at);
    bits = hn::Or(bits, hn::Sub(x, x));
  }
  const auto rest = hn::LoadN(tag, values + at, count - at);
  return hn::AllFalse(tag, hn::IsNaN(hn::Or(bits, hn::Sub(rest, rest))));
}

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(is_finite_run);

bool all_finite(std::span<const float> values, ThreadPool& threads) {
  std::atomic<bool> finite = true;
  threads.parallel_for(
      std::ssize(values), grain_for(sizeof(float)), [&](int64_t begin, int64_t end) {
        if (!HWY_DYNAMIC_DISPATCH(is_finite_run)(values.data() + begin, end - begin))
          finite = false;
      });
  return finite;
}

}  // namespace winnow
#endif
