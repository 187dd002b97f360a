#include "cpu_kernels/tuned/row_finder.h"

#include <algorithm>

#include "core/fault.h"

namespace winnow {
namespace {

constexpr int64_t kMinRun = 16;

}  // namespace

RowFinder::RowFinder(const IndexPlan& plan, const Tensor& indices)
    : indices_(indices), tuples_(plan.tuples.value()) {
  for (const IndexPlan::Axis& axis : plan.indexed)
    indexed_.push_back({axis.extent.value(), axis.stride.value()});
  if (plan.positions.empty()) return;
  along_line_ = {plan.positions.back().extent.value(), plan.positions.back().stride.value()};
  for (auto axis = plan.positions.rbegin() + 1; axis != plan.positions.rend(); ++axis)
    outer_.push_back({axis->extent.value(), axis->stride.value()});
  if (!outer_.empty()) across_lines_ = outer_.front();
}

void RowFinder::find(int64_t first, std::span<int64_t> rows) const {
  if (indices_.type() == DType::kInt32)
    return find_by(indices_.values<int32_t>().data(), first, rows);
  find_by(indices_.values<int64_t>().data(), first, rows);
}

int64_t RowFinder::line_origin(int64_t line) const {
  int64_t row = 0;
  for (const Axis& axis : outer_) {
    row += line % axis.extent * axis.stride;
    line /= axis.extent;
  }
  return row;
}

template <typename Index>
void RowFinder::find_by(const Index* indices, int64_t first, std::span<int64_t> rows) const {
  // Copies, which the stores to `rows` cannot alias.
  const Axis along = along_line_, across = across_lines_;
  const int64_t depth = std::ssize(indexed_), tuples = tuples_;
  const Axis only = depth == 1 ? indexed_.front() : Axis{};

  int64_t line = first / along.extent, step = first % along.extent, tuple = first % tuples;
  int64_t origin = line_origin(line), lines_left = across.extent - line % across.extent;
  for (int64_t *row = rows.data(), *last = row + rows.size(); row != last; step = 0) {
    int64_t* const line_end = row + std::min(along.extent - step, last - row);
    int64_t base = origin + step * along.stride;
    // The loops below are for short lines, and to name a bad index.
    if (line_end - row >= kMinRun && depth >= 1 && depth <= RowRun::kMaxDepth &&
        find_rows({indexed_, base, along.stride}, indices + tuple * depth, {row, line_end})) {
      tuple += line_end - row;
      row = line_end;
    }
    if (depth == 1) {
      for (; row != line_end; ++row, ++tuple, base += along.stride)
        *row = base + checked_index(indices[tuple], only.extent, tuple) * only.stride;
    }
    for (; row != line_end; ++row, ++tuple, base += along.stride) {
      int64_t sum = base, position = tuple * depth;
      for (const Axis& axis : indexed_) {
        sum += checked_index(indices[position], axis.extent, position) * axis.stride;
        ++position;
      }
      *row = sum;
    }

    // Lines may be very short, so most steps to the next one divide nothing.
    if (tuple == tuples) tuple = 0;
    ++line;
    origin += across.stride;
    if (--lines_left > 0) continue;
    origin = line_origin(line);
    lines_left = across.extent;
  }
}

}  // namespace winnow
