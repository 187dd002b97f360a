// Cuts the result into chunks and gives each to a loop over contiguous operands. An operand that is
// not contiguous over a chunk is first spread into a small buffer, which later chunks reuse.
#include "cpu_kernels/tuned/elementwise.h"

#include <algorithm>
#include <cstring>

#include "core/dispatch.h"
#include "cpu_kernels/reference/elementwise.h"
#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/vector_loops.h"

namespace winnow {
namespace {

constexpr int64_t kBufferBytes = 4096;

// A row at least this long is worth a call of its own.
constexpr int64_t kLongRow = 128;

// How one operand follows the result's axes, innermost first.
class Walk {
 public:
  Walk(const std::vector<BroadcastAxis>& axes, int operand) {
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

  // Whether every row is the same.
  bool is_periodic() const { return axes_.size() == 2 && axes_.back().stride == 0; }

  // Rows come in groups, in which each starts a fixed step after the last.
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

template <typename T>
void fill_with(const T* value, int64_t count, T* to) {
  constexpr int64_t kStep = 32 / sizeof(T);
  T pattern[kStep];
  std::memcpy(pattern, value, sizeof(T));
  std::fill_n(pattern + 1, kStep - 1, pattern[0]);
  for (int64_t at = 0; at < count; at += kStep) std::memcpy(to + at, pattern, sizeof(pattern));
}

// Writes the operand's elements for results [first, first + count), and up to 32 bytes more.
template <typename T>
void spread(const Walk& walk, const T* from, int64_t first, int64_t count, T* to) {
  const int64_t length = walk.row_length();
  int64_t row = first / length, column = first % length;
  while (count > 0) {
    const T* source = from + walk.offset_of_row(row);
    for (int64_t left = walk.group_rows() - row % walk.group_rows(); left > 0 && count > 0;
         --left) {
      const int64_t run = std::min(length - column, count);
      if (walk.repeats_in_row()) {
        fill_with(source, run, to);
      } else {
        std::memcpy(to, source + column, run * sizeof(T));
      }
      source += walk.row_step();
      to += run;
      count -= run;
      column = 0;
      ++row;
    }
  }
}

// One thread's view of one operand.
class Reader {
 public:
  void open(const Walk& walk, const void* data, int element_size) {
    walk_ = &walk;
    data_ = static_cast<const std::byte*>(data);
    size_ = element_size;
  }

  // The operand's elements for results [first, first + count), side by side.
  const void* read(int64_t first, int64_t count) {
    const int64_t length = walk_->row_length();
    const int64_t row = first / length, column = first % length;
    const bool in_one_row = column + count <= length;
    if (in_one_row && !walk_->repeats_in_row())
      return data_ + (walk_->offset_of_row(row) + column) * size_;

    const int64_t key = in_one_row ? walk_->offset_of_row(row) : walk_->is_periodic() ? column : -1;
    if (key < 0 || key != held_key_ || count > held_count_) {
      refill(first, count);
      held_key_ = key;
      held_count_ = count;
    }
    return buffer_;
  }

 private:
  void refill(int64_t first, int64_t count) {
    switch (size_) {
      case 1:
        return refill_as<uint8_t>(first, count);
      case 2:
        return refill_as<uint16_t>(first, count);
      case 4:
        return refill_as<uint32_t>(first, count);
      default:
        return refill_as<uint64_t>(first, count);
    }
  }

  template <typename T>
  void refill_as(int64_t first, int64_t count) {
    spread(*walk_, reinterpret_cast<const T*>(data_), first, count, reinterpret_cast<T*>(buffer_));
  }

  const Walk* walk_ = nullptr;
  const std::byte* data_ = nullptr;
  int size_ = 0;
  int64_t held_key_ = -1;  // Chunks with equal keys have the same elements.
  int64_t held_count_ = 0;
  alignas(64) std::byte buffer_[kBufferBytes + 64];
};

struct Chunking {
  int64_t length;  // The most results for one call of the loop.
  int64_t row;     // No chunk crosses a multiple of this.
};

Chunking choose_chunks(const std::vector<Walk>& walks, int64_t count, int widest) {
  Chunking chunks{count, count};
  for (const Walk& walk : walks) {
    if (walk.repeats_in_row() || walk.row_length() < kLongRow)
      chunks.length = kBufferBytes / widest;
    if (walk.row_length() >= kLongRow) chunks.row = std::min(chunks.row, walk.row_length());
  }
  // With whole rows in each chunk, a periodic operand is spread only once. The rows of different
  // operands nest.
  int64_t period = 1;
  for (const Walk& walk : walks)
    if (walk.row_length() < kLongRow) period = std::max(period, walk.row_length());
  chunks.length -= chunks.length % period;
  return chunks;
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
  ElementLoop loop = vector_loop(plan);
  if (loop == nullptr) loop = scalar_loop(plan);
  if (count == 1) {
    const void* elements[kMaxOperands] = {};
    std::copy(operands.begin(), operands.end(), elements);
    return loop(plan.params, elements, result, 1);
  }
  const std::vector<BroadcastAxis> axes = merged_axes(plan);
  std::vector<Walk> walks;
  for (int k = 0; k < std::ssize(operands); ++k) walks.emplace_back(axes, k);
  const Chunking chunks = choose_chunks(walks, count, widest);

  threads.parallel_for(count, grain_for(widest), [&](int64_t first, int64_t end) {
    Reader readers[kMaxOperands];
    for (std::size_t k = 0; k < walks.size(); ++k)
      readers[k].open(walks[k], operands[k], dtype_size(plan.operands[k].type));
    while (first < end) {
      const int64_t length =
          std::min({chunks.length, chunks.row - first % chunks.row, end - first});
      const void* elements[kMaxOperands] = {};
      for (std::size_t k = 0; k < walks.size(); ++k) elements[k] = readers[k].read(first, length);
      loop(plan.params, elements, static_cast<std::byte*>(result) + first * result_size, length);
      first += length;
    }
  });
}

}  // namespace winnow
