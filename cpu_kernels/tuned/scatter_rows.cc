#include "cpu_kernels/tuned/scatter_rows.h"

#include <limits>

#include "core/dispatch.h"
#include "cpu_kernels/tuned/row_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/scatter_rows.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include "cpu_kernels/tuned/wide_vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

using VectorTypes = Types<float, double, int32_t, int64_t, Half, BFloat16>;

// Only processors that convert 16-bit floats themselves round them as the scalar code does.
template <typename T>
constexpr bool kHasVectors =
    is_one_of(VectorTypes{}, kDTypeOf<T>) && (sizeof(T) > 2 || HWY_TARGET <= HWY_AVX2);

// Calls `apply(row, update)` for each of the list. The arguments are copies, so that no store to a
// row can alias them.
template <typename Size, typename Apply>
HWY_INLINE void for_each_update(ScatterTarget target, UpdateList list, Size size, Apply apply) {
  const int64_t bytes = size.bytes(), ahead = size.lookahead();
  const int64_t prefetched = target.prefetches ? list.count - ahead : 0;
  const auto item_at = [&](int64_t i) {
    return list.items != nullptr ? list.items[i] : list.first_item + i;
  };
  for (int64_t i = 0; i < list.count; ++i) {
    if (i < prefetched) {
      size.prefetch(target.data + list.rows[i + ahead] * bytes);
      if (bytes >= kCacheLineBytes || list.items != nullptr)
        size.prefetch(target.updates + item_at(i + ahead) * bytes);
    }
    apply(target.data + list.rows[i] * bytes, target.updates + item_at(i) * bytes);
  }
}

// reduce_update, on vectors.
template <typename Tag, typename Vector = hn::Vec<Tag>>
HWY_INLINE Vector reduce_vector(Tag tag, ScatterReduction reduction, Vector a, Vector b) {
  using T = hn::TFromD<Tag>;
  using enum ScatterReduction;
  const bool is_arithmetic = reduction == kAdd || reduction == kMul;
  Vector result = reduction == kAdd   ? hn::Add(a, b)
                  : reduction == kMul ? hn::Mul(a, b)
                  : reduction == kMin ? hn::Min(a, b)
                                      : hn::Max(a, b);
  if constexpr (std::is_floating_point_v<T>) {
    const Vector nan = hn::Set(tag, with_canonical_nan(std::numeric_limits<T>::quiet_NaN()));
    if (is_arithmetic) return hn::IfThenElse(hn::IsNaN(result), nan, result);
    result = hn::IfThenElse(hn::Eq(a, b), reduction == kMin ? hn::Or(a, b) : hn::And(a, b), result);
    return hn::IfThenElse(hn::IsEitherNaN(a, b), nan, result);
  }
  return result;
}

template <typename T>
void reduce_rows(const ScatterTarget& target, const UpdateList& list) {
  const ScatterReduction reduction = target.reduction;
  const int64_t width = target.row_bytes / sizeof(T);
  if (width == 1 && reduction == ScatterReduction::kAdd)
    return for_each_update(target, list, RowSize<sizeof(T)>{}, [](void* row, const void* update) {
      T& held = *static_cast<T*>(row);
      held = reduce_update(ScatterReduction::kAdd, held, *static_cast<const T*>(update));
    });

  for_each_update(target, list, RowSize<0>{target.row_bytes}, [=](void* row, const void* update) {
    T* const held = static_cast<T*>(row);
    const T* const given = static_cast<const T*>(update);
    int64_t at = 0;
    if constexpr (kHasVectors<T>) {
      const auto reduce_vectors = [&](auto tag) {
        for (const int64_t lanes = hn::Lanes(tag); at + lanes <= width; at += lanes)
          store_narrow(
              reduce_vector(tag, reduction, load_wide(tag, held + at), load_wide(tag, given + at)),
              tag, held + at);
      };
      reduce_vectors(hn::ScalableTag<Wide<T>>{});
      reduce_vectors(hn::Full128<Wide<T>>{});
    }
    for (; at < width; ++at) held[at] = reduce_update(reduction, held[at], given[at]);
  });
}

void reduce_vector_rows(const ScatterTarget& target, const UpdateList& list) {
  dispatch(VectorTypes{}, target.type, [&]<typename T>() { reduce_rows<T>(target, list); });
}

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(reduce_vector_rows);

void apply_updates(const ScatterTarget& target, const UpdateList& list) {
  // What gains nothing from wider vectors is compiled once, for the baseline.
  using namespace HWY_NAMESPACE;
  if (target.reduction == ScatterReduction::kNone)
    return with_row_size(target.row_bytes, [&](auto size) {
      for_each_update(target, list, size,
                      [size](std::byte* row, const std::byte* update) { size.copy(row, update); });
    });
  if (is_one_of(VectorTypes{}, target.type))
    return HWY_DYNAMIC_DISPATCH(reduce_vector_rows)(target, list);
  if (target.type == DType::kComplex64) return reduce_rows<Complex<float>>(target, list);
  if (target.type == DType::kComplex128) return reduce_rows<Complex<double>>(target, list);
  dispatch(NumberAndBoolTypes{}, target.type, [&]<typename T>() { reduce_rows<T>(target, list); });
}

}  // namespace winnow
#endif
