// A Dim is a piecewise linear function of its count, and so is a sum, minimum or maximum of two.
// Such functions are equal if they agree on both sides of every bend, which is how a result is
// fitted to the form of a Dim and then proved.
#include <algorithm>
#include <limits>
#include <optional>

#include "core/errors.h"
#include "core/function_ref.h"
#include "core/shape.h"

namespace winnow {
namespace {

using Int128 = __int128;
using Counts = std::vector<int64_t>;

bool fits(Int128 value) {
  return value >= std::numeric_limits<int64_t>::min() &&
         value <= std::numeric_limits<int64_t>::max();
}

// Adds the counts around the one at which `scale * count + offset` is zero.
void add_crossing(Counts& counts, Int128 scale, Int128 offset, int64_t capacity) {
  if (scale == 0) return;
  for (const int step : {-1, 0, 1}) {
    const Int128 count = -offset / scale + step;
    if (count >= 0 && count <= capacity) counts.push_back(static_cast<int64_t>(count));
  }
}

// Adds the counts at which the sloping part of `a` meets any part of `b`.
void add_bends(Counts& counts, const Dim& a, const Dim& b) {
  add_crossing(counts, a.scale, Int128{a.offset} - b.low, a.count_capacity);
  add_crossing(counts, a.scale, Int128{a.offset} - b.high, a.count_capacity);
  add_crossing(counts, Int128{a.scale} - b.scale, Int128{a.offset} - b.offset, a.count_capacity);
}

// The counts between which both Dims, and the sign of their difference, are linear.
Counts bends_of(const Dim& a, const Dim& b) {
  Counts counts = {0, std::max(a.count_capacity, b.count_capacity)};
  for (const Dim* first : {&a, &b})
    for (const Dim* second : {&a, &b}) add_bends(counts, *first, *second);
  return counts;
}

bool share_count(const Dim& a, const Dim& b) {
  return a.is_known() || b.is_known() || a.count == b.count;
}

// The Dim that equals `combine(a, b)` at every count.
Dim fit(const Dim& a, const Dim& b, FunctionRef<Int128(Int128, Int128)> combine) {
  if (!share_count(a, b)) throw SizeOnDevice{};
  const auto exact = [&](int64_t count) { return combine(a.at(count), b.at(count)); };
  Dim result = a.is_known() ? b : a;
  Counts counts = bends_of(a, b);

  Int128 low = exact(0), high = low, scale = 0, offset = low;
  for (const int64_t count : counts) {
    low = std::min(low, exact(count));
    high = std::max(high, exact(count));
    const int64_t left = std::min(count, result.count_capacity - 1);
    const Int128 slope = exact(left + 1) - exact(left);
    if (!fits(slope)) throw SizeOnDevice{};
    if (slope * slope <= scale * scale) continue;
    scale = slope;
    offset = exact(left) - slope * left;
  }
  const Int128 reach = scale * result.count_capacity;
  if (!fits(low) || !fits(high) || !fits(offset) || !fits(reach) || !fits(reach + offset))
    throw SizeOnDevice{};
  if (low == high) return static_cast<int64_t>(low);

  result.scale = static_cast<int64_t>(scale);
  result.offset = static_cast<int64_t>(offset);
  result.low = static_cast<int64_t>(low);
  result.high = static_cast<int64_t>(high);
  add_bends(counts, result, result);
  for (const int64_t count : counts)
    if (result.at(count) != exact(count)) throw SizeOnDevice{};
  return result;
}

// The least and the most that a - b can be.
std::pair<Int128, Int128> difference_range(const Dim& a, const Dim& b) {
  if (a.is_known() || b.is_known() || a.count != b.count)
    return {Int128{a.low} - b.high, Int128{a.high} - b.low};
  Int128 least = Int128{a.at(0)} - b.at(0), most = least;
  for (const int64_t count : bends_of(a, b)) {
    const Int128 difference = Int128{a.at(count)} - b.at(count);
    least = std::min(least, difference);
    most = std::max(most, difference);
  }
  return {least, most};
}

}  // namespace

int64_t Dim::value() const {
  if (!is_known()) throw SizeOnDevice{};
  return offset;
}

Dim counted_dim(int32_t slot, int64_t capacity) {
  Dim dim = 0;
  if (capacity == 0) return dim;
  dim.scale = 1;
  dim.high = dim.count_capacity = capacity;
  dim.count = slot;
  return dim;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_known() && b.is_known()) return checked_add(a.offset, b.offset);
  return fit(a, b, [](Int128 x, Int128 y) { return x + y; });
}

Dim operator-(const Dim& a, const Dim& b) {
  if (!a.is_known() || !b.is_known()) return fit(a, b, [](Int128 x, Int128 y) { return x - y; });
  if (!fits(Int128{a.offset} - b.offset))
    throw error<LimitExceeded>("the size {} - {} overflows 64 bits", a.offset, b.offset);
  return a.offset - b.offset;
}

Dim operator-(const Dim& a) { return Dim(0) - a; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_known() && b.is_known()) return checked_mul(a.offset, b.offset);
  // The product stays piecewise linear only if one factor is constant between its bends.
  const auto is_step = [](const Dim& dim) { return Int128{dim.high} - dim.low <= 1; };
  if (!is_step(a) && !is_step(b)) throw SizeOnDevice{};
  return fit(a, b, [](Int128 x, Int128 y) { return x * y; });
}

Dim operator/(const Dim& a, const Dim& b) {
  const int64_t by = b.value();
  if (by == 0) throw invalid("a size is divided by zero");
  if (by == -1) return -a;
  if (a.is_known()) return a.offset / by;
  if (a.low / by == a.high / by) return a.low / by;
  if (a.scale % by != 0 || (a.low < 0 && a.offset % by != 0)) throw SizeOnDevice{};
  return fit(a, b, [](Int128 x, Int128 y) { return x / y; });
}

Dim ceil_div(const Dim& a, int64_t b) {
  if (a.is_known()) return ceil_div(a.offset, b);
  return b >= a.high ? min(a, 1) : (a + (b - 1)) / b;
}

Dim min(const Dim& a, const Dim& b) {
  if (a.high <= b.low) return a;
  if (b.high <= a.low) return b;
  return fit(a, b, [](Int128 x, Int128 y) { return std::min(x, y); });
}

Dim max(const Dim& a, const Dim& b) {
  if (a.high <= b.low) return b;
  if (b.high <= a.low) return a;
  return fit(a, b, [](Int128 x, Int128 y) { return std::max(x, y); });
}

Dim clamp(const Dim& a, const Dim& low, const Dim& high) { return min(max(a, low), high); }

bool provably_equal(const Dim& a, const Dim& b) {
  const auto [least, most] = difference_range(a, b);
  return least == 0 && most == 0;
}

bool operator==(const Dim& a, const Dim& b) {
  const auto [least, most] = difference_range(a, b);
  if (least > 0 || most < 0) return false;
  if (least != most) throw SizeOnDevice{};
  return true;
}

bool operator<(const Dim& a, const Dim& b) {
  const auto [least, most] = difference_range(a, b);
  if (least < 0 && most >= 0) throw SizeOnDevice{};
  return most < 0;
}

std::string format_as(const Dim& dim) {
  return dim.is_known() ? std::to_string(dim.offset) : fmt::format("<={}", dim.high);
}

}  // namespace winnow
