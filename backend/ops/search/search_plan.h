// MatMulTopK's plan: a product, the steps that turn it into scores, a TopK, and their tiles.
#pragma once

#include <algorithm>
#include <optional>

#include "backend/ops/topk.h"
#include "core/plans/elementwise.h"
#include "core/plans/matmul.h"
#include "core/plans/strided_view.h"
#include "core/plans/topk_merge.h"
#include "graph/score_steps.h"

namespace winnow {

// A bool input that lets only some products reach the scores, as the condition of a last Where.
struct SearchFilter {
  int input;
  bool passes;  // The value that lets a product through.
};

struct Search {
  MatMulPlan product;
  DType product_type;
  Shape product_shape;
  std::vector<ScoreStep> steps;
  int axis;  // Along which the scores' items lie.
  TopK top;

  // The factor that holds the items, or -1 where the product can only be made whole.
  int table_input;

  std::optional<SearchFilter> filter;

  int64_t items() const { return top.plan.length.value(); }

  // Roughly what a score takes while it is made.
  int64_t score_bytes(DType product_storage) const;
};

Search plan_search(const OpCall& call);

struct Interval {
  int64_t first = 0;
  int64_t length = 0;
};

// The scores of some consecutive items.
struct Tile {
  Interval items;

  // Where the scores are [queries, items], a tile may have only these. With no length, it has all.
  Interval queries;
};

// Two or more tiles, or none where the product is made whole. Each has at least K items. Besides
// its scores, an item takes `item_bytes`.
std::vector<Tile> plan_tiles(const Search& search, int64_t max_bytes, int64_t score_bytes,
                             int64_t item_bytes);

struct TileProduct {
  StridedView items;     // Their part of the table, as it is stored.
  int64_t query_offset;  // In the other factor.
  int64_t query_stride;  // Between its stored rows.
  int64_t rows;
  int64_t columns;
};

TileProduct plan_tile_product(const Search& search, const Tile& tile);

// A tile's own TopK, and its merge into that of the tiles before.
TopKPlan plan_tile_top(const Search& search, const Tile& tile);
TopKMergePlan plan_tile_merge(const Search& search, const Tile& tile);

// A tile's part of an operand that broadcasts to the scores. With no tile, all of it.
StridedView part_in_tile(const Search& search, const Tile* tile, const Shape& operand);

// Takes a tile's product through the steps. `Data` is what holds elements on the device.
// `load(input, view)` makes part of an input dense, and `apply(plan, operands)` runs one step.
template <typename Data, typename Load, typename Apply>
Data apply_steps(const OpCall& call, const Search& search, const Tile* tile, Data product,
                 const Load& load, const Apply& apply) {
  struct Term {
    ElementwiseOperand form;
    Data data;
  };
  const auto& steps = search.steps;
  if (steps.empty()) return product;
  Term made{{search.product_type, part_in_tile(search, tile, search.product_shape).extents},
            std::move(product)};
  std::vector<Term> results;
  const auto computed = [&](int operand) -> Term& {
    return operand == ScoreStep::kProduct ? made : results[ScoreStep::step_of(operand)];
  };
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    ElementwisePlan plan{step->op, {}, step->type};
    std::vector<Data> operands;
    for (const int operand : step->operands) {
      if (operand >= kFirstScoreOperand) {
        const StridedView part = part_in_tile(search, tile, call.shape(operand));
        plan.operands.push_back({call.type(operand), part.extents});
        operands.push_back(load(operand, part));
      } else {
        plan.operands.push_back(computed(operand).form);
        operands.push_back(computed(operand).data);
      }
      plan.shape = broadcast(plan.shape, plan.operands.back().shape);
    }
    results.push_back({{plan.type, plan.shape}, apply(plan, operands)});

    // What no later step reads gives its memory back.
    for (const int operand : step->operands) {
      const auto reads_it = [&](const ScoreStep& later) {
        return std::ranges::count(later.operands, operand) > 0;
      };
      if (operand < kFirstScoreOperand && std::none_of(step + 1, steps.end(), reads_it))
        computed(operand).data = {};
    }
  }
  return results.back().data;
}

}  // namespace winnow
