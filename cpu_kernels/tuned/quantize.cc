#include "cpu_kernels/tuned/quantize.h"

#include <mutex>

#include "cpu_kernels/tuned/grain.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/quantize.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using RealTag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<RealTag>;
using ByteTag = hn::Rebind<uint8_t, RealTag>;

// `least` is the lowest value of the result's type.
void quantize_run(const float* x, int64_t count, float scale, int zero, int least, uint8_t* y) {
  const RealTag d;
  const auto low = hn::Set(d, static_cast<float>(least - zero));
  const auto high = hn::Set(d, static_cast<float>(least + UINT8_MAX - zero));
  const auto quantize = [&](hn::Vec<RealTag> values) HWY_ATTR {
    const auto ratio = hn::Div(values, hn::Set(d, scale));
    const auto bounded = hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(ratio), ratio), low, high);
    const auto codes = hn::Add(hn::NearestInt(bounded), hn::Set(IntTag(), zero));
    return hn::TruncateTo(ByteTag(), hn::BitCast(hn::RebindToUnsigned<RealTag>(), codes));
  };
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes)
    hn::StoreU(quantize(hn::LoadU(d, x + i)), ByteTag(), y + i);
  hn::StoreN(quantize(hn::LoadN(d, x + i, count - i)), ByteTag(), y + i, count - i);
}

void dequantize_run(const uint8_t* x, int64_t count, float scale, int zero, int least, float* y) {
  const RealTag d;
  const auto dequantize = [&](hn::Vec<ByteTag> bytes) HWY_ATTR {
    const auto from_least = hn::Xor(bytes, hn::Set(ByteTag(), -least));
    const auto codes =
        hn::Add(hn::PromoteTo(IntTag(), from_least), hn::Set(IntTag(), least - zero));
    return hn::Mul(hn::ConvertTo(d, codes), hn::Set(d, scale));
  };
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes)
    hn::StoreU(dequantize(hn::LoadU(ByteTag(), x + i)), d, y + i);
  hn::StoreN(dequantize(hn::LoadN(ByteTag(), x + i, count - i)), d, y + i, count - i);
}

Interval find_interval(const float* x, int64_t count) {
  const RealTag d;
  auto low = hn::Zero(d), high = low;
  const auto take = [&](hn::Vec<RealTag> values) HWY_ATTR {
    values = hn::IfThenZeroElse(hn::IsNaN(values), values);
    low = hn::Min(low, values);
    high = hn::Max(high, values);
  };
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) take(hn::LoadU(d, x + i));
  take(hn::LoadN(d, x + i, count - i));
  return {hn::ReduceMin(d, low), hn::ReduceMax(d, high)};
}

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {
namespace {

HWY_EXPORT(quantize_run);
HWY_EXPORT(dequantize_run);
HWY_EXPORT(find_interval);

int least_of(const Tensor& bytes) { return bytes.type() == DType::kInt8 ? INT8_MIN : 0; }

}  // namespace

void quantize_tuned(std::span<const float> x, float scale, int zero_point, Tensor& y,
                    ThreadPool& threads) {
  auto* bytes = static_cast<uint8_t*>(y.mutable_data());
  threads.parallel_for(y.size(), grain_for(sizeof(float)), [&](int64_t begin, int64_t end) {
    const auto run = HWY_DYNAMIC_POINTER(quantize_run);
    run(&x[begin], end - begin, scale, zero_point, least_of(y), bytes + begin);
  });
}

void dequantize_tuned(const Tensor& x, float scale, int zero_point, std::span<float> y,
                      ThreadPool& threads) {
  const auto* bytes = static_cast<const uint8_t*>(x.data());
  threads.parallel_for(x.size(), grain_for(sizeof(float)), [&](int64_t begin, int64_t end) {
    const auto run = HWY_DYNAMIC_POINTER(dequantize_run);
    run(bytes + begin, end - begin, scale, zero_point, least_of(x), &y[begin]);
  });
}

Quantization fit_to_uint8_tuned(std::span<const float> values, ThreadPool& threads) {
  Interval whole;
  std::mutex mutex;
  threads.parallel_for(
      std::ssize(values), grain_for(sizeof(float)), [&](int64_t begin, int64_t end) {
        const Interval part = HWY_DYNAMIC_DISPATCH(find_interval)(&values[begin], end - begin);
        const std::lock_guard lock(mutex);
        whole.cover(part);
      });
  return whole.fit_to_uint8();
}

}  // namespace winnow
#endif
