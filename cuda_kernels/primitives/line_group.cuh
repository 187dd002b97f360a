// The threads of a block that work on one line, and how they combine their values. NVRTC compiles
// this too.
#pragma once

#include "core/reducers.h"
#include "cuda_kernels/primitives/warp.cuh"

namespace winnow {

template <typename Sum>
struct Prefix {
  Sum before;  // The sum over lower ranks.
  Sum total;
};

// A block is divided into groups of `threads` threads, whose members lie `stride` threads apart:
// 1 for rows, and more where neighbouring threads should take neighbouring columns. Both numbers
// are powers of two, `stride` is at most 32, and their product divides the block's size, which is
// at most 256 unless `stride` is 1. The order of operations depends on these two numbers alone.
//
// Every thread of the block must make each collective call, so a group that has no line goes
// through the motions as `idle`.
struct LineGroup {
  int threads;
  int stride = 1;
  bool idle = false;

  __device__ static int log2(int power_of_two) { return 31 - __clz(power_of_two); }

  __device__ int rank() const { return threadIdx.x >> log2(stride) & (threads - 1); }

  // Which of the block's groups this is, and how many there are.
  __device__ int index() const { return (threadIdx.x >> log2(span())) * stride + column(); }
  __device__ int per_block() const { return blockDim.x >> log2(threads); }

  // How many members share a warp.
  __device__ int lanes() const { return ::min(threads, kLanes >> log2(stride)); }

  // Gives every member the merged states of all. `merge` must be commutative.
  template <typename State, typename Merge>
  __device__ State all_reduce(State state, const Merge& merge) const {
    state = butterfly(state, lanes(), merge);
    if (span() <= kLanes) return state;
    const State* of_warps = share(state);
    const int ways = ::min(warps(), lanes());
    int warp = rank() & (ways - 1);
    state = of_warps[warp * stride];
    for (warp += ways; warp < warps(); warp += ways) state = merge(state, of_warps[warp * stride]);
    return butterfly(state, ways, merge);
  }

  template <typename Sum>
  __device__ Sum sum(Sum value) const {
    return all_reduce(value, [](Sum a, Sum b) { return a + b; });
  }

  template <typename Sum>
  __device__ Prefix<Sum> scan(Sum value) const {
    const Prefix<Sum> in_warp = scan_lanes(value);
    const Prefix<Sum> of_warps = scan_warps(in_warp.total);
    return {of_warps.before + in_warp.before, of_warps.total};
  }

  // The first half of scan(): among the members in this warp.
  template <typename Sum>
  __device__ Prefix<Sum> scan_lanes(Sum value) const {
    const int width = lanes() * stride;
    const int lane = threadIdx.x & (width - 1);
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      if (distance < stride || distance >= width) continue;
      const Sum lower = __shfl_up_sync(kAllLanes, value, distance);
      if (lane >= distance) value = lower + value;
    }
    const Sum before = __shfl_up_sync(kAllLanes, value, stride & (kLanes - 1));
    return {lane >= stride ? before : empty_sum<Sum>(),
            __shfl_sync(kAllLanes, value, width - stride + column(), width)};
  }

  // The second half: among the group's warps, of a value that a warp's members agree on.
  template <typename Sum>
  __device__ Prefix<Sum> scan_warps(Sum value) const {
    if (span() <= kLanes) return {empty_sum<Sum>(), value};
    const Sum* of_warps = share(value);
    const int own = threadIdx.x / kLanes & (warps() - 1);
    Prefix<Sum> prefix{empty_sum<Sum>(), empty_sum<Sum>()};
    for (int warp = 0; warp < warps(); ++warp) {
      if (warp == own) prefix.before = prefix.total;
      prefix.total += of_warps[warp * stride];
    }
    return prefix;
  }

 private:
  static constexpr int kMaxSharedStates = 256;
  static constexpr int kMaxStateWords = 2;

  __device__ int span() const { return threads * stride; }
  __device__ int warps() const { return span() / kLanes; }
  __device__ int column() const { return threadIdx.x & (stride - 1); }

  template <typename State, typename Merge>
  __device__ State butterfly(State state, int members, const Merge& merge) const {
    struct Words {
      uint32_t at[sizeof(State) / sizeof(uint32_t)];
    };
#pragma unroll 1
    for (int distance = stride; distance < members * stride; distance *= 2) {
      Words other = bits_as<Words>(state);
      for (uint32_t& word : other.at) word = __shfl_xor_sync(kAllLanes, word, distance);
      state = merge(state, bits_as<State>(other));
    }
    return state;
  }

  __device__ static void* shared_states() {
    __shared__ uint64_t words[kMaxSharedStates * kMaxStateWords];
    return words;
  }

  // Gives the states of the group's warps, `stride` apart. They last until the next call.
  template <typename State>
  __device__ const State* share(State state) const {
    static_assert(sizeof(State) <= kMaxStateWords * sizeof(uint64_t));
    State* states = static_cast<State*>(shared_states()) + column();
    const int warp = threadIdx.x / kLanes;
    __syncthreads();
    if (threadIdx.x % kLanes < stride) states[warp * stride] = state;
    __syncthreads();
    return states + (warp & ~(warps() - 1)) * stride;
  }
};

}  // namespace winnow
