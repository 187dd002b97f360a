// A fixture for tests that act as a caller with a stream and device tensors of its own.
#pragma once

#include "allocator/cuda_handles.h"
#include "tests/support/models.h"

namespace winnow::test {

class OnStream : public testing::Test {
 protected:
  void SetUp() override {
    WINNOW_REQUIRE_GPU();
    stream_ = make_stream();
  }

  cudaStream_t stream() const { return stream_.get(); }

  void copy(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind) const {
    check_cuda(cudaMemcpyAsync(to, from, bytes, kind, stream()), "copying");
    check_cuda(cudaStreamSynchronize(stream()), "copying");
  }

  CudaTensor upload(const Tensor& tensor) const {
    void* data = nullptr;
    check_cuda(cudaMalloc(&data, tensor.bytes()), "allocating");
    copy(data, tensor.data(), tensor.bytes(), cudaMemcpyHostToDevice);
    return {tensor.type(), tensor.extents(), data, {data, CudaDeleter<cudaFree>{}}};
  }

  Tensor download(const CudaTensor& tensor) const {
    Tensor copied(tensor.type, tensor.extents);
    copy(copied.mutable_data(), tensor.data, copied.bytes(), cudaMemcpyDeviceToHost);
    return copied;
  }

  static OutputBuffer into(const char* name, const CudaTensor& tensor) {
    return {name, tensor.data, element_count(tensor.extents) * dtype_size(tensor.type)};
  }

  void sync() const { check_cuda(cudaStreamSynchronize(stream()), "waiting"); }

  // What `record` enqueues on the stream, as a graph of the caller's own.
  OwnedGraphExec capture(const std::function<void()>& record) const {
    check_cuda(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal), "capturing");
    record();
    cudaGraph_t captured = nullptr;
    check_cuda(cudaStreamEndCapture(stream(), &captured), "capturing");
    const OwnedGraph graph(captured);
    cudaGraphExec_t executable = nullptr;
    check_cuda(cudaGraphInstantiate(&executable, captured), "instantiating");
    return OwnedGraphExec(executable);
  }

  void launch(const OwnedGraphExec& graph) const {
    check_cuda(cudaGraphLaunch(graph.get(), stream()), "launching");
    sync();
  }

  void overwrite(const CudaTensor& to, const Tensor& from) const {
    copy(to.data, from.data(), from.bytes(), cudaMemcpyHostToDevice);
  }

 private:
  OwnedStream stream_;
};

}  // namespace winnow::test
