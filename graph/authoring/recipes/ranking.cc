// Tails that are built around a top-k.
#include "core/dispatch.h"
#include "graph/authoring/recipes/recipe.h"

namespace winnow::exprs {
namespace {

constexpr DType kFloat = DType::kFloat32;
constexpr DType kIndex = DType::kInt64;

// `k`, or the length of an axis where that is less. ONNX refuses a constant K of 0.
Expr at_most(int64_t k, const Expr& x, int64_t axis) {
  const int64_t known = known_length(x, axis);
  return known > 0 ? Expr(std::min(k, known)) : minimum(length(x, axis), k);
}

// The softmax of the whole row, for some of its entries.
Expr share_of(const Expr& entries, const Expr& row) {
  const Expr peak = slice(entries, -1, 0, 1);
  const int axis = rank_of(row) - 1;  // ONNX Runtime ignores a negative one on an empty input.
  return apply("Exp", {entries - peak}) /
         reduce("ReduceSum", apply("Exp", {row - peak}), axis, true);
}

NamedExprs top_k(Arguments& in) {
  const Expr logits = in.tensor("logits");
  const std::string activation = in.choice("activation", {"none", "softmax", "sigmoid"});
  const Exprs top = greatest(logits, at_most(in.integer("k", 1), logits, -1));
  Expr scores = top[0];
  if (activation == "sigmoid") scores = apply("Sigmoid", {scores});
  if (activation == "softmax")
    scores = cast(share_of(cast(scores, kFloat), cast(logits, kFloat)), logits.type().element);
  const std::vector<AxisLength> shape = declared_shape(top[1]);
  return {{"scores", scores.with_shape(shape)}, {"labels", top[1]}};
}

Expr filter_of(const Arguments& in) {
  const Expr filter = in.tensor("filter", {1, 2});
  if (filter.type().element != DType::kBool)
    throw invalid("filter must be bool, but is {}", to_string(filter.type()));
  const int64_t given = known_length(filter, -1), items = known_length(in.tensor("corpus"), 0);
  if (given >= 0 && items >= 0 && given != items)
    throw invalid("a filter of {} does not fit {} items", to_string(filter.type()), items);
  return filter;
}

// For the places that a filter leaves empty.
Expr missing_id(const Expr& ids) {
  const DType type = ids.type().element;
  if (type == DType::kString) return "";
  if (is_one_of(UnsignedTypes{}, type))
    throw invalid("with a filter, ids must be able to hold -1, but are {}", type);
  return -1;
}

NamedExprs retrieve(Arguments& in) {
  const Expr queries = in.tensor("queries", {2}), corpus = in.tensor("corpus", {2});
  const int64_t width = known_length(queries, 1), corpus_width = known_length(corpus, 1);
  if (width >= 0 && corpus_width >= 0 && width != corpus_width)
    throw invalid("queries of {} do not fit a corpus of {}", to_string(queries.type()),
                  to_string(corpus.type()));
  const std::string metric = in.choice("metric", {"dot", "cosine", "l2"});
  const int64_t k = in.integer("k", 1);
  const Expr products =
      apply("Gemm", {cast(queries, corpus.type().element), corpus}, {{"transB", 1}});
  const auto squares = [](const Expr& rows) {
    return reduce("ReduceSumSquare", cast(rows, kFloat), 1);
  };
  const auto norms = [&](const Expr& rows) {
    return maximum(apply("Sqrt", {squares(rows)}), 1e-12);
  };

  // The search reads no size off the scores, which would have it hold them all.
  const auto search = [&](const Expr& scores) {
    const Expr filtered = in.has("filter") ? where(filter_of(in), scores, -kInfinity) : scores;
    return greatest(filtered.with_shape({declared_shape(queries)[0], declared_shape(corpus)[0]}),
                    at_most(k, corpus, 0), length(queries, 0));
  };

  // A query's own length does not change the order, so it is applied to the k results alone.
  Exprs top;
  Expr scores;
  if (metric == "dot") {
    top = search(products);
    scores = top[0];
  } else if (metric == "cosine") {
    top = search(cast(products, kFloat) / norms(corpus));
    scores = top[0] / unsqueeze(norms(queries), 1);
  } else {
    top = search(cast(products, kFloat) * 2 - squares(corpus));
    scores = maximum(unsqueeze(squares(queries), 1) - top[0], 0);
  }
  const std::vector<AxisLength> shape = declared_shape(top[1]);
  Expr ids = in.has("ids") ? gather(in.tensor("ids", {1}), top[1]) : top[1];
  if (in.has("filter")) ids = where(top[0] <= -kInfinity, missing_id(ids), ids).with_shape(shape);
  return {{"scores", cast(scores, queries.type().element).with_shape(shape)}, {"ids", ids}};
}

NamedExprs moe_route(Arguments& in) {
  const Expr given = in.tensor("logits", {2}), logits = cast(given, kFloat);
  const int64_t k = in.integer("k", 1), known = known_length(logits, 1);
  if (known >= 0 && k > known) throw invalid("k is {}, but there are {} experts", k, known);
  const Exprs top = greatest(logits, k);
  const Expr weights = share_of(top[0], in.flag("normalize") ? top[0] : logits);
  const Expr experts = ravel(top[1]), order = stable_order(experts);
  const std::vector<AxisLength> shape = declared_shape(top[1]);
  const Expr is_chosen = equal(unsqueeze(iota(length(logits, 1)), 1), experts);
  return {{"weights", cast(weights, given.type().element).with_shape(shape)},
          {"experts", top[1]},
          {"counts",
           reduce("ReduceSum", cast(is_chosen, kIndex), 1).with_shape({declared_shape(logits)[1]})},
          {"tokens", order / k},
          {"slots", reshape(invert(order), {length(logits, 0), k}).with_shape(shape)}};
}

}  // namespace

Exprs greatest(const Expr& scores, const Expr& k, const Expr& rows) {
  GraphBuilder graph = GraphBuilder::of({scores});
  std::vector<AxisLength> shape = declared_shape(scores);
  if (shape.empty()) throw invalid("a scalar has no axis to rank along");
  const auto has_entries = [](const AxisLength& axis) { return axis.length > 0; };
  constexpr int kFirstWithComputedK = 10;
  if (graph.opset() < kFirstWithComputedK ||
      std::all_of(shape.begin(), shape.end() - 1, has_entries))
    return graph.topk(scores, k);

  // ONNX Runtime's TopK dies of a division by zero where there are no rows, unless k is 0 too.
  Exprs top = graph.topk(scores, minimum(rows ? rows * k : apply("Size", {scores}), k));
  const Expr restored = list({Extents(shape.size() - 1, 0), k});
  shape.back() = constant_of(k) != nullptr ? integer_of(k, "k") : int64_t{-1};
  for (Expr& each : top) each = apply("Reshape", {each, restored}).with_shape(shape);
  return top;
}

Expr stable_order(const Expr& keys) {
  return GraphBuilder::of({keys}).topk(keys, length(keys, 0), 0, false)[1];
}

Expr invert(const Expr& order) {
  return apply("ScatterElements", {order, order, iota(length(order, 0))});
}

RecipeTable ranking_recipes() {
  return {
      {{"top_k",
        "A classifier's best labels and their scores",
        {required("logits", "[..., classes]"), option("k", "How many", 5),
         option("activation", "none, softmax or sigmoid", "none")}},
       top_k},
      {{"retrieve",
        "The rows of a corpus that are nearest to each query",
        {required("queries", "[batch, width]"),
         required("corpus", "[items, width]", tensor_type(kFloat, {-1, -1})),
         option("k", "How many", 10), option("metric", "dot, cosine or l2 (squared)", "dot"),
         option("ids", "[items], to give in place of positions", {}, tensor_type(kIndex, {-1})),
         option("filter", "[items] or [batch, items]: true for those that may be found", {},
                tensor_type(DType::kBool, {-1, -1}))}},
       retrieve},
      {{"moe_route",
        "Each token's experts and weights, and the tokens grouped by expert",
        {required("logits", "[tokens, experts]"), option("k", "Experts for each token", 2),
         option("normalize", "A token's k weights add up to 1", true)}},
       moe_route},
  };
}

}  // namespace winnow::exprs
