// Lets a test call a launcher with no session.
#pragma once

#include <cstring>
#include <list>

#include "cuda_kernels/launch.h"
#include "tests/cuda_kernels/device_array.h"

namespace winnow::test {

// Launches each record at once. Buffers are numbered as they are given, and sizes must be known.
class DirectRecorder final : public Recorder {
 public:
  explicit DirectRecorder(std::vector<uint8_t*> buffers) : buffers_(std::move(buffers)) {}

  const DeviceTraits& device() const override { return device_; }
  int64_t tuning(std::string_view /*name*/) const override { return 2; }  // So that blocks loop.
  RunRef run() override { return {}; }
  DeviceRef scratch(int64_t bytes) override { return zeroed_scratch(bytes); }
  DeviceRef zeroed_scratch(int64_t bytes) override {
    buffers_.push_back(scratch_.emplace_back(bytes).get());
    return {static_cast<int32_t>(buffers_.size() - 1)};
  }
  DeviceRef constant(const void* /*data*/, int64_t /*bytes*/) override { return {}; }
  void fusable(const Fusable& /*form*/, const std::function<void()>& record) override { record(); }

  template <typename T>
  std::vector<T> read(DeviceRef ref, std::size_t count) const {
    std::vector<T> values(count);
    check_cuda(cudaMemcpy(values.data(), address_of(ref), count * sizeof(T), cudaMemcpyDeviceToHost),
               "downloading");
    return values;
  }

 private:
  const uint8_t* address_of(DeviceRef ref) const {
    return ref ? buffers_[ref.buffer] + ref.offset : nullptr;
  }

  void add(Launch&& launch) override {
    for (const Launch::Use& use : launch.uses) {
      const uint8_t* address = address_of(use.ref);
      std::memcpy(&launch.arguments[use.argument_offset], static_cast<const void*>(&address),
                  sizeof(address));
    }
    std::vector<void*> arguments;
    for (const int32_t offset : launch.argument_offsets)
      arguments.push_back(&launch.arguments[offset]);
    check_cuda(cudaLaunchKernel(launch.kernel, dim3(launch.grid.blocks), dim3(launch.grid.threads),
                                arguments.data(), 0, nullptr),
               launch.name);
  }

  DeviceTraits device_;
  std::vector<uint8_t*> buffers_;
  std::list<DeviceArray<uint8_t>> scratch_;
};

}  // namespace winnow::test
