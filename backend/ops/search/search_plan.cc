#include "backend/ops/search/search_plan.h"

#include "backend/ops/nn/matmul_plan.h"

namespace winnow {
namespace {

// Tiles start at multiples of this many items, which keeps the operands aligned.
constexpr int64_t kTileAlignment = 64;

int find_table(const MatMulPlan& product, const TopKPlan& top) {
  if (!product.batch.empty() || product.depth == 0) return -1;
  if (provably_equal(top.inner, 1) && provably_equal(top.length, product.columns)) return 1;
  return provably_equal(top.outer, 1) && provably_equal(top.length, product.rows) ? 0 : -1;
}

std::optional<SearchFilter> find_filter(const std::vector<ScoreStep>& steps) {
  if (steps.empty() || steps.back().op != ScalarOp::kWhere) return {};
  const std::vector<int>& operands = steps.back().operands;
  SearchFilter filter{operands[0], operands[2] >= kFirstScoreOperand};
  if (!filter.passes && operands[1] < kFirstScoreOperand) return {};
  while (filter.input < 0 && steps[ScoreStep::step_of(filter.input)].op == ScalarOp::kNot)
    filter = {steps[ScoreStep::step_of(filter.input)].operands[0], !filter.passes};
  if (filter.input < kFirstScoreOperand) return {};
  return filter;
}

}  // namespace

int64_t Search::score_bytes(DType product_storage) const {
  // A step holds its operand and its result.
  int64_t widest = dtype_size(product_storage);
  for (const ScoreStep& step : steps) widest = std::max<int64_t>(widest, dtype_size(step.type));
  return steps.empty() ? widest : 2 * widest;
}

Search plan_search(const OpCall& call) {
  Shape b = call.shape(1);
  const bool is_transposed = call.node().flag("transB");
  if (is_transposed && b.size() != 2)
    throw invalid("B must be a matrix, but has shape {}", to_string(b));
  if (is_transposed) std::swap(b[0], b[1]);
  auto [product, product_shape] = plan_matmul(call.shape(0), b);
  product.b_transposed = is_transposed;

  Shape scores = product_shape;
  for (int i = kFirstScoreOperand; i < call.input_count(); ++i)
    scores = broadcast(scores, call.shape(i));
  std::vector<ScoreStep> steps = score_steps(call.node());
  TopK top = plan_topk(call, scores, call.dim(kSearchK));
  if (!steps.empty()) top.plan.type = steps.back().type;
  const bool repeats_product = !std::ranges::equal(scores, product_shape, provably_equal);
  const std::optional<SearchFilter> filter = find_filter(steps);
  return {.product = product,
          .product_type = call.type(0),
          .product_shape = product_shape,
          .steps = std::move(steps),
          .axis = normalize_axis(call.node().integer("axis", -1), std::ssize(scores)),
          .top = top,
          .table_input = repeats_product ? -1 : find_table(product, top.plan),
          .filter = filter};
}

std::vector<Tile> plan_tiles(const Search& search, int64_t max_bytes, int64_t score_bytes,
                             int64_t item_bytes) {
  if (search.table_input < 0) return {};
  const TopKPlan& top = search.top.plan;
  const int64_t queries = checked_mul(top.outer.capacity(), top.inner.capacity());
  const int64_t most = max_bytes / (checked_mul(queries, score_bytes) + item_bytes);
  if (top.length.capacity() <= most) return {};

  // Each tile gives k results, so the last takes in a rest that is shorter than that.
  const int64_t items = search.items();
  const int64_t least = round_up(top.k.value(), kTileAlignment);
  const int64_t even = ceil_div(items, ceil_div(items, std::max(most, least)));
  const int64_t length = std::max(round_up(even, kTileAlignment), least);
  if (items < length + least) return {};
  std::vector<Tile> tiles;
  for (int64_t first = 0; first < items; first += tiles.back().items.length)
    tiles.push_back({{first, items - first < length + least ? items - first : length}});
  return tiles;
}

TileProduct plan_tile_product(const Search& search, const Tile& tile) {
  const MatMulPlan& product = search.product;
  const auto [first, length] = tile.items;
  const int64_t depth = product.depth;
  const bool table_is_a = search.table_input == 0;
  return {.items = table_is_a || product.b_transposed
                       ? StridedView{{length, depth}, {depth, 1}, first * depth}
                       : StridedView{{depth, length}, {product.columns, 1}, first},
          .query_offset = tile.queries.first * depth,
          .query_stride = table_is_a && !product.b_transposed ? product.columns : depth,
          .rows = table_is_a                ? length
                  : tile.queries.length > 0 ? tile.queries.length
                                            : product.rows.value(),
          .columns = table_is_a ? product.columns : length};
}

TopKPlan plan_tile_top(const Search& search, const Tile& tile) {
  TopKPlan top = search.top.plan;
  top.length = tile.items.length;
  return top;
}

TopKMergePlan plan_tile_merge(const Search& search, const Tile& tile) {
  const TopKPlan& top = search.top.plan;
  return {top.outer.value(), top.k.value(), top.inner.value(),
          tile.items.first,  top.type,      top.largest};
}

StridedView part_in_tile(const Search& search, const Tile* tile, const Shape& operand) {
  if (tile == nullptr) return {operand};
  StridedView view = dense_view(operand);
  const auto cut = [&](int64_t score_axis, const Interval& kept) {
    const int64_t axis = score_axis - (std::ssize(search.product_shape) - std::ssize(operand));
    if (kept.length == 0 || axis < 0 || operand[axis] == 1) return;
    view.offset = view.offset + view.strides[axis] * kept.first;
    view.extents[axis] = kept.length;
  };
  cut(search.axis, tile->items);
  cut(0, tile->queries);
  return view;
}

}  // namespace winnow
