// Attention a block of rows at a time. The rows share a head of keys, which they read in place.
#include "cpu_kernels/tuned/attention.h"

#include <algorithm>
#include <array>

#include "cpu_kernels/product.h"
#include "cpu_kernels/tuned/normalize.h"

namespace winnow {
namespace {

constexpr int64_t kBlockRows = 96;
constexpr int64_t kTermsPerTask = 1 << 16;

// Turns the scaled products of keys `begin` to `end` into scores, and puts the sink's after them.
void finish_scores(const AttentionPlan& shared_plan, ScoreRow<float> rule, int64_t begin,
                   int64_t end, float* scores) {
  const AttentionPlan plan = shared_plan;  // A copy, which the stores cannot alias.
  float* const first = scores + std::clamp(rule.begin, begin, end) - begin;
  float* const last = first + (rule.end - rule.begin);
  std::fill(scores, first, -INFINITY);
  std::fill(last, scores + (end - begin), -INFINITY);
  // Most rows have at most one kind of change, in a loop that the compiler vectorises.
  const int64_t count = last - first;
  const bool has_ends = rule.unpadded_begin > rule.begin || rule.unpadded_end < rule.end;
  const int32_t* const flags = rule.flags != nullptr ? rule.flags + rule.begin : nullptr;
  if (plan.softcap > 0 || rule.bias != nullptr) {
    for (int64_t at = 0; at < count; ++at) first[at] = rule.score(plan, rule.begin + at, first[at]);
  } else if (flags != nullptr) {
    for (int64_t at = 0; at < count; ++at) first[at] += flags[at] > 0 ? 0 : plan.padding_score;
  } else if (has_ends) {
    const auto pad = [&](int64_t from, int64_t to) {
      for (int64_t key = from; key < to; ++key) first[key - rule.begin] += plan.padding_score;
    };
    const int64_t low = std::clamp(rule.unpadded_begin, rule.begin, rule.end);
    pad(rule.begin, low);
    pad(std::max(rule.unpadded_end, low), rule.end);
  }
  // Where every key is hidden, the sink takes the whole share, and the result is zero.
  const bool sees_none = std::all_of(first, last, [](float score) { return score == -INFINITY; });
  scores[end - begin] = sees_none ? 0 : rule.sink;
}

void attend_block(const AttentionPlan& plan, const AttentionArrays& arrays, int64_t first_row,
                  int64_t rows, CpuContext& context) {
  std::array<ScoreRow<float>, kBlockRows> rules;
  int64_t begin = plan.keys, end = 0;
  for (int64_t row = 0; row < rows; ++row) {
    rules[row] = ScoreRow<float>::at(plan, arrays.scores, first_row + row);
    begin = std::min(begin, rules[row].begin);
    end = std::max(end, rules[row].end);
  }
  const int64_t keys = end - begin, width = keys + 1;
  const int64_t first_key = first_row / plan.rows_per_key_head() * plan.stored_keys + begin;

  Scratch<float> queries(context, rows * plan.size);
  std::ranges::transform(std::span(arrays.queries + first_row * plan.size, rows * plan.size),
                         queries.span().begin(),
                         [scale = plan.scale](float x) { return x * scale; });
  Tensor block = context.allocate(DType::kFloat32, {rows, width});
  float* const scores = block.mutable_values<float>().data();
  multiply_tuned({.type = DType::kFloat32,
                  .rows = rows,
                  .depth = plan.size,
                  .columns = keys,
                  .a = {queries.span().data(), plan.size, 1},
                  .b = {arrays.keys + first_key * plan.size, 1, plan.size},
                  .y = scores,
                  .y_row_stride = width},
                 context);
  for (int64_t row = 0; row < rows; ++row)
    finish_scores(plan, rules[row], begin, end, scores + row * width);
  softmax_tuned({.type = DType::kFloat32, .lines = {rows, width, 1}}, block, block,
                context.threads());
  multiply_tuned({.type = DType::kFloat32,
                  .rows = rows,
                  .depth = keys,
                  .columns = plan.value_size,
                  .a = {scores, width, 1},
                  .b = {arrays.values + first_key * plan.value_size, plan.value_size, 1},
                  .y = arrays.y + first_row * plan.value_size,
                  .y_row_stride = plan.value_size},
                 context);
}

}  // namespace

void attention_tuned(const AttentionPlan& plan, const AttentionArrays& arrays,
                     CpuContext& context) {
  const int64_t rows = plan.rows_per_key_head(), blocks = ceil_div(rows, kBlockRows);
  if (rows == 0) return;
  const int64_t block_rows = ceil_div(rows, blocks);
  const int64_t terms = block_rows * plan.keys * (plan.size + plan.value_size);
  context.threads().parallel_for(plan.batch * plan.key_heads * blocks,
                                 ceil_div(kTermsPerTask, terms + 1),
                                 [&](int64_t begin, int64_t end) {
                                   for (int64_t task = begin; task < end; ++task) {
                                     const int64_t first = task % blocks * block_rows;
                                     attend_block(plan, arrays, task / blocks * rows + first,
                                                  std::min(block_rows, rows - first), context);
                                   }
                                 });
}

}  // namespace winnow
