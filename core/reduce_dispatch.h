// Which reducer serves which reduction, and on which types.
#pragma once

#include <type_traits>

#include "core/dispatch.h"
#include "core/plans/reduce.h"

namespace winnow {

// The types of CumSum, CumProd and the Reduce ops that do arithmetic.
using SummableTypes = decltype(FloatTypes{} + Types<int32_t, int64_t, uint32_t, uint64_t>{});

// Calls `visit.operator()<T>(reducer)`. With `kInDouble`, floats of any width accumulate in double.
template <bool kInDouble, typename Visitor>
void dispatch_reducer(const ReducePlan& plan, const Visitor& visit) {
  const ReduceKind kind = plan.kind;
  if (gives_position(kind)) {
    dispatch(NumberTypes{}, plan.type,
             [&]<typename T>() { visit.template operator()<T>(PositionReducer<T>{kind}); });
  } else if (kind == ReduceKind::kMax || kind == ReduceKind::kMin) {
    dispatch(SummableTypes{} + Types<int8_t, uint8_t, bool>{}, plan.type,
             [&]<typename T>() { visit.template operator()<T>(ExtremeReducer<T>{kind}); });
  } else {
    dispatch(SummableTypes{}, plan.type, [&]<typename T>() {
      using Real = std::conditional_t<kInDouble || !reducing::kIsFloat<T>, double, Wide<T>>;
      using Total = std::conditional_t<reducing::kIsFloat<T>, Real, Accumulator<T>>;
      if (kind == ReduceKind::kLogSumExp) {
        visit.template operator()<T>(LogSumExpReducer<T, Real>{kind});
      } else if (kind == ReduceKind::kProd) {
        visit.template operator()<T>(ProductReducer<T, Total>{kind});
      } else {
        visit.template operator()<T>(SumReducer<T, Total>{kind});
      }
    });
  }
}

}  // namespace winnow
