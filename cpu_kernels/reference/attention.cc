#include "cpu_kernels/reference/attention.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/dispatch.h"
#include "cpu_kernels/tuned/grain.h"

namespace winnow {
namespace {

void attend_row(const AttentionPlan& plan, const AttentionArrays& arrays, int64_t row,
                std::span<double> weights) {
  const auto rule = ScoreRow<float>::at(plan, arrays.scores, row);
  const int64_t first_key = row / plan.rows_per_key_head() * plan.stored_keys;
  const float* query = arrays.queries + row * plan.size;
  const auto show = [&](ShownScores stage, float hidden) {
    for (int64_t key = 0; plan.shown == stage && key < plan.keys; ++key)
      arrays.shown[row * plan.keys + key] = rule.sees(key) ? float(weights[key]) : hidden;
  };

  double top = rule.sink;
  for (int64_t key = rule.begin; key < rule.end; ++key) {
    const double product = std::inner_product(query, query + plan.size,
                                              arrays.keys + (first_key + key) * plan.size, 0.0);
    weights[key] = rule.score(plan, key, float(product * plan.scale));
    top = std::max(top, weights[key]);
  }
  show(ShownScores::kBeforeSoftmax, plan.hidden_score);

  const double shift = top == -INFINITY ? 0 : top;
  double sum = std::exp(rule.sink - shift);
  for (int64_t key = rule.begin; key < rule.end; ++key)
    sum += weights[key] = std::exp(weights[key] - shift);
  for (int64_t key = rule.begin; key < rule.end && sum != 0; ++key) weights[key] /= sum;
  show(ShownScores::kAfterSoftmax, 0);

  for (int64_t column = 0; column < plan.value_size; ++column) {
    double total = 0;
    for (int64_t key = rule.begin; key < rule.end; ++key)
      total += weights[key] * arrays.values[(first_key + key) * plan.value_size + column];
    arrays.y[row * plan.value_size + column] = float(total);
  }
}

}  // namespace

void check_counts(const int64_t* counts, int64_t batch, int64_t most) {
  for (int64_t sample = 0; counts != nullptr && sample < batch; ++sample)
    if (!in_range(counts[sample], most + 1))
      throw_fault({FaultKind::kValueOutOfRange, sample, counts[sample], most});
}

void attention_reference(const AttentionPlan& plan, const AttentionArrays& arrays,
                         CpuContext& context) {
  context.threads().parallel_for(plan.rows(), 1, [&](int64_t begin, int64_t end) {
    Scratch<double> weights(context, plan.keys);
    for (int64_t row = begin; row < end; ++row) attend_row(plan, arrays, row, weights.span());
  });
}

void copy_cache(const CacheCopyPlan& plan, const void* from, const int64_t* kept, void* to,
                ThreadPool& threads) {
  const int64_t line_bytes = plan.to_rows * plan.row_bytes;
  if (line_bytes == 0 || plan.heads == 0) return;
  check_counts(kept, plan.batch, plan.most_kept());
  threads.parallel_for(
      plan.batch * plan.heads, grain_for(line_bytes), [&](int64_t begin, int64_t end) {
        for (int64_t line = begin; line < end; ++line) {
          const int64_t copied = kept[line / plan.heads] * plan.row_bytes;
          char* target = static_cast<char*>(to) + line * line_bytes;
          std::copy_n(static_cast<const char*>(from) + line * plan.from_rows * plan.row_bytes,
                      copied, target);
          std::memset(target + copied, 0, line_bytes - copied);
        }
      });
}

void rotate_heads(const RotaryPlan& plan, const Tensor& x, const int64_t* positions,
                  const Tensor& cos, const Tensor& sin, Tensor& y, ThreadPool& threads) {
  if (y.size() == 0) return;
  dispatch(Types<float, Half, BFloat16>{}, x.type(), [&]<typename T>() {
    const T *inputs = x.values<T>().data(), *cosines = cos.values<T>().data();
    const T* sines = sin.values<T>().data();
    T* outputs = y.mutable_values<T>().data();
    const int64_t grain = grain_for(4 * sizeof(float) * plan.size), turned = 2 * plan.pairs;
    threads.parallel_for(plan.heads(), grain, [&](int64_t begin, int64_t end) {
      for (int64_t head = begin; head < end; ++head) {
        const int64_t token = plan.token_of(head), position = plan.position(positions, token);
        if (!in_range(position, plan.table_rows))
          throw_fault({FaultKind::kValueOutOfRange, token, position, plan.table_rows - 1});
        const int64_t angles = position * plan.table_width, first = head * plan.size;
        for (int64_t pair = 0; pair < plan.pairs; ++pair)
          plan.turn(pair, inputs + first, cosines + angles, sines + angles, outputs + first);
        std::copy_n(inputs + first + turned, plan.size - turned, outputs + first + turned);
      }
    });
  });
}

}  // namespace winnow
