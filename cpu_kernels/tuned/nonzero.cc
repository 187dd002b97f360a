// NonZero reads its input once, into a bit for each element, and then walks the bits that are set.
#include "cpu_kernels/tuned/nonzero.h"

#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <numeric>

#include "core/portable.h"
#include "cpu_kernels/reference/compact.h"
#include "cpu_kernels/tuned/grain.h"

namespace winnow {
namespace {

constexpr int64_t kWordBits = 64;
constexpr int64_t kWordsPerPart = 256;

using MarkWord = uint64_t (*)(const std::byte* elements);

// Bit i tells whether element i has a bit set, other than a float's sign.
template <typename Bits, bool kIsFloat>
uint64_t mark_word(const std::byte* elements) {
  constexpr Bits kMagnitude = std::numeric_limits<Bits>::max() >> (kIsFloat ? 1 : 0);
  std::array<uint8_t, kWordBits> marks;
  for (int i = 0; i < kWordBits; ++i) {
    Bits bits;
    std::memcpy(&bits, elements + i * sizeof bits, sizeof bits);
    marks[i] = (bits & kMagnitude) != 0;
  }
  // The product brings the low bits of eight bytes together in its top byte.
  constexpr uint64_t kGather = 0x0102040810204080;
  uint64_t word = 0;
  for (int i = 0; i < kWordBits; i += 8) {
    uint64_t eight = 0;
    std::memcpy(&eight, &marks[i], sizeof eight);
    word |= (eight * kGather) >> 56 << i;
  }
  return word;
}

MarkWord marker_for(DType type) {
  using enum DType;
  switch (type) {
    case kBool:
    case kInt8:
    case kUint8:
      return mark_word<uint8_t, false>;
    case kFloat16:
    case kBFloat16:
      return mark_word<uint16_t, true>;
    case kInt32:
      return mark_word<uint32_t, false>;
    case kFloat32:
      return mark_word<uint32_t, true>;
    case kInt64:
      return mark_word<uint64_t, false>;
    case kFloat64:
      return mark_word<uint64_t, true>;
    default:
      return nullptr;
  }
}

// Marks the words from `begin` to `end`, and counts their bits.
int64_t mark_words(const Tensor& x, MarkWord mark, int64_t begin, int64_t end, uint64_t* words) {
  const int64_t word_bytes = kWordBits * dtype_size(x.type()), bytes = x.bytes();
  int64_t count = 0;
  for (int64_t word = begin; word < end; ++word) {
    const std::byte* elements = static_cast<const std::byte*>(x.data()) + word * word_bytes;
    if (const int64_t left = bytes - word * word_bytes; left >= word_bytes) {
      words[word] = mark(elements);
    } else {
      std::array<std::byte, kWordBits * sizeof(uint64_t)> padded{};
      std::memcpy(padded.data(), elements, left);
      words[word] = mark(padded.data());
    }
    count += std::popcount(words[word]);
  }
  return count;
}

// Turns the rising flat positions in columns `begin` to `end` of the last row into coordinates.
// They are split once for each line of the input that has any.
void split_positions(const Extents& extents, int64_t count, int64_t begin, int64_t end,
                     int64_t* indices) {
  const int last = static_cast<int>(extents.size()) - 1;
  const int64_t length = extents[last];
  int64_t* positions = indices + last * count;
  while (begin < end) {
    int64_t line = positions[begin] / length, next = begin;
    for (const int64_t start = line * length; next < end && positions[next] < start + length;)
      positions[next++] -= start;
    for (int axis = last - 1; axis > 0; line /= extents[axis--])
      std::fill_n(indices + axis * count + begin, next - begin, line % extents[axis]);
    std::fill(indices + begin, indices + next, line);
    begin = next;
  }
}

}  // namespace

Tensor nonzero_tuned(const Tensor& x, CpuContext& context) {
  const MarkWord mark = marker_for(x.type());
  if (mark == nullptr || x.rank() == 0) return nonzero_reference(x, context);
  const int64_t word_count = ceil_div(x.size(), kWordBits);
  const int64_t parts = ceil_div(word_count, kWordsPerPart);
  const auto for_each_part = [&](FunctionRef<void(int64_t, int64_t, int64_t)> work) {
    const int64_t grain = grain_for(kWordsPerPart * kWordBits * dtype_size(x.type()));
    context.threads().parallel_for(parts, grain, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part)
        work(part, part * kWordsPerPart, std::min(word_count, (part + 1) * kWordsPerPart));
    });
  };

  // Mark the elements, and find where each part's results start.
  Scratch<uint64_t> words(context, word_count);
  Scratch<int64_t> starts(context, parts + 1);
  starts[0] = 0;
  for_each_part([&](int64_t part, int64_t begin, int64_t end) {
    starts[part + 1] = mark_words(x, mark, begin, end, words.data());
  });
  std::partial_sum(starts.data(), starts.data() + parts + 1, starts.data());

  // List the flat positions in the result's last row, and split them into the other rows.
  const int64_t count = starts[parts];
  Tensor result = context.allocate(DType::kInt64, {x.rank(), count});
  int64_t* indices = result.mutable_values<int64_t>().data();
  for_each_part([&](int64_t part, int64_t begin, int64_t end) {
    int64_t* next = indices + (x.rank() - 1) * count + starts[part];
    for (int64_t word = begin; word < end; ++word)
      for (uint64_t bits = words[word]; bits != 0; bits &= bits - 1)
        *next++ = word * kWordBits + std::countr_zero(bits);
    if (x.rank() > 1) split_positions(x.extents(), count, starts[part], starts[part + 1], indices);
  });
  return result;
}

}  // namespace winnow
