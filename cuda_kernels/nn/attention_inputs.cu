// What comes before attention: rotary embedding, and copies of the cache.
#include "core/dispatch.h"
#include "cuda_kernels/indexing/row_locator.cuh"
#include "cuda_kernels/nn/attention.h"

namespace winnow {
namespace {

using namespace indexing;

template <typename Unit>
__global__ void __launch_bounds__(kThreads)
    copy_kept_rows(Run run, CacheCopyPlan plan, const Unit* __restrict__ from,
                   const int64_t* __restrict__ kept, Unit* __restrict__ to) {
  const int64_t width = plan.row_bytes / sizeof(Unit), line_units = plan.to_rows * width;
  const int64_t units = plan.batch * plan.heads * line_units;
  for (int64_t at = thread_in_grid<int64_t>(); at < units; at += threads_in_grid<int64_t>()) {
    const int64_t line = at / line_units, unit = at - line * line_units;
    const int64_t sample = line / plan.heads, rows = kept[sample];
    const bool fits = in_range(rows, plan.most_kept() + 1);
    if (!fits && unit == 0) run.fail(FaultKind::kValueOutOfRange, sample, rows, plan.most_kept());
    to[at] = fits && unit < rows * width ? from[line * plan.from_rows * width + unit] : Unit{};
  }
}

// A thread for each pair of a head, and for each element that is only copied.
template <typename T>
__global__ void __launch_bounds__(kThreads, 4)
    rotate_pairs(Run run, RotaryPlan plan, const T* __restrict__ x,
                 const int64_t* __restrict__ positions, const T* __restrict__ cos,
                 const T* __restrict__ sin, T* __restrict__ y) {
  const int64_t per_head = plan.size - plan.pairs, items = plan.heads() * per_head;
  for (int64_t at = thread_in_grid<int64_t>(); at < items; at += threads_in_grid<int64_t>()) {
    const int64_t head = at / per_head, item = at - head * per_head, first = head * plan.size;
    const int64_t token = plan.token_of(head), position = plan.position(positions, token);
    if (!in_range(position, plan.table_rows)) {
      if (item == 0) run.fail(FaultKind::kValueOutOfRange, token, position, plan.table_rows - 1);
      if (item < plan.pairs) y[first + item] = T(0);
      y[first + plan.pairs + item] = T(0);
    } else if (item < plan.pairs) {
      const int64_t angles = position * plan.table_width;
      plan.turn(item, x + first, cos + angles, sin + angles, y + first);
    } else {
      y[first + plan.pairs + item] = x[first + plan.pairs + item];
    }
  }
}

}  // namespace

void launch_cache_copy(const CacheCopyPlan& plan, DeviceRef from, DeviceRef kept, DeviceRef to,
                       Recorder& recorder) {
  const int64_t bytes = plan.batch * plan.heads * plan.to_rows * plan.row_bytes;
  if (bytes == 0) return;
  const int unit_bytes = widest_unit(plan.row_bytes, {from, to});
  with_unit(unit_bytes, [&]<typename Unit>() {
    recorder.launch("cache_copy", copy_kept_rows<Unit>, grid_for(bytes / unit_bytes, 1, recorder),
                    recorder.run(), plan, from, kept, to);
  });
}

void launch_rotary(const RotaryPlan& plan, DType type, DeviceRef x, DeviceRef positions,
                   DeviceRef cos, DeviceRef sin, DeviceRef y, Recorder& recorder) {
  const int64_t items = plan.heads() * (plan.size - plan.pairs);
  if (items == 0) return;
  dispatch(Types<float, Half, BFloat16>{}, type, [&]<typename T>() {
    recorder.launch("rotary", rotate_pairs<T>, grid_for(items, 1, recorder), recorder.run(), plan,
                    x, positions, cos, sin, y);
  });
}

}  // namespace winnow
