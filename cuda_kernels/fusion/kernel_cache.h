#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "cuda_kernels/fusion/nvrtc.h"

namespace winnow {

// Compiled kernels on disk, a file each, for any number of threads and processes. Nothing here
// fails: what cannot be read is a miss, and what cannot be written is dropped.
class KernelCache {
 public:
  static constexpr std::uintmax_t kMaxBytes = 256 << 20;

  // `folder` is as SessionOptions::kernel_cache.
  explicit KernelCache(const std::optional<std::string>& folder,
                       std::uintmax_t max_bytes = kMaxBytes);

  std::optional<KernelImage> find(std::string_view key) const;
  void insert(std::string_view key, const KernelImage& image) const;

  // Removes the least recently used entries that pass the bound.
  void evict() const;

 private:
  std::filesystem::path file_of(std::string_view key) const;

  std::filesystem::path folder_;  // Empty if the cache is off.
  std::uintmax_t max_bytes_;
};

}  // namespace winnow
