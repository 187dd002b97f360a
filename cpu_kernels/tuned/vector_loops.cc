#include "cpu_kernels/tuned/vector_loops.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/plans/scalar_signature.h"
#include "cpu_kernels/tuned/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/vector_loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu_kernels/tuned/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

// Processors from before AVX2 keep the scalar loops: they cannot convert 16-bit floats.
#if HWY_TARGET == HWY_SSE2 || HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
VectorLoop find_loop(int) { return nullptr; }
#else

namespace hn = hwy::HWY_NAMESPACE;

template <typename F>
constexpr bool kCompares = F::kOp >= ScalarOp::kEqual && F::kOp <= ScalarOp::kLessOrEqual;

template <typename T>
constexpr bool kComputesInFloat = std::is_same_v<Wide<T>, float>;

template <typename F>
consteval bool has_vector_form() {
  using enum ScalarOp;
  const auto is_among = [](std::initializer_list<ScalarOp> ops) {
    return std::find(ops.begin(), ops.end(), F::kOp) != ops.end();
  };
  const bool gives_float = kComputesInFloat<typename F::Out>;
  if (F::kOp == kCast) return gives_float && kComputesInFloat<typename F::A>;
  if (F::kOp >= kEqual && F::kOp <= kMul) return true;
  if (is_among({kNot, kWhere, kMin, kMax})) return true;
  if (F::kOp == kDiv) return !std::is_integral_v<typename F::Out>;
  return gives_float &&
         is_among({kClip,       kNeg,  kAbs,       kFloor, kCeil,        kRound,     kSqrt,
                   kReciprocal, kRelu, kLeakyRelu, kPRelu, kHardSigmoid, kHardSwish, kExp,
                   kSigmoid,    kTanh, kErf,       kGelu,  kGeluTanh,    kSwish});
}

// Highway's name for an element's type.
template <typename T>
using Stored = std::conditional_t<
    std::is_same_v<T, Half>, hwy::float16_t,
    std::conditional_t<std::is_same_v<T, BFloat16>, hwy::bfloat16_t,
                       std::conditional_t<std::is_same_v<T, bool>, uint8_t, T> > >;

template <typename T, class D>
HWY_INLINE hn::Vec<D> load(D d, const void* elements, int64_t at) {
  const auto stored =
      hn::LoadU(hn::Rebind<Stored<T>, D>(), static_cast<const Stored<T>*>(elements) + at);
  if constexpr (sizeof(T) == sizeof(hn::TFromD<D>)) {
    return stored;
  } else {
    return hn::PromoteTo(d, stored);
  }
}

template <typename T, class D>
HWY_INLINE void store(D d, hn::Vec<D> values, void* elements) {
  if constexpr (hwy::IsFloat<hn::TFromD<D> >()) {
    const hn::RebindToSigned<D> bits;
    const auto the_nan =
        hn::BitCast(d, hn::Set(bits, hwy::LimitsMax<hn::TFromD<decltype(bits)> >()));
    values = hn::IfThenElse(hn::IsNaN(values), the_nan, values);
  }
  const hn::Rebind<Stored<T>, D> narrow;
  if constexpr (sizeof(T) == sizeof(hn::TFromD<D>)) {
    hn::StoreU(values, narrow, static_cast<Stored<T>*>(elements));
  } else {
    hn::StoreU(hn::DemoteTo(narrow, values), narrow, static_cast<Stored<T>*>(elements));
  }
}

template <typename T>
HWY_INLINE void prefetch_lines(const void* elements, int64_t count) {
  const int64_t lines = ceil_div(count * int64_t{sizeof(T)}, kCacheLineBytes);
  HWY_UNROLL(8)
  for (int64_t line = 0; line < lines; ++line)
    prefetch(elements, kPrefetchDistance + line * kCacheLineBytes);
}

struct ElementSizes {
  std::size_t operands[kMaxOperands];
  std::size_t result;
};

// Runs the last, partial step on padded copies, so that every element meets the same instructions
// wherever a thread's range ends.
HWY_NOINLINE void finish_padded(VectorLoop loop, ScalarParams params, const void* const* operands,
                                void* result, int64_t count, int64_t step,
                                const ElementSizes& sizes) {
  alignas(uint64_t) std::byte copies[kMaxOperands + 1][kMostLanes * sizeof(uint64_t)];
  for (int k = 0; k < kMaxOperands && sizes.operands[k] != 0; ++k) {
    const std::size_t size = sizes.operands[k];
    std::memset(copies[k], 0, step * size);
    std::memcpy(copies[k], operands[k], count * size);
  }
  const void* const padded[] = {copies[0], copies[1], copies[2]};
  loop(params, padded, copies[kMaxOperands], step, 0);
  std::memcpy(result, copies[kMaxOperands], count * sizes.result);
}

template <typename F>
class Stepper {
  using Lane = Stored<Wide<std::conditional_t<kCompares<F>, typename F::A, typename F::Out> > >;
  template <typename T>
  using Full = hn::CappedTag<T, kMostLanes / sizeof(T)>;

 public:
  static void run(ScalarParams params, const void* const* operands, void* result, int64_t count,
                  unsigned uniform) {
    const int64_t step = kCompares<F> ? hn::Lanes(Full<int8_t>()) : hn::Lanes(Full<Lane>());
    const auto start = [&](int k) { return static_cast<const std::byte*>(operands[k]); };
    const auto stride = [&](int k) { return uniform >> k & 1 ? 0 : step * kSizes.operands[k]; };
    const std::size_t a_stride = stride(0), b_stride = stride(1), c_stride = stride(2);
    Stepper at{params, start(0), start(F::kArity > 1), start(F::kArity - 1)};
    auto* to = static_cast<typename F::Out*>(result);
    for (; count >= step; count -= step, to += step) {
      prefetch_lines<typename F::A>(at.a, step);
      if constexpr (F::kArity > 1) prefetch_lines<typename F::B>(at.b, step);
      if constexpr (F::kArity > 2) prefetch_lines<typename F::C>(at.c, step);
      prefetch_lines<typename F::Out>(to, step);
      at.compute(to);
      at.a += a_stride;
      at.b += b_stride;
      at.c += c_stride;
    }
    const void* const rest[] = {at.a, at.b, at.c};
    if (count > 0) finish_padded(run, params, rest, to, count, step, kSizes);
  }

  ScalarParams params;
  const std::byte* a;
  const std::byte* b;
  const std::byte* c;

 private:
  static constexpr ElementSizes kSizes = {
      {sizeof(typename F::A), F::kArity > 1 ? sizeof(typename F::B) : 0,
       F::kArity > 2 ? sizeof(typename F::C) : 0},
      sizeof(typename F::Out)};

  HWY_INLINE auto apply(int64_t at) const {
    const Full<Lane> d;
    const auto x = load<typename F::A>(d, a, at);
    if constexpr (std::is_same_v<typename F::A, bool>) {
      return hn::Xor(x, hn::Set(d, 1));  // Only Not takes a bool as such.
    } else if constexpr (F::kArity == 1) {
      return vector::apply<F::kOp>(x, hn::Set(d, params.alpha), hn::Set(d, params.beta));
    } else if constexpr (F::kArity == 2) {
      return vector::apply<F::kOp>(x, load<typename F::B>(d, b, at), x);
    } else {
      return vector::apply<F::kOp>(x, load<typename F::B>(d, b, at), load<typename F::C>(d, c, at));
    }
  }

  // As many results of a comparison as a vector of `Int` has lanes.
  template <typename Int>
  HWY_INLINE hn::Mask<Full<Int> > compare(int64_t at) const {
    if constexpr (sizeof(Int) == sizeof(Lane)) {
      return hn::RebindMask(Full<Int>(), apply(at));
    } else {
      using Wider = hwy::MakeWide<Int>;
      return hn::OrderedDemote2MasksTo(Full<Int>(), Full<Wider>(), compare<Wider>(at),
                                       compare<Wider>(at + hn::Lanes(Full<Wider>())));
    }
  }

  HWY_INLINE void compute(void* result) const {
    if constexpr (kCompares<F>) {
      const Full<int8_t> bytes;
      store<int8_t>(bytes, hn::IfThenElseZero(compare<int8_t>(0), hn::Set(bytes, 1)), result);
    } else {
      store<typename F::Out>(Full<Lane>(), apply(0), result);
    }
  }
};

template <int kIndex>
constexpr VectorLoop loop_for() {
  if constexpr (has_vector_form<ScalarFunction<kIndex> >()) {
    return Stepper<ScalarFunction<kIndex> >::run;
  } else {
    return nullptr;
  }
}

template <int... kIndices>
VectorLoop find_among(int index, std::integer_sequence<int, kIndices...>) {
  static constexpr VectorLoop kLoops[] = {loop_for<kIndices>()...};
  return kLoops[index];
}

VectorLoop find_loop(int index) {
  return find_among(index, std::make_integer_sequence<int, kScalarSignatures.size()>{});
}
#endif

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(find_loop);

VectorLoop vector_loop(const ElementwisePlan& plan) {
  return HWY_DYNAMIC_DISPATCH(find_loop)(index_of(signature_of(plan)));
}

}  // namespace winnow
#endif
