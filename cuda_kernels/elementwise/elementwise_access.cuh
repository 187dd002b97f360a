// How an elementwise kernel reads and writes vectors, whatever their type and broadcasting.
#pragma once

#include <type_traits>

#include "cuda_kernels/elementwise/elementwise_job.h"

namespace winnow::elementwise {

template <int kBytes>
using BitsOf = std::conditional_t<kBytes <= 2, std::conditional_t<kBytes == 1, uint8_t, uint16_t>,
                                  std::conditional_t<kBytes == 4, uint32_t, uint64_t>>;

// Up to 16 bytes of elements. Constant positions cost a shift at most.
struct Pack {
  uint64_t low = 0;
  uint64_t high = 0;

  template <typename T>
  __device__ __forceinline__ T get(int at) const {
    const int bit = at * 8 * int(sizeof(T));
    return bits_as<T>(BitsOf<sizeof(T)>((bit < 64 ? low : high) >> (bit & 63)));
  }

  // The place must hold zeros.
  __device__ __forceinline__ void put_bits(int bit, uint64_t bits) {
    low |= bit < 64 ? bits << (bit & 63) : 0;
    high |= bit < 64 ? 0 : bits << (bit & 63);
  }

  template <typename T>
  __device__ __forceinline__ void put(int at, T value) {
    put_bits(at * 8 * int(sizeof(T)), bits_as<BitsOf<sizeof(T)>>(value));
  }
};

template <int kBytes>
__device__ __forceinline__ Pack load_pack(const void* from) {
  if constexpr (kBytes == kVectorBytes) {
    const ulonglong2 both = *static_cast<const ulonglong2*>(from);
    return {both.x, both.y};
  } else {
    return {*static_cast<const BitsOf<kBytes>*>(from)};
  }
}

template <int kBytes>
__device__ __forceinline__ void store_pack(void* to, Pack pack) {
  if constexpr (kBytes == kVectorBytes) {
    *static_cast<ulonglong2*>(to) = {pack.low, pack.high};
  } else {
    *static_cast<BitsOf<kBytes>*>(to) = BitsOf<kBytes>(pack.low);
  }
}

template <typename Bits>
__device__ __forceinline__ Pack repeat(Bits value) {
  if constexpr (sizeof(Bits) == sizeof(uint64_t)) {
    return {value, value};
  } else {
    const uint64_t word = value * (~uint32_t(0) / Bits(~Bits(0)));
    return {word << 32 | word, word << 32 | word};
  }
}

// Where an operand holds the element for a position of the result.
struct Place {
  int64_t offset;
  int64_t left;  // Elements from this one to the end of the innermost axis.
};

inline __device__ __noinline__ Place locate_by_division(const Axes& axes, Run run, unsigned along,
                                                        int64_t position) {
  Place place{0, 0};
  int64_t stride = 1;
#pragma unroll 1
  for (int axis = 0; axis < axes.rank; ++axis, along >>= 1) {
    const int64_t length = run.size(axes.lengths[axis]);
    const int64_t outer = axis + 1 < axes.rank ? uint64_t(position) / uint64_t(length) : 0;
    const int64_t index = position - outer * length;
    if (axis == 0) place.left = length - index;
    if ((along & 1) != 0) {
      place.offset += index * stride;
      stride *= length;
    }
    position = outer;
  }
  return place;
}

__device__ __forceinline__ Place locate(const Axes& axes, Run run, unsigned along, int64_t position,
                                        int64_t count) {
  if (!axes.has_divisors) return locate_by_division(axes, run, along, position);
  uint32_t rest = position, offset = 0, stride = 1, left = count - position;
#pragma unroll 1
  for (int axis = 0; axis + 1 < axes.rank; ++axis, along >>= 1) {
    const Divisor<uint32_t> length = axes.divisors[axis];
    const uint32_t outer = length.quotient(rest);
    const uint32_t index = rest - outer * length.divisor;
    if (axis == 0) left = length.divisor - index;
    if ((along & 1) != 0) {
      offset += index * stride;
      stride *= length.divisor;
    }
    rest = outer;
  }
  return {(along & 1) != 0 ? offset + rest * stride : offset, left};
}

// Builds a vector from single elements: one that is misaligned, crosses a row or ends the tensor.
template <typename Bits>
__device__ __noinline__ Pack gather(const Bits* __restrict__ data, const Axes& axes, Run run,
                                    unsigned along, int64_t first, int lanes, int64_t count) {
  Pack pack;
  Place place{0, 0};
  Bits value = 0;
#pragma unroll 1
  for (int lane = 0; lane < lanes; ++lane, --place.left) {
    const bool starts_row = place.left == 0;
    if (starts_row) place = locate(axes, run, along, first + lane, count);
    if (starts_row || (along & 1) != 0) value = data[place.offset++];
    pack.put(lane, value);
  }
  return pack;
}

// The result's side of the same.
template <typename Bits>
__device__ __noinline__ void store_elements(Bits* to, Pack pack, int lanes) {
#pragma unroll 1
  for (int lane = 0; lane < lanes; ++lane) to[lane] = pack.get<Bits>(lane);
}

// One thread's view of one operand. `kBatch` dense vectors are in flight at once.
template <int kSize, int kLanes, int kBatch>
class Reader {
  using Bits = BitsOf<kSize>;

 public:
  __device__ __forceinline__ Reader(const void* data, Access access)
      : data_(static_cast<const Bits*>(data)), access_(access) {}

  // Starts to load the batch's vector number `slot`, which is whole.
  __device__ __forceinline__ void request(int slot, int64_t position) {
    if (access_.pattern == Pattern::kDense)
      queue_[slot] = load_pack<kSize * kLanes>(data_ + position);
  }

  // The batch's next vector, of which `lanes` elements exist.
  __device__ __forceinline__ Pack next(const Axes& axes, Run run, int64_t position, int lanes,
                                       int64_t count) {
    Pack pack = queue_[0];
#pragma unroll
    for (int slot = 1; slot < kBatch; ++slot) queue_[slot - 1] = queue_[slot];
    if (access_.pattern != Pattern::kDense || lanes < kLanes) {
      if (held_offset_ != kSettled) fetch(axes, run, position, lanes, count);
      pack = held_;
    }
    return pack;
  }

 private:
  static constexpr int64_t kNothing = -1;
  static constexpr int64_t kSettled = -2;

  __device__ __forceinline__ void fetch(const Axes& axes, Run run, int64_t position, int lanes,
                                        int64_t count) {
    const Place place = locate(axes, run, access_.axes, position, count);
    const bool in_one_row = place.left >= kLanes;
    if (in_one_row && place.offset == held_offset_) return;
    if (in_one_row && (access_.axes & 1) == 0) {
      held_ = repeat(data_[place.offset]);
    } else if (in_one_row && access_.aligned && (place.offset & (kLanes - 1)) == 0) {
      held_ = load_pack<kSize * kLanes>(data_ + place.offset);
    } else {
      held_ = gather(data_, axes, run, access_.axes, position, lanes, count);
    }
    held_offset_ = access_.pattern == Pattern::kFixed ? kSettled
                   : in_one_row                       ? place.offset
                                                      : kNothing;
  }

  const Bits* data_;
  Access access_;
  Pack queue_[kBatch];
  Pack held_;
  int64_t held_offset_ = kNothing;
};

// An operand that the op does not have.
template <int kLanes, int kBatch>
class Reader<0, kLanes, kBatch> {
 public:
  __device__ __forceinline__ Reader(const void*, Access) {}
  __device__ __forceinline__ void request(int, int64_t) {}
  __device__ __forceinline__ Pack next(const Axes&, Run, int64_t, int, int64_t) { return {}; }
};

}  // namespace winnow::elementwise
