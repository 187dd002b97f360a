// cuDNN: handles, the choice of algorithms, and what a convolution's call refuses.
#include "tests/gpusim/runtime/cudnn.h"

namespace gpusim::cudnn {
namespace {

constexpr uint64_t kWorkspaceAlignment = 16;

struct Context {
  cudaStream_t stream = nullptr;
  int device = current_device();
};

Handles<cudnnHandle_t, Context>& handles() { return immortal<Handles<cudnnHandle_t, Context>>(); }

// For the calls that may be made to fail.
Context& use(cudnnHandle_t handle) {
  expect(handle != nullptr);
  expect(!call_fails(), CUDNN_STATUS_INTERNAL_ERROR);
  Context& context = handles()[handle];
  if (context.device != current_device()) {
    fault(format("%s: the handle belongs to device %d", current_call(), context.device));
  }
  return context;
}

Convolution describe(bool backward, cudnnTensorDescriptor_t image, cudnnFilterDescriptor_t filter,
                     cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t places) {
  Convolution call{.name = backward ? "cudnnConvolutionBackwardData" : "cudnnConvolutionForward",
                   .backward = backward,
                   .image = find(image),
                   .filter = find(filter),
                   .places = find(places),
                   .sliding = find(convolution)};
  expect(call.places.extents == place_extents(call.sliding, call.image, call.filter));
  expect(call.image.type == call.filter.type && call.image.type == call.places.type);
  expect(call.filter.extents[0] % call.sliding.groups == 0);
  const std::size_t axes = call.sliding.padding.size();
  expect(axes >= 2);
  expect(axes <= 3, CUDNN_STATUS_NOT_SUPPORTED);
  expect(call.image.is_packed(CUDNN_TENSOR_NHWC) && call.places.is_packed(CUDNN_TENSOR_NHWC),
         CUDNN_STATUS_NOT_SUPPORTED_LAYOUT);
  for (std::size_t axis = 0; axis < axes; ++axis) {
    expect(call.sliding.padding[axis] <=
               (call.filter.extents[axis + 2] - 1) * call.sliding.dilations[axis],
           CUDNN_STATUS_NOT_SUPPORTED_PADDING);
  }
  if (call.sliding.compute_type != CUDNN_DATA_FLOAT) not_modelled("sums in 16 bits");
  return call;
}

// Filters with their channels last have algorithms 0 and 1 in each direction, and only the latter
// in three dimensions. That one needs a workspace, whose size is the stand-in's own choice.
bool supports(const Convolution& call, int algorithm) {
  return algorithm == 1 || (algorithm == 0 && call.sliding.padding.size() == 2);
}

bool is_deterministic(const Convolution& call, int algorithm) {
  return !call.backward || algorithm != CUDNN_CONVOLUTION_BWD_DATA_ALGO_0;
}

std::size_t workspace_for(const Convolution& call, int algorithm) {
  expect(supports(call, algorithm), CUDNN_STATUS_NOT_SUPPORTED);
  return algorithm == 0
             ? 0
             : (call.filter.size() + call.places.strides[0] / call.places.extents[1]) * 4;
}

// The first offer is one that a careless caller would regret: it is for tensor cores, whatever the
// descriptor allows, and backwards it is not deterministic.
template <typename Offer>
void rank_algorithms(const Convolution& call, int algorithms, int most, int* count, Offer* offers) {
  expect(most > 0 && count != nullptr && offers != nullptr);
  *count = std::min(most, algorithms);
  for (int place = 0; place < *count; ++place) {
    const int algorithm = place < 2 && !call.backward ? 1 - place : place;
    const bool works = supports(call, algorithm);
    offers[place] = {.algo = static_cast<decltype(Offer::algo)>(algorithm),
                     .status = works ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
                     .time = -1,
                     .memory = works ? workspace_for(call, algorithm) : 0,
                     .determinism = is_deterministic(call, algorithm) ? CUDNN_DETERMINISTIC
                                                                      : CUDNN_NON_DETERMINISTIC,
                     .mathType = place == 0 ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH};
  }
}

struct Operands {
  const void *alpha, *beta, *input, *weights, *output, *workspace;
  std::size_t workspace_bytes;
};

void start(const Context& context, Convolution call, int algorithm, const Operands& given) {
  for (const void* pointer : {given.alpha, given.beta, given.input, given.weights, given.output}) {
    expect(pointer != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
  }
  call.workspace_bytes = workspace_for(call, algorithm);
  call.workspace = reinterpret_cast<uint64_t>(given.workspace);
  expect(given.workspace_bytes >= call.workspace_bytes, CUDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT);
  expect(call.workspace_bytes == 0 || call.workspace != 0, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
  expect(call.workspace % kWorkspaceAlignment == 0, CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
  call.alpha = read_as<float>(given.alpha);
  call.beta = read_as<float>(given.beta);
  call.input = reinterpret_cast<uint64_t>(given.input);
  call.weights = reinterpret_cast<uint64_t>(given.weights);
  call.output = reinterpret_cast<uint64_t>(given.output);
  call.is_deterministic = is_deterministic(call, algorithm);
  enqueue(context.stream, {cudaGraphNodeTypeKernel, call.name, [call] { call.run(); }});
}

}  // namespace

GPUSIM_EXPORT cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return entry(__func__, [&] {
    expect(handle != nullptr);
    expect(!call_fails(), CUDNN_STATUS_INTERNAL_ERROR);
    forbid_during_capture();  // It allocates.
    expect(!allocation_fails(), CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
    *handle = handles().add(std::make_shared<Context>());
  });
}

GPUSIM_EXPORT cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return entry(__func__, [&] {
    expect(handle != nullptr);
    forbid_during_capture();
    wait_for_device();
    handles().remove(handle);
  });
}

GPUSIM_EXPORT cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return entry(__func__, [&] { use(handle).stream = stream; });
}

GPUSIM_EXPORT const char* cudnnGetErrorString(cudnnStatus_t status) {
  switch (CUDNN_STATUS_CATEGORY(status)) {
    case CUDNN_STATUS_SUCCESS:
      return "CUDNN_STATUS_SUCCESS";
    case CUDNN_STATUS_BAD_PARAM:
      return "CUDNN_STATUS_BAD_PARAM";
    case CUDNN_STATUS_NOT_SUPPORTED:
      return "CUDNN_STATUS_NOT_SUPPORTED";
    case CUDNN_STATUS_INTERNAL_ERROR:
      return "CUDNN_STATUS_INTERNAL_ERROR";
    default:
      return "CUDNN_STATUS_NOT_INITIALIZED";
  }
}

GPUSIM_EXPORT cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t filter,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y, int most, int* count,
    cudnnConvolutionFwdAlgoPerf_t* offers) {
  return entry(__func__, [&] {
    use(handle);
    rank_algorithms(describe(false, x, filter, convolution, y), CUDNN_CONVOLUTION_FWD_ALGO_COUNT,
                    most, count, offers);
  });
}

GPUSIM_EXPORT cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t handle, cudnnFilterDescriptor_t filter, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t dx, int most, int* count,
    cudnnConvolutionBwdDataAlgoPerf_t* offers) {
  return entry(__func__, [&] {
    use(handle);
    rank_algorithms(describe(true, dx, filter, convolution, dy),
                    CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT, most, count, offers);
  });
}

GPUSIM_EXPORT cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t filter,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  return entry(__func__, [&] {
    use(handle);
    expect(bytes != nullptr);
    *bytes = workspace_for(describe(false, x, filter, convolution, y), algorithm);
  });
}

GPUSIM_EXPORT cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t filter, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t dx,
    cudnnConvolutionBwdDataAlgo_t algorithm, size_t* bytes) {
  return entry(__func__, [&] {
    use(handle);
    expect(bytes != nullptr);
    *bytes = workspace_for(describe(true, dx, filter, convolution, dy), algorithm);
  });
}

GPUSIM_EXPORT cudnnStatus_t cudnnConvolutionForward(
    cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x_descriptor, const void* x,
    cudnnFilterDescriptor_t filter, const void* weights, cudnnConvolutionDescriptor_t convolution,
    cudnnConvolutionFwdAlgo_t algorithm, void* workspace, size_t workspace_bytes, const void* beta,
    cudnnTensorDescriptor_t y_descriptor, void* y) {
  return entry(__func__, [&] {
    start(use(handle), describe(false, x_descriptor, filter, convolution, y_descriptor), algorithm,
          {alpha, beta, x, weights, y, workspace, workspace_bytes});
  });
}

GPUSIM_EXPORT cudnnStatus_t cudnnConvolutionBackwardData(
    cudnnHandle_t handle, const void* alpha, cudnnFilterDescriptor_t filter, const void* weights,
    cudnnTensorDescriptor_t dy_descriptor, const void* dy, cudnnConvolutionDescriptor_t convolution,
    cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace, size_t workspace_bytes,
    const void* beta, cudnnTensorDescriptor_t dx_descriptor, void* dx) {
  return entry(__func__, [&] {
    start(use(handle), describe(true, dx_descriptor, filter, convolution, dy_descriptor), algorithm,
          {alpha, beta, dy, weights, dx, workspace, workspace_bytes});
  });
}

}  // namespace gpusim::cudnn
