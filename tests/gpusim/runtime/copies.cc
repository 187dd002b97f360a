// Copies and memsets.
#include <cstring>

#include "tests/gpusim/runtime/work.h"

namespace gpusim {
namespace {

uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }
bool on_device(const void* pointer) { return Memory::is_device_address(address_of(pointer)); }
bool is_pageable(const void* pointer) {
  return !on_device(pointer) && memory().find(address_of(pointer)) == nullptr;
}

std::byte* reach(const std::string& who, const void* pointer, size_t bytes, Access access) {
  if (is_pageable(pointer)) return static_cast<std::byte*>(const_cast<void*>(pointer));
  return memory().access(who, address_of(pointer), bytes, access);
}

// Copying unwritten bytes is no fault, since they may be padding. They stay unwritten.
void carry_unwritten(const void* to, const void* from, size_t bytes) {
  if (!options().checks || !on_device(to) || !on_device(from)) return;
  const Allocation& source = *memory().find(address_of(from));
  Allocation& target = *memory().find(address_of(to));
  const uint64_t begin = address_of(from) - source.address;
  const uint64_t shift = address_of(to) - target.address - begin;
  Range rest{begin, begin + bytes};
  while ((rest.begin = source.written.find(rest, false)) < rest.end) {
    const uint64_t end = source.written.find(rest, true);
    target.written.assign({rest.begin + shift, end + shift}, false);
    rest.begin = end;
  }
}

void run_copy(const std::string& name, const Copy& copy) {
  for (size_t row = 0; row < copy.height && copy.width != 0; ++row) {
    const void* from = static_cast<const std::byte*>(copy.from) + row * copy.from_pitch;
    const void* to = static_cast<std::byte*>(copy.to) + row * copy.to_pitch;
    const std::byte* source = reach(name, from, copy.width, Access::kRead);
    std::memmove(reach(name, to, copy.width, Access::kWrite), source, copy.width);
    carry_unwritten(to, from, copy.width);
  }
  const uint64_t bytes = copy.width * copy.height;
  if (on_device(copy.from)) {
    count(on_device(copy.to) ? Counters{.device_copies = 1} : Counters{.d2h_bytes = bytes});
  } else if (on_device(copy.to)) {
    count({.h2d_bytes = bytes});
  }
}

// Pinned memory may stand on either side.
void check_direction(const Copy& copy) {
  require(copy.kind <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
  if (copy.kind == cudaMemcpyDefault) return;
  const auto fits = [](const void* pointer, bool device) {
    return device ? !is_pageable(pointer) : !on_device(pointer);
  };
  const bool both = copy.kind == cudaMemcpyDeviceToDevice;
  if (!fits(copy.from, both || copy.kind == cudaMemcpyDeviceToHost) ||
      !fits(copy.to, both || copy.kind == cudaMemcpyHostToDevice)) {
    fault(format("%s: the direction given does not match the pointers %p and %p", current_call(),
                 copy.to, copy.from));
  }
}

enum class Blocking { kIfPageable, kIfHost };

cudaError_t enqueue_copy(const char* name, const Copy& copy, cudaStream_t stream, Blocking mode) {
  return api(name, [&] {
    if (copy.width * copy.height == 0) return;
    enqueue(stream, copy_work(copy));
    const bool waits = mode == Blocking::kIfHost
                           ? !on_device(copy.to) || !on_device(copy.from)
                           : is_pageable(copy.to) && !find_stream(stream).capturing();
    if (!waits) return;
    if (mode == Blocking::kIfHost) forbid_during_capture();
    wait_for_stream(stream);
  });
}

cudaError_t enqueue_fill(const char* name, void* to, size_t pitch, int value, size_t width,
                         size_t height, cudaStream_t stream) {
  return api(name, [&] {
    if (width * height == 0) return;
    enqueue(stream, fill_work({to, pitch, static_cast<unsigned>(value), 1, width, height}));
  });
}

// Null, which copies refuse, if the symbol or the range is invalid.
void* symbol_range(const void* symbol, size_t offset, size_t bytes) {
  void* start = nullptr;
  infallible_api("a symbol copy", [&] {
    const Allocation& variable = find_symbol(symbol);
    require(variable.holds(variable.address + offset, bytes));
    start = reinterpret_cast<void*>(variable.address + offset);
  });
  return start;
}

}  // namespace

Work copy_work(const Copy& copy) {
  require(copy.to != nullptr && copy.from != nullptr);
  require(copy.width <= std::min(copy.to_pitch, copy.from_pitch), cudaErrorInvalidPitchValue);
  check_direction(copy);
  const auto side = [](const void* pointer) { return on_device(pointer) ? "device" : "host"; };
  const std::string name = format("cudaMemcpy from %s to %s", side(copy.from), side(copy.to));
  return {cudaGraphNodeTypeMemcpy, name, [name, copy] { run_copy(name, copy); }};
}

Work fill_work(const cudaMemsetParams& fill) {
  require(fill.dst != nullptr && std::has_single_bit(fill.elementSize) && fill.elementSize <= 4);
  return {cudaGraphNodeTypeMemset, "cudaMemset", [fill] {
            const size_t bytes = fill.width * fill.elementSize;
            for (size_t row = 0; row < fill.height; ++row) {
              std::byte* to = memory().access("cudaMemset", address_of(fill.dst) + row * fill.pitch,
                                              bytes, Access::kWrite);
              std::memset(to, fill.value, bytes);
              for (size_t at = 0; fill.elementSize > 1 && at < bytes; at += fill.elementSize) {
                std::memcpy(to + at, &fill.value, fill.elementSize);
              }
            }
            count({.device_copies = 1});
          }};
}

GPUSIM_EXPORT cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes,
                                     cudaMemcpyKind kind) {
  return enqueue_copy(__func__, {to, from, bytes, kind}, cudaStreamLegacy, Blocking::kIfHost);
}

GPUSIM_EXPORT cudaError_t cudaMemcpy_ptds(void* to, const void* from, size_t bytes,
                                          cudaMemcpyKind kind) {
  return enqueue_copy(__func__, {to, from, bytes, kind}, cudaStreamPerThread, Blocking::kIfHost);
}

GPUSIM_EXPORT cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes,
                                          cudaMemcpyKind kind, cudaStream_t stream) {
  return enqueue_copy(__func__, {to, from, bytes, kind}, stream, Blocking::kIfPageable);
}

GPUSIM_EXPORT cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from,
                                       size_t from_pitch, size_t width, size_t height,
                                       cudaMemcpyKind kind) {
  return enqueue_copy(__func__, {to, from, width, kind, height, to_pitch, from_pitch},
                      cudaStreamLegacy, Blocking::kIfHost);
}

GPUSIM_EXPORT cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from,
                                            size_t from_pitch, size_t width, size_t height,
                                            cudaMemcpyKind kind, cudaStream_t stream) {
  return enqueue_copy(__func__, {to, from, width, kind, height, to_pitch, from_pitch}, stream,
                      Blocking::kIfPageable);
}

GPUSIM_EXPORT cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes,
                                             size_t offset, cudaMemcpyKind kind) {
  return cudaMemcpy(symbol_range(symbol, offset, bytes), from, bytes, kind);
}

GPUSIM_EXPORT cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes,
                                               size_t offset, cudaMemcpyKind kind) {
  return cudaMemcpy(to, symbol_range(symbol, offset, bytes), bytes, kind);
}

GPUSIM_EXPORT cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from,
                                                  size_t bytes, size_t offset, cudaMemcpyKind kind,
                                                  cudaStream_t stream) {
  return cudaMemcpyAsync(symbol_range(symbol, offset, bytes), from, bytes, kind, stream);
}

GPUSIM_EXPORT cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes,
                                                    size_t offset, cudaMemcpyKind kind,
                                                    cudaStream_t stream) {
  return cudaMemcpyAsync(to, symbol_range(symbol, offset, bytes), bytes, kind, stream);
}

GPUSIM_EXPORT cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  return api(__func__, [&] { *pointer = reinterpret_cast<void*>(find_symbol(symbol).address); });
}

GPUSIM_EXPORT cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return enqueue_fill(__func__, to, bytes, value, bytes, 1, cudaStreamLegacy);
}

GPUSIM_EXPORT cudaError_t cudaMemset_ptds(void* to, int value, size_t bytes) {
  return enqueue_fill(__func__, to, bytes, value, bytes, 1, cudaStreamPerThread);
}

GPUSIM_EXPORT cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return enqueue_fill(__func__, to, bytes, value, bytes, 1, stream);
}

GPUSIM_EXPORT cudaError_t cudaMemset2D(void* to, size_t pitch, int value, size_t width,
                                       size_t height) {
  return enqueue_fill(__func__, to, pitch, value, width, height, cudaStreamLegacy);
}

GPUSIM_EXPORT cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width,
                                            size_t height, cudaStream_t stream) {
  return enqueue_fill(__func__, to, pitch, value, width, height, stream);
}

}  // namespace gpusim
