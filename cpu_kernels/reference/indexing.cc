#include "cpu_kernels/reference/indexing.h"

#include <string>

#include "core/dispatch.h"
#include "core/elements.h"
#include "core/fault.h"

namespace winnow {
namespace {

// How many rows into the data one tuple of indices leads.
int64_t tuple_offset(const IndexPlan& plan, const Tensor& indices, int64_t tuple) {
  int64_t position = tuple * std::ssize(plan.indexed);
  int64_t row = 0;
  for (const IndexPlan::Axis& axis : plan.indexed) {
    const int64_t index = plan.index_type == DType::kInt32 ? indices.values<int32_t>()[position]
                                                           : indices.values<int64_t>()[position];
    row += checked_index(index, axis.extent.value(), position++) * axis.stride.value();
  }
  return row;
}

template <typename T>
void reduce_rows(const ScatterPlan& plan, const Tensor& indices, const Tensor& updates,
                 Tensor& data) {
  const int64_t width = plan.rows.row_elements.value();
  for (int64_t item = 0; item < plan.rows.items.value(); ++item) {
    T* row = static_cast<T*>(data.mutable_data()) + row_of_item(plan.rows, indices, item) * width;
    const T* update = static_cast<const T*>(updates.data()) + item * width;
    for (int64_t column = 0; column < width; ++column) {
      if constexpr (std::is_same_v<T, std::string>) {
        row[column] += update[column];
      } else {
        row[column] = reduce_update(plan.reduction, row[column], update[column]);
      }
    }
  }
}

int64_t first_written_row(const CacheUpdatePlan& plan, int64_t index, int64_t sample) {
  const int64_t length = plan.length.value();
  if (plan.circular) return length == 0 ? 0 : wrap_index(index % length, length);
  const int64_t last = length - plan.written.value();
  if (index < 0 || index > last) throw_fault({FaultKind::kValueOutOfRange, sample, index, last});
  return index;
}

}  // namespace

void check_indices(const IndexPlan& plan, const Tensor& indices) {
  if (indices.size() == 0) return;
  for (int64_t tuple = 0; tuple < plan.tuples.value(); ++tuple) tuple_offset(plan, indices, tuple);
}

int64_t row_of_item(const IndexPlan& plan, const Tensor& indices, int64_t item) {
  int64_t row = tuple_offset(plan, indices, item % plan.tuples.value());
  for (auto axis = plan.positions.rbegin(); axis != plan.positions.rend(); ++axis) {
    row += item % axis->extent.value() * axis->stride.value();
    item /= axis->extent.value();
  }
  return row;
}

void gather_reference(const IndexPlan& plan, const Tensor& data, const Tensor& indices,
                      Tensor& output) {
  if (output.size() == 0) return check_indices(plan, indices);
  const int64_t width = plan.row_elements.value();
  for (int64_t item = 0; item < plan.items.value(); ++item)
    copy_elements(data, row_of_item(plan, indices, item) * width, output, item * width, width);
}

void scatter_reference(const ScatterPlan& plan, const Tensor& indices, const Tensor& updates,
                       Tensor& data) {
  if (updates.size() == 0) return check_indices(plan.rows, indices);
  if (plan.reduction == ScatterReduction::kNone) {
    const int64_t width = plan.rows.row_elements.value();
    for (int64_t item = 0; item < plan.rows.items.value(); ++item)
      copy_elements(updates, item * width, data, row_of_item(plan.rows, indices, item) * width,
                    width);
    return;
  }
  const auto reduce = [&]<typename T>() { reduce_rows<T>(plan, indices, updates, data); };
  if (data.type() == DType::kComplex64) return reduce.operator()<Complex<float>>();
  if (data.type() == DType::kComplex128) return reduce.operator()<Complex<double>>();
  dispatch(NumberAndBoolTypes{} + Types<std::string>{}, data.type(), reduce);
}

void update_cache_reference(const CacheUpdatePlan& plan, const int64_t* write_indices,
                            const Tensor& update, Tensor& cache) {
  if (update.size() == 0 && write_indices == nullptr) return;
  const int64_t lines = plan.lines.value(), width = plan.row_elements.value();
  const int64_t length = plan.length.value(), written = plan.written.value();
  for (int64_t sample = 0; sample < plan.batch.value(); ++sample) {
    const int64_t first =
        write_indices == nullptr ? 0 : first_written_row(plan, write_indices[sample], sample);
    if (update.size() == 0) continue;
    const int64_t before_end = std::min(written, length - first);  // The rest wrap around.
    for (int64_t line = sample * lines; line < (sample + 1) * lines; ++line) {
      const int64_t from = line * written * width, to = line * length * width;
      copy_elements(update, from, cache, to + first * width, before_end * width);
      copy_elements(update, from + before_end * width, cache, to, (written - before_end) * width);
    }
  }
}

}  // namespace winnow
