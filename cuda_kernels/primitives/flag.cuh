// A word through which one block tells others a number: the status word of a decoupled look-back
// (Merrill and Garland, "Single-pass Parallel Prefix Scan with Decoupled Look-back", 2016). NVRTC
// compiles this too.
#pragma once

#include "cuda_kernels/primitives/atomic.cuh"

namespace winnow {

// It starts as zero, which is stage 0. Each post raises the stage, to at most kLastStage, and
// carries a value of up to 56 bits. A block may await only those with lower tickets.
//
// Readers cannot tell which of them is the last, so a flag in zeroed scratch is cleared by the last
// block at an ArrivalCounter, or by a later kernel.
class Flag {
 public:
  static constexpr uint32_t kLastStage = 255;

  struct Message {
    uint64_t word;

    __device__ static Message of(uint64_t value, uint32_t stage) {
      return {uint64_t{stage} << kValueBits | value};
    }
    __device__ uint32_t stage() const { return word >> kValueBits; }
    __device__ uint64_t value() const { return word & ((uint64_t{1} << kValueBits) - 1); }
  };

  // Where the value is the whole message, these three need no ordering.

  __device__ void post(uint64_t value, uint32_t stage = 1) {
    store_relaxed(&word_, Message::of(value, stage).word);
  }

  __device__ Message peek() const { return {load_relaxed(&word_)}; }

  // The first message of `stage` or later.
  __device__ Message await(uint32_t stage = 1) const {
    constexpr unsigned kPauseNanoseconds = 64;
    Message message{};
    while ((message = peek()).stage() < stage) __nanosleep(kPauseNanoseconds);
    return message;
  }

  // With these two, the reader also sees all that the poster wrote before.

  __device__ void release(uint64_t value, uint32_t stage = 1) {
    atomic_word(&word_).store(Message::of(value, stage).word, cuda::memory_order_release);
  }

  __device__ Message acquire(uint32_t stage = 1) const {
    await(stage);  // An acquiring load empties L1, so the polling is relaxed.
    return {atomic_word(&word_).load(cuda::memory_order_acquire)};
  }

 private:
  static constexpr int kValueBits = 56;

  uint64_t word_;
};

}  // namespace winnow
