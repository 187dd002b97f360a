// MatMulTopK(a, b, k, operands...): the TopK of a product, or of elementwise steps on it, as a
// search of a table by queries. Where the scores would take much memory, they are made for one tile
// of the table at a time.
#include "backend/ops/matmul.h"
#include "backend/ops/rows/rules.h"
#include "backend/ops/search/cpu_search.h"
#include "cuda_kernels/elementwise/elementwise.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/nn/matmul.h"
#include "cuda_kernels/select/topk.h"
#include "cuda_kernels/select/topk_merge.h"

namespace winnow {
namespace {

void matmul_topk_cpu(CpuCall& call) {
  const Search search = plan_search(call);
  if (capacity(search.top.shape) == 0) {
    call.output(0, search.top.plan.type, search.top.shape);
    call.output(1, DType::kInt64, search.top.shape);
    return;
  }
  HostTopKList best = search_on_cpu(call, search);
  call.set_output(0, std::move(best.values));
  call.set_output(1, std::move(best.indices));
}

DeviceRef scratch_for(CudaCall& call, DType type, const Shape& shape) {
  return call.recorder().scratch(checked_mul(capacity(shape), dtype_size(type)));
}

DeviceRef multiply_all(CudaCall& call, const Search& search) {
  const DeviceRef a = call.input(0).data, b = call.input(1).data;
  const DeviceRef y = scratch_for(call, search.product_type, search.product_shape);
  launch_matmul(search.product, search.product_type, a, b, y, call.recorder());
  return y;
}

DeviceRef multiply_tile(CudaCall& call, const Search& search, const Tile& tile) {
  const DType type = search.product_type;
  const TileProduct part = plan_tile_product(search, tile);
  DeviceMatrix a{call.input(1 - search.table_input).data, part.query_stride};
  DeviceMatrix b{call.input(search.table_input).data + part.items.offset.value() * dtype_size(type),
                 part.items.strides[0].value()};
  if (search.table_input == 0) std::swap(a, b);
  b.transposed = search.product.b_transposed;
  const DeviceRef y = scratch_for(call, type, {part.rows, part.columns});
  launch_product({type, part.rows, search.product.depth, part.columns, a, b, y}, call.recorder());
  return y;
}

// With no tile, all the scores.
DeviceRef score_on_cuda(CudaCall& call, const Search& search, const Tile* tile) {
  const auto load = [&](int input, const StridedView& part) {
    const auto [type, shape, data] = call.input(input);
    if (tile == nullptr) return data;
    if (is_contiguous(part)) return data + part.offset.value() * dtype_size(type);
    const DeviceRef copy = scratch_for(call, type, part.extents);
    launch_fusable({part, type, {data}, copy}, call.recorder());
    return copy;
  };
  const auto apply = [&](const ElementwisePlan& plan, const std::vector<DeviceRef>& operands) {
    const DeviceRef result = scratch_for(call, plan.type, plan.shape);
    launch_fusable({plan, plan.type, operands, result}, call.recorder());
    return result;
  };
  const DeviceRef product =
      tile == nullptr ? multiply_all(call, search) : multiply_tile(call, search, *tile);
  return apply_steps(call, search, tile, product, load, apply);
}

void matmul_topk_cuda(CudaCall& call) {
  const Search search = plan_search(call);
  const auto& [top, shape] = search.top;
  if (decline_unless_cublas(call, search.product)) return;
  if (decline_unless_selectable(call, top)) return;
  if (!search.steps.empty() && shape.size() > kMaxBroadcastAxes)
    return call.decline("its scores have too many axes");
  Recorder& recorder = call.recorder();
  const DeviceTopKList result{call.output(0, top.type, shape).data,
                              call.output(1, DType::kInt64, shape).data};
  if (capacity(shape) == 0) return;

  const std::vector<Tile> tiles = plan_tiles(search, recorder.tuning("matmul_topk_tile_bytes"),
                                             search.score_bytes(search.product_type), 0);
  if (tiles.empty())
    return launch_topk(top, score_on_cuda(call, search, nullptr), result.values, result.indices,
                       recorder);

  // The executor shares out memory by liveness, so all tiles use the same.
  const auto new_list = [&] {
    return DeviceTopKList{scratch_for(call, search.top.plan.type, search.top.shape),
                          scratch_for(call, DType::kInt64, search.top.shape)};
  };
  const auto search_tile = [&](const Tile& tile) {
    const DeviceTopKList found = new_list();
    launch_topk(plan_tile_top(search, tile), score_on_cuda(call, search, &tile), found.values,
                found.indices, recorder);
    return found;
  };
  DeviceTopKList best = search_tile(tiles.front());
  for (const Tile& tile : std::span(tiles).subspan(1)) {
    const DeviceTopKList joined = &tile == &tiles.back() ? result : new_list();
    launch_topk_merge(plan_tile_merge(search, tile), best, search_tile(tile), joined, recorder);
    best = joined;
  }
}

}  // namespace

void register_matmul_topk(OpTable& table) {
  table.add({.op = "MatMulTopK",
             .domain = kInternalDomain,
             .cpu = matmul_topk_cpu,
             .cuda = on_cuda(matmul_topk_cuda),
             .host_inputs = {kSearchK},
             .may_fault = true,
             .cost = Cost::kSelects,
             .rows = rows::matmul_top_k});
}

}  // namespace winnow
