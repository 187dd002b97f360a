// These are cuDNN's descriptor calls. It deprecates them in favour of its graph API, but they can
// be checked without a card.
#include "cuda_kernels/nn/cudnn.h"

#if WINNOW_HAS_CUDNN
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <limits>
#include <mutex>
#include <optional>
#include <utility>

#include "allocator/cuda_handles.h"
#include "core/errors.h"
#include "cuda_kernels/shared_library.h"

namespace winnow {
namespace {

struct Cudnn {
  SharedLibrary library{"libcudnn.so.9"};

#define WINNOW_CUDNN(name) decltype(&::name) name = library.find<decltype(&::name)>(#name)
  WINNOW_CUDNN(cudnnCreate);
  WINNOW_CUDNN(cudnnDestroy);
  WINNOW_CUDNN(cudnnSetStream);
  WINNOW_CUDNN(cudnnGetErrorString);
  WINNOW_CUDNN(cudnnCreateTensorDescriptor);
  WINNOW_CUDNN(cudnnSetTensorNdDescriptor);
  WINNOW_CUDNN(cudnnDestroyTensorDescriptor);
  WINNOW_CUDNN(cudnnCreateFilterDescriptor);
  WINNOW_CUDNN(cudnnSetFilterNdDescriptor);
  WINNOW_CUDNN(cudnnDestroyFilterDescriptor);
  WINNOW_CUDNN(cudnnCreateConvolutionDescriptor);
  WINNOW_CUDNN(cudnnSetConvolutionNdDescriptor);
  WINNOW_CUDNN(cudnnSetConvolutionGroupCount);
  WINNOW_CUDNN(cudnnSetConvolutionMathType);
  WINNOW_CUDNN(cudnnDestroyConvolutionDescriptor);
  WINNOW_CUDNN(cudnnGetConvolutionNdForwardOutputDim);
  WINNOW_CUDNN(cudnnGetConvolutionForwardAlgorithm_v7);
  WINNOW_CUDNN(cudnnGetConvolutionForwardWorkspaceSize);
  WINNOW_CUDNN(cudnnConvolutionForward);
  WINNOW_CUDNN(cudnnGetConvolutionBackwardDataAlgorithm_v7);
  WINNOW_CUDNN(cudnnGetConvolutionBackwardDataWorkspaceSize);
  WINNOW_CUDNN(cudnnConvolutionBackwardData);
#undef WINNOW_CUDNN
};

const Cudnn& cudnn() {
  static const Cudnn kLoaded;
  return kLoaded;
}

// Statuses come in families of a thousand. These two say that the request is at fault.
bool is_refusal(cudnnStatus_t status) {
  const int family = CUDNN_STATUS_CATEGORY(status);
  return family == CUDNN_STATUS_BAD_PARAM || family == CUDNN_STATUS_NOT_SUPPORTED;
}

void check_cudnn(cudnnStatus_t status, std::string_view doing) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  const std::string message =
      fmt::format("cuDNN failed while {}: {}", doing, cudnn().cudnnGetErrorString(status));
  if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
      status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
    throw ResourceExhausted(message);
  throw DeviceError(message);
}

// False where cuDNN refuses; other failures throw.
bool accepts(cudnnStatus_t status) {
  if (!is_refusal(status)) check_cudnn(status, "choosing an algorithm");
  return status == CUDNN_STATUS_SUCCESS;
}

std::shared_ptr<void> make_handle() {
  // cuDNN's engines load cuBLASLt by name, and their search path need not hold the one for winnow.
  const SharedLibrary cublas("libcublas.so.13");
  const int device = current_device();
  cudnnHandle_t handle = nullptr;
  check_cudnn(cudnn().cudnnCreate(&handle), "starting");
  return {handle, [device](cudnnHandle_t done) {
            const DeviceScope scope(device, std::nothrow);
            if (scope.usable()) cudnn().cudnnDestroy(done);
          }};
}

// A handle serves one thread at a time.
struct Advisor {
  std::shared_ptr<void> handle = make_handle();
  std::mutex mutex;
};

template <typename Object>
using Descriptor = std::unique_ptr<Object, cudnnStatus_t (*)(Object*)>;

template <typename Object>
Descriptor<Object> make_descriptor(cudnnStatus_t (*create)(Object**),
                                   cudnnStatus_t (*destroy)(Object*)) {
  Object* made = nullptr;
  check_cudnn(create(&made), "making a descriptor");
  return {made, destroy};
}

using Ints = std::vector<int>;

// One field of each axis, after `first`. cuDNN has no kernels for a single axis, so that gets
// another before it, whose field is `neutral`.
Ints along_axes(Extents first, const Window& window, int64_t WindowAxis::* field, int neutral) {
  if (window.size() == 1) first.push_back(neutral);
  for (const WindowAxis& axis : window) first.push_back(axis.*field);
  return {first.begin(), first.end()};
}

// cuDNN counts elements in an int.
bool fits_ints(const CudnnConv& conv) {
  double image = static_cast<double>(conv.batch) * static_cast<double>(conv.image_channels);
  double places = static_cast<double>(conv.batch) * static_cast<double>(conv.filters);
  const int64_t depth = conv.image_channels / conv.groups;
  double weights = static_cast<double>(conv.filters) * static_cast<double>(depth);
  int64_t longest = 0;
  for (const WindowAxis& axis : conv.window) {
    image *= static_cast<double>(axis.length + 2 * axis.pad_begin);
    places *= static_cast<double>(axis.places);
    weights *= static_cast<double>(axis.kernel);
    longest = std::max({longest, axis.stride, axis.dilation});
  }
  return std::max({image, places, weights, static_cast<double>(longest)}) <=
         std::numeric_limits<int>::max();
}

// In the terms of the forward convolution, whose gradient a transposed one is.
struct Descriptors {
  Descriptors(const CudnnConv& conv, cudnnMathType_t math)
      : type(conv.type == DType::kFloat16    ? CUDNN_DATA_HALF
             : conv.type == DType::kBFloat16 ? CUDNN_DATA_BFLOAT16
                                             : CUDNN_DATA_FLOAT),
        place_extents(along_axes({conv.batch, conv.filters}, conv.window, &WindowAxis::places, 1)),
        image(describe_images(
            along_axes({conv.batch, conv.image_channels}, conv.window, &WindowAxis::length, 1))),
        places(describe_images(place_extents)),
        filter(make_descriptor(api.cudnnCreateFilterDescriptor, api.cudnnDestroyFilterDescriptor)),
        window(make_descriptor(api.cudnnCreateConvolutionDescriptor,
                               api.cudnnDestroyConvolutionDescriptor)) {
    const Ints weights = along_axes({conv.filters, conv.image_channels / conv.groups}, conv.window,
                                    &WindowAxis::kernel, 1);
    check(api.cudnnSetFilterNdDescriptor(filter.get(), type, CUDNN_TENSOR_NHWC, rank(),
                                         weights.data()));
    check(api.cudnnSetConvolutionNdDescriptor(
        window.get(), rank() - 2, along_axes({}, conv.window, &WindowAxis::pad_begin, 0).data(),
        along_axes({}, conv.window, &WindowAxis::stride, 1).data(),
        along_axes({}, conv.window, &WindowAxis::dilation, 1).data(), CUDNN_CROSS_CORRELATION,
        CUDNN_DATA_FLOAT));
    check(api.cudnnSetConvolutionGroupCount(window.get(), static_cast<int>(conv.groups)));
    set_math(math);
  }

  static void check(cudnnStatus_t status) { check_cudnn(status, "describing a convolution"); }
  int rank() const { return static_cast<int>(place_extents.size()); }
  void set_math(cudnnMathType_t math) const {
    check(api.cudnnSetConvolutionMathType(window.get(), math));
  }

  // cuDNN names the channel axis second, wherever it is stored.
  Descriptor<cudnnTensorStruct> describe_images(const Ints& extents) const {
    Ints strides(extents.size(), 1);
    int stride = extents[1];
    for (std::size_t axis = extents.size() - 1; axis >= 2; --axis)
      strides[axis] = std::exchange(stride, stride * extents[axis]);
    strides[0] = stride;
    auto images =
        make_descriptor(api.cudnnCreateTensorDescriptor, api.cudnnDestroyTensorDescriptor);
    check(
        api.cudnnSetTensorNdDescriptor(images.get(), type, rank(), extents.data(), strides.data()));
    return images;
  }

  bool agree_on_places() const {
    Ints expected(place_extents.size());
    return accepts(api.cudnnGetConvolutionNdForwardOutputDim(
               window.get(), image.get(), filter.get(), rank(), expected.data())) &&
           expected == place_extents;
  }

  const Cudnn& api = cudnn();
  cudnnDataType_t type;
  Ints place_extents;
  Descriptor<cudnnTensorStruct> image, places;
  Descriptor<cudnnFilterStruct> filter;
  Descriptor<cudnnConvolutionStruct> window;
};

struct Algorithm {
  int number = 0;
  cudnnMathType_t math;
  std::size_t workspace_bytes = 0;
};

// The FFT and Winograd algorithms are left out: their errors pass the bound on a sum of products.
bool sums_products(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm <= CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;
}
bool sums_products(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm <= CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
}

// The deterministic algorithm that cuDNN's heuristics rank first, of those whose workspace is
// within `most_bytes`, or else the one with the least. Both directions' calls take `operands`
// alike.
template <typename Offer, typename Rank, typename Measure, typename... Operands>
std::optional<Algorithm> choose(const Descriptors& described, cudnnMathType_t math,
                                std::size_t most_bytes, Rank rank, Measure measure,
                                Operands... operands) {
  // An algorithm may be offered with tensor cores and without.
  std::array<Offer, std::size_t{2} * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> offers{};
  int count = 0;
  if (!accepts(rank(operands..., static_cast<int>(offers.size()), &count, offers.data())))
    return std::nullopt;
  std::optional<Algorithm> leanest;
  for (const Offer& offer : std::span(offers).first(count)) {
    if (offer.status != CUDNN_STATUS_SUCCESS || offer.determinism != CUDNN_DETERMINISTIC ||
        !sums_products(offer.algo))
      continue;
    // For floats, the math type decides how operands are rounded, so it is not cuDNN's to choose.
    Algorithm algorithm{offer.algo, described.type == CUDNN_DATA_FLOAT ? math : offer.mathType};
    described.set_math(algorithm.math);
    if (!accepts(measure(operands..., offer.algo, &algorithm.workspace_bytes))) continue;
    if (algorithm.workspace_bytes <= most_bytes) return algorithm;
    if (!leanest || algorithm.workspace_bytes < leanest->workspace_bytes) leanest = algorithm;
  }
  return leanest;
}

std::optional<Algorithm> choose(const CudnnConv& conv, const Descriptors& d, cudnnMathType_t math,
                                std::size_t most_bytes, Advisor& advisor) {
  const std::lock_guard lock(advisor.mutex);
  const auto handle = static_cast<cudnnHandle_t>(advisor.handle.get());
  if (conv.transposed)
    return choose<cudnnConvolutionBwdDataAlgoPerf_t>(
        d, math, most_bytes, d.api.cudnnGetConvolutionBackwardDataAlgorithm_v7,
        d.api.cudnnGetConvolutionBackwardDataWorkspaceSize, handle, d.filter.get(), d.places.get(),
        d.window.get(), d.image.get());
  return choose<cudnnConvolutionFwdAlgoPerf_t>(
      d, math, most_bytes, d.api.cudnnGetConvolutionForwardAlgorithm_v7,
      d.api.cudnnGetConvolutionForwardWorkspaceSize, handle, d.image.get(), d.filter.get(),
      d.window.get(), d.places.get());
}

// Threads share a recorded call, so each time it makes descriptors of its own.
void convolve(const CudnnConv& conv, const Algorithm& algorithm, const ForeignCall& call) {
  enum Address : uint8_t { kX, kWeights, kY, kWorkspace };
  const auto handle = static_cast<cudnnHandle_t>(call.handles("cudnn", make_handle));
  const Descriptors d(conv, algorithm.math);
  check_cudnn(d.api.cudnnSetStream(handle, static_cast<cudaStream_t>(call.stream)),
              "setting the stream");
  const float one = 1, zero = 0;
  const std::span<void* const> at = call.addresses;
  check_cudnn(
      conv.transposed
          ? d.api.cudnnConvolutionBackwardData(
                handle, &one, d.filter.get(), at[kWeights], d.places.get(), at[kX], d.window.get(),
                static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm.number), at[kWorkspace],
                algorithm.workspace_bytes, &zero, d.image.get(), at[kY])
          : d.api.cudnnConvolutionForward(
                handle, &one, d.image.get(), at[kX], d.filter.get(), at[kWeights], d.window.get(),
                static_cast<cudnnConvolutionFwdAlgo_t>(algorithm.number), at[kWorkspace],
                algorithm.workspace_bytes, &zero, d.places.get(), at[kY]),
      "convolving");
}

}  // namespace

std::string cudnn_lack() {
  const std::string& failure = cudnn().library.failure();
  if (failure.empty()) return "";
  return "it needs cuDNN 9: install nvidia-cudnn-cu13 with pip, or libcudnn from conda-forge (" +
         failure + ")";
}

std::string launch_cudnn_conv(const CudnnConv& conv, DeviceRef x, DeviceRef weights, DeviceRef y,
                              Recorder& recorder) {
  constexpr std::size_t kMostAxes = 3;
  if (conv.window.size() > kMostAxes)
    return fmt::format("cuDNN convolves along {} axes at most", kMostAxes);
  if (!fits_ints(conv)) return "cuDNN takes fewer than 2^31 elements in a tensor";

  // cuDNN's default lets it round floats to TF32.
  const cudnnMathType_t math = conv.type != DType::kFloat32        ? CUDNN_TENSOR_OP_MATH
                               : recorder.tuning("conv_tf32") != 0 ? CUDNN_DEFAULT_MATH
                                                                   : CUDNN_FMA_MATH;
  const Descriptors described(conv, math);
  if (!described.agree_on_places()) return "cuDNN expects a result of another shape";

  // With no card to ask, the call is only being described.
  std::optional<Algorithm> algorithm = Algorithm{.math = math};
  const auto make_advisor = []() -> std::shared_ptr<void> { return std::make_shared<Advisor>(); };
  if (auto* advisor = static_cast<Advisor*>(recorder.advisor("cudnn", make_advisor)))
    algorithm =
        choose(conv, described, math, recorder.tuning("conv_max_workspace_bytes"), *advisor);
  if (!algorithm) return "cuDNN has no deterministic algorithm for it on this card";

  const DeviceRef workspace = recorder.scratch(static_cast<int64_t>(algorithm->workspace_bytes));
  recorder.call(conv.transposed ? "cudnn_conv_transpose" : "cudnn_conv", std::array{x, weights},
                std::array{y, workspace}, [conv, chosen = *algorithm](const ForeignCall& call) {
                  convolve(conv, chosen, call);
                });
  return "";
}

}  // namespace winnow

#else

std::string winnow::cudnn_lack() {
  return "it needs cuDNN 9, whose headers this build did not find: install libcudnn-dev and "
         "libcudnn from conda-forge, and build again";
}

std::string winnow::launch_cudnn_conv(const CudnnConv&, DeviceRef, DeviceRef, DeviceRef,
                                      Recorder&) {
  return cudnn_lack();
}

#endif
