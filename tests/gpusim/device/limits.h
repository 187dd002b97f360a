// The limits of the device that gpusim stands in for, an H100 SXM.
#pragma once

#include <algorithm>
#include <cstdint>

namespace gpusim {

constexpr int kMultiprocessors = 132;
constexpr int kMaxBlockThreads = 1024;
constexpr int kMaxBlockZ = 64;
constexpr int kMaxGridX = INT32_MAX;
constexpr int kMaxGridYZ = 65535;
constexpr int kMaxParameterBytes = 32764;
constexpr int kDefaultSharedBytes = 48 << 10;
constexpr int kOptInSharedBytes = 227 << 10;
constexpr int kReservedSharedBytes = 1 << 10;
constexpr int kMultiprocessorSharedBytes = 228 << 10;
constexpr int kMultiprocessorThreads = 2048;
constexpr int kMultiprocessorBlocks = 32;
constexpr uint64_t kDeviceBytes = uint64_t{80} << 30;

// Registers are left out: how many a kernel takes is known only to ptxas.
inline uint64_t blocks_per_multiprocessor(uint64_t threads, uint64_t shared_bytes) {
  const uint64_t padded_threads = (threads + 31) / 32 * 32;
  return std::min({uint64_t{kMultiprocessorBlocks}, kMultiprocessorThreads / padded_threads,
                   kMultiprocessorSharedBytes / (shared_bytes + kReservedSharedBytes)});
}

}  // namespace gpusim
