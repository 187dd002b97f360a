// Device memory for tests that launch kernels of their own.
#pragma once

#include <algorithm>
#include <vector>

#include "allocator/cuda_handles.h"
#include "tests/support/harness.h"

namespace winnow::test {

template <typename T>
class DeviceArray {
 public:
  // Zeroed, padding included.
  explicit DeviceArray(std::size_t count) : count_(count) {
    upload(std::vector<char>(bytes()).data());
  }

  explicit DeviceArray(const std::vector<T>& values) : count_(values.size()) {
    upload(values.data());
  }

  T* get() const { return memory_.get(); }

  std::vector<T> read() const { return download<T>(); }

  bool is_zero() const {
    const std::vector<char> all = download<char>();
    return std::count(all.begin(), all.end(), 0) == all.size();
  }

 private:
  std::size_t bytes() const { return count_ * sizeof(T); }

  void upload(const void* values) {
    void* memory = nullptr;
    check_cuda(cudaMalloc(&memory, bytes()), "allocating");
    memory_.reset(static_cast<T*>(memory));
    check_cuda(cudaMemcpy(memory, values, bytes(), cudaMemcpyHostToDevice), "uploading");
  }

  template <typename As>
  std::vector<As> download() const {
    std::vector<As> values(bytes() / sizeof(As));
    check_cuda(cudaMemcpy(values.data(), get(), bytes(), cudaMemcpyDeviceToHost), "downloading");
    return values;
  }

  std::size_t count_;
  std::unique_ptr<T, CudaDeleter<cudaFree>> memory_;
};

}  // namespace winnow::test
