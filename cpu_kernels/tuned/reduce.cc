// Lines are cut into segments of a fixed length, whose results form shorter lines, until one value
// is left. So threads can share a line, and rounding errors grow only with the number of levels.
#include "cpu_kernels/tuned/reduce.h"

#include <array>
#include <cmath>

#include "cpu_kernels/tuned/grain.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/reduce.cc"
#include <hwy/foreach_target.h>

#include "cpu_kernels/tuned/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

constexpr int64_t kRowSegment = 8192;
constexpr int64_t kColumnSegment = 8;  // Rows that may all fall in one set of the cache.

struct Level {
  ReduceKind kind;
  int64_t outer;
  int64_t length;
  int64_t inner;

  int64_t segment_length() const { return inner == 1 ? kRowSegment : kColumnSegment; }
  int64_t segments() const { return ceil_div(length, segment_length()); }
};

HWY_INLINE Floats fold_strip(ReduceKind kind, const Strip& strip, const float* x) {
  switch (kind) {
    case ReduceKind::kMax:
    case ReduceKind::kMin:
      return strip.extreme(x, kind == ReduceKind::kMin);
    case ReduceKind::kLogSumExp: {
      const Floats top = strip.extreme(x);
      return hn::IfThenElse(hn::IsFinite(top), hn::Add(top, log_sum_exp(strip, x, top)), top);
    }
    case ReduceKind::kL1:
      return strip.sum(x, [](Floats v) HWY_ATTR { return hn::Abs(v); });
    case ReduceKind::kL2:
    case ReduceKind::kSumSquare:
      return strip.sum(x, [](Floats v) HWY_ATTR { return hn::Mul(v, v); });
    default:
      return strip.sum(x, unchanged);
  }
}

// Fills `y`, of shape [outer, segments, inner].
void fold_level(const Level& level, const float* x, float* y, ThreadPool& threads) {
  const int64_t inner = level.inner, segment_length = level.segment_length();
  const int64_t segments = level.segments(), strips = Strip::count(inner);
  const int64_t strip_elements =
      std::min(level.length, segment_length) * std::min(inner, Strip::lanes());
  const auto fold_rows = [&](int64_t begin, int64_t end) HWY_ATTR {
    const Strip row(level.length, 1, 0);
    for (int64_t i = begin; i < end; ++i)
      row.store_results(fold_strip(level.kind, row, x + i * level.length), y + i);
  };
  const auto fold_strips = [&](int64_t begin, int64_t end) HWY_ATTR {
    int64_t column = begin % strips * Strip::lanes();
    int64_t segment = begin / strips % segments;
    int64_t outer = begin / strips / segments;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = segment * segment_length;
      const Strip strip(std::min(level.length - first, segment_length), inner, column);
      strip.store_results(
          fold_strip(level.kind, strip, x + (outer * level.length + first) * inner + column),
          y + (outer * segments + segment) * inner + column);
      if ((column += Strip::lanes()) < inner) continue;
      column = 0;
      if (++segment < segments) continue;
      segment = 0;
      ++outer;
    }
  };
  const int64_t grain = grain_for(strip_elements * sizeof(float));
  if (inner == 1 && segments == 1) return threads.parallel_for(level.outer, grain, fold_rows);
  threads.parallel_for(level.outer * segments * strips, grain, fold_strips);
}

bool is_sum(ReduceKind kind) { return kind <= ReduceKind::kLogSum; }

// Leaves sums unfinished.
void fold_lines(Level level, const float* x, float* y, CpuContext& context) {
  if (level.segments() == 1) return fold_level(level, x, y, context.threads());
  Scratch<float> partial(context, level.outer * level.segments() * level.inner);
  fold_level(level, x, partial.data(), context.threads());
  level.length = level.segments();
  if (is_sum(level.kind)) level.kind = ReduceKind::kSum;
  fold_lines(level, partial.data(), y, context);
}

HWY_INLINE auto matches(Floats values, Floats extremes) {
  return hn::Or(hn::Eq(values, extremes), hn::IsNaN(values));
}

int64_t find_in_row(const float* row, int64_t length, float extreme) {
  const FloatTag d;
  for (int64_t at = 0;; at += Strip::lanes()) {
    const int64_t lane =
        hn::FindFirstTrue(d, matches(hn::LoadN(d, row + at, length - at), hn::Set(d, extreme)));
    if (lane >= 0) return at + lane;
  }
}

// For up to a vector of the `columns` that start at `x`.
void find_in_columns(const float* x, int64_t length, int64_t inner, int64_t columns,
                     const float* extremes, int64_t* positions) {
  const FloatTag d;
  const int64_t lanes = std::min(columns, Strip::lanes());
  const Floats wanted = hn::LoadN(d, extremes, lanes);
  const hn::RebindToSigned<FloatTag> di;
  auto found = hn::Zero(di);
  for (int64_t j = length; j-- > 0;) {
    const auto match = matches(hn::LoadN(d, x + j * inner, lanes), wanted);
    found = hn::IfThenElse(hn::RebindMask(di, match), hn::Set(di, j), found);
  }
  std::array<int32_t, hn::MaxLanes(di)> narrow;
  hn::StoreU(found, di, narrow.data());
  std::copy_n(narrow.begin(), lanes, positions);
}

// Finds each line's extreme value, and then the first place that has it.
void find_extremes(Level level, const float* x, int64_t* positions, CpuContext& context) {
  const int64_t length = level.length, inner = level.inner, strips = Strip::count(inner);
  Scratch<float> extremes(context, level.outer * inner);
  level.kind = level.kind == ReduceKind::kArgMax ? ReduceKind::kMax : ReduceKind::kMin;
  fold_lines(level, x, extremes.data(), context);

  const int64_t grain = grain_for(length * std::min(inner, Strip::lanes()) * sizeof(float));
  context.threads().parallel_for(level.outer * strips, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (inner == 1) {
        positions[i] = find_in_row(x + i * length, length, extremes[i]);
      } else {
        const int64_t outer = i / strips, column = i % strips * Strip::lanes();
        const int64_t line = outer * inner + column;
        find_in_columns(x + outer * length * inner + column, length, inner, inner - column,
                        &extremes[line], positions + line);
      }
    }
  });
}

}  // namespace

void reduce(const ReducePlan& plan, const Tensor& x, Tensor& y, CpuContext& context) {
  const Level level{plan.kind, plan.lines.outer.value(), plan.lines.length.value(),
                    plan.lines.inner.value()};
  const float* values = x.values<float>().data();
  if (gives_position(plan.kind))
    return find_extremes(level, values, y.mutable_values<int64_t>().data(), context);

  const std::span<float> results = y.mutable_values<float>();
  fold_lines(level, values, results.data(), context);
  if (plan.kind == ReduceKind::kMin) {
    for (float& result : results)
      if (std::isnan(result)) result = std::fabs(result);
  } else if (is_sum(plan.kind) && plan.kind != ReduceKind::kSum) {
    for (float& result : results)
      result = SumReducer<float>{plan.kind}.finish(result, level.length);
  }
}

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(reduce);

bool has_tuned_reduce(const ReducePlan& plan) {
  if (plan.type != DType::kFloat32 || plan.lines.length == 0) return false;
  if (!gives_position(plan.kind)) return plan.kind != ReduceKind::kProd;
  return plan.kind <= ReduceKind::kArgMin &&
         plan.lines.length <= std::numeric_limits<int32_t>::max();
}

void reduce_tuned(const ReducePlan& plan, const Tensor& x, Tensor& y, CpuContext& context) {
  if (y.size() > 0) HWY_DYNAMIC_DISPATCH(reduce)(plan, x, y, context);
}

}  // namespace winnow
#endif
