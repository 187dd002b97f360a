#include "backend/ops/search/cpu_search.h"

#include <bit>
#include <climits>
#include <numeric>
#include <optional>

#include "backend/ops/layout.h"
#include "backend/ops/matmul.h"
#include "backend/ops/nn/arguments.h"
#include "cpu_kernels/reference/elementwise.h"
#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/tuned/elementwise.h"
#include "cpu_kernels/tuned/row_copy.h"
#include "cpu_kernels/tuned/running_topk.h"

namespace winnow {
namespace {

// Of a tile that all threads share. Small enough that TopK finds the scores in a cache.
constexpr int64_t kSharedTileBytes = 4 << 20;

// A tile that one thread streams has about this many scores, which stay in its own cache.
constexpr int64_t kStreamedScores = 1 << 15;
constexpr int64_t kMaxStreamedQueries = 384;
constexpr int64_t kMinStreamedItems = 128, kMaxStreamedItems = 4096;

// So do its items, where they have to be widened: about this many elements.
constexpr int64_t kWidenedElements = 1 << 16;

// With this many blocks of queries for each thread, the table is not shared out as well.
constexpr int64_t kEnoughBlocks = 8;

// A thread's share of the table has at least this many items for each of k.
constexpr int64_t kMinItemsPerK = 8;

// The items that a filter allows are copied together, this many at a time.
constexpr int64_t kGatheredItems = 32;

// That pays up to this share of a tile. A few queries are bound by memory, which is fastest in
// order.
int64_t max_skipping_percent(int64_t queries) { return queries < 8 ? 15 : 67; }

bool can_skip_filtered(const CpuCall& call, const Search& search) {
  if (!search.filter || call.wants_reference() || search.table_input != 1 ||
      !search.product.b_transposed || wide_type(search.product_type) != DType::kFloat32 ||
      search.axis != std::ssize(search.product_shape) - 1)
    return false;
  const Shape filter = call.shape(search.filter->input);
  return !filter.empty() && filter.back().value() == search.items();
}

class Scorer {
 public:
  Scorer(CpuCall& call, const Search& search)
      : call_(call),
        search_(search),
        wide_(wide_type(search.product_type)),
        skips_filtered_(can_skip_filtered(call, search)) {}

  Tensor score_all() const {
    return finish(nullptr, multiply_inputs(call_, search_.product, search_.product_shape, wide_));
  }

  // The factor that is not the table, as score() takes it.
  Tensor queries() const { return input_as(call_, 1 - search_.table_input, wide_); }

  // Several threads may call this at once.
  Tensor score(const Tile& tile, const Tensor& queries) const {
    call_.check_cancelled();
    const TileProduct part = plan_tile_product(search_, tile);
    const MatrixRef asked{element(queries, part.query_offset), part.query_stride, 1};
    Tensor product = call_.allocate(wide_, {part.rows, part.columns});
    if (!multiply_allowed(tile, asked, product)) multiply_tile(part, asked, product);
    return finish(&tile, std::move(product));
  }

 private:
  void multiply(MatrixRef a, MatrixRef b, int64_t rows, int64_t columns, void* y) const {
    multiply_for(call_)({.type = wide_,
                         .rows = rows,
                         .depth = search_.product.depth,
                         .columns = columns,
                         .a = a,
                         .b = search_.product.b_transposed ? b.transposed() : b,
                         .y = y,
                         .y_row_stride = columns},
                        call_);
  }

  void multiply_tile(const TileProduct& part, MatrixRef queries, Tensor& product) const {
    const Tensor& table = call_.input(search_.table_input);
    MatrixRef items{element(table, part.items.offset.value()), part.items.strides[0].value(), 1};
    Tensor widened;
    if (table.type() != wide_) {
      widened = as_type(call_, take_view(call_, table, part.items, to_extents(part.items.extents)),
                        wide_);
      items = {widened.data(), widened.extents()[1], 1};
    }
    if (search_.table_input == 0) std::swap(queries, items);
    multiply(queries, items, part.rows, part.columns, product.mutable_data());
  }

  // Lists the places in a tile of the items that the filter lets through for any of its queries.
  // Gives their number, or stops once they fill `places`.
  int64_t list_allowed(const Tile& tile, std::span<int32_t> places) const {
    constexpr int64_t kWordFlags = sizeof(uint64_t);
    constexpr uint64_t kAllTrue = 0x0101010101010101;
    const auto [input, passes] = search_.filter.value();
    const StridedView part = part_in_tile(search_, &tile, call_.shape(input));
    const Tensor dense = take_view(call_, call_.input(input), part, to_extents(part.extents));
    const bool* flags = dense.values<bool>().data();
    const int64_t length = tile.items.length, size = dense.size();
    const uint64_t hidden = passes ? 0 : kAllTrue;
    int64_t count = 0;
    for (int64_t first = 0; first < length; first += kWordFlags) {
      uint64_t allowed = 0;
      for (int64_t at = first; at < size; at += length) {
        uint64_t word = hidden;
        if (first + kWordFlags <= length) {
          std::memcpy(&word, flags + at, kWordFlags);
        } else {
          std::memcpy(&word, flags + at, length - first);
        }
        allowed |= word ^ hidden;
      }
      for (; allowed != 0; allowed &= allowed - 1) {
        if (count == std::ssize(places)) return count;
        places[count++] = static_cast<int32_t>(first + std::countr_zero(allowed) / CHAR_BIT);
      }
    }
    return count;
  }

  // Where a filter leaves few enough items, multiplies by those alone, and gives the others 0.
  bool multiply_allowed(const Tile& tile, const MatrixRef& queries, Tensor& product) const {
    if (!skips_filtered_) return false;
    const int64_t length = tile.items.length, depth = search_.product.depth;
    const int64_t rows = product.extents()[0];
    const int64_t too_many = ceil_div(length * max_skipping_percent(rows), 100);
    Scratch<int32_t> places(call_, too_many);
    const auto allowed = places.span().first(list_allowed(tile, places.span()));
    if (std::ssize(allowed) == too_many) return false;

    const Tensor& table = call_.input(1);
    const RowSize<0> item{depth * dtype_size(table.type())};
    const auto address = [&](int64_t at) {
      return static_cast<const std::byte*>(
          element(table, (tile.items.first + allowed[at]) * depth));
    };
    Tensor gathered = call_.allocate(table.type(), {kGatheredItems, depth});
    auto* const copies = static_cast<std::byte*>(gathered.mutable_data());
    Scratch<float> found(call_, rows * kGatheredItems);
    const std::span<float> all = product.mutable_values<float>();
    std::ranges::fill(all, 0);
    for (int64_t first = 0; first < std::ssize(allowed); first += kGatheredItems) {
      const int64_t count = std::min(kGatheredItems, std::ssize(allowed) - first);
      for (int64_t at = 0; at < count; ++at) {
        item.prefetch(address(std::min(first + at + item.lookahead(), std::ssize(allowed) - 1)));
        item.copy(copies + at * item.bytes(), address(first + at));
      }
      const Tensor items = as_type(call_, gathered.view({count, depth}, 0), wide_);
      multiply(queries, {items.data(), depth, 1}, rows, count, found.data());
      const float* next = found.data();
      for (int64_t row = 0; row < rows; ++row)
        for (const int32_t place : allowed.subspan(first, count))
          all[row * length + place] = *next++;
    }
    return true;
  }

  static const void* element(const Tensor& tensor, int64_t at) {
    return static_cast<const std::byte*>(tensor.data()) + at * dtype_size(tensor.type());
  }

  Tensor finish(const Tile* tile, Tensor product) const {
    product = as_type(call_, product, search_.product_type);
    const auto load = [&](int input, const StridedView& part) {
      const Tensor& whole = call_.input(input);
      return tile == nullptr ? whole : take_view(call_, whole, part, to_extents(part.extents));
    };
    const auto apply = [&](const ElementwisePlan& plan, const std::vector<Tensor>& operands) {
      std::vector<const void*> addresses;
      for (const Tensor& operand : operands) addresses.push_back(operand.data());
      Tensor result = call_.allocate(plan.type, to_extents(plan.shape));
      if (call_.wants_reference()) {
        elementwise_reference(plan, addresses, result.mutable_data());
      } else {
        elementwise_tuned(plan, addresses, result.mutable_data(), call_.threads());
      }
      return result;
    };
    return apply_steps(call_, search_, tile, std::move(product), load, apply);
  }

  CpuCall& call_;
  const Search& search_;
  DType wide_;
  bool skips_filtered_;
};

HostTopKList allocate_list(CpuCall& call, DType type, const Shape& shape) {
  return {call.allocate(type, to_extents(shape)), call.allocate(DType::kInt64, to_extents(shape))};
}

HostTopKList select(CpuCall& call, const TopKPlan& plan, const Shape& shape, const Tensor& scores) {
  HostTopKList best = allocate_list(call, plan.type, shape);
  topk_on_cpu(plan, scores, best.values, best.indices, call);
  return best;
}

// Takes the TopK of each tile, and merges it into the best so far.
HostTopKList merge_tiles(CpuCall& call, const Search& search, std::span<const Tile> tiles) {
  const Scorer scorer(call, search);
  const Tensor queries = scorer.queries();
  std::optional<HostTopKList> best;
  for (const Tile& tile : tiles) {
    HostTopKList found =
        select(call, plan_tile_top(search, tile), search.top.shape, scorer.score(tile, queries));
    best = best ? merge_topk(plan_tile_merge(search, tile), *best, found, call) : std::move(found);
  }
  return std::move(best).value();
}

// Each thread takes a block of queries through a part of the table. A query's bound lasts from
// tile to tile, so that few scores get past one comparison.
HostTopKList stream_tiles(CpuCall& call, const Search& search) {
  const TopKPlan& top = search.top.plan;
  const int64_t count = top.outer.value(), items = search.items(), k = top.k.value();
  const int64_t block_length = search.product_shape.size() == 2
                                   ? ceil_div(count, ceil_div(count, kMaxStreamedQueries))
                                   : count;
  const int64_t blocks = ceil_div(count, block_length);
  const int64_t most_items =
      wide_type(search.product_type) == search.product_type
          ? kMaxStreamedItems
          : std::min(ceil_div(kWidenedElements, search.product.depth), kMaxStreamedItems);
  const int64_t tile_length =
      round_up(std::min(ceil_div(kStreamedScores, block_length), most_items), kMinStreamedItems);
  const int64_t tiles = ceil_div(items, tile_length);

  // With a multiple of the threads for tasks, all get equal work.
  const int64_t threads = call.threads().size();
  const int64_t parts =
      std::min({blocks >= kEnoughBlocks * threads ? 1 : threads / std::gcd(threads, blocks), tiles,
                ceil_div(items, kMinItemsPerK * k)});

  const Scorer scorer(call, search);
  const Tensor queries = scorer.queries();
  RunningTopK running(count, parts, k, top.largest, call);
  call.threads().parallel_for(blocks * parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t part = task % parts, first_query = task / parts * block_length;
      const Interval block{first_query, std::min(block_length, count - first_query)};
      for (int64_t at = part * tiles / parts; at < (part + 1) * tiles / parts; ++at) {
        const Tile tile{{at * tile_length, std::min(tile_length, items - at * tile_length)},
                        blocks > 1 ? block : Interval{}};
        const Tensor scores = as_type(call, scorer.score(tile, queries), DType::kFloat32);
        running.offer(part, block.first, tile.items.first, tile.items.length,
                      scores.values<float>());
      }
    }
  });
  HostTopKList best = allocate_list(call, DType::kFloat32, search.top.shape);
  running.finish(best.values, best.indices, call.threads());
  return {as_type(call, best.values, top.type), best.indices};
}

bool can_stream(const CpuCall& call, const Search& search) {
  return !call.wants_reference() && search.table_input == 1 &&
         search.top.plan.type != DType::kFloat64 && search.items() <= kMaxSelectLength;
}

}  // namespace

HostTopKList search_on_cpu(CpuCall& call, const Search& search) {
  const DType wide = wide_type(search.product_type);
  const int64_t widened_bytes =
      wide == search.product_type ? 0 : search.product.depth * dtype_size(wide);
  const std::vector<Tile> tiles =
      plan_tiles(search, kSharedTileBytes, search.score_bytes(wide), widened_bytes);

  // A whole product may pack its second factor, which would copy a table of items.
  const bool is_long_table = search.product.b_transposed && search.items() > kMaxStreamedItems &&
                             search.items() >= kMinItemsPerK * search.top.plan.k.value();
  if (can_stream(call, search) && (!tiles.empty() || is_long_table))
    return stream_tiles(call, search);
  if (!tiles.empty()) return merge_tiles(call, search, tiles);
  return select(call, search.top.plan, search.top.shape, Scorer(call, search).score_all());
}

}  // namespace winnow
