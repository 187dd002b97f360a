// The stand-in for cuDNN: its descriptors, and the convolution that they describe.
#pragma once

#include <cudnn.h>

#include "tests/gpusim/runtime/library.h"

namespace gpusim::cudnn {

using Ints = std::vector<int64_t>;

inline void expect(bool condition, cudnnStatus_t otherwise = CUDNN_STATUS_BAD_PARAM) {
  if (!condition) throw otherwise;
}

inline cudnnStatus_t entry(const char* name, const std::function<void()>& body) {
  return library_api(name, body, CUDNN_STATUS_NOT_INITIALIZED);
}

// Images or filters. The channel axis is named second, wherever it is stored.
struct Array {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  Ints extents, strides;

  int64_t size() const;
  bool is_packed(cudnnTensorFormat_t format) const;
};

struct Sliding {
  Ints padding, strides, dilations;
  int64_t groups = 1;
  cudnnConvolutionMode_t mode = CUDNN_CONVOLUTION;
  cudnnDataType_t compute_type = CUDNN_DATA_FLOAT;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

const Array& find(cudnnTensorDescriptor_t tensor);
const Array& find(cudnnFilterDescriptor_t filter);
const Sliding& find(cudnnConvolutionDescriptor_t convolution);

// Those of the forward convolution's result.
Ints place_extents(const Sliding& sliding, const Array& image, const Array& filter);

// One call, on packed arrays with their channels last.
struct Convolution {
  void run() const;

  std::string name;
  bool backward;  // Whether it reads `places` and writes `image`.
  Array image, filter, places;
  Sliding sliding;
  float alpha = 1, beta = 0;
  uint64_t input = 0, weights = 0, output = 0, workspace = 0, workspace_bytes = 0;
  bool is_deterministic = true;
};

}  // namespace gpusim::cudnn
