// Tables from keys to positions, for the encoders and vectorizers.
#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/portable.h"
#include "winnow/tensor.h"

namespace winnow {

inline constexpr int64_t kNotFound = -1;

// Keys are strings, integers or reals. Of equal keys the last counts; every NaN equals every other.
class KeyIndex {
 public:
  explicit KeyIndex(Tensor keys);

  int64_t size() const { return keys_.size(); }

  // The position of each element among the keys, or kNotFound. Against integer keys, reals are
  // truncated. Throws if only one side holds strings.
  std::vector<int64_t> find(const Tensor& queries) const;

 private:
  std::vector<int64_t> number_codes(const Tensor& numbers) const;

  Tensor keys_;
  std::unordered_map<std::string_view, int64_t> by_text_;
  std::unordered_map<int64_t, int64_t> by_number_;
};

// y[i] = values[positions[i]], or the one element of `fallback` where that is kNotFound.
void take_or(const Tensor& values, std::span<const int64_t> positions, const Tensor& fallback,
             Tensor& y);

}  // namespace winnow
