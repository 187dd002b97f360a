// Ops that move elements.
#include <algorithm>
#include <limits>
#include <numeric>

#include "backend/ops/layout.h"
#include "backend/ops/rows/row_call.h"
#include "backend/ops/rows/rules.h"

namespace winnow::rows {
namespace {

std::vector<int> listed_axes(const RowCall& call, int input, int64_t count, int64_t rank) {
  Extents leading(count);
  std::iota(leading.begin(), leading.end(), 0);
  return distinct_axes(call.has_input(input) ? call.integers(input) : leading, rank);
}

// For sizes that place a cut or a margin.
Lengths sizes_without_rows(RowCall& call, int input) {
  Lengths sizes = call.sizes(input);
  for (const Length& size : sizes) expect_no_rows(Axis{size});
  return sizes;
}

// Every axis but `axis`, which in neither may have rows.
Axes paired_but(int axis, Axes a, const Axes& b) {
  if (a.size() != b.size()) throw invalid("its inputs differ in rank");
  for (int i = 0; i < std::ssize(a); ++i)
    if (i != axis) a[i] = paired(a[i], b[i]);
  expect_no_rows(Axes{a[axis], b[axis]});
  return a;
}

int64_t slice_length(int64_t length, int64_t start, int64_t end, int64_t step) {
  const auto place = [&](int64_t bound, int64_t least) {
    return std::clamp(bound < 0 ? bound + length : bound, least, length - (step < 0 ? 1 : 0));
  };
  const int64_t distance =
      step > 0 ? place(end, 0) - place(start, 0) : place(start, 0) - place(end, -1);
  return distance <= 0 ? 0 : 1 + (distance - 1) / std::abs(std::max(step, -length));
}

// Whether each row's indices stay within its own part of `axis`.
bool stays_in_row(const Positions& indices, const Axis& axis) {
  const Length &width = indices.per_row, &below = indices.below;
  const bool fits = below == 1 || below == width ||
                    (below.is_known() && width.is_known() && below.factor <= width.factor);
  return fits && width != 0 && axis == Axis{Length::of_symbol(Length::kBatch) * width};
}

}  // namespace

void reshape(RowCall& call) {
  const Axes x = call.axes(0);
  const Axis whole = merged(x);

  // The lengths. One that is only some integer may turn out to be 0 or -1.
  Axes y;
  std::optional<std::size_t> inferred;
  for (const Length& length : call.sizes(1)) {
    if (length == -1) inferred = y.size();
    const bool copies = length == 0 && !call.node().flag("allowzero");
    y.push_back(length == -1 ? Axis{}
                : copies     ? Axis{x.at(y.size()).length}
                             : call.axis_of_length(length));
  }
  if (inferred) {
    const Length rest = merged(y).length;
    const std::optional<Length> exact = divide(whole.length, rest);
    y[*inferred] = {exact ? *exact : call.some_length()};
  }
  if (has_rows(y) != whole.has_rows()) throw invalid("its shape does not keep the rows whole");

  // As much must lie outside the batch's axis as did before.
  if (const auto at = std::ranges::find_if(y, &Axis::has_rows); at != y.end()) {
    const std::optional<Length> outer = divide(whole.outer, merged({y.begin(), at}).length);
    if (!outer || !divide(at->length, *outer))
      throw invalid("its shape does not keep the rows whole");
    at->outer = *outer;
  }
  call.set_output(0, y);
}

void flatten(RowCall& call) {
  const Axes x = call.axes(0);
  const int64_t given = call.node().integer("axis"), rank = std::ssize(x);
  const int64_t axis = given == rank ? rank : normalize_axis(given, rank);
  call.set_output(0, {merged(std::span(x).first(axis)), merged(std::span(x).subspan(axis))});
}

void squeeze(RowCall& call) {
  Axes x = call.axes(0);
  std::vector<int> axes = listed_axes(call, 1, 0, std::ssize(x));
  if (axes.empty()) {
    if (!merged(x).length.is_known()) throw invalid("it drops any free axis that has length 1");
    std::erase(x, Axis{});
  }
  std::ranges::sort(axes, std::greater());
  for (const int axis : axes) {
    expect_no_rows(x[axis]);
    x.erase(x.begin() + axis);
  }
  call.set_output(0, x);
}

void unsqueeze(RowCall& call) {
  Axes x = call.axes(0);
  const Extents given = call.integers(1);
  std::vector<int> axes = distinct_axes(given, std::ssize(x) + std::ssize(given));
  std::ranges::sort(axes);
  for (const int axis : axes) x.insert(x.begin() + axis, Axis{});
  call.set_output(0, x);
}

void transpose(RowCall& call) {
  const Axes x = call.axes(0);
  Axes y;
  for (const int axis : distinct_axes(call.node().integers("perm"), std::ssize(x)))
    y.push_back(x[axis]);
  call.set_output(0, y.empty() ? Axes(x.rbegin(), x.rend()) : y);
}

void expand(RowCall& call) {
  const Axes x = call.axes(0);
  Axes target;
  for (const Length& length : call.sizes(1)) target.push_back(call.axis_of_length(length));
  // A target says nothing of the order within an axis.
  for (std::size_t back = 1; back <= std::min(x.size(), target.size()); ++back)
    if (Axis& axis = target[target.size() - back]; axis.length == x[x.size() - back].length)
      axis = x[x.size() - back];
  call.set_output(0, call.broadcast(x, target));
}

void tile(RowCall& call) {
  Axes x = call.axes(0);
  const Lengths repeats = call.sizes(1);
  for (std::size_t i = 0; i < x.size(); ++i)
    x[i] = merged(Axes{call.axis_of_length(repeats.at(i)), x[i]});
  call.set_output(0, x);
}

void concat(RowCall& call) {
  Axes y = call.numbers_rows(0) ? call.axes_alone(0) : call.axes(0);
  const int axis = normalize_axis(call.node().integer("axis", 1), std::ssize(y));
  expect_no_rows(y[axis]);
  if (call.numbers_rows(0) && (axis + 1 != std::ssize(y) || y[axis].length != 1))
    throw invalid("it computes with the rows' numbers");
  for (int i = 1; i < call.input_count(); ++i) {
    const Axes piece = call.axes(i);
    y = paired_but(axis, y, piece);
    const Length &before = y[axis].length, &added = piece[axis].length;
    y[axis] = {before.is_known() && added.is_known() ? checked_add(before.factor, added.factor)
                                                     : call.some_length()};
  }
  if (!call.numbers_rows(0)) return call.set_output(0, y);
  Positions tuples = call.positions(0).value();
  tuples.start_tuples = true;
  call.set_positions(y, tuples);
}

void split(RowCall& call) {
  Axes x = call.axes(0);
  Axis& cut = x[normalize_axis(call.node().integer("axis", 0), std::ssize(x))];
  expect_no_rows(cut);
  const Lengths given = call.has_input(1) ? sizes_without_rows(call, 1) : Lengths{};
  const std::optional<Length> even = divide(cut.length, call.output_count());
  for (int i = 0; i < call.output_count(); ++i) {
    cut =
        !given.empty() ? call.axis_of_length(given.at(i)) : Axis{even ? *even : call.some_length()};
    call.set_output(i, x);
  }
}

void slice(RowCall& call) {
  constexpr int64_t kToTheEnd = std::numeric_limits<int32_t>::max();  // Or anything larger.
  Axes x = call.axes(0);
  const Lengths starts = sizes_without_rows(call, 1), ends = call.sizes(2);
  const std::vector<int> axes = listed_axes(call, 3, std::ssize(starts), std::ssize(x));
  const Extents steps = call.has_input(4) ? call.integers(4) : Extents(axes.size(), 1);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Axis& axis = x[axes[i]];
    const Length &start = starts.at(i), &end = ends.at(i);
    const bool to_the_end = end == axis.length || (end.is_known() && end.factor >= kToTheEnd);
    if (start == 0 && steps.at(i) == 1 && to_the_end) continue;
    expect_no_rows(Axes{axis, {end}});
    const bool is_known = axis.length.is_known() && axis.length.factor > 0 && start.is_known() &&
                          end.is_known() && steps.at(i) != 0;
    axis = {is_known ? slice_length(axis.length.factor, start.factor, end.factor, steps[i])
                     : call.some_length()};
  }
  call.set_output(0, x);
}

void pad(RowCall& call) {
  Axes x = call.axes(0);
  const Lengths pads = sizes_without_rows(call, 1);
  const std::vector<int> axes = listed_axes(call, 3, std::ssize(x), std::ssize(x));
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Axis& axis = x[axes[i]];
    const Length &before = pads.at(i), &after = pads.at(axes.size() + i);
    if (before == 0 && after == 0) continue;
    expect_no_rows(axis);
    axis = {axis.length.is_known() && before.is_known() && after.is_known()
                ? checked_add(axis.length.factor, checked_add(before.factor, after.factor))
                : call.some_length()};
  }
  call.set_output(0, x);
}

void trilu(RowCall& call) {
  const Axes x = call.axes(0);
  expect_no_rows(std::span(x).subspan(normalize_axis(-2, std::ssize(x))));
  call.set_output(0, x);
}

void one_hot(RowCall& call) {
  Axes y = call.axes(0);
  const Axis depth = call.has_sizes(1) ? call.axis_of_length(sizes_without_rows(call, 1).at(0))
                                       : Axis{call.some_length()};
  y.insert(y.begin() + normalize_axis(call.node().integer("axis", -1), std::ssize(y) + 1), depth);
  call.set_output(0, y);
}

void gather(RowCall& call) {
  Axes y = call.axes(0);
  const auto at = y.begin() + normalize_axis(call.node().integer("axis", 0), std::ssize(y));
  const std::optional<Positions> places = call.positions(1);
  const bool own_row = places && !places->start_tuples && stays_in_row(*places, *at);
  const Axes indices = own_row ? call.axes_alone(1) : call.axes(1);
  if (!own_row) expect_no_rows(*at);
  y.insert(y.erase(at), indices.begin(), indices.end());
  call.set_output(0, y);
}

void gather_nd(RowCall& call) {
  const Axes data = call.axes(0);
  const int64_t shared = call.node().integer("batch_dims", 0);
  const std::optional<Positions> places = call.positions(1);
  const bool own_row =
      places && places->start_tuples && shared == 0 && stays_in_row(*places, data.at(0));
  Axes y = own_row ? call.axes_alone(1) : call.axes(1);
  const Length depth = y.at(y.size() - 1).length;
  y.pop_back();
  if (!depth.is_known() || depth.factor < 0 || shared < 0 ||
      shared > std::ssize(data) - depth.factor)
    throw invalid("the axes that it indexes are not known");
  for (int64_t i = 0; i < shared; ++i) y.at(i) = paired(y.at(i), data[i]);
  if (!own_row) expect_no_rows(std::span(data).subspan(shared, depth.factor));
  y.insert(y.end(), data.begin() + shared + depth.factor, data.end());
  call.set_output(0, y);
}

void gather_elements(RowCall& call) {
  const Axes data = call.axes(0), indices = call.axes(1);
  const int axis = normalize_axis(call.node().integer("axis", 0), std::ssize(data));
  Axes others = indices;
  others.at(axis) = {};
  paired_but(axis, data, others);
  call.set_output(0, indices);
}

void scatter_elements(RowCall& call) {
  const Axes data = call.axes(0);
  const int axis = normalize_axis(call.node().integer("axis", 0), std::ssize(data));
  for (const int input : {1, 2}) paired_but(axis, data, call.axes(input));
  call.set_output(0, data);
}

}  // namespace winnow::rows
