// Routines on dense tensors, with the meanings that TensorFlow gives their namesakes.
#include "core/dispatch.h"
#include "graph/authoring/recipes/recipe.h"

namespace winnow::exprs {
namespace {

constexpr DType kIndex = DType::kInt64;

NamedExprs result(const Expr& expr) { return {{"result", expr}}; }

// What a strided slice does to each axis, once its masks are read.
struct SliceSpec {
  Exprs starts, ends;
  Extents axes, steps;
  std::vector<std::pair<int64_t, Expr>> picks;  // An axis, and the one index taken from it.
  Extents new_axes;                             // Of the result.
};

SliceSpec read_masks(const Arguments& in, const Expr& x) {
  const Expr begin = in.indices("begin", {1}), end = in.indices("end", {1});
  const int64_t count = known_length(begin, 0);
  const Extents strides =
      in.has("strides") ? in.integers("strides") : Extents(std::max<int64_t>(count, 0), 1);
  if (count != known_length(end, 0) || count != std::ssize(strides) || count > 63)
    throw invalid("begin, end and strides must have one known length, below 64");
  const auto is_set = [&](const char* mask, int64_t at) {
    return (in.integer(mask, 0) >> at & 1) != 0;
  };
  int64_t ellipses = 0, spare_axes = rank_of(x);
  for (int64_t at = 0; at < count; ++at) {
    ellipses += is_set("ellipsis_mask", at);
    spare_axes -= !is_set("ellipsis_mask", at) && !is_set("new_axis_mask", at);
  }
  if (ellipses > 1) throw invalid("there is more than one ellipsis");
  if (spare_axes < 0) throw invalid("there are more indices than the {} axes", rank_of(x));

  SliceSpec spec;
  for (int64_t at = 0, axis = 0, result_axis = 0; at < count; ++at) {
    if (is_set("ellipsis_mask", at)) {
      axis += spare_axes, result_axis += spare_axes;
    } else if (is_set("new_axis_mask", at)) {
      spec.new_axes.push_back(result_axis++);
    } else if (is_set("shrink_axis_mask", at)) {
      spec.picks.emplace_back(axis++, element(begin, at));
    } else {
      const int64_t step = strides[at];
      if (step == 0) throw invalid("stride {} is 0", at);
      const bool from_edge = is_set("begin_mask", at);
      const Expr start = from_edge ? Expr(step > 0 ? 0 : -1) : element(begin, at);
      Expr stop = is_set("end_mask", at) ? Expr(step > 0 ? kToEnd : kToStart) : element(end, at);
      // Going back from before the first entry gives nothing in NumPy, but that entry in ONNX.
      if (step < 0 && !from_edge) stop = where(start + length(x, axis) < 0, 0, stop);
      spec.starts.push_back(start);
      spec.ends.push_back(stop);
      spec.steps.push_back(step);
      spec.axes.push_back(axis++);
      ++result_axis;
    }
  }
  return spec;
}

NamedExprs strided_slice(Arguments& in) {
  Expr x = in.tensor("x");
  const SliceSpec spec = read_masks(in, x);
  if (!spec.axes.empty())
    x = in.graph.slice(x, list(spec.starts), list(spec.ends), spec.axes, spec.steps);
  for (auto pick = spec.picks.rbegin(); pick != spec.picks.rend(); ++pick)
    x = gather(x, pick->second, pick->first);
  return result(spec.new_axes.empty() ? x : unsqueeze(x, spec.new_axes));
}

Expr product(const Expr& x, int64_t first_axis, int64_t last_axis) {
  Expr total = GraphBuilder::of({x}).constant(1);
  for (int64_t axis = first_axis; axis < last_axis; ++axis) total = total * length(x, axis);
  return total;
}

NamedExprs batched_gather(Arguments& in) {
  const Expr x = in.tensor("x"), indices = in.indices("indices");
  const int64_t rank = rank_of(x), index_rank = rank_of(indices),
                batch_dims = in.integer("batch_dims", 0);
  const int64_t axis = normalize_axis(in.has("axis") ? in.integer("axis") : batch_dims, rank);
  if (batch_dims > axis || batch_dims > index_rank)
    throw invalid("batch_dims {} passes the axis or the indices' rank", batch_dims);

  // One Gather of whole rows, from x as [lists * size, inner].
  const Expr batches = product(x, 0, batch_dims), outer = product(x, batch_dims, axis);
  const Expr size = length(x, axis), rows = batches * outer * size;
  const Expr given = reshape(indices, {batches, 1, product(indices, batch_dims, index_rank)});
  const Expr along = where(given < 0, given + size, given);
  const Expr starts = reshape(iota(batches * outer) * size, {batches, outer, 1});
  // An index out of range must stay so, rather than land in another list.
  const Expr flat = where((along < 0) | (along >= size), rows, starts + along);
  const Expr picked = gather(apply("Flatten", {x}, {{"axis", axis + 1}}), flat);
  Exprs shape;
  for (int64_t at = 0; at < axis; ++at) shape.push_back(length(x, at));
  for (int64_t at = batch_dims; at < index_rank; ++at) shape.push_back(length(indices, at));
  for (int64_t at = axis + 1; at < rank; ++at) shape.push_back(length(x, at));
  return result(reshape(picked, shape));
}

NamedExprs roll(Arguments& in) {
  Expr x = in.tensor("x");
  const std::vector<AxisLength> shape = declared_shape(x);
  const Expr shifts = list({in.indices("shift", {0, 1})});
  const Extents axes = in.integers("axes");
  if (const int64_t count = known_length(shifts, 0); count >= 0 && count != std::ssize(axes))
    throw invalid("there are {} shifts for {} axes", count, axes.size());
  for (int64_t at = 0; at < std::ssize(axes); ++at) {
    const int axis = normalize_axis(axes[at], rank_of(x));
    const Expr size = length(x, axis), cut = size - element(shifts, at) % maximum(size, 1);
    x = concat({slice(x, axis, cut), slice(x, axis, 0, cut)}, axis);
  }
  return result(x.with_shape(shape));
}

NamedExprs reverse(Arguments& in) {
  const Expr x = in.tensor("x");
  Extents axes = in.has("axes") ? in.integers("axes") : first_axes(rank_of(x));
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank_of(x));
  std::sort(axes.begin(), axes.end());
  if (std::adjacent_find(axes.begin(), axes.end()) != axes.end()) throw invalid("an axis repeats");
  if (axes.empty()) return result(x);
  const Extents backwards(axes.size(), -1);
  return result(in.graph.slice(x, backwards, Extents(axes.size(), kToStart), axes, backwards)
                    .with_shape(declared_shape(x)));
}

// One more than the greatest of a vector, and 0 for an empty one.
Expr bound_of(const Expr& values) { return reduce("ReduceMax", concat({{-1}, values}, 0), 0) + 1; }

// Values outside the bins go to one more, which is dropped.
Expr bin_of(const Expr& values, const Expr& size) {
  return where((values < 0) | (values >= size), size, values);
}

Expr sum_by_bin(const Expr& values, const Expr& weights, const Expr& size) {
  GraphBuilder graph = GraphBuilder::of({values});
  constexpr int kFirstWithScatterAdd = 16;
  if (graph.opset() < kFirstWithScatterAdd)
    return reduce("ReduceSum", where(equal(unsqueeze(iota(size), 1), values), weights, 0), 1);
  const Expr zeros = filled({size + 1}, graph.constant(0, weights.type().element));
  const Expr sums =
      graph.op("ScatterElements", {zeros, bin_of(values, size), weights}, {{"reduction", "add"}});
  return slice(sums, 0, 0, -1);
}

NamedExprs bincount(Arguments& in) {
  const Expr values = ravel(in.indices("values"));
  const Expr size = in.has("size") ? in.scalar(kIndex, "size") : bound_of(values);
  return {{"counts", in.has("weights") ? sum_by_bin(values, ravel(in.tensor("weights")), size)
                                       : count_occurrences(values, size)}};
}

NamedExprs unique_with_counts(Arguments& in) {
  const Exprs found = unique(ravel(in.tensor("x")), in.flag("sorted"));
  return {{"values", found[kDistinct]}, {"inverse", found[kInverse]}, {"counts", found[kCounts]}};
}

// Joins the first `count` axes, of which there may be none.
Expr as_rows(const Expr& x, int64_t count) {
  if (count > rank_of(x)) throw invalid("data of {} has too few axes", to_string(x.type()));
  if (count == 1) return x;
  Exprs shape = {product(x, 0, count)};
  for (int64_t axis = count; axis < rank_of(x); ++axis) shape.push_back(length(x, axis));
  return reshape(x, shape);
}

NamedExprs dynamic_partition(Arguments& in) {
  const Expr partitions = in.indices("partitions");
  const Expr rows = as_rows(in.tensor("x"), rank_of(partitions));
  const int64_t count = in.integer("count", 1);
  // The lookup changes no number, but refuses that of a part which does not exist.
  const Expr flat = gather(first_axes(count), not_negative(ravel(partitions), count));
  NamedExprs parts;
  for (int64_t part = 0; part < count; ++part)
    parts.push_back({fmt::format("part_{}", part), select_rows(rows, equal(flat, part))});
  return parts;
}

NamedExprs dynamic_stitch(Arguments& in) {
  const std::size_t count = in.positional.size() / 2;
  if (count == 0 || in.positional.size() % 2 != 0)
    throw invalid("it takes some tensors of indices, and then as many of data");
  Exprs all_indices, all_rows;
  for (std::size_t at = 0; at < count; ++at) {
    in.named = {{"indices", in.positional[at]}, {"data", in.positional[count + at]}, {"fill", {}}};
    all_indices.push_back(ravel(in.indices("indices")));
    all_rows.push_back(as_rows(in.tensor("data"), rank_of(in.tensor("indices"))));
  }
  const Expr indices = concat(all_indices, 0), rows = concat(all_rows, 0);

  // ONNX leaves a scatter to one place twice undefined, so only each index's last use is scattered.
  const Expr total = length(indices, 0), bound = bound_of(indices);
  const Exprs found = unique(in.graph.slice(indices, -1, kToStart, 0, -1), true);
  const Expr sources =
      apply("ScatterElements", {filled({bound}, total), not_negative(found[kDistinct], bound),
                                total - 1 - found[kFirstPositions]});
  return result(gather(append_row(rows, in.filler("fill", rows)), sources));
}

struct Blocks {
  Expr x;
  Extents shape;
  int64_t volume;
  Expr margins;  // [2, axes]: before, then after.
};

Blocks read_blocks(Arguments& in, const char* margins) {
  Blocks blocks{in.tensor("x"), in.integers("block_shape"), 1};
  const int64_t count = std::ssize(blocks.shape);
  if (count == 0 || count >= rank_of(blocks.x))
    throw invalid("{} block lengths do not fit {}", count, to_string(blocks.x.type()));
  for (const int64_t block : blocks.shape) {
    if (block < 1) throw invalid("a block length is {}", block);
    blocks.volume = checked_mul(blocks.volume, block);
  }
  if (!in.has(margins)) return blocks;
  const Expr given = in.indices(margins, {1, 2});
  if (constant_of(given) == nullptr) {
    blocks.margins = reshape(transpose(reshape(given, {count, 2}), {1, 0}), {2 * count});
    blocks.margins = blocks.margins.with_shape({2 * count});
    return blocks;
  }
  const Extents pairs = in.integers(margins);
  if (std::ssize(pairs) != 2 * count || *std::min_element(pairs.begin(), pairs.end()) < 0)
    throw invalid("{} must be {} pairs, none negative", margins, count);
  Extents sides(pairs.size());
  for (int64_t at = 0; at < 2 * count; ++at) sides[at % 2 * count + at / 2] = pairs[at];
  blocks.margins = sides;
  return blocks;
}

NamedExprs space_to_batch(Arguments& in) {
  auto [x, block, volume, margins] = read_blocks(in, "paddings");
  const int64_t count = std::ssize(block), rank = rank_of(x);
  if (margins) x = in.graph.pad(x, margins, {}, first_axes(count, 1));
  Exprs cut = {length(x, 0)}, joined = {length(x, 0) * volume};
  Extents order(count + 1, 0);
  for (int64_t at = 0; at < count; ++at) {
    const int64_t known = known_length(x, at + 1);
    if (known > 0 && known % block[at] != 0)
      throw invalid("a padded length of {} is no multiple of {}", known, block[at]);
    joined.push_back(length(x, at + 1) / block[at]);
    cut.insert(cut.end(), {joined.back(), block[at]});
    order[at] = 2 * at + 2;
    order.push_back(2 * at + 1);
  }
  cut.push_back(product(x, count + 1, rank));
  order.push_back(2 * count + 1);
  for (int64_t axis = count + 1; axis < rank; ++axis) joined.push_back(length(x, axis));
  return result(reshape(transpose(reshape(x, cut), order), joined));
}

NamedExprs batch_to_space(Arguments& in) {
  const auto [x, block, volume, margins] = read_blocks(in, "crops");
  const int64_t count = std::ssize(block), rank = rank_of(x), known = known_length(x, 0);
  if (known > 0 && known % volume != 0)
    throw invalid("a batch of {} is no multiple of {}", known, volume);
  Exprs cut(block.begin(), block.end()), joined = {length(x, 0) / volume};
  cut.push_back(joined[0]);
  Extents order = {count};
  for (int64_t at = 0; at < count; ++at) {
    cut.push_back(length(x, at + 1));
    joined.push_back(cut.back() * block[at]);
    order.insert(order.end(), {count + 1 + at, at});
  }
  cut.push_back(product(x, count + 1, rank));
  order.push_back(2 * count + 1);
  for (int64_t axis = count + 1; axis < rank; ++axis) joined.push_back(length(x, axis));
  const Expr whole = reshape(transpose(reshape(x, cut), order), joined);
  if (!margins) return result(whole);
  Exprs starts, ends;
  for (int64_t at = 0; at < count; ++at) {
    starts.push_back(element(margins, at));
    ends.push_back(joined[at + 1] - element(margins, count + at));
  }
  return result(in.graph.slice(whole, list(starts), list(ends), first_axes(count, 1)));
}

// Diagonals `low` to `high` of a matrix, packed highest first into rows of the longest's length.
struct Band {
  Band(const Arguments& in) {
    const Extents k = in.integers("k");
    if (k.empty() || k.size() > 2 || k.front() > k.back())
      throw invalid("k must be one diagonal, or the lowest and the highest");
    low = k.front(), high = k.back();
    const std::string align =
        in.choice("align", {"RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT"});
    upper_is_right = align.starts_with("RIGHT"), lower_is_right = align.ends_with("RIGHT");
  }

  int packed_rank() const { return low == high ? 1 : 2; }

  Expr longest() const {
    return maximum(minimum(rows + std::min<int64_t>(high, 0), columns - std::max<int64_t>(low, 0)),
                   0);
  }

  Expr length_of(const Expr& diagonal) const {
    return minimum(rows + minimum(diagonal, 0), columns - maximum(diagonal, 0));
  }

  // The padding in front of a diagonal.
  Expr indent_of(const Expr& diagonal) const {
    return where(diagonal >= 0, int{upper_is_right}, int{lower_is_right}) *
           (longest() - length_of(diagonal));
  }

  int64_t low, high;
  bool upper_is_right, lower_is_right;
  Expr rows, columns;
};

// Joins the last `count` axes.
Expr with_flat_end(const Expr& x, int count) {
  const int rank = rank_of(x);
  if (rank < count) throw invalid("{} has fewer than {} axes", to_string(x.type()), count);
  Exprs shape;
  for (int axis = 0; axis < rank - count; ++axis) shape.push_back(length(x, axis));
  shape.push_back(product(x, rank - count, rank));
  return count == 1 ? x : reshape(x, shape);
}

Expr append_column(const Expr& x, const Expr& value) {
  Exprs shape;
  for (int axis = 0; axis + 1 < rank_of(x); ++axis) shape.push_back(length(x, axis));
  shape.emplace_back(1);
  return concat({x, filled(shape, value)}, -1);
}

// The matrices with these diagonals, and `padding` elsewhere; and where the band lies.
std::pair<Expr, Expr> unpack_band(const Band& band, const Expr& diagonals, const Expr& padding) {
  const Expr row = unsqueeze(iota(band.rows), 1), column = iota(band.columns);
  const Expr diagonal = column - row, is_inside = (diagonal >= band.low) & (diagonal <= band.high);
  const Expr flat = with_flat_end(diagonals, band.packed_rank());
  const Expr position = (band.high - diagonal) * length(diagonals, -1) + minimum(row, column) +
                        band.indent_of(diagonal);
  return {gather(append_column(flat, padding), where(is_inside, position, length(flat, -1)), -1),
          is_inside};
}

NamedExprs matrix_diag(Arguments& in) {
  const Expr diagonals = in.tensor("diagonals");
  Band band(in);
  const Expr least_rows = length(diagonals, -1) - std::min<int64_t>(band.high, 0);
  const Expr least_columns = length(diagonals, -1) + std::max<int64_t>(band.low, 0);
  const bool is_square = !in.has("rows") && !in.has("columns");
  const auto side = [&](const char* name, const Expr& least) {
    return in.has(name) ? in.scalar(kIndex, name)
           : is_square  ? maximum(least_rows, least_columns)
                        : least;
  };
  band.rows = side("rows", least_rows), band.columns = side("columns", least_columns);
  return result(unpack_band(band, diagonals, in.filler("padding", diagonals)).first);
}

Expr read_matrices(const Arguments& in) {
  const Expr x = in.tensor("x");
  if (rank_of(x) < 2) throw invalid("x is {}, but must hold matrices", to_string(x.type()));
  return x;
}

NamedExprs matrix_set_diag(Arguments& in) {
  const Expr x = read_matrices(in), diagonals = in.as(x.type().element, "diagonals");
  Band band(in);
  band.rows = length(x, -2), band.columns = length(x, -1);
  in.named["padding"] = {};
  const auto [unpacked, is_inside] = unpack_band(band, diagonals, in.filler("padding", x));
  return result(where(is_inside, unpacked, x).with_shape(declared_shape(x)));
}

NamedExprs matrix_diag_part(Arguments& in) {
  const Expr x = read_matrices(in);
  Band band(in);
  band.rows = length(x, -2), band.columns = length(x, -1);
  const Expr diagonal = band.low == band.high
                            ? in.graph.constant(band.low)
                            : unsqueeze(in.graph.op("Range", {band.high, band.low - 1, -1}), 1);
  const Expr step = iota(band.longest()) - band.indent_of(diagonal);
  const Expr position = (step - minimum(diagonal, 0)) * band.columns + step + maximum(diagonal, 0);
  const Expr is_inside = (step >= 0) & (step < band.length_of(diagonal));
  return result(gather(append_column(with_flat_end(x, 2), in.filler("padding", x)),
                       where(is_inside, position, band.rows * band.columns), -1));
}

NamedExprs matrix_band_part(Arguments& in) {
  const Expr x = read_matrices(in), lower = in.scalar(kIndex, "lower"),
             upper = in.scalar(kIndex, "upper");
  const Expr diagonal = iota(length(x, -1)) - unsqueeze(iota(length(x, -2)), 1);
  const Expr is_inside =
      ((lower < 0) | (diagonal + lower >= 0)) & ((upper < 0) | (diagonal <= upper));
  return result(where(is_inside, x, 0).with_shape(declared_shape(x)));
}

}  // namespace

Exprs unique(const Expr& vector, bool sorted) {
  // Runtimes cover few of the types that ONNX allows here, so others go through a wider one.
  const DType type = vector.type().element;
  DType wide = is_one_of(Types<Half, BFloat16>{}, type) ? DType::kFloat32 : type;
  if (is_one_of(IntegerTypes{} + Types<bool>{}, type) && type != DType::kUint64) wide = kIndex;
  Exprs found = GraphBuilder::of({vector}).op_outputs("Unique", {cast(vector, wide)},
                                                      {{"sorted", sorted}}, kUniqueOutputs);
  for (Expr& each : found) each = each.with_shape({-1});
  found[kDistinct] = cast(found[kDistinct], type);
  return found;
}

Expr select_rows(const Expr& x, const Expr& is_selected) {
  return gather(x, squeeze(apply("NonZero", {is_selected}), 0));
}

Expr append_row(const Expr& x, const Expr& value) {
  Exprs shape = {1};
  for (int axis = 1; axis < rank_of(x); ++axis) shape.push_back(length(x, axis));
  return concat({x, filled(shape, value)}, 0);
}

Expr count_occurrences(const Expr& values, const Expr& size) {
  GraphBuilder graph = GraphBuilder::of({values});
  constexpr int kFirstWithUnique = 11, kFirstWithScatterAdd = 16;
  if (graph.opset() < kFirstWithUnique || graph.opset() >= kFirstWithScatterAdd)
    return sum_by_bin(values, filled({length(values, 0)}, 1), size);
  const Exprs found = unique(bin_of(values, size), true);
  return slice(
      graph.op("ScatterElements", {filled({size + 1}, 0), found[kDistinct], found[kCounts]}), 0, 0,
      -1);
}

RecipeTable dense_recipes() {
  const ValueType number = tensor_type(kIndex, {}), numbers = tensor_type(kIndex, {-1});
  const Parameter x = required("x", "The tensor");
  const Parameter block_shape = required("block_shape", "A length for each spatial axis");
  const Parameter diagonals =
      required("diagonals", "[..., diagonals, longest], or [..., length] for one");
  const Parameter k = option("k", "One diagonal, or the lowest and the highest", 0);
  const Parameter align = option(
      "align", "The side that short diagonals keep to, above and below the main one", "RIGHT_LEFT");
  const Parameter padding = option("padding", "What fills the rest; zero by default");
  return {
      {{"strided_slice",
        "NumPy's basic indexing, given by bounds and bit masks",
        {x, required("begin", "One for each index"), required("end", "Likewise"),
         option("strides", "Likewise, and constant"),
         option("begin_mask", "Indices that start at the edge", 0),
         option("end_mask", "Indices that run to the edge", 0),
         option("ellipsis_mask", "The index that stands for all other axes", 0),
         option("new_axis_mask", "Indices that add an axis", 0),
         option("shrink_axis_mask", "Indices that take one entry and drop the axis", 0)}},
       strided_slice},
      {{"batched_gather",
        "A gather with indices of its own for each batch entry",
        {x, required("indices", "Its leading axes are those of x"),
         option("batch_dims", "How many axes the two share", 1),
         option("axis", "The one to gather along; the first after those by default")}},
       batched_gather},
      {{"roll",
        "Shifts entries along axes, wrapping around",
        {x, required("shift", "One for each axis", numbers), option("axes", "Constant", 0)}},
       roll},
      {{"reverse", "Reverses axes", {x, option("axes", "All by default")}}, reverse},
      {{"bincount",
        "How often each integer occurs, or the sum of its weights",
        {required("values", "Those outside the bins are ignored"),
         option("size", "The number of bins; enough for all by default", {}, number),
         option("weights", "One for each value")}},
       bincount},
      {{"unique_with_counts",
        "The distinct values, each entry's place among them, and their counts",
        {x, option("sorted", "In rising order, rather than that of first occurrence", false)}},
       unique_with_counts},
      {{"dynamic_partition",
        "Deals rows out to parts",
        {x, required("partitions", "Each row's part; its axes lead those of x"),
         option("count", "The number of parts", 2)}},
       dynamic_partition},
      {{"dynamic_stitch",
        "Merges rows, given n tensors of indices and then n of data; the last wins",
        {}},
       dynamic_stitch,
       true},
      {{"space_to_batch",
        "Moves the offsets within spatial blocks to the batch axis",
        {x, block_shape, option("paddings", "[spatial axes, 2]: zeros before and after")}},
       space_to_batch},
      {{"batch_to_space",
        "The inverse of space_to_batch",
        {x, block_shape, option("crops", "[spatial axes, 2]: entries to drop before and after")}},
       batch_to_space},
      {{"matrix_diag",
        "Matrices from a band of diagonals",
        {diagonals, k, option("rows", "The least that fit by default"),
         option("columns", "Likewise"), padding, align}},
       matrix_diag},
      {{"matrix_diag_part", "A band of diagonals from matrices", {x, k, padding, align}},
       matrix_diag_part},
      {{"matrix_set_diag", "Matrices with a band of diagonals replaced", {x, diagonals, k, align}},
       matrix_set_diag},
      {{"matrix_band_part",
        "Matrices with zeros outside a band",
        {x, option("lower", "Diagonals kept below the main one; negative for all", -1, number),
         option("upper", "Likewise above", -1, number)}},
       matrix_band_part},
  };
}

}  // namespace winnow::exprs
