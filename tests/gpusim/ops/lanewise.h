// Makes an instruction's handler from a function of one lane's values.
#pragma once

#include <cstring>
#include <utility>

#include "tests/gpusim/device/warp.h"
#include "tests/gpusim/ptx/syntax.h"

namespace gpusim {

// As a lane function's first parameter, receives the instruction's mode.
struct Mode {
  uint32_t value;
};

inline void blend(uint32_t* __restrict to, const uint32_t* __restrict from, LaneMask lanes) {
  if (lanes == kAllLanes) {
    for (unsigned lane = 0; lane < kWarpSize; ++lane) to[lane] = from[lane];
    return;
  }
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    const uint32_t taken = -(lanes >> lane & 1);
    to[lane] = (from[lane] & taken) | (to[lane] & ~taken);
  }
}

inline void assign(Row& to, const Row& from, LaneMask lanes, bool wide) {
  blend(to.low, from.low, lanes);
  if (wide) blend(to.high, from.high, lanes);
}

inline void copy_row(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  if (instruction.results[0] == instruction.sources[0]) return;
  assign(warp[instruction.results[0]], warp[instruction.sources[0]], lanes, true);
}

namespace detail {

template <typename Function, bool kTakesMode, typename Result, typename... Sources>
struct Lanewise {
  template <size_t... kIndex>
  static void run(Warp& warp, const Instruction& instruction, LaneMask lanes,
                  std::index_sequence<kIndex...>) {
    const Row* const rows[] = {&warp[instruction.sources[kIndex]]...};
    const Mode mode{instruction.mode};
    Row result;
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      if constexpr (kTakesMode) {
        result.set(lane, Function{}(mode, rows[kIndex]->template get<Sources>(lane)...));
      } else {
        result.set(lane, Function{}(rows[kIndex]->template get<Sources>(lane)...));
      }
    }
    assign(warp[instruction.results[0]], result, lanes, sizeof(Result) == 8);
  }
  static void handler(Warp& warp, const Instruction& instruction, LaneMask lanes) {
    run(warp, instruction, lanes, std::index_sequence_for<Sources...>{});
  }
};

template <typename Function, typename Result, typename... Sources>
constexpr Handler handler_for(Result (Function::*)(Sources...) const) {
  return Lanewise<Function, false, Result, Sources...>::handler;
}

template <typename Function, typename Result, typename... Sources>
constexpr Handler handler_for(Result (Function::*)(Mode, Sources...) const) {
  return Lanewise<Function, true, Result, Sources...>::handler;
}

}  // namespace detail

// The lambda's parameter and result types say how registers are read and written. It also runs on
// the garbage in inactive lanes, so no input may make it trap.
template <typename Function>
constexpr Handler lanewise(Function) {
  return detail::handler_for(&Function::operator());
}

// These call `make` with a value of the C++ type for `type`, or give null if there is none.
template <typename Make>
Handler by_width(ptx::Type type, Make make) {
  if (type.paired) return nullptr;
  return type.bits == 64 ? make(uint64_t{}) : type.bits == 32 ? make(uint32_t{}) : make(uint16_t{});
}

template <typename Make>
Handler by_integer(ptx::Type type, Make make) {
  if (type.paired || !type.is_signed()) return by_width(type, make);
  return type.bits == 64 ? make(int64_t{}) : type.bits == 32 ? make(int32_t{}) : make(int16_t{});
}

// 16-bit floats are widened to double first.
template <typename Make>
Handler by_float(ptx::Type type, Make make) {
  return type.bits == 32 ? make(float{}) : make(double{});
}

template <typename T>
constexpr unsigned kBitsOf = sizeof(T) * 8;

}  // namespace gpusim
