#include <cuda_runtime_api.h>

#include <utility>

#include "integrations/triton/copier.h"
#include "integrations/triton/errors.h"

namespace winnow::triton {
namespace {

void check_cuda(cudaError_t status, const std::string& doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw Failure(doing + ": " + cudaGetErrorString(status), status == cudaErrorMemoryAllocation
                                                               ? ErrorCode::kUnavailable
                                                               : ErrorCode::kInternal);
}

}  // namespace

CUstream_st* Copier::stream(int gpu) {
  check_cuda(cudaSetDevice(gpu), "selecting a GPU");
  std::shared_ptr<CUstream_st>& handle = streams_[gpu].handle;
  if (!handle) {
    cudaStream_t created = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "making a stream");
    handle.reset(created, cudaStreamDestroy);
  }
  return handle.get();
}

// The GPU that is read orders the copy, since that is where a run's outputs are freed.
void Copier::copy_with_gpu(const Piece& to, const Piece& from) {
  const int gpu = from.gpu != kHost ? from.gpu : to.gpu;
  const bool is_between_gpus = to.gpu != kHost && to.gpu != gpu;
  if (is_between_gpus) check_cuda(cudaStreamSynchronize(stream(to.gpu)), "allocating");
  check_cuda(cudaMemcpyAsync(to.data, from.data, from.bytes, cudaMemcpyDefault, stream(gpu)),
             "copying a tensor");
  streams_[gpu].has_copies = true;
  if (is_between_gpus) finish();
}

void Copier::finish() {
  for (auto& [gpu, stream] : streams_)
    if (std::exchange(stream.has_copies, false))
      check_cuda(cudaStreamSynchronize(stream.handle.get()), "copying a tensor");
}

std::shared_ptr<std::byte> Copier::allocate(int gpu, size_t bytes) {
  void* memory = nullptr;
  cudaStream_t ordered_on = stream(gpu);
  check_cuda(cudaMallocAsync(&memory, bytes, ordered_on), "allocating");
  return {static_cast<std::byte*>(memory),
          [ordered_on](std::byte* done) { cudaFreeAsync(done, ordered_on); }};
}

}  // namespace winnow::triton
