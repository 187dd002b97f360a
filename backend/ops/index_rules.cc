#include "backend/ops/index_rules.h"

#include <algorithm>

namespace winnow {
namespace {

int rank_of(const Shape& shape) { return static_cast<int>(shape.size()); }

void append(Shape& to, const Shape& from, int first_axis, int end_axis) {
  to.insert(to.end(), from.begin() + first_axis, from.begin() + end_axis);
}

// Adds an axis inside those that the plan has, merged with the last where that changes no row.
void add_position(IndexPlan& plan, const Dim& extent, const Dim& stride) {
  if (provably_equal(extent, 1)) return;
  if (plan.positions.empty() || !provably_equal(plan.positions.back().stride, extent * stride))
    return plan.positions.push_back({extent, stride});
  plan.positions.back() = {plan.positions.back().extent * extent, stride};
}

// The data is [slabs, axes `first_axis` to `end_axis`, row], and a tuple indexes those axes.
IndexPlan plan_rows(const OpCall& call, int first_axis, int end_axis, const Dim& tuples_per_slab) {
  const Shape data = call.shape(0);
  IndexPlan plan{.type = call.type(0),
                 .index_type = call.type(1),
                 .row_elements = product(data, end_axis, rank_of(data)),
                 .data_rows = product(data, 0, end_axis),
                 .slabs = product(data, 0, first_axis),
                 .items_per_slab = tuples_per_slab,
                 .rows_per_slab = product(data, first_axis, end_axis)};
  plan.items = plan.tuples = plan.slabs * tuples_per_slab;
  if (!provably_equal(plan.slabs, 1)) plan.positions.push_back({plan.slabs, plan.rows_per_slab});
  plan.positions.push_back({tuples_per_slab, 0});
  for (int axis = first_axis; axis < end_axis; ++axis)
    plan.indexed.push_back({data[axis], product(data, axis + 1, end_axis)});
  return plan;
}

}  // namespace

bool same_shape(std::span<const Dim> a, std::span<const Dim> b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end());
}

Indexing index_along_axis(const OpCall& call) {
  const Shape data = call.shape(0), indices = call.shape(1);
  const int axis = normalize_axis(call.node().integer("axis", 0), rank_of(data));
  Indexing result{plan_rows(call, axis, axis + 1, product(indices))};
  result.plan.tuples = result.plan.items_per_slab;
  append(result.items_shape, data, 0, axis);
  append(result.items_shape, indices, 0, rank_of(indices));
  append(result.items_shape, data, axis + 1, rank_of(data));
  return result;
}

Indexing index_by_tuples(const OpCall& call, int64_t batch_dims) {
  const Shape data = call.shape(0), indices = call.shape(1);
  if (data.empty() || indices.empty())
    throw invalid("data {} and indices {} must both have an axis", to_string(data),
                  to_string(indices));
  if (batch_dims < 0 || batch_dims >= std::min(rank_of(data), rank_of(indices)))
    throw invalid("batch_dims {} does not fit data {} and indices {}", batch_dims, to_string(data),
                  to_string(indices));
  const int batch = static_cast<int>(batch_dims), tuple_axis = rank_of(indices) - 1;
  if (!same_shape(std::span(data).first(batch), std::span(indices).first(batch)))
    throw invalid("data {} and indices {} differ in their first {} axes", to_string(data),
                  to_string(indices), batch);
  const int64_t depth = indices.back().value();
  if (depth > rank_of(data) - batch)
    throw invalid("tuples of {} indices are too long for data {}", depth, to_string(data));

  const int end_axis = batch + static_cast<int>(depth);
  Indexing result{plan_rows(call, batch, end_axis, product(indices, batch, tuple_axis))};
  append(result.items_shape, indices, 0, tuple_axis);
  append(result.items_shape, data, end_axis, rank_of(data));
  return result;
}

Indexing index_each_element(const OpCall& call) {
  const Shape data = call.shape(0), indices = call.shape(1);
  const int rank = rank_of(data);
  const int axis = normalize_axis(call.node().integer("axis", 0), rank);
  if (rank_of(indices) != rank)
    throw invalid("data {} and indices {} differ in rank", to_string(data), to_string(indices));

  const Shape strides = strides_of(data);
  IndexPlan plan{.type = call.type(0),
                 .index_type = call.type(1),
                 .row_elements = 1,
                 .data_rows = product(data),
                 .items = product(indices),
                 .tuples = product(indices),
                 .indexed = {{data[axis], strides[axis]}}};
  for (int other = 0; other < rank; ++other) {
    if (other != axis && indices[other] > data[other])
      throw invalid("indices {} are longer than data {} on axis {}", to_string(indices),
                    to_string(data), other);
    add_position(plan, indices[other], other == axis ? Dim(0) : strides[other]);
  }

  int slab_axes = 0;
  while (slab_axes < axis && provably_equal(indices[slab_axes], data[slab_axes])) ++slab_axes;
  plan.slabs = product(data, 0, slab_axes);
  plan.items_per_slab = product(indices, slab_axes, rank);
  plan.rows_per_slab = product(data, slab_axes, rank);
  return {std::move(plan), indices};
}

Extents bound_of_axis(const Node& node, std::span<const Extents> inputs) {
  return {inputs[0][normalize_axis(node.integer("axis", 0), std::ssize(inputs[0]))]};
}

Extents bounds_of_tuples(const Node& node, std::span<const Extents> inputs) {
  const Extents &data = inputs[0], &indices = inputs[1];
  const int64_t first = node.integer("batch_dims", 0);
  if (indices.empty() || first < 0 || indices.back() > std::ssize(data) - first) return {};
  return {data.begin() + first, data.begin() + first + indices.back()};
}

}  // namespace winnow
