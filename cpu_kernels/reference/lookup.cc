#include "cpu_kernels/reference/lookup.h"

#include <cmath>
#include <limits>

#include "core/dispatch.h"
#include "core/elements.h"

namespace winnow {
namespace {

template <typename Table, typename Keys>
void add_all(Table& table, const Keys& keys) {
  int64_t position = 0;
  for (const auto& key : keys) table[key] = position++;
}

template <typename Table, typename Keys>
std::vector<int64_t> find_all(const Table& table, const Keys& keys) {
  std::vector<int64_t> positions;
  positions.reserve(keys.size());
  for (const auto& key : keys) {
    const auto entry = table.find(key);
    positions.push_back(entry == table.end() ? kNotFound : entry->second);
  }
  return positions;
}

}  // namespace

KeyIndex::KeyIndex(Tensor keys) : keys_(std::move(keys)) {
  if (keys_.type() == DType::kString) {
    add_all(by_text_, keys_.values<std::string>());
  } else {
    add_all(by_number_, number_codes(keys_));
  }
}

std::vector<int64_t> KeyIndex::find(const Tensor& queries) const {
  if (keys_.type() == DType::kString) return find_all(by_text_, queries.values<std::string>());
  return find_all(by_number_, number_codes(queries));
}

std::vector<int64_t> KeyIndex::number_codes(const Tensor& numbers) const {
  if (!is_floating(keys_.type())) return to_int64s(numbers);
  std::vector<int64_t> codes;
  // Adding 0 turns -0 into +0.
  for (const double real : to_doubles(numbers))
    codes.push_back(
        bits_as<int64_t>(std::isnan(real) ? std::numeric_limits<double>::quiet_NaN() : real + 0.0));
  return codes;
}

void take_or(const Tensor& values, std::span<const int64_t> positions, const Tensor& fallback,
             Tensor& y) {
  for (int64_t i = 0; i < y.size(); ++i) {
    const bool found = positions[i] != kNotFound;
    copy_elements(found ? values : fallback, found ? positions[i] : 0, y, i, 1);
  }
}

}  // namespace winnow
