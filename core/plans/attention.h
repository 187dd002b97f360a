// Attention over heads, rotary embedding, and the cache of keys and values. Shared with kernels.
#pragma once

#include <cmath>

#include "core/fault.h"
#include "core/half.h"

namespace winnow {

// Through a tensor that broadcasts to the scores. A stride of 0 repeats.
struct ScoreStrides {
  int64_t sample = 0;
  int64_t head = 0;
  int64_t query = 0;
  int64_t key = 0;
};

// How a mask marks the keys that are padding.
enum class KeyMask : int32_t {
  kNone,
  kEnds,           // [batch]: those from this one on.
  kEndsAndStarts,  // [2, batch]: also those before the second.
  kFlags,          // One for each score: those whose flag is not positive.
};

enum class ShownScores : int32_t { kNone, kBeforeSoftmax, kAfterSoftmax };

// Queries are [batch, key_heads * group, queries, size], so that a group of heads shares one head
// of keys, [batch, key_heads, stored_keys, size], and of values. A row is one query of one head.
struct AttentionPlan {
  int64_t batch = 0;
  int64_t key_heads = 0;
  int64_t group = 0;
  int64_t queries = 0;
  int64_t keys = 0;  // The first so many of those stored.
  int64_t stored_keys = 0;
  int64_t size = 0;
  int64_t value_size = 0;
  int64_t window = 0;  // If positive, a causal query sees only so many keys.
  ScoreStrides bias;
  ScoreStrides flags;
  KeyMask mask = KeyMask::kNone;
  ShownScores shown = ShownScores::kNone;
  float scale = 1;
  float softcap = 0;
  float padding_score = 0;  // Is added to the scores of padding.
  float hidden_score = 0;   // Is shown for a key that a query does not see.

  WINNOW_HOST_DEVICE int64_t rows_per_key_head() const { return group * queries; }
  WINNOW_HOST_DEVICE int64_t rows_per_sample() const { return key_heads * rows_per_key_head(); }
  WINNOW_HOST_DEVICE int64_t rows() const { return batch * rows_per_sample(); }
};

// Each may be null.
template <typename T>
struct ScoreInputs {
  const T* bias;
  const int32_t* mask;
  const int64_t* starts;   // Each sample's first query's position. With these, attention is causal.
  const int64_t* lengths;  // How many keys each sample has.
  const T* sinks;          // For each head, a score that takes a share and has no value.
};

// What turns one row's products into its scores.
template <typename T>
struct ScoreRow {
  int64_t begin, end;                    // The keys that it sees.
  int64_t unpadded_begin, unpadded_end;  // By a mask of ends and starts.
  const T* bias;
  const int32_t* flags;
  float sink;

  WINNOW_HOST_DEVICE static ScoreRow at(const AttentionPlan& plan, const ScoreInputs<T>& in,
                                        int64_t row) {
    const int64_t sample = row / plan.rows_per_sample(), query = row % plan.queries;
    const int64_t head = row % plan.rows_per_sample() / plan.queries;
    const auto offset = [&](const ScoreStrides& strides) {
      return sample * strides.sample + head * strides.head + query * strides.query;
    };
    ScoreRow rule{0, plan.keys, 0, plan.keys, nullptr, nullptr, -INFINITY};
    if (in.lengths != nullptr && in.lengths[sample] < rule.end) rule.end = in.lengths[sample];
    if (in.starts != nullptr) {
      const int64_t causal_end = in.starts[sample] + query + 1;
      if (causal_end < rule.end) rule.end = causal_end;
      if (plan.window > 0 && causal_end > plan.window) rule.begin = causal_end - plan.window;
    }
    if (rule.end <= rule.begin) rule.begin = rule.end = 0;
    if (in.bias != nullptr) rule.bias = in.bias + offset(plan.bias);
    if (in.sinks != nullptr) rule.sink = in.sinks[head];
    if (plan.mask == KeyMask::kFlags) {
      rule.flags = in.mask + offset(plan.flags);
    } else if (plan.mask != KeyMask::kNone) {
      rule.unpadded_end = in.mask[sample];
      if (plan.mask == KeyMask::kEndsAndStarts) rule.unpadded_begin = in.mask[plan.batch + sample];
    }
    return rule;
  }

  WINNOW_HOST_DEVICE bool sees(int64_t key) const { return key >= begin && key < end; }

  // Of a key that it sees, from the scaled product.
  WINNOW_HOST_DEVICE float score(const AttentionPlan& plan, int64_t key, float product) const {
    if (plan.softcap > 0) product = plan.softcap * tanhf(product / plan.softcap);
    if (bias != nullptr) product += float(bias[key * plan.bias.key]);
    const bool is_padding = flags != nullptr ? flags[key * plan.flags.key] <= 0
                                             : key < unpadded_begin || key >= unpadded_end;
    return is_padding ? product + plan.padding_score : product;
  }
};

// Copies [batch, heads, from_rows, row_size] to as many `to_rows`. Each sample keeps a number of
// rows that is data, and the rest become zero.
struct CacheCopyPlan {
  int64_t batch;
  int64_t heads;
  int64_t from_rows;
  int64_t to_rows;
  int64_t row_bytes;

  WINNOW_HOST_DEVICE int64_t most_kept() const { return from_rows < to_rows ? from_rows : to_rows; }
};

// Turns pairs of the first 2 * `pairs` elements of each head by the angles of its token's position.
// The input is [batch, outer_heads, sequence, inner_heads, size], where one number of heads is 1.
struct RotaryPlan {
  int64_t batch;
  int64_t outer_heads;
  int64_t sequence;
  int64_t inner_heads;
  int64_t size;
  int64_t pairs;
  int64_t table_rows;
  int64_t table_width;
  int64_t position_stride;  // Between samples.
  int32_t counts_on;        // Whether only each sample's first position is given.
  int32_t interleaved;      // Whether neighbours are paired, and not the two halves.

  WINNOW_HOST_DEVICE int64_t heads() const { return batch * outer_heads * sequence * inner_heads; }

  // Numbers the positions that may differ.
  WINNOW_HOST_DEVICE int64_t token_of(int64_t head) const {
    const int64_t line = head / inner_heads;
    return line / (outer_heads * sequence) * position_stride + line % sequence;
  }

  WINNOW_HOST_DEVICE int64_t position(const int64_t* positions, int64_t token) const {
    return counts_on ? int64_t(uint64_t(positions[token / sequence]) + token % sequence)
                     : positions[token];
  }

  template <typename T>
  WINNOW_HOST_DEVICE void turn(int64_t pair, const T* x, const T* cos, const T* sin, T* y) const {
    const int64_t first = interleaved ? 2 * pair : pair, second = first + (interleaved ? 1 : pairs);
    const float a = x[first], b = x[second], cosine = cos[pair], sine = sin[pair];
    y[first] = T(a * cosine - b * sine);
    y[second] = T(b * cosine + a * sine);
  }
};

}  // namespace winnow
