// CUDA streams as Python and DLPack name them.
#pragma once

#include <thread>

#include "python/bindings/bindings.h"
#include "winnow/cuda.h"

namespace winnow::python {

// DLPack's numbers for streams. CUDA has the same handles for the two default streams.
inline constexpr std::intptr_t kUnorderedStream = -1;
inline constexpr std::intptr_t kLegacyStream = 1;
inline constexpr std::intptr_t kPerThreadStream = 2;

// DLPack forbids 0.
inline std::intptr_t number_of(CudaStream stream) {
  return stream == nullptr ? kLegacyStream : reinterpret_cast<std::intptr_t>(stream);
}

struct Stream {
  // From None, a handle, or a stream of PyTorch, CuPy or cuda.core.
  static Stream from(nb::handle object);

  // A handle by which the calling thread can follow this stream's work. Another thread's default
  // stream has none, but the legacy stream waits for it.
  CudaStream handle_here() const {
    const bool is_others =
        number_of(handle) == kPerThreadStream && thread != std::this_thread::get_id();
    return is_others ? nullptr : handle;
  }

  CudaStream handle = nullptr;
  std::shared_ptr<void> owner;
  std::thread::id thread = std::this_thread::get_id();
};

}  // namespace winnow::python
