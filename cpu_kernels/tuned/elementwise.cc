// Cuts the result into chunks and gives each to a loop over contiguous operands. An operand that is
// not contiguous over a chunk is first spread into a small buffer, which later chunks reuse.
#include "cpu_kernels/tuned/elementwise.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/dispatch.h"
#include "cpu_kernels/reference/elementwise.h"
#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/repeat.h"
#include "cpu_kernels/tuned/vector_loops.h"

namespace winnow {
namespace {

constexpr int64_t kBufferBytes = 4096;

// A row at least this long is worth a call of its own.
constexpr int64_t kLongRow = 128;

// A row that repeats is tiled, where the buffer holds this many of it.
constexpr int64_t kMinTiledRows = 4;

// How one operand follows the result's axes, innermost first.
class Walk {
 public:
  Walk(const std::vector<BroadcastAxis>& axes, int operand) {
    axes_.reserve(axes.size());
    int64_t stride = 1;
    for (const BroadcastAxis& axis : axes) {
      const int64_t length = axis.length.value();
      const bool moves = axis.moves(operand);
      if (!axes_.empty() && (axes_.back().stride != 0) == moves) {
        axes_.back().length *= length;
      } else {
        axes_.push_back({length, moves ? stride : 0});
      }
      if (moves) stride *= length;
    }
  }

  // A row is a run of the result over which the operand is contiguous, or one element.
  int64_t row_length() const { return axes_.front().length; }
  bool repeats_in_row() const { return axes_.front().stride == 0; }
  bool is_one_row() const { return axes_.size() == 1; }

  // Rows come in groups, in which each starts a fixed step after the last. Contiguous rows are all
  // the same within a group.
  int64_t group_rows() const { return is_one_row() ? 1 : axes_[1].length; }
  int64_t row_step() const { return is_one_row() ? 0 : axes_[1].stride; }

  int64_t offset_of_row(int64_t row) const {
    int64_t offset = 0;
    for (std::size_t k = 1; k + 1 < axes_.size(); ++k) {
      offset += row % axes_[k].length * axes_[k].stride;
      row /= axes_[k].length;
    }
    return offset + row * axes_.back().stride;
  }

 private:
  struct Axis {
    int64_t length;
    int64_t stride;
  };
  std::vector<Axis> axes_;
};

// A place in a Walk. Moving it to the next row divides nothing, except at the end of a group.
struct Cursor {
  const Walk* walk;
  int64_t row;
  int64_t column;
  int64_t row_offset;
  int64_t rows_left;  // In the group, this one included.

  static Cursor at(const Walk& walk, int64_t row, int64_t column) {
    return {&walk, row, column, walk.offset_of_row(row),
            walk.group_rows() - row % walk.group_rows()};
  }

  // No further than the start of the next group.
  void next_rows(int64_t rows) {
    row += rows;
    column = 0;
    row_offset += rows * walk->row_step();
    rows_left -= rows;
    if (rows_left == 0) *this = at(*walk, row, 0);
  }

  void advance(int64_t count) {
    const int64_t length = walk->row_length();
    column += count;
    if (column == length) return next_rows(1);
    if (column > length) *this = at(*walk, row + column / length, column % length);
  }
};

// Writes the operand's elements for the next `count` results, and up to kRepeatOverrunBytes more.
void spread(Cursor cursor, const std::byte* from, int size, int64_t count, std::byte* to) {
  const Walk& walk = *cursor.walk;
  const int64_t length = walk.row_length();
  while (count > 0) {
    const std::byte* source = from + cursor.row_offset * size;
    const int64_t run = std::min(length - cursor.column, count);
    // Whole rows that repeat one element take consecutive elements, to the end of their group.
    const int64_t rows =
        walk.repeats_in_row() && run == length ? std::min(cursor.rows_left, count / length) : 1;
    if (walk.repeats_in_row()) {
      repeat_each(source, size, rows, run, to);
    } else {
      std::memcpy(to, source + cursor.column * size, run * size);
    }
    to += rows * run * size;
    count -= rows * run;
    cursor.next_rows(rows);
  }
}

// One thread's view of one operand.
class Reader {
 public:
  void open(const Walk& walk, const void* data, int element_size, int64_t first) {
    cursor_ = Cursor::at(walk, first / walk.row_length(), first % walk.row_length());
    data_ = static_cast<const std::byte*>(data);
    size_ = element_size;
  }

  // The operand's elements for the next `count` results, side by side.
  const void* read(int64_t count) {
    const void* elements = find(count);
    cursor_.advance(count);
    return elements;
  }

  // For results within one uniform row: kMostLanes copies of its element.
  const void* read_uniform(int64_t count) {
    if (cursor_.row_offset != held_key_) {
      held_key_ = cursor_.row_offset;
      repeat_each(data_ + held_key_ * size_, size_, 1, kMostLanes, buffer_);
    }
    cursor_.advance(count);
    return buffer_;
  }

 private:
  const void* find(int64_t count) {
    const Walk& walk = *cursor_.walk;
    const bool in_one_row = cursor_.column + count <= walk.row_length();
    if (in_one_row && !walk.repeats_in_row())
      return data_ + (cursor_.row_offset + cursor_.column) * size_;

    const bool in_one_group = cursor_.column + count <= cursor_.rows_left * walk.row_length();
    const int64_t key = in_one_row ? cursor_.row_offset
                        : in_one_group && !walk.repeats_in_row()
                            ? cursor_.row_offset + cursor_.column
                            : -1;
    if (key < 0 || key != held_key_ || count > held_count_) {
      spread(cursor_, data_, size_, count, buffer_);
      held_key_ = key;
      held_count_ = count;
    }
    return buffer_;
  }

  Cursor cursor_{};
  const std::byte* data_ = nullptr;
  int size_ = 0;
  int64_t held_key_ = -1;  // Chunks with equal keys have the same elements.
  int64_t held_count_ = 0;
  alignas(64) std::byte buffer_[kBufferBytes + kRepeatOverrunBytes];
};

struct Chunking {
  int64_t length;        // The most results for one call of the loop.
  int64_t row;           // No chunk crosses a multiple of this.
  unsigned uniform = 0;  // As a VectorLoop takes it.
};

Chunking choose_chunks(const std::vector<Walk>& walks, int64_t count, int widest,
                       bool takes_uniform) {
  const int64_t buffered = kBufferBytes / widest;
  Chunking chunks{count, count};
  int64_t period = 1;
  for (std::size_t k = 0; k < walks.size(); ++k) {
    const Walk& walk = walks[k];
    const int64_t row = walk.row_length(), group = row * walk.group_rows();
    if (!walk.repeats_in_row() && kMinTiledRows * row <= buffered && group >= 2 * buffered) {
      // Copies of the row fill the buffer once, and serve its whole group.
      chunks.row = std::min(chunks.row, group);
    } else if (row >= kLongRow) {
      chunks.row = std::min(chunks.row, row);
      if (takes_uniform && walk.repeats_in_row()) {
        chunks.uniform |= 1U << k;
      } else if (walk.repeats_in_row()) {
        chunks.length = buffered;
      }
      continue;
    }
    chunks.length = buffered;
    period = std::max(period, row);
  }
  // With whole rows in each chunk, equal rows are spread only once. The rows of different operands
  // nest.
  chunks.length -= chunks.length % period;
  return chunks;
}

// Masks often compare a column of 64-bit positions or labels with a row of them. Where those fit 16
// bits, a vector holds four times as many. False where they do not, or are too many to be worth it.
bool compare_narrowed(const ElementwisePlan& plan, std::span<const void* const> operands,
                      void* result, ThreadPool& threads) {
  constexpr int64_t kMinResultsPerElement = 16;
  if (plan.op < ScalarOp::kEqual || plan.op > ScalarOp::kLessOrEqual) return false;
  for (const ElementwiseOperand& x : plan.operands)
    if (x.type != DType::kInt64 || capacity(x.shape) > capacity(plan.shape) / kMinResultsPerElement)
      return false;
  ElementwisePlan narrow_plan = plan;
  std::array<std::vector<int16_t>, 2> narrow;
  for (std::size_t k = 0; k < narrow.size(); ++k) {
    const std::span wide(static_cast<const int64_t*>(operands[k]),
                         capacity(plan.operands[k].shape));
    narrow[k].assign(wide.begin(), wide.end());
    if (!std::ranges::equal(wide, narrow[k])) return false;
    narrow_plan.operands[k].type = DType::kInt16;
  }
  elementwise_tuned(narrow_plan, std::array<const void*, 2>{narrow[0].data(), narrow[1].data()},
                    result, threads);
  return true;
}

}  // namespace

void elementwise_tuned(const ElementwisePlan& plan, std::span<const void* const> operands,
                       void* result, ThreadPool& threads) {
  const int result_size = dtype_size(plan.type);
  int widest = result_size;
  for (const ElementwiseOperand& operand : plan.operands)
    widest = std::max(widest, dtype_size(operand.type));
  const int64_t count = capacity(plan.shape);
  if (widest > sizeof(uint64_t) || count == 0) return elementwise_reference(plan, operands, result);

  check_divisors(plan, operands.back());
  if (compare_narrowed(plan, operands, result, threads)) return;
  const VectorLoop in_vectors = vector_loop(plan);
  const ElementLoop one_by_one = in_vectors == nullptr ? scalar_loop(plan) : nullptr;
  const auto loop = [&](const void* const* elements, void* to, int64_t length, unsigned uniform) {
    if (in_vectors != nullptr) return in_vectors(plan.params, elements, to, length, uniform);
    one_by_one(plan.params, elements, to, length);
  };
  const auto is_whole = [&](const ElementwiseOperand& x) { return capacity(x.shape) == count; };
  if (count <= grain_for(widest) && std::ranges::all_of(plan.operands, is_whole)) {
    const void* elements[kMaxOperands] = {};
    std::copy(operands.begin(), operands.end(), elements);
    return loop(elements, result, count, 0);
  }
  const std::vector<BroadcastAxis> axes = merged_axes(plan);
  std::vector<Walk> walks;
  walks.reserve(operands.size());
  for (int k = 0; k < std::ssize(operands); ++k) walks.emplace_back(axes, k);
  const Chunking chunks = choose_chunks(walks, count, widest, in_vectors != nullptr);

  threads.parallel_for(count, grain_for(widest), [&](int64_t first, int64_t end) {
    Reader readers[kMaxOperands];
    for (std::size_t k = 0; k < walks.size(); ++k)
      readers[k].open(walks[k], operands[k], dtype_size(plan.operands[k].type), first);
    for (int64_t row_end = first - first % chunks.row; first < end;) {
      if (first >= row_end) row_end += chunks.row;
      const int64_t length = std::min({chunks.length, row_end - first, end - first});
      const void* elements[kMaxOperands] = {};
      for (std::size_t k = 0; k < walks.size(); ++k)
        elements[k] =
            chunks.uniform >> k & 1 ? readers[k].read_uniform(length) : readers[k].read(length);
      loop(elements, static_cast<std::byte*>(result) + first * result_size, length, chunks.uniform);
      first += length;
    }
  });
}

}  // namespace winnow
