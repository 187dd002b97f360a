#pragma once

#include <span>
#include <vector>

#include "core/plans/indexing.h"
#include "cpu_kernels/tuned/row_run.h"
#include "winnow/tensor.h"

namespace winnow {

// Turns runs of a plan's items into rows of the data. The plan must have an item.
class RowFinder {
 public:
  // A run this long keeps its rows in the first cache level and still repays the call.
  static constexpr int64_t kBatch = 1024;

  RowFinder(const IndexPlan& plan, const Tensor& indices);

  // Gives the rows of the items from `first` on. Throws at the first index that is out of range.
  void find(int64_t first, std::span<int64_t> rows) const;

 private:
  using Axis = RowAxis;

  template <typename Index>
  void find_by(const Index* indices, int64_t first, std::span<int64_t> rows) const;
  int64_t line_origin(int64_t line) const;

  const Tensor& indices_;
  int64_t tuples_;
  std::vector<Axis> indexed_;

  // A line is the items that differ only on the innermost position.
  Axis along_line_{1, 0};
  Axis across_lines_{1, 0};
  std::vector<Axis> outer_;  // Every position but `along_line_`, innermost first.
};

}  // namespace winnow
