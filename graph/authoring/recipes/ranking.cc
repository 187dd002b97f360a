// Tails that are built around a top-k.
#include "graph/authoring/recipes/recipe.h"

namespace winnow::exprs {
namespace {

constexpr DType kFloat = DType::kFloat32;
constexpr DType kIndex = DType::kInt64;

// The best `k` along the last axis, or all where there are fewer.
Exprs best(const Expr& scores, int64_t k) {
  const int64_t known = known_length(scores, -1);
  return greatest(scores, known >= 0 ? Expr(std::min(k, known)) : minimum(length(scores, -1), k));
}

Expr take_along_last(const Expr& x, const Expr& positions) {
  return apply("GatherElements", {x, positions}, {{"axis", -1}});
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
  const Exprs top = best(logits, in.integer("k", 1));
  Expr scores = top[0];
  if (activation == "sigmoid") scores = apply("Sigmoid", {scores});
  if (activation == "softmax")
    scores = cast(share_of(cast(scores, kFloat), cast(logits, kFloat)), logits.type().element);
  const std::vector<AxisLength> shape = declared_shape(top[1]);
  return {{"scores", scores.with_shape(shape)}, {"labels", top[1]}};
}

NamedExprs sample(Arguments& in) {
  Expr logits = in.tensor("logits", {2, 3});
  const AxisLength batch = declared_shape(logits)[0];
  if (rank_of(logits) == 3) logits = gather(logits, -1, 1);
  const auto for_each_row = [&](const char* name) {
    if (!in.tensor(name).type().shape) return apply("Reshape", {in.as(kFloat, name), {-1, 1}});
    const Expr value = in.as(kFloat, name, {0, 1});
    if (const Tensor* constant = constant_of(value))
      for (const float number : constant->values<float>())
        if (!(number >= 0)) throw invalid("{} is {}, but must be at least 0", name, number);
    return rank_of(value) == 1 ? unsqueeze(value, 1) : value;
  };
  const int64_t k = in.integer("k", 0);
  const Exprs top = best(logits, k > 0 ? k : kToEnd);

  // With no temperature, all but the greatest become -infinity.
  const Expr sorted = cast(top[0], kFloat);
  const Expr temperature = maximum(for_each_row("temperature"), std::numeric_limits<float>::min());
  const Expr peak = slice(sorted, 1, 0, 1);  // It may be infinite itself.
  const Expr shares = apply("Softmax", {where(sorted < peak, (sorted - peak) / temperature, 0)});
  const Expr before = apply("CumSum", {shares, 1}, {{"exclusive", 1}});

  // Rounding can bring `before` to 1, which must not cut off a p of 1.
  const Expr p = for_each_row("p");
  const Expr is_kept = (shares > 0) & ((before < p) | (before <= 0) | (p >= 1));
  const Expr total = reduce("ReduceSum", where(is_kept, shares, 0), 1, true);
  const Expr is_reached = is_kept & (before <= for_each_row("uniform") * total);
  const Expr pick = reduce("ReduceSum", cast(is_reached, kIndex), 1, true) - 1;
  return {{"tokens", squeeze(take_along_last(top[1], pick), 1).with_shape({batch})},
          {"probabilities", squeeze(take_along_last(shares, pick) / total, 1).with_shape({batch})}};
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

  // A query's own length does not change the order, so it is applied to the k results alone.
  Exprs top;
  if (metric == "dot") {
    top = best(products, k);
  } else if (metric == "cosine") {
    top = best(cast(products, kFloat) / norms(corpus), k);
    top[0] = top[0] / unsqueeze(norms(queries), 1);
  } else {
    top = best(cast(products, kFloat) * 2 - squares(corpus), k);
    top[0] = maximum(unsqueeze(squares(queries), 1) - top[0], 0);
  }
  const std::vector<AxisLength> shape = declared_shape(top[1]);
  return {{"scores", cast(top[0], queries.type().element).with_shape(shape)},
          {"ids", in.has("ids") ? gather(in.tensor("ids", {1}), top[1]) : top[1]}};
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

Exprs greatest(const Expr& scores, const Expr& k) {
  GraphBuilder graph = GraphBuilder::of({scores});
  std::vector<AxisLength> shape = declared_shape(scores);
  if (shape.empty()) throw invalid("a scalar has no axis to rank along");
  const auto has_entries = [](const AxisLength& axis) { return axis.length > 0; };
  constexpr int kFirstWithComputedK = 10;
  if (graph.opset() < kFirstWithComputedK ||
      std::all_of(shape.begin(), shape.end() - 1, has_entries))
    return graph.topk(scores, k);

  // ONNX Runtime's TopK dies of a division by zero where there are no rows, unless k is 0 too.
  Exprs top = graph.topk(scores, minimum(apply("Size", {scores}), k));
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
  // With no shape, so that a run may give a scalar or a vector.
  const ValueType numbers{.kind = ValueKind::kTensor, .element = kFloat};
  return {
      {{"top_k",
        "A classifier's best labels and their scores",
        {required("logits", "[..., classes]"), option("k", "How many", 5),
         option("activation", "none, softmax or sigmoid", "none")}},
       top_k},
      {{"sample",
        "Draws a token for each row, from the top k and then the top p",
        {required("logits", "[batch, vocabulary], or [batch, positions, vocabulary] for the last"),
         required("uniform", "[batch] random numbers in [0, 1)", tensor_type(kFloat, {-1})),
         option("k", "How many tokens compete; 0 for all", 50),
         option("p", "Keeps the fewest whose probability reaches this; one, or [batch]", 1.0,
                numbers),
         option("temperature", "Divides the logits; one, or [batch]", 1.0, numbers)}},
       sample},
      {{"retrieve",
        "The rows of a corpus that are nearest to each query",
        {required("queries", "[batch, width]"),
         required("corpus", "[items, width]", tensor_type(kFloat, {-1, -1})),
         option("k", "How many", 10), option("metric", "dot, cosine or l2 (squared)", "dot"),
         option("ids", "[items], to give in place of positions", {}, tensor_type(kIndex, {-1}))}},
       retrieve},
      {{"moe_route",
        "Each token's experts and weights, and the tokens grouped by expert",
        {required("logits", "[tokens, experts]"), option("k", "Experts for each token", 2),
         option("normalize", "A token's k weights add up to 1", true)}},
       moe_route},
  };
}

}  // namespace winnow::exprs
