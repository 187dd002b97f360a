// MatMulTopK(a, b, k): the TopK of a product, as a search of a table by queries. Where the scores
// would take much memory, they are made for one tile of the table at a time.
#include <optional>

#include "backend/ops/layout.h"
#include "backend/ops/matmul.h"
#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/matmul_plan.h"
#include "backend/ops/rows/rules.h"
#include "backend/ops/topk.h"
#include "cpu_kernels/reference/topk_merge.h"
#include "cpu_kernels/reference/wide.h"
#include "cuda_kernels/nn/matmul.h"
#include "cuda_kernels/select/topk.h"
#include "cuda_kernels/select/topk_merge.h"

namespace winnow {
namespace {

constexpr int kK = 2;

// Small enough that TopK finds the scores in a cache.
constexpr int64_t kHostTileBytes = 4 << 20;

// Tiles start at multiples of this many items, which keeps the operands aligned.
constexpr int64_t kTileAlignment = 64;

struct Search {
  MatMulPlan product;
  Shape scores;
  TopK top;
};

Search plan_search(const OpCall& call) {
  Shape b = call.shape(1);
  const bool is_transposed = call.node().flag("transB");
  if (is_transposed && b.size() != 2)
    throw invalid("B must be a matrix, but has shape {}", to_string(b));
  if (is_transposed) std::swap(b[0], b[1]);
  auto [product, scores] = plan_matmul(call.shape(0), b);
  product.b_transposed = is_transposed;
  return {product, scores, plan_topk(call, scores, call.dim(kK))};
}

// The search of some consecutive items.
struct Tile {
  int table_input;
  StridedView items;     // Their part of the table, as it is stored.
  int64_t query_stride;  // Between the stored rows of the other input.
  int64_t rows;
  int64_t columns;
  TopKPlan top;
  TopKMergePlan merge;  // Into the result of the tiles before.
};

Tile plan_tile(const Search& search, int table_input, int64_t first, int64_t length) {
  const MatMulPlan& product = search.product;
  const int64_t depth = product.depth;
  const bool table_is_a = table_input == 0;
  TopKPlan top = search.top.plan;
  top.length = length;
  return {
      .table_input = table_input,
      .items = table_is_a || product.b_transposed
                   ? StridedView{{length, depth}, {depth, 1}, first * depth}
                   : StridedView{{depth, length}, {product.columns, 1}, first},
      .query_stride = table_is_a && !product.b_transposed ? product.columns : depth,
      .rows = table_is_a ? length : product.rows.value(),
      .columns = table_is_a ? product.columns : length,
      .top = top,
      .merge = {top.outer.value(), top.k.value(), top.inner.value(), first, top.type, top.largest}};
}

// Two or more tiles, or none where the product is made whole. Besides its scores, an item takes
// `item_bytes`.
std::vector<Tile> plan_tiles(const Search& search, int64_t max_bytes, int64_t score_bytes,
                             int64_t item_bytes) {
  const TopKPlan& top = search.top.plan;
  const MatMulPlan& product = search.product;
  const bool along_columns =
      provably_equal(top.inner, 1) && provably_equal(top.length, product.columns);
  const bool along_rows = provably_equal(top.outer, 1) && provably_equal(top.length, product.rows);
  if (!product.batch.empty() || product.depth == 0 || !(along_columns || along_rows)) return {};
  const int64_t queries = checked_mul(top.outer.capacity(), top.inner.capacity());
  const int64_t most = max_bytes / (checked_mul(queries, score_bytes) + item_bytes);
  if (top.length.capacity() <= most) return {};

  // Each tile gives k results, so the last takes in a rest that is shorter than that.
  const int64_t items = top.length.value();
  const int64_t least = round_up(top.k.value(), kTileAlignment);
  const int64_t even = ceil_div(items, ceil_div(items, std::max(most, least)));
  const int64_t length = std::max(round_up(even, kTileAlignment), least);
  if (items < length + least) return {};
  std::vector<Tile> tiles;
  for (int64_t first = 0; first < items;) {
    const int64_t taken = items - first < length + least ? items - first : length;
    tiles.push_back(plan_tile(search, along_columns ? 1 : 0, first, taken));
    first += taken;
  }
  return tiles;
}

HostTopKList select_on_cpu(CpuCall& call, const TopKPlan& plan, const Shape& shape,
                           const Tensor& wide_scores) {
  HostTopKList best{call.allocate(plan.type, to_extents(shape)),
                    call.allocate(DType::kInt64, to_extents(shape))};
  topk_on_cpu(plan, as_type(call, wide_scores, plan.type), best.values, best.indices, call);
  return best;
}

Tensor score_on_cpu(CpuCall& call, const MatMulPlan& product, const Tile& tile,
                    const Tensor& queries) {
  const Tensor& table = call.input(tile.table_input);
  const DType wide = queries.type();
  MatrixRef items{static_cast<const std::byte*>(table.data()) +
                      tile.items.offset.value() * dtype_size(table.type()),
                  tile.items.strides[0].value(), 1};
  Tensor widened;
  if (table.type() != wide) {
    widened =
        as_type(call, take_view(call, table, tile.items, to_extents(tile.items.extents)), wide);
    items = {widened.data(), widened.extents()[1], 1};
  }
  MatrixRef a{queries.data(), tile.query_stride, 1};
  MatrixRef b = items;
  if (tile.table_input == 0) std::swap(a, b);
  Tensor scores = call.allocate(wide, {tile.rows, tile.columns});
  multiply_for(call)({.type = wide,
                      .rows = tile.rows,
                      .depth = product.depth,
                      .columns = tile.columns,
                      .a = a,
                      .b = product.b_transposed ? b.transposed() : b,
                      .y = scores.mutable_data(),
                      .y_row_stride = tile.columns},
                     call);
  return scores;
}

HostTopKList search_on_cpu(CpuCall& call, const Search& search) {
  const auto& [product, scores, top] = search;
  const DType wide = wide_type(top.plan.type);
  const int64_t widened_bytes = wide == top.plan.type ? 0 : product.depth * dtype_size(wide);
  const std::vector<Tile> tiles =
      plan_tiles(search, kHostTileBytes, dtype_size(wide), widened_bytes);
  if (tiles.empty())
    return select_on_cpu(call, top.plan, top.shape, multiply_inputs(call, product, scores, wide));

  const Tensor queries = input_as(call, 1 - tiles[0].table_input, wide);
  std::optional<HostTopKList> best;
  for (const Tile& tile : tiles) {
    call.check_cancelled();
    HostTopKList found =
        select_on_cpu(call, tile.top, top.shape, score_on_cpu(call, product, tile, queries));
    best = best ? merge_topk(tile.merge, *best, found, call) : std::move(found);
  }
  return std::move(best).value();
}

void matmul_topk_cpu(CpuCall& call) {
  const Search search = plan_search(call);
  if (capacity(search.top.shape) == 0) {
    call.output(0, call.type(0), search.top.shape);
    call.output(1, DType::kInt64, search.top.shape);
    return;
  }
  HostTopKList best = search_on_cpu(call, search);
  call.set_output(0, std::move(best.values));
  call.set_output(1, std::move(best.indices));
}

DeviceRef score_on_cuda(CudaCall& call, const MatMulPlan& product, const Tile& tile) {
  const DType type = tile.top.type;
  DeviceMatrix a{call.input(1 - tile.table_input).data, tile.query_stride};
  DeviceMatrix b{call.input(tile.table_input).data + tile.items.offset.value() * dtype_size(type),
                 tile.items.strides[0].value()};
  if (tile.table_input == 0) std::swap(a, b);
  b.transposed = product.b_transposed;
  const DeviceRef scores = call.recorder().scratch(tile.rows * tile.columns * dtype_size(type));
  launch_product({type, tile.rows, product.depth, tile.columns, a, b, scores}, call.recorder());
  return scores;
}

void matmul_topk_cuda(CudaCall& call) {
  const Search search = plan_search(call);
  const auto& [product, all_scores, top] = search;
  if (decline_unless_cublas(call, product)) return;
  if (decline_unless_selectable(call, top.plan)) return;
  Recorder& recorder = call.recorder();
  const DType type = top.plan.type;
  const DeviceTopKList result{call.output(0, type, top.shape).data,
                              call.output(1, DType::kInt64, top.shape).data};
  if (capacity(top.shape) == 0) return;
  const auto scratch = [&](DType element, const Shape& shape) {
    return recorder.scratch(checked_mul(capacity(shape), dtype_size(element)));
  };

  const std::vector<Tile> tiles =
      plan_tiles(search, recorder.tuning("matmul_topk_tile_bytes"), dtype_size(type), 0);
  if (tiles.empty()) {
    const DeviceRef a = call.input(0).data, b = call.input(1).data;
    const DeviceRef scores = scratch(type, all_scores);
    launch_matmul(product, type, a, b, scores, recorder);
    return launch_topk(top.plan, scores, result.values, result.indices, recorder);
  }

  // The executor shares out memory by liveness, so all tiles use the same.
  const auto new_list = [&] {
    return DeviceTopKList{scratch(type, top.shape), scratch(DType::kInt64, top.shape)};
  };
  const auto search_tile = [&](const Tile& tile) {
    const DeviceTopKList found = new_list();
    launch_topk(tile.top, score_on_cuda(call, product, tile), found.values, found.indices,
                recorder);
    return found;
  };
  DeviceTopKList best = search_tile(tiles.front());
  for (const Tile& tile : std::span(tiles).subspan(1)) {
    const DeviceTopKList joined = &tile == &tiles.back() ? result : new_list();
    launch_topk_merge(tile.merge, best, search_tile(tile), joined, recorder);
    best = joined;
  }
}

}  // namespace

void register_matmul_topk(OpTable& table) {
  table.add({.op = "MatMulTopK",
             .domain = kInternalDomain,
             .cpu = matmul_topk_cpu,
             .cuda = on_cuda(matmul_topk_cuda),
             .host_inputs = {kK},
             .may_fault = true,
             .cost = Cost::kSelects,
             .rows = rows::matmul_top_k});
}

}  // namespace winnow
