// Finds where the count or the mass of a row's best tokens reaches a goal, without sorting the row:
// a histogram gives the bin, and a block sorts only the tokens around it.
#pragma once

#include "core/plans/sample.h"
#include "cuda_kernels/primitives/arrival_counter.cuh"
#include "cuda_kernels/primitives/bitonic_sort.cuh"
#include "cuda_kernels/primitives/line_group.cuh"

namespace winnow::sampler {

inline constexpr int kThreads = 512;
inline constexpr int kWarps = kThreads / kLanes;

// A warp reads a group of neighbouring tokens at once. Each group's best key, its peak, is kept, so
// that later passes can skip the group.
inline constexpr int kTokensPerLane = 4;
inline constexpr int kGroupTokens = kTokensPerLane * kLanes;

// The most tokens that a block sorts.
inline constexpr int kMaxWindow = 1024;

inline __device__ LineGroup whole_block() { return {kThreads}; }

// Scans the warps' totals by shuffles. LineGroup::scan loads them all, which spills registers here.
template <typename Sum>
__device__ Prefix<Sum> scan_block(Sum value) {
  __shared__ Sum totals[kWarps];
  const int warp = threadIdx.x / kLanes;
  const Prefix<Sum> in_warp = whole_block().scan_lanes(value);
  __syncthreads();
  if (lane_id() == 0) totals[warp] = in_warp.total;
  __syncthreads();
  const Prefix<Sum> of_warps = LineGroup{kWarps}.scan_lanes(totals[lane_id() % kWarps]);
  return {__shfl_sync(kAllLanes, of_warps.before, warp) + in_warp.before, of_warps.total};
}

inline __device__ int token_at(int group, int slot) {
  return group * kGroupTokens + slot * kLanes + lane_id();
}

// This lane's tokens of a group, and `padding` beyond the row's end.
inline __device__ void load_group(const SampleValues& row, int group, float padding,
                                  float (&values)[kTokensPerLane]) {
  row.visit_reals([&](const auto* reals) {
#pragma unroll
    for (int slot = 0; slot < kTokensPerLane; ++slot) {
      const int token = token_at(group, slot);
      values[slot] = token < row.length ? float(reals[token]) : padding;
    }
  });
}

// Masses are two words, since shared memory has no atomic addition of 64 bits.
template <int kBins>
struct Histogram {
  int counts[kBins];
  uint32_t low_masses[kBins];
  uint32_t high_masses[kBins];

  __device__ Tally operator[](int bin) const {
    return {counts[bin], uint64_t{high_masses[bin]} << 32 | low_masses[bin]};
  }

  __device__ void set(int bin, const Tally& tally) {
    counts[bin] = tally.count;
    low_masses[bin] = uint32_t(tally.mass);
    high_masses[bin] = uint32_t(tally.mass >> 32);
  }

  __device__ void add(int bin, int count, uint64_t mass) {
    atomicAdd(&counts[bin], count);
    if (mass == 0) return;
    const uint32_t low = uint32_t(mass), earlier = atomicAdd(&low_masses[bin], low);
    const uint32_t high = uint32_t(mass >> 32) + (earlier + low < low ? 1 : 0);
    if (high != 0) atomicAdd(&high_masses[bin], high);
  }

  // The whole block calls these two. Each begins and ends with a barrier.
  __device__ void clear() {
    __syncthreads();
    for (int bin = threadIdx.x; bin < kBins; bin += kThreads) set(bin, {});
    __syncthreads();
  }

  // Each bin takes in all those before it.
  __device__ void accumulate() {
    constexpr int kShare = kBins / kThreads;
    const int first = threadIdx.x * kShare;
    __syncthreads();
    Tally own;
    for (int bin = first; bin < first + kShare; ++bin) own = own + (*this)[bin];
    Tally sum{scan_block(own.count).before, scan_block(own.mass).before};
    for (int bin = first; bin < first + kShare; ++bin) set(bin, sum = sum + (*this)[bin]);
    __syncthreads();
  }

  // Once accumulated.
  __device__ Tally before(int bin) const { return bin > 0 ? (*this)[bin - 1] : Tally{}; }
  __device__ int count_in(int bin) const { return counts[bin] - before(bin).count; }

  // The bin in which `start` and this histogram together reach the goal.
  __device__ int find(const Tally& start, const Tally& goal) const {
    return first_where(kBins, [&](int bin) { return (start + (*this)[bin]).reaches(goal); });
  }
};

// Where the blocks that share a row add up their surveys. It lives in zeroed scratch.
struct SharedSurvey {
  Histogram<kWeightBins> histogram;
  unsigned long long mass;
  ArrivalCounter arrivals;
};

struct RankingLayout {
  int groups;  // In a row.
  int parts;   // The blocks that share a row's survey.
  int window;  // At most kMaxWindow.
};

// The whole block makes every call, and all its threads get the same results.
class Ranking {
 public:
  struct Memory {
    Histogram<kWeightBins> coarse;
    union {
      Histogram<kThreads> fine;
      uint64_t masses[kMaxWindow];  // Of the window's entries up to each.
    };
    uint64_t entries[kMaxWindow];
    int collected;
    uint16_t queue[kThreads];  // The groups that a round of a pass reads.
    int queued;
  };

  // `make_weigher` takes the row's best key. The best `k` tokens can then be found.
  template <typename MakeWeigher>
  __device__ Ranking(Memory& memory, const RankingLayout& layout, const SampleValues& logits,
                     const uint32_t* peaks, int k, const MakeWeigher& make_weigher)
      : memory_(memory), layout_(layout), logits_(logits), peaks_(peaks), weigher_(0, 1) {
    uint32_t own = kLastKey;
    for (int group = threadIdx.x; group < layout.groups; group += kThreads)
      own = ::min(own, peaks[group]);
    best_ = whole_block().all_reduce(own, [](uint32_t a, uint32_t b) { return ::min(a, b); });
    weigher_ = make_weigher(best_);
    bound_ = k == 1 ? best_ : k < logits.length ? kth_least(own, k) : kLastKey;
    survey_collects_ = layout.parts == 1 && k <= kThreads;
  }

  __device__ const Weigher& weigher() const { return weigher_; }

  // Under a mask or min-p, this leaves out most of the row. The best token always stays.
  __device__ void ignore_lighter_than(uint64_t least) {
    bound_ = ::min(bound_, ::max(best_, weigher_.bound_for(least)));
  }

  // Makes the histogram of the tokens that reach the bound. `mass` becomes that of the tokens that
  // weigh at least `least`, among those or, if `weighs_all`, in the whole row. Only the last of a
  // row's blocks to finish gets true, and may go on.
  __device__ bool survey(int part, SharedSurvey* shared, uint64_t least, bool weighs_all,
                         uint64_t& mass) {
    Histogram<kWeightBins>& coarse = memory_.coarse;
    if (threadIdx.x == 0) memory_.collected = 0;
    coarse.clear();
    mass = 0;
    for_each_token(
        part, layout_.parts, [&](uint32_t peak) { return weighs_all || peak <= bound_; },
        [&](float logit, int token) {
          const uint32_t key = descending_key(logit);
          const bool reaches_bound = key <= bound_;
          if (!reaches_bound && !weighs_all) return;
          const float halvings = weigher_.halvings(logit);
          const uint64_t weight = static_cast<int64_t>(Weigher::real_weight(halvings));
          if (weight >= least) mass += weight;
          if (!reaches_bound) return;
          coarse.add(weight_bin(halvings), 1, weight);
          if (survey_collects_) collect(entry_of(key, token));
        });
    mass = whole_block().sum(mass);
    if (layout_.parts > 1 && !join_parts(*shared, mass)) return false;
    coarse.accumulate();
    return true;
  }

  __device__ Tally surveyed() const { return memory_.coarse[kWeightBins - 1]; }

  // The first token with which the tally of the best reaches the goal.
  __device__ RankedToken find(const Tally& goal) {
    if (size_ == 0 || before_.reaches(goal) || !through(size_ - 1).reaches(goal)) open_window(goal);
    const int at = first_where(size_, [&](int place) { return through(place).reaches(goal); });
    return {memory_.entries[at], through(at).mass};
  }

  // Calls `visit(rank, entry)`, in some thread, for each of the best `count` tokens.
  template <typename Visit>
  __device__ void for_each_best(int count, const Visit& visit) {
    while (count > 0) {
      open_window({.count = count});
      const int first = before_.count;
      for (int rank = first + threadIdx.x; rank < count; rank += kThreads)
        visit(rank, memory_.entries[rank - first]);
      count = first;
    }
  }

 private:
  struct EntryBounds {
    uint64_t least;
    uint64_t most;
  };

  // Tokens of consecutive ranks.
  struct Span {
    int first_bin;
    int last_bin;
    EntryBounds entries;
  };

  // A key that at least k of the threads' keys reach, found bit by bit. Its low bits are left set,
  // which only admits a few more tokens.
  __device__ static uint32_t kth_least(uint32_t own, int k) {
    constexpr uint32_t kLastBitTried = 1 << 12;
    uint32_t bound = kLastKey;
    if (k > kThreads) return bound;
#pragma unroll 1
    for (uint32_t bit = uint32_t{1} << 31; bit >= kLastBitTried; bit >>= 1)
      if (__syncthreads_count(own <= (bound ^ bit)) >= k) bound ^= bit;
    return bound;
  }

  // Visits the tokens of one part's groups whose peak is wanted. It begins with a barrier.
  template <typename Wants, typename Visit>
  __device__ void for_each_token(int part, int parts, const Wants& wants,
                                 const Visit& visit) const {
    const int share = (layout_.groups + parts - 1) / parts;
    const int end = ::min((part + 1) * share, layout_.groups);
    for (int first = part * share; first < end; first += kThreads) {
      // Each thread tests a peak.
      __syncthreads();
      if (threadIdx.x == 0) memory_.queued = 0;
      __syncthreads();
      if (const int own = first + threadIdx.x; own < end && wants(peaks_[own]))
        memory_.queue[atomicAdd(&memory_.queued, 1)] = threadIdx.x;
      __syncthreads();

      // The warps take the wanted groups in turn, since likely tokens often lie together.
      for (int at = threadIdx.x / kLanes; at < memory_.queued; at += kWarps) {
        const int group = first + memory_.queue[at];
        float logits[kTokensPerLane];
        load_group(logits_, group, kMinusInfinity, logits);
#pragma unroll
        for (int slot = 0; slot < kTokensPerLane; ++slot)
          if (token_at(group, slot) < logits_.length) visit(logits[slot], token_at(group, slot));
      }
    }
  }

  template <typename Visit>
  __device__ void for_each_entry(const Span& span, const Visit& visit) const {
    const auto bin_of = [&](float logit) { return weight_bin(weigher_.halvings(logit)); };
    for_each_token(
        0, 1,
        [&](uint32_t peak) {
          return peak <= span.entries.most >> 32 && bin_of(value_of_key(peak)) <= span.last_bin;
        },
        [&](float logit, int token) {
          const int bin = bin_of(logit);
          if (bin < span.first_bin || bin > span.last_bin) return;
          const uint64_t entry = entry_of(descending_key(logit), token);
          if (entry >= span.entries.least && entry <= span.entries.most) visit(entry);
        });
  }

  // Adds this block's survey to the row's. The last block takes the sum, and leaves zeros.
  __device__ bool join_parts(SharedSurvey& shared, uint64_t& mass) {
    Histogram<kWeightBins>& coarse = memory_.coarse;
    for (int bin = threadIdx.x; bin < kWeightBins; bin += kThreads)
      if (coarse.counts[bin] != 0) shared.histogram.add(bin, coarse.counts[bin], coarse[bin].mass);
    if (threadIdx.x == 0) atomicAdd(&shared.mass, static_cast<unsigned long long>(mass));
    if (!shared.arrivals.block_is_last(layout_.parts)) return false;

    mass = shared.mass;
    for (int bin = threadIdx.x; bin < kWeightBins; bin += kThreads) {
      const Tally sum = shared.histogram[bin];
      coarse.set(bin, sum);
      if (sum.count != 0) shared.histogram.set(bin, {});
    }
    __syncthreads();
    if (threadIdx.x == 0) shared.mass = 0;
    return true;
  }

  // Cuts a span that is too long to sort down to the piece in which the goal is reached.
  __device__ void narrow(Span& span, const Tally& goal) {
    // The pieces divide the range that the span's entries really take.
    EntryBounds bounds{~uint64_t{0}, 0};
    for_each_entry(span, [&](uint64_t entry) {
      bounds = {lesser(bounds.least, entry), greater(bounds.most, entry)};
    });
    bounds = whole_block().all_reduce(bounds, [](EntryBounds a, EntryBounds b) {
      return EntryBounds{lesser(a.least, b.least), greater(a.most, b.most)};
    });
    span.entries = bounds;
    const int shift =
        ::max(64 - __clzll(bounds.most - bounds.least) - LineGroup::log2(kThreads), 0);

    Histogram<kThreads>& fine = memory_.fine;
    fine.clear();
    for_each_entry(span, [&](uint64_t entry) {
      fine.add(int((entry - bounds.least) >> shift), 1, weigher_.weight(logit_of(entry)));
    });
    fine.accumulate();
    const int piece = fine.find(before_, goal);
    before_ = before_ + fine.before(piece);
    size_ = fine.count_in(piece);
    const uint64_t least = bounds.least + (uint64_t(piece) << shift);
    span.entries = {least, least + lesser((uint64_t{1} << shift) - 1, bounds.most - least)};
  }

  __device__ void collect(uint64_t entry) const {
    if (const int at = atomicAdd(&memory_.collected, 1); at < kMaxWindow)
      memory_.entries[at] = entry;
  }

  // Reads some tokens among which the goal is reached, in any order.
  __device__ void collect_window(const Tally& goal) {
    // The goal's bin, and all better ones if they fit, since the next goal will lie among them.
    const Histogram<kWeightBins>& coarse = memory_.coarse;
    const int bin = coarse.find({}, goal);
    const int first_bin = coarse.counts[bin] <= layout_.window ? 0 : bin;
    Span span{first_bin, bin, {0, entry_of(bound_, -1)}};
    before_ = coarse.before(first_bin);
    size_ = coarse.counts[bin] - before_.count;
    while (size_ > layout_.window) narrow(span, goal);

    if (threadIdx.x == 0) memory_.collected = 0;
    for_each_entry(span, [&](uint64_t entry) { collect(entry); });
  }

  // Sorts some tokens among which the goal is reached.
  __device__ void open_window(const Tally& goal) {
    if (survey_collects_ && surveyed().count <= layout_.window) {
      size_ = surveyed().count;
    } else {
      collect_window(goal);
    }
    sort_in_block(memory_.entries, size_);

    // Sum their weights.
    uint64_t carried = 0;
    for (int first = 0; first < size_; first += kThreads) {
      const int at = first + threadIdx.x;
      const uint64_t weight = at < size_ ? weigher_.weight(logit_of(memory_.entries[at])) : 0;
      const Prefix<uint64_t> sums = scan_block(weight);
      if (at < size_) memory_.masses[at] = carried + sums.before + weight;
      carried += sums.total;
    }
    __syncthreads();
  }

  __device__ Tally through(int place) const {
    return before_ + Tally{place + 1, memory_.masses[place]};
  }

  Memory& memory_;
  RankingLayout layout_;
  SampleValues logits_;
  const uint32_t* peaks_;
  Weigher weigher_;
  uint32_t best_;
  uint32_t bound_;  // No token with a greater key is in a histogram or a window.

  // Few tokens reach the bound of a small k, so the survey keeps them, and saves a second read.
  bool survey_collects_;

  // The window: the tokens that rank before it, and its own number.
  Tally before_;
  int size_ = 0;
};

}  // namespace winnow::sampler
