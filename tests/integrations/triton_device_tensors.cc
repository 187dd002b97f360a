// Preloaded into a Triton server that has no GPU, so that its backend sees tensors on gpusim's.
// Inputs whose names start with "gpu" go there, and so do all outputs. The rest is the real server.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdlib>
#include <string_view>
#include <vector>

#include "integrations/triton/triton_api.h"

#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

namespace winnow::triton {
namespace {

struct Download {
  void* host;
  void* device;
  uint64_t bytes;
};

thread_local std::vector<Download> downloads;

void expect(cudaError_t status) {
  if (status != cudaSuccess) std::abort();
}

// On a stream that waits for no other, so that gpusim reports work that the backend left running.
void copy(void* to, const void* from, uint64_t bytes) {
  cudaStream_t stream = nullptr;
  expect(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  expect(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
  expect(cudaStreamSynchronize(stream));
  expect(cudaStreamDestroy(stream));
}

// It is never freed, since cudaFree waits for every stream.
void* allocate(uint64_t bytes) {
  void* memory = nullptr;
  expect(cudaMalloc(&memory, bytes));
  return memory;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

Status TRITONBACKEND_InputBuffer(TRITONBACKEND_Input* input, uint32_t index, const void** data,
                                 uint64_t* bytes, MemoryType* memory, int64_t* device) {
  const char* name = nullptr;
  TRITONBACKEND_InputProperties(input, &name, nullptr, nullptr, nullptr, nullptr, nullptr);
  const Status status = REAL(TRITONBACKEND_InputBuffer)(input, index, data, bytes, memory, device);
  if (status != nullptr || *bytes == 0 || !std::string_view(name).starts_with("gpu")) return status;
  void* uploaded = allocate(*bytes);
  copy(uploaded, *data, *bytes);
  *data = uploaded;
  *memory = MemoryType::kGpu;
  *device = 0;
  return nullptr;
}

Status TRITONBACKEND_OutputBuffer(TRITONBACKEND_Output* output, void** data, uint64_t bytes,
                                  MemoryType* memory, int64_t* device) {
  const Status status = REAL(TRITONBACKEND_OutputBuffer)(output, data, bytes, memory, device);
  if (status != nullptr || bytes == 0) return status;
  *data = downloads.emplace_back(Download{*data, allocate(bytes), bytes}).device;
  *memory = MemoryType::kGpu;
  *device = 0;
  return nullptr;
}

Status TRITONBACKEND_ResponseSend(TRITONBACKEND_Response* response, uint32_t flags, Status error) {
  for (const auto& [host, device, bytes] : downloads) copy(host, device, bytes);
  downloads.clear();
  return REAL(TRITONBACKEND_ResponseSend)(response, flags, error);
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace winnow::triton
