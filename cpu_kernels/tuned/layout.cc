#include "cpu_kernels/tuned/layout.h"

#include <algorithm>
#include <cstring>

#include "core/elements.h"
#include "cpu_kernels/tuned/copy_block.h"
#include "cpu_kernels/tuned/grain.h"

namespace winnow {
namespace {

// A block's source and destination fit in the first-level cache together.
constexpr int64_t kBlockBytes = 16 << 10;

// How much of a column a transposing block takes, so that it uses whole cache lines.
constexpr int64_t kTransposedColumnBytes = 256;

const std::byte* bytes_of(const Tensor& x) { return static_cast<const std::byte*>(x.data()); }
std::byte* mutable_bytes_of(Tensor& y) { return static_cast<std::byte*>(y.mutable_data()); }

// A copy as blocks of two axes, and the axes that step from block to block. The last two of
// `steps` go along the rows and columns of `whole`.
struct BlockedCopy {
  CopyBlock whole;
  int64_t block_rows;
  int64_t block_columns;
  std::vector<CopyAxis> steps;
};

CopyAxis take_axis(std::vector<CopyAxis>& axes, std::vector<CopyAxis>::iterator axis) {
  const CopyAxis taken = *axis;
  axes.erase(axis);
  return taken;
}

CopyAxis take_last(std::vector<CopyAxis>& axes) {
  return axes.empty() ? CopyAxis{} : take_axis(axes, axes.end() - 1);
}

// Takes the item and the two axes of a block out of `axes`, which count bytes.
CopyBlock choose_block_axes(std::vector<CopyAxis>& axes) {
  const bool has_runs = axes.back().from_stride == 1 && axes.back().extent <= kBlockBytes;
  CopyBlock block{.item_bytes = has_runs ? take_last(axes).extent : 1};
  block.columns = take_last(axes);
  const auto dense = std::find_if(axes.begin(), axes.end(), [&](const CopyAxis& axis) {
    return axis.from_stride == block.item_bytes;
  });
  const bool transposes = dense != axes.end() && block.columns.from_stride != 1 &&
                          block.columns.from_stride != 0 &&
                          block.item_bytes < kTransposedColumnBytes;
  block.rows = transposes ? take_axis(axes, dense) : take_last(axes);
  return block;
}

CopyAxis in_steps_of(const CopyAxis& axis, int64_t step) {
  return {ceil_div(axis.extent, step), axis.from_stride * step, axis.to_stride * step};
}

BlockedCopy split_into_blocks(const StridedView& bytes) {
  const Extents extents = to_extents(bytes.extents);
  const Extents to_strides = strides_of(extents);
  std::vector<CopyAxis> axes;
  for (int axis = 0; axis < bytes.rank(); ++axis)
    axes.push_back({extents[axis], bytes.strides[axis].value(), to_strides[axis]});

  const CopyBlock whole = choose_block_axes(axes);
  const int64_t items = kBlockBytes / whole.item_bytes;
  const int64_t least_rows =
      whole.transposes()
          ? std::min(whole.rows.extent, ceil_div(kTransposedColumnBytes, whole.item_bytes))
          : 1;
  const int64_t columns = std::min(whole.columns.extent, items / least_rows);
  const int64_t rows = std::min(whole.rows.extent, items / columns);
  axes.push_back(in_steps_of(whole.rows, rows));
  axes.push_back(in_steps_of(whole.columns, columns));
  return {whole, rows, columns, std::move(axes)};
}

// The index of the `flat`th position in row-major order.
Extents index_of(int64_t flat, const Extents& extents) {
  Extents index(extents.size());
  for (std::size_t axis = extents.size(); axis-- > 0; flat /= extents[axis])
    index[axis] = flat % extents[axis];
  return index;
}

void copy_block_at(const BlockedCopy& copy, const Extents& index, const std::byte* from,
                   std::byte* to) {
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    from += index[axis] * copy.steps[axis].from_stride;
    to += index[axis] * copy.steps[axis].to_stride;
  }
  CopyBlock block = copy.whole;
  block.rows.extent =
      std::min(copy.block_rows, block.rows.extent - index[index.size() - 2] * copy.block_rows);
  block.columns.extent =
      std::min(copy.block_columns, block.columns.extent - index.back() * copy.block_columns);
  // A run longer than a block was cut into columns of one byte; a block's share is one item.
  if (block.columns.from_stride == 1 && block.item_bytes == 1)
    block = {.rows = block.rows, .item_bytes = block.columns.extent};
  copy_block(block, from, to);
}

// Writes `count` copies of the element at `value`.
void repeat(const std::byte* value, int64_t size, int64_t count, std::byte* to) {
  if (count > 0) copy_block({.columns = {count, 0, size}, .item_bytes = size}, value, to);
}

// A PadPlan's sizes as plain integers, and its rows.
class PaddedRows {
 public:
  PaddedRows(const PadPlan& plan, const Tensor& x, const Tensor& constant)
      : mode_(plan.mode),
        kept_(to_extents(plan.kept.extents)),
        strides_(to_extents(plan.kept.strides)),
        before_(to_extents(plan.before)),
        offset_(plan.kept.offset.value()),
        length_(plan.extents.back().value()),
        size_(dtype_size(x.type())),
        x_(bytes_of(x)),
        constant_(bytes_of(constant)) {}

  // Writes the row at `index`, which covers every axis but the last.
  void write(const Extents& index, std::byte* to) const {
    int64_t at = offset_;
    bool inside = kept_.back() > 0;
    for (std::size_t axis = 0; inside && axis < index.size(); ++axis) {
      const int64_t source = pad_source(mode_, index[axis] - before_[axis], kept_[axis]);
      inside = source >= 0;
      at += source * strides_[axis];
    }
    if (!inside) return repeat(constant_, size_, length_, to);
    const std::byte* const row = x_ + at * size_;
    write_margin(row, 0, before_.back(), to);
    std::memcpy(to + before_.back() * size_, row, kept_.back() * size_);
    write_margin(row, before_.back() + kept_.back(), length_, to);
  }

 private:
  void write_margin(const std::byte* row, int64_t begin, int64_t end, std::byte* to) const {
    if (mode_ == PadMode::kConstant)
      return repeat(constant_, size_, end - begin, to + begin * size_);
    for (int64_t column = begin; column < end; ++column) {
      const int64_t source = pad_source(mode_, column - before_.back(), kept_.back());
      std::memcpy(to + column * size_, row + source * size_, size_);
    }
  }

  PadMode mode_;
  Extents kept_;
  Extents strides_;
  Extents before_;
  int64_t offset_;
  int64_t length_;
  int64_t size_;
  const std::byte* x_;
  const std::byte* constant_;
};

}  // namespace

void strided_copy_tuned(const StridedView& view, const Tensor& x, Tensor& y, ThreadPool& threads) {
  if (y.size() == 0) return;
  const StridedView bytes = in_bytes(view, dtype_size(x.type()));
  const BlockedCopy copy = split_into_blocks(bytes);
  const std::byte* const from = bytes_of(x) + bytes.offset.value();
  std::byte* const to = mutable_bytes_of(y);
  Extents counts;
  for (const CopyAxis& step : copy.steps) counts.push_back(step.extent);
  const int64_t blocks = element_count(counts);
  threads.parallel_for(blocks, grain_for(2 * y.bytes() / blocks), [&](int64_t begin, int64_t end) {
    Extents index = index_of(begin, counts);
    for (int64_t block = begin; block < end; ++block, advance(index, counts))
      copy_block_at(copy, index, from, to);
  });
}

void concat_tuned(const ConcatPlan& plan, std::span<const Tensor> inputs, Tensor& y,
                  ThreadPool& threads) {
  if (y.size() == 0) return;
  const int64_t outer = plan.outer.value();
  const int64_t pitch = y.bytes() / outer;
  // A task is several short rows, or a piece of a long one.
  const int64_t task_rows = std::max<int64_t>(1, kBlockBytes / pitch);
  const int64_t pieces = ceil_div(pitch, kBlockBytes);
  const auto copy_task = [&](int64_t task) {
    const int64_t row = task / pieces * task_rows;
    const int64_t begin = task % pieces * kBlockBytes;
    int64_t column = 0;
    for (const Tensor& x : inputs) {
      const int64_t width = x.bytes() / outer;
      const int64_t first = std::max(begin, column);
      const int64_t last = std::min(begin + kBlockBytes, column + width);
      if (first < last)
        copy_block({{std::min(task_rows, outer - row), width, pitch}, {}, last - first},
                   bytes_of(x) + row * width + first - column,
                   mutable_bytes_of(y) + row * pitch + first);
      column += width;
    }
  };
  threads.parallel_for(ceil_div(outer, task_rows) * pieces, grain_for(2 * kBlockBytes),
                       [&](int64_t begin, int64_t end) {
                         for (int64_t task = begin; task < end; ++task) copy_task(task);
                       });
}

void pad_tuned(const PadPlan& plan, const Tensor& x, const Tensor& constant, Tensor& y,
               ThreadPool& threads) {
  if (y.size() == 0) return;
  const PaddedRows rows(plan, x, constant);
  Extents outer = to_extents(plan.extents);
  outer.pop_back();
  const int64_t count = element_count(outer);
  const int64_t pitch = y.bytes() / count;
  threads.parallel_for(count, grain_for(2 * pitch), [&](int64_t begin, int64_t end) {
    Extents index = index_of(begin, outer);
    for (int64_t row = begin; row < end; ++row, advance(index, outer))
      rows.write(index, mutable_bytes_of(y) + row * pitch);
  });
}

}  // namespace winnow
