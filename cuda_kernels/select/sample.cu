// The sampler. Blocks adjust chunks of a row and find each group's peak, and then one block draws
// the row's token. Where that has much to weigh and the card has room, a second launch shares it
// out. Log-probabilities take one more.
#include "cuda_kernels/select/sample.h"

#include <algorithm>
#include <tuple>

#include "cuda_kernels/select/sample_ranking.cuh"

namespace winnow {
namespace {

using namespace sampler;
using enum SampleInput;

// A block of the first launch reads a chunk of one row.
constexpr int kGroupsPerWarp = 4;
constexpr int kLanesPerPeak = kLanes / kGroupsPerWarp;
constexpr int kChunkGroups = kGroupsPerWarp * kWarps;
constexpr int kChunkTokens = kChunkGroups * kGroupTokens;

// Fewer would not repay a block's adding its histogram to the row's.
constexpr int kMinPartGroups = 2 * kWarps;

// A thread's logits of its block's chunk.
class ChunkLogits {
 public:
  __device__ ChunkLogits(const SampleValues& logits, int chunk)
      : first_token_(chunk * kChunkTokens),
        first_group_(chunk * kChunkGroups + threadIdx.x / kLanes * kGroupsPerWarp),
        length_(logits.length) {
#pragma unroll
    for (int i = 0; i < kGroupsPerWarp; ++i)
      load_group(logits, first_group_ + i, kMinusInfinity, values_[i]);
  }

  // Calls `visit(logit, token)`, which may change the logit.
  template <typename Visit>
  __device__ void for_each(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kGroupsPerWarp; ++i) {
#pragma unroll
      for (int slot = 0; slot < kTokensPerLane; ++slot)
        if (const int token = token_at(first_group_ + i, slot); token < length_)
          visit(values_[i][slot], token);
    }
  }

  __device__ void add(const SampleValues& bias) {
#pragma unroll
    for (int i = 0; i < kGroupsPerWarp; ++i) {
      float addends[kTokensPerLane];
      load_group(bias, first_group_ + i, 0, addends);
#pragma unroll
      for (int slot = 0; slot < kTokensPerLane; ++slot) values_[i][slot] += addends[slot];
    }
  }

  // Calls `mark(word, position)` for the entries of a list that lie in this chunk.
  template <typename Mark>
  __device__ void mark_listed(const SampleValues& tokens, uint32_t* marks, const Mark& mark) const {
    const uint64_t places = ::min(kChunkTokens, length_ - first_token_);
    for (int64_t at = threadIdx.x; at < tokens.length; at += kThreads) {
      const uint64_t place = uint64_t(tokens.integer(at)) - first_token_;
      if (place < places) mark(&marks[place], uint32_t(at));
    }
  }

  // Clears the marks, lets `set` set some, and calls `visit(logit, mark)` for those.
  template <typename Set, typename Visit>
  __device__ void for_each_marked(uint32_t* marks, const Set& set, const Visit& visit) {
    for_each([&](float&, int token) { marks[token - first_token_] = 0; });
    __syncthreads();
    set();
    __syncthreads();
    for_each([&](float& logit, int token) {
      if (const uint32_t mark = marks[token - first_token_]) visit(logit, mark);
    });
  }

  __device__ void store_peaks(uint32_t* peaks, int groups) const {
    uint32_t own[kGroupsPerWarp];
#pragma unroll
    for (int i = 0; i < kGroupsPerWarp; ++i) {
      own[i] = kLastKey;
#pragma unroll
      for (const float logit : values_[i]) own[i] = ::min(own[i], descending_key(logit));
    }

    // Lanes trade halves of their groups until each has one, which takes few shuffles.
#pragma unroll
    for (int half = kGroupsPerWarp / 2; half > 0; half /= 2) {
      const int distance = half * kLanesPerPeak;
      const bool is_upper = (lane_id() & distance) != 0;
#pragma unroll
      for (int i = 0; i < half; ++i)
        own[i] = ::min(is_upper ? own[i + half] : own[i],
                       __shfl_xor_sync(kAllLanes, is_upper ? own[i] : own[i + half], distance));
    }
    const uint32_t peak = LineGroup{kLanesPerPeak}.all_reduce(
        own[0], [](uint32_t a, uint32_t b) { return ::min(a, b); });
    const int group = first_group_ + lane_id() / kLanesPerPeak;
    if (lane_id() % kLanesPerPeak == 0 && group < groups) peaks[group] = peak;
  }

 private:
  int first_token_;
  int first_group_;
  int length_;
  float values_[kGroupsPerWarp][kTokensPerLane];
};

// `marks` has a word for each token of the chunk.
__device__ __forceinline__ void adjust(const SampleRequest& request, ChunkLogits& logits,
                                       uint32_t* marks) {
  const SamplePlan& plan = request.plan;

  // The biases. Of a token's several, the last counts.
  if (plan.has(kDenseBias)) logits.add(request[kDenseBias]);
  if (plan.has(kBiasTokens))
    logits.for_each_marked(
        marks,
        [&] {
          logits.mark_listed(request[kBiasTokens], marks,
                             [](uint32_t* mark, uint32_t at) { atomicMax(mark, at + 1); });
        },
        [&](float& logit, uint32_t mark) { logit += request[kBiasValues].real(mark - 1); });

  // The penalties, from each token's history.
  if (plan.penalises()) {
    const Penalties penalties = request.penalties();
    logits.for_each_marked(
        marks,
        [&] {
          logits.mark_listed(request[kPromptTokens], marks, [](uint32_t* mark, uint32_t) {
            atomicOr(mark, Penalties::kInPrompt);
          });
          logits.mark_listed(request[kOutputTokens], marks,
                             [](uint32_t* mark, uint32_t) { atomicAdd(mark, 1); });
        },
        [&](float& logit, uint32_t history) { logit = penalties.apply(logit, history); });
  }

  // The mask. A warp's tokens share a word of it.
  if (plan.has(kMask)) {
    const uint32_t* words = request[kMask].words();
    logits.for_each([&](float& logit, int token) {
      if ((words[token / kMaskWordBits] >> lane_id() & 1) == 0) logit = kMinusInfinity;
    });
  }
}

// What a draw reads and writes, for all rows.
struct DrawBuffers {
  const float* adjusted;  // Null where the plan adjusts nothing.
  const uint32_t* peaks;  // Of those, or else of the logits.
  SharedSurvey* surveys;
  int64_t* tokens;
  float* probabilities;
  float* logprobs;
};

__device__ __forceinline__ void draw(const SampleRequest& request, const RankingLayout& layout,
                                     int part, Ranking::Memory& memory,
                                     const DrawBuffers& buffers) {
  const int64_t row = request.row;
  const int length = request.plan.vocabulary(), k = request.top_k();

  // Each of the row's blocks surveys a part.
  Ranking ranking(memory, layout,
                  buffers.adjusted == nullptr
                      ? request[kLogits]
                      : SampleValues{buffers.adjusted + row * length, length, DType::kFloat32},
                  buffers.peaks + row * layout.groups, k,
                  [&](uint32_t peak) { return request.weigher(peak); });
  ranking.ignore_lighter_than(request.least_relevant_weight());
  uint64_t likely = 0;
  if (!ranking.survey(part, buffers.surveys + row, request.least_weight(), false, likely)) return;

  // The last to finish cuts the ranking at k and at p, and picks from what is left.
  __shared__ DrawGoals goals;  // In registers, they would spill.
  if (threadIdx.x == 0)
    goals = {.top_k = k < ranking.surveyed().count ? k : 0,
             .top_p = request.real(kTopP),
             .uniform = request.uniform(),
             .total = ranking.surveyed().mass,
             .likely = likely};
  __syncthreads();
  const Draw drawn =
      draw_token(goals, ranking.weigher(), [&](const Tally& goal) { return ranking.find(goal); });
  if (threadIdx.x != 0) return;
  buffers.tokens[row] = drawn.token;
  buffers.probabilities[row] = drawn.probability;
  if (request.plan.top_logprobs < 0) buffers.logprobs[row] = 0;
}

// `given_peaks` is null unless the plan both adjusts logits and wants log-probabilities. With no
// `arrivals`, sample_draw follows.
template <typename... Addresses>
__global__ void __launch_bounds__(kThreads, 2)
    sample_read(SamplePlan plan, RankingLayout layout, int chunks, uint32_t* given_peaks,
                float* adjusted, uint32_t* peaks, ArrivalCounter* arrivals, int64_t* tokens,
                float* probabilities, float* logprobs, Addresses... addresses) {
  __shared__ union {
    uint32_t marks[kChunkTokens];
    Ranking::Memory ranking;
  } memory;
  const SampleAddresses inputs{{addresses...}};
  const int64_t row = blockIdx.x / chunks;
  const SampleRequest request{plan, inputs, row};

  // Read a chunk, and store what later passes need of it.
  ChunkLogits logits(request[kLogits], blockIdx.x % chunks);
  if (given_peaks != nullptr) logits.store_peaks(given_peaks + row * layout.groups, layout.groups);
  if (adjusted != nullptr) {
    adjust(request, logits, memory.marks);
    float* stored = adjusted + row * plan.vocabulary();
    logits.for_each([&](float logit, int token) { stored[token] = logit; });
  }
  logits.store_peaks(peaks + row * layout.groups, layout.groups);

  // The row's last block draws, while what it reads is still in the cache.
  if (arrivals != nullptr && arrivals[row].block_is_last(chunks))
    draw(request, {layout.groups, 1, layout.window}, 0, memory.ranking,
         {adjusted, peaks, nullptr, tokens, probabilities, logprobs});
}

template <typename... Addresses>
__global__ void __launch_bounds__(kThreads, 2)
    sample_draw(SamplePlan plan, RankingLayout layout, int64_t max_lone_k, const float* adjusted,
                const uint32_t* peaks, SharedSurvey* surveys, int64_t* tokens, float* probabilities,
                float* logprobs, Addresses... addresses) {
  __shared__ Ranking::Memory memory;
  const SampleAddresses inputs{{addresses...}};
  const SampleRequest request{plan, inputs, blockIdx.x / layout.parts};
  const int part = blockIdx.x % layout.parts;

  // A small k leaves too little to share.
  if (request.top_k() <= max_lone_k) layout.parts = 1;
  if (part < layout.parts)
    draw(request, layout, part, memory,
         {adjusted, peaks, surveys, tokens, probabilities, logprobs});
}

__global__ void __launch_bounds__(kThreads, 2)
    sample_logprobs(SampleOperand operand, RankingLayout layout, int count, const void* data,
                    const uint32_t* peaks, const int64_t* tokens, SharedSurvey* surveys,
                    float* logprobs, int64_t* top_tokens, float* top_logprobs) {
  __shared__ Ranking::Memory memory;
  const int64_t row = blockIdx.x / layout.parts;
  const SampleValues logits = operand.row(data, row);

  // Each of the row's blocks weighs a part.
  Ranking ranking(memory, layout, logits, peaks + row * layout.groups, ::max(count, 1),
                  [](uint32_t peak) { return Weigher(peak, 1); });
  uint64_t total = 0;
  if (!ranking.survey(blockIdx.x % layout.parts, surveys + row, 0, true, total)) return;

  // The last to finish ranks the best.
  const Weigher weigher = ranking.weigher();
  const double log_total = log_of_mass(total);
  if (threadIdx.x == 0)
    logprobs[row] = weigher.log_probability(logits.real(tokens[row]), log_total);
  ranking.for_each_best(count, [&](int rank, uint64_t entry) {
    top_tokens[row * count + rank] = token_of(entry);
    top_logprobs[row * count + rank] = weigher.log_probability(logit_of(entry), log_total);
  });
}

// The recorder takes pointers only as parameters of their own, so each input is one.
template <typename>
struct Address {
  using Type = const void*;
};

}  // namespace

void launch_sample(const SamplePlan& plan, int64_t greatest_k,
                   const std::array<DeviceRef, kSampleOperands>& inputs,
                   const DeviceSampleResults& results, Recorder& recorder) {
  const int64_t rows = plan.rows, groups = ceil_div(plan.vocabulary(), kGroupTokens);
  const int64_t chunks = ceil_div(groups, kChunkGroups);
  const int64_t parts = std::clamp<int64_t>(recorder.tuning("sample_busy_blocks") / rows, 1,
                                            ceil_div(groups, kMinPartGroups));
  const RankingLayout layout{static_cast<int>(groups), static_cast<int>(parts),
                             static_cast<int>(recorder.tuning("sample_max_sorted"))};
  const bool has_logprobs = plan.top_logprobs >= 0;

  // A top k reads about k groups again.
  const int64_t max_lone_k = recorder.tuning("sample_max_lone_k");
  const bool shares_draw = parts > 1 && (greatest_k == 0 || greatest_k > max_lone_k);
  const auto scratch_if = [&](bool is_needed, int64_t words) {
    return is_needed ? recorder.scratch(rows * words * sizeof(uint32_t)) : DeviceRef{};
  };
  const DeviceRef peaks = scratch_if(true, groups);
  const DeviceRef given_peaks = scratch_if(has_logprobs && plan.adjusts(), groups);
  const DeviceRef adjusted = scratch_if(plan.adjusts(), plan.vocabulary());
  const DeviceRef arrivals =
      shares_draw ? DeviceRef{} : recorder.zeroed_scratch(rows * sizeof(ArrivalCounter));
  const DeviceRef surveys = shares_draw || (has_logprobs && parts > 1)
                                ? recorder.zeroed_scratch(rows * sizeof(SharedSurvey))
                                : DeviceRef{};

  std::apply(
      [&]<typename... Refs>(const Refs&... refs) {
        recorder.launch(shares_draw ? "sample_read" : "sample_read_and_draw",
                        sample_read<typename Address<Refs>::Type...>, {rows * chunks, kThreads},
                        plan, layout, static_cast<int>(chunks), given_peaks, adjusted, peaks,
                        arrivals, results.tokens, results.probabilities, results.logprobs, refs...);
        if (shares_draw)
          recorder.launch("sample_draw", sample_draw<typename Address<Refs>::Type...>,
                          {rows * parts, kThreads}, plan, layout, max_lone_k, adjusted, peaks,
                          surveys, results.tokens, results.probabilities, results.logprobs,
                          refs...);
      },
      inputs);
  if (has_logprobs)
    recorder.launch("sample_logprobs", sample_logprobs, {rows * parts, kThreads}, plan[kLogits],
                    layout, static_cast<int>(plan.top_logprobs), inputs[static_cast<int>(kLogits)],
                    given_peaks ? given_peaks : peaks, results.tokens, surveys, results.logprobs,
                    results.top_tokens, results.top_logprobs);
}

}  // namespace winnow
