#pragma once

#include <cstddef>
#include <cstring>
#include <map>
#include <memory>

struct CUmemPoolHandle_st;
struct CUstream_st;

namespace winnow::triton {

inline constexpr int kHost = -1;

// Some bytes, on a GPU or the host.
struct Piece {
  std::byte* data = nullptr;
  size_t bytes = 0;
  int gpu = kHost;
};

// Moves one instance's tensors, on a stream for each GPU that it meets. It is for the instance's
// own thread, whose current device it changes.
class Copier {
 public:
  // Copies all of `from`. One that involves a GPU has ended once finish() returns.
  void copy(const Piece& to, const Piece& from) {
    if (from.bytes == 0) return;
    if (to.gpu != kHost || from.gpu != kHost) return copy_with_gpu(to, from);
    std::memcpy(to.data, from.data, from.bytes);
  }

  void finish();

  CUstream_st* stream(int gpu);

  // Memory for work on that stream. Dropping it frees it in the stream's order.
  std::shared_ptr<std::byte> allocate(int gpu, size_t bytes);

 private:
  struct Stream {
    std::shared_ptr<CUstream_st> handle;
    std::shared_ptr<CUmemPoolHandle_st> pool;
    bool has_copies = false;
  };

  void copy_with_gpu(const Piece& to, const Piece& from);

  std::map<int, Stream> streams_;
};

}  // namespace winnow::triton
