#include "cpu_kernels/reference/reduce.h"

#include "core/reduce_dispatch.h"
#include "cpu_kernels/reference/lines.h"

namespace winnow {

void reduce_reference(const ReducePlan& plan, const Tensor& x, Tensor& y) {
  dispatch_reducer</*kInDouble=*/true>(plan, [&]<typename T, typename Reducer>(Reducer reducer) {
    const auto values = x.values<T>();
    const auto results = y.mutable_values<typename Reducer::Result>();
    for_each_line(plan.lines, [&](const Line& line) {
      auto state = reducer.identity();
      for (int64_t j = 0; j < line.length; ++j)
        state = reducer.merge(state, reducer.lift(values[line.offset(j)], j));
      results[line.index] = reducer.finish(state, line.length);
    });
  });
}

}  // namespace winnow
