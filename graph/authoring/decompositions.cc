// What the schemas do not say about older opsets.
#include "core/dispatch.h"
#include "core/elements.h"
#include "graph/authoring/vocabulary.h"

namespace winnow::exprs {
namespace {

using Outputs = std::optional<Exprs>;
constexpr std::nullopt_t kEmitAsEdited = std::nullopt;

bool has_floats(const Invocation& call) { return is_floating(call.input(0).type().element); }
bool is_computed(const Expr& expr) { return expr && constant_of(expr) == nullptr; }

bool has_any(const Expr& integers, bool (*test)(int64_t)) {
  const Extents values = integers_of(integers, "the list");
  return std::any_of(values.begin(), values.end(), test);
}

Extents fixed_axes(const Expr& axes, const Expr& x) {
  if (is_computed(axes)) throw Inexpressible("its axes must be constant");
  Extents values = integers_of(axes, "axes");
  for (int64_t& axis : values) axis = normalize_axis(axis, rank_of(x));
  return values;
}

Outputs equal_floats(GraphBuilder& graph, Invocation& call) {
  const Expr a = call.input(0), b = call.input(1);
  const DType type = a.type().element;
  if (is_floating(type))
    return Exprs{~((a < b) | (a > b) | graph.op("IsNaN", {a}) | graph.op("IsNaN", {b}))};
  if (is_one_of(IntegerTypes{}, type) && !is_one_of(IndexTypes{}, type))
    call.inputs = {cast(a, DType::kInt64), cast(b, DType::kInt64)};
  return kEmitAsEdited;
}

Outputs integer_extreme(GraphBuilder&, Invocation& call) {
  if (has_floats(call)) return kEmitAsEdited;
  Expr best = call.input(0);
  for (const Expr& next : std::span(call.inputs).subspan(1))
    best = where(call.op == "Min" ? next < best : next > best, next, best);
  return Exprs{best};
}

Outputs clip(GraphBuilder& graph, Invocation& call) {
  const Expr low = call.input(1), high = call.input(2);
  // As attributes, the bounds are floats, and one that is absent clips infinity.
  const bool fits_attributes = constant_of(low) != nullptr && constant_of(high) != nullptr &&
                               low.type().element != DType::kFloat64;
  if (has_floats(call) && (graph.opset() >= 11 || fits_attributes)) return kEmitAsEdited;
  Expr x = call.input(0);
  if (low) x = where(x < low, low, x);
  return Exprs{high ? where(x > high, high, x) : x};
}

Outputs integer_mod(GraphBuilder&, Invocation& call) {
  if (has_floats(call)) return kEmitAsEdited;
  const Expr a = call.input(0), b = call.input(1);
  const Expr rest = a - a / b * b;
  if (call.integer("fmod", 0) != 0) return Exprs{rest};
  return Exprs{where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)};
}

Outputs is_inf(GraphBuilder& graph, Invocation& call) {
  const Expr x = call.input(0);
  const bool positive = call.integer("detect_positive", 1) != 0;
  const bool negative = call.integer("detect_negative", 1) != 0;
  const double largest = x.type().element == DType::kFloat64 ? std::numeric_limits<double>::max()
                                                             : std::numeric_limits<float>::max();
  const Expr wide = x.type().element == DType::kFloat16 ? graph.cast(x, DType::kFloat32) : x;
  return Exprs{(wide > (positive ? largest : kInfinity)) |
               (wide < -(negative ? largest : kInfinity))};
}

Outputs range(GraphBuilder& graph, Invocation& call) {
  const Expr start = call.input(0), delta = call.input(2), span = call.input(1) - start;
  const Expr steps = has_floats(call) ? graph.op("Ceil", {span / delta})
                                      : (span + delta - graph.op("Sign", {delta})) / delta;
  const Expr ones = filled({maximum(cast(steps, DType::kInt64), 0)}, 1.0);
  const Expr positions = squeeze(graph.op("NonZero", {ones}), 0);
  return Exprs{start + cast(positions, start.type().element) * delta};
}

Outputs trilu(GraphBuilder& graph, Invocation& call) {
  const Expr x = call.input(0), k = call.input(1) ? call.input(1) : Expr(0);
  const Expr diagonal = iota(length(x, -1)) - unsqueeze(iota(length(x, -2)), 1);
  const Expr kept = call.integer("upper", 1) != 0 ? diagonal >= k : diagonal <= k;
  return Exprs{x.type().element == DType::kBool ? kept & x : graph.op("Where", {kept, x, 0})};
}

Outputs part_of_shape(GraphBuilder& graph, Invocation& call) {
  const int64_t start = call.integer("start", 0), end = call.integer("end", kToEnd);
  call.attributes.clear();
  if (start == 0 && end == kToEnd) return kEmitAsEdited;
  return Exprs{slice(graph.op("Shape", {call.input(0)}), 0, start, end)};
}

// The older ops take all axes from `axis` on as one.
Outputs along_one_axis(GraphBuilder& graph, Invocation& call) {
  const Expr x = call.input(0);
  const int rank = rank_of(x), axis = normalize_axis(call.integer("axis", -1), rank);
  call.attributes["axis"] = axis;
  if (axis == rank - 1) return kEmitAsEdited;
  Extents order = first_axes(rank);
  std::swap(order[axis], order.back());
  return Exprs{transpose(graph.op(call.op, {transpose(x, order)}), order)};
}

Outputs slice_by_gather(GraphBuilder& graph, Invocation& call) {
  const Expr starts = call.input(1), ends = call.input(2), steps = call.input(4);
  if (is_computed(steps)) throw Inexpressible("its steps must be constant");
  if (!is_computed(starts) && !is_computed(ends) &&
      !(steps && has_any(steps, [](int64_t step) { return step != 1; }))) {
    call.inputs.resize(4);
    return kEmitAsEdited;
  }
  Expr x = call.input(0);
  const int64_t count = known_length(starts, 0);
  if (!call.input(3) && count < 0) throw Inexpressible("the number of its axes must be known");
  const Extents axes = call.input(3) ? fixed_axes(call.input(3), x) : first_axes(count);
  for (int64_t at = 0; at < std::ssize(axes); ++at) {
    const int64_t step = steps ? integers_of(steps, "steps").at(at) : 1;
    if (step == 0) throw invalid("a step is 0");
    const Expr size = length(x, axes[at]), last = step > 0 ? size : size - 1;
    const auto bound = [&](const Expr& bounds, int lowest) {
      const Expr given = graph.cast(element(bounds, at), DType::kInt64);
      return minimum(maximum(given + where(given < 0, size, 0), lowest), last);
    };
    const Expr positions = apply("Range", {bound(starts, 0), bound(ends, step > 0 ? 0 : -1), step});
    x = gather(x, positions, axes[at]);
  }
  return Exprs{x};
}

// Without lengths, the older op takes only an axis that divides evenly.
Outputs split_unevenly(GraphBuilder&, Invocation& call) {
  if (call.attributes.erase("num_outputs") == 0) return kEmitAsEdited;
  const int64_t axis = call.integer("axis", 0), parts = call.outputs;
  const int64_t known = known_length(call.input(0), axis);
  if (parts == 1 || (known >= 0 && known % parts == 0)) return kEmitAsEdited;
  Exprs sizes;
  if (known >= 0) {
    sizes.assign(parts - 1, known / parts + 1);
    sizes.emplace_back(known - (known / parts + 1) * (parts - 1));
  } else {
    const Expr total = length(call.input(0), axis), each = (total + (parts - 1)) / parts;
    sizes.assign(parts - 1, each);
    sizes.push_back(total - each * (parts - 1));
  }
  call.inputs = {call.input(0), list(sizes)};
  return kEmitAsEdited;
}

Outputs split_by_slices(GraphBuilder&, Invocation& call) {
  if (!is_computed(call.input(1))) return kEmitAsEdited;
  Exprs parts;
  Expr start = 0;
  for (int part = 0; part < call.outputs; ++part) {
    const Expr end = start + element(call.input(1), part);
    parts.push_back(slice(call.input(0), call.integer("axis", 0), start, end));
    start = end;
  }
  return parts;
}

Outputs smallest_k(GraphBuilder& graph, Invocation& call) {
  call.attributes.erase("sorted");
  if (call.integer("largest", 1) != 0) return kEmitAsEdited;
  const Exprs top = graph.topk(graph.op("Neg", {call.input(0)}), call.input(1),
                               static_cast<int>(call.integer("axis", -1)));
  return Exprs{graph.op("Neg", {top[0]}), top[1]};
}

Outputs pad_every_axis(GraphBuilder&, Invocation& call) {
  if (!call.input(3)) return kEmitAsEdited;
  const int64_t rank = rank_of(call.input(0));
  const Extents axes = fixed_axes(call.input(3), call.input(0));
  const int64_t count = std::ssize(axes), given = known_length(call.input(1), 0);
  if (given >= 0 && given != 2 * count) throw invalid("{} pads do not fit {} axes", given, count);
  Exprs pads(2 * rank, 0);
  for (int64_t at = 0; at < count; ++at) {
    pads[axes[at]] = element(call.input(1), at);
    pads[axes[at] + rank] = element(call.input(1), at + count);
  }
  call.inputs = {call.input(0), list(pads), call.input(2)};
  return kEmitAsEdited;
}

enum ResizeInput : uint8_t { kImage, kRegion, kScales, kSizes, kResizeInputs };

bool has_entries(const Expr& expr) { return expr && known_length(expr, 0) != 0; }

Outputs resize_every_axis(GraphBuilder& graph, Invocation& call) {
  if (!call.attribute("axes")) return kEmitAsEdited;
  const Expr x = call.input(kImage);
  const Extents axes = fixed_axes(call.attribute("axes"), x);
  if (has_entries(call.input(kRegion))) throw Inexpressible("its roi must cover every axis");
  call.attributes.erase("axes");
  call.inputs.resize(kResizeInputs);

  // Positions among the entries for all axes unchanged, followed by those given.
  Extents picks = first_axes(rank_of(x));
  for (int64_t at = 0; at < std::ssize(axes); ++at) picks[axes[at]] = rank_of(x) + at;
  Expr &scales = call.inputs[kScales], &sizes = call.inputs[kSizes];
  if (has_entries(sizes)) sizes = gather(concat({graph.op("Shape", {x}), sizes}, 0), picks);
  if (!has_entries(scales)) return kEmitAsEdited;
  std::vector<double> entries(picks.size(), 1.0);
  if (is_computed(scales)) {
    scales = gather(concat({entries, scales}, 0), picks);
  } else {
    const std::vector<double> given = to_doubles(*constant_of(scales));
    for (std::size_t at = 0; at < axes.size(); ++at) entries[axes[at]] = given.at(at);
    scales = graph.constant(entries);
  }
  return kEmitAsEdited;
}

Outputs resize_with_all_inputs(GraphBuilder& graph, Invocation& call) {
  call.inputs.resize(kResizeInputs);
  for (const int position : {kRegion, kScales})
    if (!call.inputs[position]) call.inputs[position] = graph.constant(std::vector<double>{});
  return kEmitAsEdited;
}

bool only_enlarges(const Expr& scales) {
  if (constant_of(scales) == nullptr) return false;
  const std::vector<double> values = to_doubles(*constant_of(scales));
  return std::all_of(values.begin(), values.end(), [](double scale) { return scale >= 1; });
}

// The first Resize, and Upsample before it, have one way to map coordinates.
Outputs resize_asymmetrically(GraphBuilder& graph, Invocation& call) {
  const std::string mode = call.text("mode", "nearest");
  const Expr scales = call.input(kScales);
  if (call.text("coordinate_transformation_mode", "half_pixel") != "asymmetric")
    throw Inexpressible("its coordinate_transformation_mode must be asymmetric");
  if (!has_entries(scales)) throw Inexpressible("it takes scales, not sizes");
  if (mode == "nearest" && call.text("nearest_mode", "") != "floor")
    throw Inexpressible("its nearest_mode must be floor");
  if ((mode == "nearest" || graph.opset() == 9) && !only_enlarges(scales))
    throw Inexpressible("its scales must be constants of at least 1");
  for (const char* name : {"coordinate_transformation_mode", "nearest_mode", "cubic_coeff_a"})
    call.attributes.erase(name);
  call.inputs = {call.input(kImage), {}, scales};
  return kEmitAsEdited;
}

// Where a 0 in the shape copies the input's length, the input is first given a 0 there.
Outputs reshape_to_zero(GraphBuilder& graph, Invocation& call) {
  const bool allows_zero = call.integer("allowzero", 0) != 0;
  call.attributes.erase("allowzero");
  const Expr shape = call.input(1);
  if (!allows_zero || !(is_computed(shape) || has_any(shape, [](int64_t n) { return n == 0; })))
    return kEmitAsEdited;
  const int64_t rank = known_length(shape, 0);
  if (rank < 0) throw Inexpressible("allowzero needs a shape of known length");
  if (rank == 0) return kEmitAsEdited;
  Extents column(rank, 1);
  column[0] = -1;
  const Expr stood = graph.op("Reshape", {call.input(0), column});
  call.inputs[0] =
      rank == 1 ? stood : graph.op("Tile", {stood, cast(~equal(shape, 0), DType::kInt64)});
  return kEmitAsEdited;
}

Outputs gather_from_end(GraphBuilder& graph, Invocation& call) {
  const Expr indices = call.input(1);
  if (is_computed(indices) || !has_any(indices, [](int64_t index) { return index < 0; }))
    return kEmitAsEdited;
  const Expr x = call.input(0);
  const int64_t axis = normalize_axis(call.integer("axis", 0), rank_of(x));
  const Expr size = graph.cast(length(x, axis), indices.type().element);
  call.inputs[1] = where(indices < 0, indices + size, indices);
  return kEmitAsEdited;
}

Outputs gather_elements(GraphBuilder& graph, Invocation& call) {
  const Expr x = call.input(0), indices = graph.cast(call.input(1), DType::kInt64);
  const int rank = rank_of(x), axis = normalize_axis(call.integer("axis", 0), rank);
  const Expr size = length(x, axis), along = where(indices < 0, indices + size, indices);
  Expr flat;
  for (int at = 0; at < rank; ++at) {
    Extents others = first_axes(rank);
    others.erase(others.begin() + at);
    const Expr position = at == axis ? along : unsqueeze(iota(length(indices, at)), others);
    flat = flat ? flat * length(x, at) + position : position;
  }
  // An index out of range must stay so, rather than land in another row.
  const Expr checked = where((along < 0) | (along >= size), graph.op("Size", {x}), flat);
  return Exprs{gather(ravel(x), checked)};
}

Outputs gemm_with_bias(GraphBuilder& graph, Invocation& call) {
  call.inputs.resize(3);
  if (!call.inputs[2]) call.inputs[2] = graph.constant({0}, call.input(0).type().element);
  return kEmitAsEdited;
}

Outputs reduce_nothing(GraphBuilder& graph, Invocation& call) {
  const bool is_noop = call.integer("noop_with_empty_axes", 0) != 0;
  if (has_entries(call.input(1))) {
    call.attributes.erase("noop_with_empty_axes");
    return kEmitAsEdited;
  }
  call.inputs.resize(1);
  if (!is_noop) return kEmitAsEdited;
  return Exprs{graph.op(call.op, {unsqueeze(call.input(0), 0), 0}, {{"keepdims", 0}})};
}

Outputs roi_align(GraphBuilder&, Invocation& call) {
  if (call.text("coordinate_transformation_mode", "half_pixel") != "output_half_pixel")
    throw Inexpressible("its coordinate_transformation_mode must be output_half_pixel");
  call.attributes.erase("coordinate_transformation_mode");
  return kEmitAsEdited;
}

Outputs grid_sample(GraphBuilder&, Invocation& call) {
  if (rank_of(call.input(0)) != 4) throw Inexpressible("its input must have rank 4");
  const std::string mode = call.text("mode", "linear");
  call.attributes["mode"] = mode == "nearest" ? mode : "bi" + mode;
  return kEmitAsEdited;
}

Outputs dft(GraphBuilder& graph, Invocation& call) {
  call.inputs.resize(3);
  if (!call.inputs[2]) call.inputs[2] = graph.constant(rank_of(call.input(0)) - 2);
  return kEmitAsEdited;
}

Outputs axes_from_start(GraphBuilder&, Invocation& call) {
  const auto rewrite = [&](Expr& axes) {
    if (!axes || is_computed(axes) || !has_any(axes, [](int64_t axis) { return axis < 0; })) return;
    Extents values = integers_of(axes, "axes");
    const int64_t added = call.op == "Unsqueeze" ? std::ssize(values) : call.op == "OneHot";
    for (int64_t& axis : values) axis = normalize_axis(axis, rank_of(call.input(0)) + added);
    axes = values;
  };
  for (auto& [name, value] : call.attributes)
    if (name == "axis" || name == "axes") rewrite(value);
  const bool is_second = call.op.starts_with("Reduce") || call.op.ends_with("queeze");
  const std::size_t position = call.op == "Slice" ? 3 : is_second ? 1 : call.inputs.size();
  if (position < call.inputs.size()) rewrite(call.inputs[position]);
  return kEmitAsEdited;
}

// Applies where the call is spelled for `since` or later, and the graph's opset is before it.
struct Change {
  std::string_view prefix;  // Of the op's name.
  bool is_whole_name;
  int since;
  Outputs (*undo)(GraphBuilder&, Invocation&);
};

constexpr Change kChanges[] = {
    {"Clip", true, 12, clip},
    {"DFT", true, 20, dft},
    {"Equal", true, 11, equal_floats},
    {"Gather", true, 11, gather_from_end},
    {"GatherElements", true, 11, gather_elements},
    {"Gemm", true, 11, gemm_with_bias},
    {"GridSample", true, 20, grid_sample},
    {"Hardmax", true, 13, along_one_axis},
    {"IsInf", true, 10, is_inf},
    {"LogSoftmax", true, 13, along_one_axis},
    {"Max", true, 12, integer_extreme},
    {"Min", true, 12, integer_extreme},
    {"Mod", true, 10, integer_mod},
    {"Pad", true, 18, pad_every_axis},
    {"Range", true, 11, range},
    {"Reduce", false, 18, reduce_nothing},
    {"Reshape", true, 14, reshape_to_zero},
    {"Resize", true, 18, resize_every_axis},
    {"Resize", true, 13, resize_with_all_inputs},
    {"Resize", true, 11, resize_asymmetrically},
    {"RoiAlign", true, 16, roi_align},
    {"Shape", true, 15, part_of_shape},
    {"Slice", true, 10, slice_by_gather},
    {"Softmax", true, 13, along_one_axis},
    {"Split", true, 18, split_unevenly},
    {"Split", true, 13, split_by_slices},
    {"TopK", true, 11, smallest_k},
    {"Trilu", true, 14, trilu},
    {"", false, 11, axes_from_start},
};

// Choices that an attribute gained later, which only the schemas' prose records.
struct LateChoice {
  std::string_view op;
  const char* attribute;
  std::string_view value;
  int since;
};

constexpr LateChoice kLateChoices[] = {
    {"Pad", "mode", "wrap", 19},
    {"Resize", "coordinate_transformation_mode", "half_pixel_symmetric", 19},
    {"Resize", "mode", "cubic", 11},
    {"ScatterElements", "reduction", "max", 18},
    {"ScatterElements", "reduction", "min", 18},
    {"ScatterND", "reduction", "max", 18},
    {"ScatterND", "reduction", "min", 18},
};

}  // namespace
}  // namespace winnow::exprs

namespace winnow {

std::optional<Exprs> adapt_to_opset(GraphBuilder& graph, Invocation& call) {
  for (const auto& [op, attribute, value, since] : exprs::kLateChoices)
    if (op == call.op && graph.opset() < since && call.text(attribute, "") == value)
      throw error<Inexpressible>("its {} cannot be {}", attribute, value);
  for (const auto& [prefix, is_whole_name, since, undo] : exprs::kChanges) {
    const bool matches = is_whole_name ? call.op == prefix : call.op.starts_with(prefix);
    if (!matches || graph.opset() >= since || call.opset < since) continue;
    if (std::optional<Exprs> outputs = undo(graph, call)) return outputs;
  }
  return std::nullopt;
}

}  // namespace winnow
