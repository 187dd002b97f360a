#include <algorithm>
#include <cstring>

#include "allocator/cuda_handles.h"
#include "backend/runtime/gpu.h"
#include "backend/runtime/queue_cuda.h"
#include "backend/runtime/usable_gpu.h"
#include "backend/schedule/segment_recorder.h"
#include "core/errors.h"
#include "core/fork_safe.h"
#include "cuda_kernels/fusion/kernel_compiler.h"

namespace winnow {
namespace {

constexpr int64_t kUploadChunkBytes = 16 << 20;

class CudaGpu final : public Gpu {
 public:
  CudaGpu(int index, int64_t limit) : index_(index) {
    const DeviceScope scope(index_);
    cudaDeviceProp properties{};
    check_cuda(cudaGetDeviceProperties(&properties, index_), "reading the device's properties");
    name_ = properties.name;
    traits_ = {.multiprocessors = properties.multiProcessorCount,
               .compute_capability = properties.major * 10 + properties.minor,
               .max_shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin),
               .l2_bytes = properties.l2CacheSize};
    const auto total = static_cast<int64_t>(properties.totalGlobalMem);
    pool_ = std::make_shared<DevicePool>(index_, limit > 0 ? std::min(limit, total) : total);
    stream_ = make_stream();
    compiler_ = std::make_unique<KernelCompiler>(traits_.compute_capability);
  }

  int index() const override { return index_; }
  const std::string& name() const override { return name_; }
  const DeviceTraits& traits() const override { return traits_; }
  std::shared_ptr<Advisors> advisors() const override { return advisors_; }
  int64_t memory_limit() const override { return pool_->limit(); }
  PoolStats memory() const override { return pool_->stats(); }
  void trim() override { pool_->trim(); }
  std::unique_ptr<Queue> make_queue(HostPool& host_memory) override {
    return make_cuda_queue(index_, pool_, library_handles(), host_memory);
  }

  CompiledKernels compile(std::span<const std::string> sources,
                          const CompileSettings& settings) override {
    const DeviceScope scope(index_);
    return compiler_->kernels_for(sources, settings);
  }

  std::vector<DeviceMemory> upload(std::span<const Tensor> weights) override {
    const DeviceScope scope(index_);
    int64_t total = 0;
    for (const Tensor& weight : weights) total += weight.bytes();
    const int64_t capacity = std::clamp<int64_t>(total, 1, kUploadChunkBytes);
    const std::shared_ptr<std::byte> staging =
        weights.empty() ? nullptr : allocate_pinned(capacity);

    std::vector<DeviceMemory> result;
    int64_t used = 0;
    for (const Tensor& weight : weights) {
      std::byte* to = result.emplace_back(pool_->allocate(weight.bytes(), stream_)).get();
      for (int64_t done = 0; done < weight.bytes();) {
        if (used == capacity) {
          wait();
          used = 0;
        }
        const int64_t bytes = std::min(weight.bytes() - done, capacity - used);
        std::memcpy(staging.get() + used, static_cast<const std::byte*>(weight.data()) + done,
                    bytes);
        check_cuda(cudaMemcpyAsync(to + done, staging.get() + used, bytes, cudaMemcpyHostToDevice,
                                   stream_.get()),
                   "uploading a weight");
        done += bytes;
        used += bytes;
      }
    }
    if (!weights.empty()) wait();
    return result;
  }

 private:
  // The queues own them, so that they go with the last queue when sessions are trimmed.
  std::shared_ptr<LibraryHandles> library_handles() {
    const auto shared = library_handles_.lock();
    std::shared_ptr<LibraryHandles> handles = shared->lock();
    if (!handles) *shared = handles = std::make_shared<LibraryHandles>();
    return handles;
  }

  void wait() { check_cuda(cudaStreamSynchronize(stream_.get()), "uploading weights"); }

  int index_;
  std::string name_;
  DeviceTraits traits_;
  std::shared_ptr<DevicePool> pool_;
  SharedStream stream_;
  std::unique_ptr<KernelCompiler> compiler_;
  std::shared_ptr<Advisors> advisors_ = std::make_shared<Advisors>();
  ForkSafe<std::weak_ptr<LibraryHandles>> library_handles_;
};

}  // namespace

std::shared_ptr<Gpu> Gpu::open(int index, int64_t limit) {
  const UsableGpu found = find_usable_gpu(index);
  if (!found.index) throw error<DeviceError>("no GPU can be used: {}", found.why_none);
  return std::make_shared<CudaGpu>(index, limit);
}

}  // namespace winnow
