// The sampler without a sort of the row. A small k is TopK's work. Otherwise a histogram of counts
// and weights finds the bin in which a goal is reached, and only that bin is sorted.
#include "cpu_kernels/tuned/sample.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/sort.h"
#include "cpu_kernels/tuned/topk.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/sample.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include "cpu_kernels/tuned/wide_vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

using enum SampleInput;

// Tokens are weighed this many at a time.
constexpr int kBatch = 256;

// TopK is the faster way where the row has at least this many tokens for each of k.
constexpr int kMinTokensPerK = 32;

template <bool kAdds, typename T>
void widen(const T* from, int64_t count, float* to) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t at = 0;
  for (; at + lanes <= count; at += lanes) {
    const auto values = load_wide(d, from + at);
    hn::StoreU(kAdds ? hn::Add(hn::LoadU(d, to + at), values) : values, d, to + at);
  }
  for (; at < count; ++at) to[at] = kAdds ? to[at] + float(from[at]) : float(from[at]);
}

void apply_mask(const uint32_t* words, int64_t count, float* logits) {
  const hn::CappedTag<float, kMaskWordBits> d;
  for (int64_t word = 0; word < count; ++word) {
    if (words[word] == ~uint32_t{0}) continue;
    for (int bit = 0; bit < kMaskWordBits; bit += static_cast<int>(hn::Lanes(d))) {
      const uint64_t rest = words[word] >> bit;
      const auto is_allowed = hn::LoadMaskBits(d, reinterpret_cast<const uint8_t*>(&rest));
      float* at = logits + word * kMaskWordBits + bit;
      hn::StoreU(hn::IfThenElse(is_allowed, hn::LoadU(d, at), hn::Set(d, kMinusInfinity)), d, at);
    }
  }
}

struct WeighedBatch {
  std::array<int64_t, kBatch> weights;
  std::array<int16_t, kBatch> bins;

  // Plain loops, which the compiler vectorises, so that all kernels share their arithmetic. Gives
  // the mass of the tokens that weigh at least `least`.
  uint64_t weigh(std::span<const float> logits, const Weigher weigher, int64_t least) {
    std::array<float, kBatch> reals;
    std::fill(std::ranges::copy(logits, reals.begin()).out, reals.end(), kMinusInfinity);
    for (int at = 0; at < kBatch; ++at) {
      const float halvings = weigher.halvings(reals[at]);
      bins[at] = static_cast<int16_t>(weight_bin(halvings));
      reals[at] = Weigher::real_weight(halvings);
    }
    uint64_t mass = 0;
    for (int at = 0; at < kBatch; ++at) {
      weights[at] = static_cast<int64_t>(reals[at]);
      mass += weights[at] >= least ? weights[at] : 0;
    }
    return mass;
  }
};

// Ranks a whole row, as far as its goals need.
class BinnedRow {
 public:
  // `entries` has room for the row.
  BinnedRow(std::span<const float> logits, const Weigher& weigher, uint64_t least_weight,
            uint64_t* entries, CpuContext& context)
      : logits_(logits),
        weigher_(weigher),
        bins_(context, round_up(std::ssize(logits), kBatch)),
        window_(entries, 0) {
    WeighedBatch batch;
    for (std::size_t first = 0; first < logits.size(); first += kBatch) {
      const std::size_t count = std::min<std::size_t>(kBatch, logits.size() - first);
      likely_ += batch.weigh(logits.subspan(first, count), weigher, int64_t(least_weight));
      std::ranges::copy(batch.bins, bins_.data() + first);
      for (std::size_t at = 0; at < count; ++at)
        histogram_[batch.bins[at]] =
            histogram_[batch.bins[at]] + Tally{1, uint64_t(batch.weights[at])};
    }
    std::partial_sum(histogram_.begin(), histogram_.end(), histogram_.begin());
  }

  uint64_t total() const { return histogram_.back().mass; }
  uint64_t likely() const { return likely_; }

  RankedToken find(const Tally& goal) {
    const int bin = first_where(kWeightBins, [&](int at) { return histogram_[at].reaches(goal); });
    if (bin != window_bin_) sort_bin(bin);
    return find_in_ranked(window_, bin > 0 ? histogram_[bin - 1] : Tally{}, goal, weigher_);
  }

 private:
  void sort_bin(int bin) {
    const hn::CappedTag<int16_t, kBatch> d;
    const int lanes = static_cast<int>(hn::Lanes(d)), length = static_cast<int>(logits_.size());
    const auto wanted = hn::Set(d, static_cast<int16_t>(bin));
    const int16_t* bins = bins_.data();
    uint64_t* next = window_.data();
    for (int first = 0; first < length; first += lanes) {
      if (hn::AllFalse(d, hn::Eq(hn::LoadU(d, bins + first), wanted))) continue;
      for (int token = first; token < std::min(first + lanes, length); ++token)
        if (bins[token] == bin) *next++ = entry_of(descending_key(logits_[token]), token);
    }
    window_ = {window_.data(), next};
    window_bin_ = bin;
    sort_ascending(window_);
  }

  std::span<const float> logits_;
  Weigher weigher_;
  Scratch<int16_t> bins_;                     // Each token's.
  std::array<Tally, kWeightBins> histogram_;  // Cumulative.
  uint64_t likely_ = 0;
  std::span<uint64_t> window_;  // The sorted entries of one bin.
  int window_bin_ = -1;
};

// One thread's memory, for one row after another.
class RowSampler {
 public:
  RowSampler(const SamplePlan& plan, CpuContext& context)
      : context_(context),
        length_(plan.vocabulary()),
        copy_(context, round_up(length_, kMaskWordBits)),
        entries_(context, length_),
        marks_(context, plan.has(kBiasTokens) || plan.penalises() ? length_ : 0) {
    std::ranges::fill(marks_.span(), 0);
  }

  void sample(const SampleRequest& request, const HostSampleResults& results) {
    const Draw drawn = draw(request, request.plan.adjusts() ? adjusted(request) : given(request));
    results.tokens[request.row] = drawn.token;
    results.probabilities[request.row] = drawn.probability;
    results.logprobs[request.row] = 0;
    if (request.plan.top_logprobs >= 0) add_logprobs(request, results);
  }

 private:
  std::span<float> copied(const SampleRequest& request) {
    request[kLogits].visit_reals(
        [&](const auto* logits) { widen<false>(logits, length_, copy_.data()); });
    return copy_.span().first(length_);
  }

  std::span<const float> given(const SampleRequest& request) {
    const SampleValues logits = request[kLogits];
    if (logits.type != DType::kFloat32) return copied(request);
    return {static_cast<const float*>(logits.data), std::size_t(length_)};
  }

  std::span<const float> adjusted(const SampleRequest& request) {
    const std::span<float> logits = copied(request);
    if (request.plan.has(kDenseBias))
      request[kDenseBias].visit_reals(
          [&](const auto* bias) { widen<true>(bias, length_, logits.data()); });
    adjust_listed_tokens(request, logits.data(), marks_.data());
    apply_mask(request[kMask].words(), request.plan[kMask].length, logits.data());
    return logits;
  }

  // The entries of the best k tokens, in order.
  std::span<const uint64_t> best(std::span<const float> logits, int k) {
    const Tensor row(DType::kFloat32, {length_}, const_cast<float*>(logits.data()));
    Tensor values = context_.allocate(DType::kFloat32, {k});
    Tensor tokens = context_.allocate(DType::kInt64, {k});
    topk_tuned({1, length_, 1, k, k, DType::kFloat32, true}, row, values, tokens, context_);
    std::ranges::transform(tokens.values<int64_t>(), entries_.data(), [&](int64_t token) {
      return entry_of(descending_key(logits[token]), static_cast<int>(token));
    });
    return entries_.span().first(k);
  }

  // The entries of the tokens that are not below `least`, in order. None if there are over `most`.
  std::span<const uint64_t> reaching(std::span<const float> logits, float least, int most) {
    const hn::ScalableTag<float> d;
    const int lanes = static_cast<int>(hn::Lanes(d));
    uint64_t* const entries = entries_.data();
    int count = 0;
    for (int first = 0; first < length_; first += lanes) {
      const int end = std::min(first + lanes, length_);
      if (end == first + lanes &&
          hn::AllTrue(d, hn::Lt(hn::LoadU(d, &logits[first]), hn::Set(d, least))))
        continue;
      for (int token = first; token < end; ++token)
        if (!(logits[token] < least))
          entries[count++] = entry_of(descending_key(logits[token]), token);
      if (count > most) return {};
    }
    sort_ascending(std::span(entries, count));
    return std::span(entries, count);
  }

  Draw draw(const SampleRequest& request, std::span<const float> logits) {
    const int k = request.top_k(), few = std::max(length_ / kMinTokensPerK, kBatch);
    if (k <= few) return draw_from_ranked(request, best(logits, k));

    // A mask, min-p or a low temperature may leave few tokens that matter.
    const uint32_t peak = best(logits, 1)[0] >> 32;
    const Weigher weigher = request.weigher(peak);
    const uint32_t bound = std::max(peak, weigher.bound_for(request.least_relevant_weight()));
    if (const auto relevant = reaching(logits, value_of_key(bound), few); !relevant.empty())
      return draw_from_ranked(request, relevant);

    BinnedRow row(logits, weigher, request.least_weight(), entries_.data(), context_);
    return draw_token({.top_k = k < length_ ? k : 0,
                       .top_p = request.real(kTopP),
                       .uniform = request.uniform(),
                       .total = row.total(),
                       .likely = row.likely()},
                      weigher, [&](const Tally& goal) { return row.find(goal); });
  }

  void add_logprobs(const SampleRequest& request, const HostSampleResults& results) {
    const std::span<const float> logits = given(request);
    const auto ranked = best(logits, std::max(static_cast<int>(request.plan.top_logprobs), 1));
    const Weigher weigher(ranked[0] >> 32, 1);
    WeighedBatch batch;
    uint64_t total = 0;
    for (int first = 0; first < length_; first += kBatch)
      total += batch.weigh(logits.subspan(first, std::min(kBatch, length_ - first)), weigher, 0);
    write_logprobs(request, ranked, weigher, total, results);
  }

  CpuContext& context_;
  int length_;
  Scratch<float> copy_;  // It has room for whole words of the mask.
  Scratch<uint64_t> entries_;
  Scratch<uint32_t> marks_;
};

void sample_rows(const SamplePlan& plan, const SampleAddresses& inputs,
                 const HostSampleResults& results, int64_t begin, int64_t end,
                 CpuContext& context) {
  RowSampler sampler(plan, context);
  for (int64_t row = begin; row < end; ++row) sampler.sample({plan, inputs, row}, results);
}

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(sample_rows);

void sample_tuned(const SamplePlan& plan, const SampleAddresses& inputs,
                  const HostSampleResults& results, CpuContext& context) {
  const int64_t row_bytes = plan.vocabulary() * sizeof(Tally);
  context.threads().parallel_for(plan.rows, grain_for(row_bytes), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(sample_rows)(plan, inputs, results, begin, end, context);
  });
}

}  // namespace winnow
#endif
