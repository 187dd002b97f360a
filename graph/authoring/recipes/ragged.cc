// Ragged tensors, sparse tensors and sets. A ragged tensor is its values, and the splits at which
// each row starts and the last ends. A sparse one is indices [n, rank], values [n] and a shape.
#include "core/dispatch.h"
#include "graph/authoring/recipes/recipe.h"

namespace winnow::exprs {
namespace {

constexpr DType kIndex = DType::kInt64;

Expr splits_from(const Expr& lengths) { return apply("CumSum", {concat({{0}, lengths}, 0), 0}); }
Expr lengths_from(const Expr& splits) { return slice(splits, 0, 1) - slice(splits, 0, 0, -1); }
Expr longest(const Expr& lengths) { return reduce("ReduceMax", concat({{0}, lengths}, 0), 0); }

// Where each value lies.
struct Places {
  Expr rows;
  Expr columns;
};

Places places_from(const Expr& splits) {
  const Expr total = gather(splits, -1);
  const Expr rows = apply("CumSum", {count_occurrences(slice(splits, 0, 1), total), 0});
  return {rows, iota(total) - gather(splits, rows)};
}

NamedExprs ragged_range(Arguments& in) {
  DType type = in.tensor("limits").type().element;
  for (const char* name : {"deltas", "starts", "limits"})
    if (!in.named[name].data().is_literal) type = in.tensor(name).type().element;
  const Expr starts = in.as(type, "starts", {0, 1}), deltas = in.as(type, "deltas", {0, 1});
  const Expr spans = in.as(type, "limits", {0, 1}) - starts;
  const Expr steps = is_floating(type) ? apply("Ceil", {spans / deltas})
                                       : (spans + deltas - apply("Sign", {deltas})) / deltas;
  const Expr lengths = maximum(ravel(cast(steps, kIndex)), 0), splits = splits_from(lengths);
  const auto [rows, columns] = places_from(splits);
  const auto of_row = [&](const Expr& x) { return gather(filled({length(lengths, 0)}, x), rows); };
  return {{"values", of_row(starts) + cast(columns, type) * of_row(deltas)}, {"splits", splits}};
}

NamedExprs ragged_gather(Arguments& in) {
  const Expr old_splits = in.indices("splits", {1}), indices = in.indices("indices", {1});
  const Expr splits = splits_from(gather(lengths_from(old_splits), indices));
  const auto [rows, columns] = places_from(splits);
  const Expr starts = gather(slice(old_splits, 0, 0, -1), indices);
  return {{"values", gather(in.tensor("values"), gather(starts, rows) + columns)},
          {"splits", splits}};
}

NamedExprs ragged_to_dense(Arguments& in) {
  const Expr values = in.tensor("values"), splits = in.indices("splits", {1});
  const Expr width = in.has("width") ? in.scalar(kIndex, "width") : longest(lengths_from(splits));
  const Expr positions = unsqueeze(slice(splits, 0, 0, -1), 1) + iota(width);
  const Expr is_inside = positions < unsqueeze(slice(splits, 0, 1), 1);
  return {{"result", gather(append_row(values, in.filler("default_value", values)),
                            where(is_inside, positions, length(values, 0)))}};
}

NamedExprs ragged_to_sparse(Arguments& in) {
  const Expr splits = in.indices("splits", {1});
  const auto [rows, columns] = places_from(splits);
  return {{"indices", concat({unsqueeze(rows, 1), unsqueeze(columns, 1)}, 1)},
          {"values", in.tensor("values", {1})},
          {"dense_shape", list({length(splits, 0) - 1, longest(lengths_from(splits))})}};
}

// The lengths of a shape, one by one.
Exprs read_shape(const Arguments& in, const char* name, int64_t rank = -1) {
  const Expr shape = in.indices(name, {1});
  if (rank >= 0 && known_length(shape, 0) >= 0 && known_length(shape, 0) != rank)
    throw invalid("{} has {} lengths, but the indices have {}", name, known_length(shape, 0), rank);
  if (rank < 0) rank = known_length(shape, 0);
  if (rank < 1) throw invalid("the length of {} must be known, and at least 1", name);
  Exprs lengths;
  for (int64_t axis = 0; axis < rank; ++axis)
    lengths.push_back(GraphBuilder(in.graph).cast(element(shape, axis), kIndex));
  return lengths;
}

NamedExprs sparse_to_dense(Arguments& in) {
  const Expr indices = in.indices("indices", {2}), values = in.tensor("values", {0, 1});
  const Expr blank = filled(read_shape(in, "dense_shape", known_length(indices, 1)),
                            in.filler("default_value", values));
  return {{"result", apply("ScatterND", {blank, not_negative(indices, apply("Shape", {blank})),
                                         filled({length(indices, 0)}, values)})}};
}

NamedExprs sparse_reshape(Arguments& in) {
  const Expr indices = in.indices("indices", {2});
  const Exprs from = read_shape(in, "dense_shape", known_length(indices, 1));
  Exprs to = read_shape(in, "new_shape");
  Expr flat = gather(indices, 0, 1), total = from[0], given = in.graph.constant(1);
  for (int64_t axis = 1; axis < std::ssize(from); ++axis) {
    flat = flat * from[axis] + gather(indices, axis, 1);
    total = total * from[axis];
  }
  for (const Expr& each : to) given = given * apply("Abs", {each});
  for (Expr& each : to) each = where(each < 0, total / maximum(given, 1), each);

  Exprs columns(to.size());
  for (std::size_t axis = to.size(); axis-- > 0;) {
    const Expr size = maximum(to[axis], 1), rest = flat / size;
    columns[axis] = unsqueeze(axis == 0 ? flat : flat - rest * size, 1);
    flat = rest;
  }
  return {{"indices", concat(columns, 1)}, {"dense_shape", list(to)}};
}

NamedExprs sparse_fill_empty_rows(Arguments& in) {
  const Expr indices = in.indices("indices", {2}), values = in.tensor("values", {1});
  const Expr height = gather(in.indices("dense_shape", {1}), 0);
  // The lookup changes no number, but refuses that of a row which does not exist.
  const Expr rows = gather(iota(height), not_negative(gather(indices, 0, 1), height));
  const Expr is_empty = equal(count_occurrences(rows, height), 0);
  const Expr added = squeeze(apply("NonZero", {is_empty}), 0);
  const Expr first_axis = cast(equal(iota(length(indices, 1)), 0), kIndex);
  const Expr all_indices = concat({indices, unsqueeze(added, 1) * first_axis}, 0);
  const Expr all_values =
      concat({values, filled({length(added, 0)}, in.filler("default_value", values))}, 0);
  const Expr order = stable_order(concat({rows, added}, 0));
  return {{"indices", gather(all_indices, order)},
          {"values", gather(all_values, order)},
          {"empty_rows", is_empty},
          {"positions", slice(invert(order), 0, 0, length(rows, 0))}};
}

// Numbers the distinct values, so that a row and a value make one key, in the order of the result.
NamedExprs combine_sets(Arguments& in, Expr (*keeps)(const Expr& in_a, const Expr& in_b)) {
  const Expr a = in.tensor("a"), b = in.as(a.type().element, "b");
  const int rank = rank_of(a);
  if (rank == 0 || rank_of(b) != rank)
    throw invalid("a and b are {} and {}, but need one rank, of at least 1", to_string(a.type()),
                  to_string(b.type()));
  const Expr both = apply("Flatten", {concat({a, b}, -1)}, {{"axis", rank - 1}});
  const Exprs values = unique(ravel(both), true);
  const Expr rows = length(both, 0), distinct = maximum(length(values[kDistinct], 0), 1);
  const Expr width = maximum(length(both, 1), 1), positions = iota(rows * length(both, 1));
  const Exprs keys = unique(positions / width * distinct + values[kInverse], true);

  const Expr is_from_b = positions % width >= length(a, -1);
  const Expr key_count = length(keys[kDistinct], 0);
  const Expr from_b = count_occurrences(where(is_from_b, keys[kInverse], -1), key_count);
  const Expr kept = select_rows(keys[kDistinct], keeps(keys[kCounts] > from_b, from_b > 0));
  return {{"values", gather(values[kDistinct], kept % distinct)},
          {"splits", splits_from(count_occurrences(kept / distinct, rows))}};
}

NamedExprs set_union(Arguments& in) {
  return combine_sets(in, [](const Expr& in_a, const Expr& in_b) { return in_a | in_b; });
}

NamedExprs set_intersection(Arguments& in) {
  return combine_sets(in, [](const Expr& in_a, const Expr& in_b) { return in_a & in_b; });
}

NamedExprs set_difference(Arguments& in) {
  return combine_sets(in, [](const Expr& in_a, const Expr& in_b) { return in_a & ~in_b; });
}

}  // namespace

RecipeTable ragged_recipes() {
  const Parameter values = required("values", "The entries, one after another");
  const Parameter splits = required("splits", "[rows + 1], rising from 0");
  const Parameter indices = required("indices", "[entries, rank]");
  const Parameter dense_shape = required("dense_shape", "[rank]");
  const Parameter filler = option("default_value", "Zero or the empty string by default");
  const std::vector<Parameter> sets = {required("a", "[..., n]: a set in each row"),
                                       required("b", "[..., m], with the same rows")};
  return {
      {{"ragged_range",
        "A range in each row",
        {required("starts", "One, or [rows]"), required("limits", "Likewise"),
         option("deltas", "Likewise, and not 0", 1)}},
       ragged_range},
      {{"ragged_gather",
        "Picks rows of a ragged tensor",
        {values, splits, required("indices", "The rows", tensor_type(kIndex, {-1}))}},
       ragged_gather},
      {{"ragged_to_dense",
        "Pads or cuts each row to one width",
        {values, splits, filler, option("width", "The longest row's by default")}},
       ragged_to_dense},
      {{"ragged_to_sparse", "A ragged tensor as a sparse matrix", {values, splits}},
       ragged_to_sparse},
      {{"sparse_to_dense",
        "A sparse tensor with distinct indices as a dense one",
        {indices, values, dense_shape, filler}},
       sparse_to_dense},
      {{"sparse_reshape",
        "A sparse tensor's indices in another shape",
        {indices, dense_shape, required("new_shape", "One length may be -1")}},
       sparse_reshape},
      {{"sparse_fill_empty_rows",
        "Gives each empty row one entry, and orders the entries by row",
        {indices, values, dense_shape, filler}},
       sparse_fill_empty_rows},
      {{"set_union", "Each row's values that are in a or b, sorted, as a ragged tensor", sets},
       set_union},
      {{"set_intersection", "Likewise those in both", sets}, set_intersection},
      {{"set_difference", "Likewise those in a but not in b", sets}, set_difference},
  };
}

}  // namespace winnow::exprs
