#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

namespace gpusim {

struct Range {
  uint64_t begin;
  uint64_t end;
};

// A flag for each byte of a buffer. A large set takes memory only where it is used.
class ByteSet {
 public:
  explicit ByteSet(uint64_t bytes)
      : words_(static_cast<uint64_t*>(std::calloc(bytes / kWordBits + 1, sizeof(uint64_t)))) {}

  static uint64_t ones(unsigned count) { return ~uint64_t{0} >> (kWordBits - count); }

  // The flags of an access that is aligned to its size, and so lies within a word.
  uint64_t flags(uint64_t offset, unsigned bytes) const {
    return words_[offset / kWordBits] >> offset % kWordBits & ones(bytes);
  }
  void set_flags(uint64_t offset, unsigned bytes, uint64_t flags) {
    uint64_t& word = words_[offset / kWordBits];
    word = (word & ~(ones(bytes) << offset % kWordBits)) | flags << offset % kWordBits;
  }

  void assign(Range range, bool value) {
    while (range.begin < range.end) {
      if (const uint64_t whole = (range.end - range.begin) / kWordBits;
          whole > kShortRunWords && range.begin % kWordBits == 0) {
        std::fill_n(&words_[range.begin / kWordBits], whole, value ? ~uint64_t{0} : 0);
        range.begin += whole * kWordBits;
        continue;
      }
      const unsigned bytes = std::min(range.end - range.begin, kWordBits - range.begin % kWordBits);
      set_flags(range.begin, bytes, value ? ones(bytes) : 0);
      range.begin += bytes;
    }
  }

  // The first offset in the range whose flag is `value`, or the range's end.
  uint64_t find(Range range, bool value) const {
    for (uint64_t at = range.begin; at < range.end; at = (at / kWordBits + 1) * kWordBits) {
      const uint64_t word = words_[at / kWordBits];
      const uint64_t matches = (value ? word : ~word) >> at % kWordBits;
      if (matches != 0) return std::min(range.end, at + std::countr_zero(matches));
    }
    return range.end;
  }

  // The runs of set flags within the range, in order.
  std::vector<Range> runs(Range range) const {
    std::vector<Range> found;
    while ((range.begin = find(range, true)) < range.end) {
      found.push_back({range.begin, find(range, false)});
      range.begin = found.back().end;
    }
    return found;
  }

 private:
  static constexpr uint64_t kWordBits = 64;
  static constexpr uint64_t kShortRunWords = 8;
  struct Free {
    void operator()(uint64_t* words) const { std::free(words); }
  };
  std::unique_ptr<uint64_t[], Free> words_;
};

}  // namespace gpusim
