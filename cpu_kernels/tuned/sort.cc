#include "cpu_kernels/tuned/sort.h"

#include <algorithm>

// Highway's compiled sorts cover every type and order, and would add 8 MB to an installation.
#define VQSORT_ONLY_STATIC 1

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/sort.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/contrib/sort/vqsort-inl.h>

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {

// Vectors of two lanes gain nothing, and are slow to compile.
constexpr bool kVectorises = HWY_MAX_BYTES > 16;

void sort_numbers(uint64_t* numbers, size_t size) {
  if constexpr (kVectorises) {
    hwy::HWY_NAMESPACE::VQSortStatic(numbers, size, hwy::SortAscending());
  } else {
    std::sort(numbers, numbers + size);
  }
}

void select_number(uint64_t* numbers, size_t size, size_t rank) {
  if constexpr (kVectorises) {
    hwy::HWY_NAMESPACE::VQSelectStatic(numbers, size, rank, hwy::SortAscending());
  } else {
    std::nth_element(numbers, numbers + rank, numbers + size);
  }
}

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(sort_numbers);
HWY_EXPORT(select_number);

void sort_ascending(std::span<uint64_t> numbers) {
  HWY_DYNAMIC_DISPATCH(sort_numbers)(numbers.data(), numbers.size());
}

void sort_ascending(std::span<__uint128_t> numbers) { std::sort(numbers.begin(), numbers.end()); }

void move_least_to_front(std::span<uint64_t> numbers, int64_t count) {
  HWY_DYNAMIC_DISPATCH(select_number)(numbers.data(), numbers.size(), count - 1);
}

void move_least_to_front(std::span<__uint128_t> numbers, int64_t count) {
  std::nth_element(numbers.begin(), numbers.begin() + (count - 1), numbers.end());
}

}  // namespace winnow
#endif
