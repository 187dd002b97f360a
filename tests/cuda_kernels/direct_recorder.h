// For tests that call a launcher with no session.
#pragma once

#include <cstring>
#include <deque>

#include "cuda_kernels/launch.h"
#include "tests/cuda_kernels/device_array.h"

namespace winnow::test {

// Launches each record at once. Buffers are numbered as they are given, and sizes must be known.
class DirectRecorder final : public Recorder {
 public:
  explicit DirectRecorder(std::vector<void*> buffers)
      : buffers_(std::move(buffers)), run_state_(adopt(state_.get())) {}

  const DeviceTraits& device() const override { return device_; }
  int64_t tuning(std::string_view) const override { return 2; }  // So that the blocks loop.
  RunRef run() override { return {run_state_}; }
  DeviceRef scratch(int64_t bytes) override { return zeroed_scratch(bytes); }
  DeviceRef zeroed_scratch(int64_t bytes) override {
    return adopt(scratch_.emplace_back(bytes).get());
  }
  DeviceRef constant(const void*, int64_t) override { return {}; }
  void fusable(const Fusable&, const std::function<void()>& record) override { record(); }

  bool has_failed() const { return state_.read()[0].fault_rank != 0; }

  template <typename T>
  std::vector<T> read(DeviceRef ref, std::size_t count) const {
    std::vector<T> values(count);
    check_cuda(
        cudaMemcpy(values.data(), address_of(ref), count * sizeof(T), cudaMemcpyDeviceToHost),
        "downloading");
    return values;
  }

  void add(Launch&& launch) override {
    for (const Launch::Use& use : launch.uses) {
      const void* address = address_of(use.ref);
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

 private:
  const void* address_of(DeviceRef ref) const {
    return ref ? static_cast<std::byte*>(buffers_[ref.buffer]) + ref.offset : nullptr;
  }

  DeviceRef adopt(void* memory) {
    buffers_.push_back(memory);
    return {static_cast<int32_t>(buffers_.size() - 1)};
  }

  DeviceTraits device_;
  std::vector<void*> buffers_;
  std::deque<DeviceArray<std::byte>> scratch_;
  DeviceArray<RunReport> report_{1};
  DeviceArray<RunState> state_{std::vector{RunState{.report = report_.get()}}};
  DeviceRef run_state_;
};

}  // namespace winnow::test
