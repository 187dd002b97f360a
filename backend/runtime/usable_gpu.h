// Whether this machine has a GPU that this build can run on.
#pragma once

#include <optional>
#include <string>

namespace winnow {

struct UsableGpu {
  std::optional<int> index;
  std::string why_none;
};

// The first one that can serve, or `wanted` if that is given and can. Throws DeviceError where CUDA
// is there but broken, which must not pass for a machine without a GPU.
UsableGpu find_usable_gpu(std::optional<int> wanted = std::nullopt);

}  // namespace winnow
