// What the stand-ins for cuBLAS and cuDNN share.
#pragma once

#include <library_types.h>

#include <cstring>

#include "tests/gpusim/ops/small_float.h"
#include "tests/gpusim/runtime/streams.h"

namespace gpusim {

// `body` returns an error by throwing a Status, whose 0 is success.
template <typename Status>
Status library_api(const char* name, const std::function<void()>& body, Status not_started) {
  Status status{};
  const cudaError_t started = infallible_api(name, [&] {
    try {
      body();
    } catch (const Status& error) {
      status = error;
    }
  });
  return started == cudaSuccess ? status : not_started;
}

inline unsigned bytes_of(cudaDataType type) {
  return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2;
}

template <typename T>
T read_as(const void* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

inline double read_number(const void* at, cudaDataType type) {
  if (type == CUDA_R_64F) return read_as<double>(at);
  if (type == CUDA_R_32F) return read_as<float>(at);
  return (type == CUDA_R_16F ? Half::widen : Bfloat::widen)(read_as<uint16_t>(at));
}

inline void write_number(void* at, cudaDataType type, double value) {
  const auto write = [&](auto narrow) { std::memcpy(at, &narrow, sizeof narrow); };
  if (type == CUDA_R_64F) return write(value);
  if (type == CUDA_R_32F) return write(static_cast<float>(value));
  write(type == CUDA_R_16F ? Half::narrow(value) : Bfloat::narrow(value));
}

inline float cut_to_tf32(float value) {
  constexpr uint32_t kTf32Bits = 0xffffe000;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & kTf32Bits);
}

// Checks that all of it is there, and overwrites its first MiB.
inline void spoil_workspace(const std::string& user, uint64_t workspace, uint64_t bytes) {
  constexpr uint64_t kSpoiledBytes = 1 << 20;
  if (bytes == 0) return;
  const std::string who = user + "'s workspace";
  memory().access(who, workspace + bytes - 1, 1, Access::kWrite);
  bytes = std::min(bytes, kSpoiledBytes);
  std::memset(memory().access(who, workspace, bytes, Access::kWrite), kGarbageByte, bytes);
}

// Whether the operation now running has accessed any of these bytes.
inline bool was_accessed(uint64_t address, uint64_t bytes) {
  const Allocation* allocation = memory().find(address);
  if (allocation == nullptr || !allocation->holds(address, bytes)) return false;
  const Range range{address - allocation->address, address - allocation->address + bytes};
  return std::ranges::any_of(allocation->footprints, [&](const Footprint& earlier) {
    return earlier.bytes.find(range, true) < range.end;
  });
}

}  // namespace gpusim
