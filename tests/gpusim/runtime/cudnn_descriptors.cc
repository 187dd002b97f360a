// cuDNN's descriptors. tests/cudnn_test.cc holds them to the real library's answers.
#include <climits>
#include <numeric>

#include "tests/gpusim/runtime/cudnn.h"

namespace gpusim::cudnn {
namespace {

template <typename Handle, typename Object>
Handles<Handle, Object>& descriptors() {
  return immortal<Handles<Handle, Object>>();
}

template <typename Object, typename Handle>
Object& lookup(Handle handle) {
  expect(handle != nullptr);
  return descriptors<Handle, Object>()[handle];
}

template <typename Object, typename Handle>
cudnnStatus_t create(const char* name, Handle* handle) {
  return entry(name, [&] {
    expect(handle != nullptr);
    expect(!call_fails(), CUDNN_STATUS_INTERNAL_ERROR);
    *handle = descriptors<Handle, Object>().add(std::make_shared<Object>());
  });
}

template <typename Object, typename Handle>
cudnnStatus_t destroy(const char* name, Handle handle) {
  return entry(name, [&] {
    if (handle != nullptr) descriptors<Handle, Object>().remove(handle);
  });
}

Ints at_least(int least, const int* values, int count) {
  expect(values != nullptr);
  Ints result(values, values + count);
  for (const int64_t value : result) expect(value >= least);
  return result;
}

Ints extents_of(const int* extents, int rank, int least_rank) {
  expect(rank >= least_rank);
  expect(rank <= CUDNN_DIM_MAX, CUDNN_STATUS_NOT_SUPPORTED);
  return at_least(1, extents, rank);
}

Ints packed_strides(const Ints& extents, cudnnTensorFormat_t format) {
  std::vector<std::size_t> order(extents.size());
  std::iota(order.begin(), order.end(), 0);
  if (format == CUDNN_TENSOR_NHWC) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  Ints strides(extents.size());
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= extents[*axis];
  }
  return strides;
}

cudnnDataType_t modelled(cudnnDataType_t type) {
  if (type != CUDNN_DATA_FLOAT && type != CUDNN_DATA_HALF && type != CUDNN_DATA_BFLOAT16) {
    not_modelled(format("data type %d", type));
  }
  return type;
}

}  // namespace

int64_t Array::size() const {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

bool Array::is_packed(cudnnTensorFormat_t format) const {
  return strides == packed_strides(extents, format);
}

const Array& find(cudnnTensorDescriptor_t tensor) { return lookup<Array>(tensor); }
const Array& find(cudnnFilterDescriptor_t filter) { return lookup<Array>(filter); }
const Sliding& find(cudnnConvolutionDescriptor_t convolution) {
  return lookup<Sliding>(convolution);
}

Ints place_extents(const Sliding& sliding, const Array& image, const Array& filter) {
  const std::size_t rank = sliding.padding.size() + 2;
  expect(image.extents.size() == rank && filter.extents.size() == rank);
  expect(image.extents[1] == filter.extents[1] * sliding.groups);
  Ints places{image.extents[0], filter.extents[0]};
  for (std::size_t axis = 0; axis + 2 < rank; ++axis) {
    const int64_t span = (filter.extents[axis + 2] - 1) * sliding.dilations[axis] + 1;
    const int64_t room = image.extents[axis + 2] + 2 * sliding.padding[axis] - span;
    expect(room >= 0);
    places.push_back(room / sliding.strides[axis] + 1);
  }
  return places;
}

GPUSIM_EXPORT cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) {
  return create<Array>(__func__, tensor);
}

GPUSIM_EXPORT cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* filter) {
  return create<Array>(__func__, filter);
}

GPUSIM_EXPORT cudnnStatus_t
cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* convolution) {
  return create<Sliding>(__func__, convolution);
}

GPUSIM_EXPORT cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  return destroy<Array>(__func__, tensor);
}

GPUSIM_EXPORT cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filter) {
  return destroy<Array>(__func__, filter);
}

GPUSIM_EXPORT cudnnStatus_t
cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convolution) {
  return destroy<Sliding>(__func__, convolution);
}

GPUSIM_EXPORT cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor,
                                                       cudnnDataType_t type, int rank,
                                                       const int extents[], const int strides[]) {
  return entry(__func__, [&] {
    const Array array{modelled(type), extents_of(extents, rank, 2), at_least(1, strides, rank)};
    double span = 1;
    for (int axis = 0; axis < rank; ++axis) span += (extents[axis] - 1.0) * strides[axis];
    expect(span <= INT_MAX, CUDNN_STATUS_NOT_SUPPORTED);
    lookup<Array>(tensor) = array;
  });
}

GPUSIM_EXPORT cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter,
                                                       cudnnDataType_t type,
                                                       cudnnTensorFormat_t layout, int rank,
                                                       const int extents[]) {
  return entry(__func__, [&] {
    const Ints checked = extents_of(extents, rank, 3);
    if (layout != CUDNN_TENSOR_NHWC) not_modelled(format("filter format %d", layout));
    lookup<Array>(filter) = {modelled(type), checked, packed_strides(checked, layout)};
  });
}

GPUSIM_EXPORT cudnnStatus_t cudnnSetConvolutionNdDescriptor(
    cudnnConvolutionDescriptor_t convolution, int axes, const int padding[], const int strides[],
    const int dilations[], cudnnConvolutionMode_t mode, cudnnDataType_t compute_type) {
  return entry(__func__, [&] {
    Sliding& sliding = lookup<Sliding>(convolution);
    expect(axes >= 0 && compute_type != CUDNN_DATA_BFLOAT16);
    expect(axes <= CUDNN_DIM_MAX - 2, CUDNN_STATUS_NOT_SUPPORTED);
    sliding = {.padding = at_least(0, padding, axes),
               .strides = at_least(1, strides, axes),
               .dilations = at_least(1, dilations, axes),
               .groups = sliding.groups,
               .mode = mode,
               .compute_type = modelled(compute_type),
               .math = sliding.math};
  });
}

GPUSIM_EXPORT cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convolution,
                                                          int groups) {
  return entry(__func__, [&] {
    expect(groups > 0);
    lookup<Sliding>(convolution).groups = groups;
  });
}

GPUSIM_EXPORT cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convolution,
                                                        cudnnMathType_t math) {
  return entry(__func__, [&] { lookup<Sliding>(convolution).math = math; });
}

GPUSIM_EXPORT cudnnStatus_t cudnnGetConvolutionNdForwardOutputDim(
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t image,
    cudnnFilterDescriptor_t filter, int rank, int extents[]) {
  return entry(__func__, [&] {
    const Ints places = place_extents(find(convolution), find(image), find(filter));
    expect(extents != nullptr && rank == std::ssize(places));
    for (int axis = 0; axis < rank; ++axis) extents[axis] = static_cast<int>(places[axis]);
  });
}

}  // namespace gpusim::cudnn
