#include "cpu_kernels/tuned/moderate.h"

#include <atomic>

#include "cpu_kernels/tuned/grain.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/moderate.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// As integers, the bits of magnitudes are in order, with infinity and NaN above all others.
bool is_moderate_run(const float* values, std::size_t count) {
  constexpr float kBound = 0x1p48F;
  const hn::ScalableTag<float> tag;
  const hn::RebindToSigned<decltype(tag)> bits;
  auto most = hn::Zero(bits);
  std::size_t at = 0;
  for (; at + hn::Lanes(tag) <= count; at += hn::Lanes(tag))
    most = hn::Max(most, hn::BitCast(bits, hn::Abs(hn::LoadU(tag, values + at))));
  most = hn::Max(most, hn::BitCast(bits, hn::Abs(hn::LoadN(tag, values + at, count - at))));
  return hn::AllTrue(bits, hn::Lt(most, hn::BitCast(bits, hn::Set(tag, kBound))));
}

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(is_moderate_run);

bool all_moderate(std::span<const float> values, ThreadPool& threads) {
  std::atomic<bool> moderate = true;
  threads.parallel_for(
      std::ssize(values), grain_for(sizeof(float)), [&](int64_t begin, int64_t end) {
        if (!HWY_DYNAMIC_DISPATCH(is_moderate_run)(values.data() + begin, end - begin))
          moderate = false;
      });
  return moderate;
}

}  // namespace winnow
#endif
