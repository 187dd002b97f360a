#include "cpu_kernels/reference/pool.h"

#include <cmath>
#include <limits>

#include "core/elements.h"
#include "core/fault.h"
#include "core/plans/window_taps.h"
#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/reference/window.h"

namespace winnow {
namespace {

// One channel of one image.
template <typename T>
struct Plane {
  const T* data;
  int64_t stride;

  T operator[](int64_t position) const { return data[position * stride]; }
};

// -1 where the window covers only padding.
template <typename T>
int64_t position_of_max(Plane<T> plane, std::span<const Tap> taps) {
  int64_t best = -1;
  for (const Tap& tap : taps)
    if (best < 0 || is_new_maximum(plane[tap.position], plane[best])) best = tap.position;
  return best;
}

template <typename T>
double average(Plane<T> plane, std::span<const Tap> taps, double count) {
  double sum = 0;
  for (const Tap& tap : taps) sum += plane[tap.position];
  return taps.empty() ? 0 : sum / count;
}

template <typename T>
double norm(Plane<T> plane, std::span<const Tap> taps, double order) {
  double sum = 0;
  for (const Tap& tap : taps) sum += std::pow(std::abs(double{plane[tap.position]}), order);
  return std::pow(sum, 1 / order);
}

int64_t to_column_major(const Extents& extents, int64_t position) {
  int64_t result = 0;
  for (auto length = extents.rbegin(); length != extents.rend(); position /= *length++)
    result = result * *length + position % *length;
  return result;
}

int64_t index_of(const PoolPlan& plan, int64_t plane_offset, int64_t position) {
  if (position < 0) return -1;
  return plane_offset +
         (plan.column_major_indices ? to_column_major(plan.x.spatial, position) : position);
}

template <typename T>
void pool(const PoolPlan& plan, const T* x, T* y, int64_t* indices) {
  for_each_place(plan.window, 0, plan.y.positions, [&](int64_t place, std::span<const Tap> taps) {
    const double count = plan.counts_padding ? padded_tap_count(plan.window, place)
                                             : static_cast<double>(taps.size());
    for (int64_t image = 0; image < plan.y.batch; ++image) {
      for (int64_t channel = 0; channel < plan.y.channels; ++channel) {
        const int64_t from = plan.x.offset(image, channel, 0);
        const int64_t to = plan.y.offset(image, channel, place);
        const Plane<T> plane{x + from, plan.x.position_stride()};
        if (plan.kind == PoolPlan::Kind::kMax) {
          const int64_t best = position_of_max(plane, taps);
          y[to] = best < 0 ? -std::numeric_limits<T>::infinity() : plane[best];
          if (indices != nullptr) indices[to] = index_of(plan, from, best);
        } else if (plan.kind == PoolPlan::Kind::kAverage) {
          y[to] = T(average(plane, taps, count));
        } else {
          y[to] = T(norm(plane, taps, plan.order));
        }
      }
    }
  });
}

}  // namespace

void pool_reference(const PoolPlan& plan, const Tensor& x, Tensor& y, int64_t* indices) {
  if (y.size() == 0) return;
  dispatch(WideFloatTypes{}, x.type(), [&]<typename T>() {
    pool(plan, x.values<T>().data(), y.mutable_values<T>().data(), indices);
  });
}

void max_unpool(const Tensor& x, const Tensor& indices, Tensor& y) {
  fill_zero(y);
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t index = indices.values<int64_t>()[i];
    if (!in_range(index, y.size()))
      throw_fault({FaultKind::kValueOutOfRange, i, index, y.size() - 1});
    copy_elements(x, i, y, index, 1);
  }
}

}  // namespace winnow
