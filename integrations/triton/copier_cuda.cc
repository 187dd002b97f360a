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

// The default pool gives its memory back at every wait, so each batch would map it anew.
std::shared_ptr<CUmemPoolHandle_st> make_pool(int gpu) {
  const cudaMemPoolProps properties{.allocType = cudaMemAllocationTypePinned,
                                    .location = {cudaMemLocationTypeDevice, gpu}};
  cudaMemPool_t created = nullptr;
  check_cuda(cudaMemPoolCreate(&created, &properties), "making a memory pool");
  std::shared_ptr<CUmemPoolHandle_st> pool(created, cudaMemPoolDestroy);
  uint64_t keep_everything = UINT64_MAX;
  check_cuda(cudaMemPoolSetAttribute(created, cudaMemPoolAttrReleaseThreshold, &keep_everything),
             "making a memory pool");
  return pool;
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
  std::shared_ptr<CUmemPoolHandle_st>& pool = streams_[gpu].pool;
  if (!pool) pool = make_pool(gpu);
  check_cuda(cudaMallocFromPoolAsync(&memory, bytes, pool.get(), ordered_on), "allocating");
  return {static_cast<std::byte*>(memory),
          [ordered_on](std::byte* done) { cudaFreeAsync(done, ordered_on); }};
}

}  // namespace winnow::triton
