#include "cuda_kernels/nn/conv.h"

#include <algorithm>

#include "core/errors.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/fusion/fusable_steps.h"
#include "cuda_kernels/layout/bytes.h"
#include "cuda_kernels/nn/cudnn.h"

namespace winnow {
namespace {

int64_t span_of(const WindowAxis& axis) { return (axis.kernel - 1) * axis.dilation + 1; }
int64_t reach_of(const WindowAxis& axis) { return (axis.places - 1) * axis.stride + span_of(axis); }

// Whether padding both ends by `pad_begin` gives the window its places, each of which meets the
// image. cuDNN refuses wider padding.
bool pads_evenly(const WindowAxis& axis) {
  const int64_t spare = checked_add(axis.length - reach_of(axis), checked_mul(2, axis.pad_begin));
  return spare >= 0 && spare < axis.stride && axis.pad_begin < span_of(axis);
}

// What cuDNN does in place of a window that it cannot pad: it slides over an image that is padded
// already, and ends where the window does.
Window with_even_padding(Window window) {
  for (WindowAxis& axis : window) {
    if (!pads_evenly(axis)) {
      axis.length = reach_of(axis);
      axis.pad_begin = 0;
    }
    axis.pad_end = axis.pad_begin;
  }
  return window;
}

Shape images_shape(const Dim& batch, const Window& window, int64_t WindowAxis::* length,
                   int64_t channels) {
  Shape shape{batch};
  for (const WindowAxis& axis : window) shape.emplace_back(axis.*length);
  shape.emplace_back(channels);
  return shape;
}

// Moves images from under one window to under the other, which has the same places. What they do
// not hold is zero.
DeviceTensor reframe(const DeviceTensor& images, const Window& from, const Window& to,
                     Recorder& recorder) {
  PadPlan plan{PadMode::kConstant, dense_view(images.shape), Shape(images.shape.size(), 0),
               images_shape(images.shape[0], to, &WindowAxis::length, images.shape.back().value())};
  bool moves = false;
  for (std::size_t i = 0; i < from.size(); ++i) {
    const int64_t shift = from[i].pad_begin - to[i].pad_begin;
    const int64_t cut = std::min(std::max<int64_t>(-shift, 0), from[i].length);
    const int64_t before = std::min(std::max<int64_t>(shift, 0), to[i].length);
    plan.kept.extents[i + 1] = std::min(from[i].length - cut, to[i].length - before);
    plan.kept.offset = plan.kept.offset + plan.kept.strides[i + 1] * cut;
    plan.before[i + 1] = before;
    moves |= shift != 0 || from[i].length != to[i].length;
  }
  if (!moves) return images;
  DeviceTensor result = scratch_tensor(images.type, plan.extents, recorder);
  launch_fusable({plan, images.type, {images.data, {}}, result.data}, recorder);
  return result;
}

// cuDNN picks its kernel, and so the order of its sums, by alignment.
DeviceRef aligned(const DeviceTensor& tensor, Recorder& recorder) {
  if (tensor.data.alignment() == kVectorBytes) return tensor.data;
  const DeviceRef copy = scratch_tensor(tensor.type, tensor.shape, recorder).data;
  launch_copy(copy, tensor.data, product(tensor.shape) * dtype_size(tensor.type), recorder);
  return copy;
}

ConvResult convolve(const ConvPlan& plan, bool transposed, DeviceTensor x,
                    const DeviceTensor& weights, Recorder& recorder) {
  const Dim batch = x.shape[0];
  const auto result_length = transposed ? &WindowAxis::length : &WindowAxis::places;
  const Shape shape = images_shape(batch, plan.window, result_length, plan.y.channels);
  if (capacity(shape) == 0 || capacity(x.shape) == 0) {
    const DeviceTensor zeros = scratch_tensor(x.type, shape, recorder);
    launch_fill(zeros.data, 0, product(shape) * dtype_size(x.type), recorder);
    return {zeros};
  }

  // Images do not mix, so cuDNN may go through as many as there is room for.
  const Images& places = transposed ? plan.x : plan.y;
  if (!batch.is_known() && places.batch * places.positions >
                               recorder.tuning("conv_max_padded_terms") / capacity(weights.shape))
    throw SizeOnDevice{};

  const CudnnConv conv{.type = x.type,
                       .batch = batch.capacity(),
                       .image_channels = (transposed ? plan.y : plan.x).channels,
                       .filters = places.channels,
                       .groups = plan.groups,
                       .window = with_even_padding(plan.window),
                       .transposed = transposed};
  if (!transposed) x = reframe(x, plan.window, conv.window, recorder);
  const DeviceRef images = aligned(x, recorder), filters = aligned(weights, recorder);
  const DeviceTensor y = scratch_tensor(
      x.type, images_shape(batch, conv.window, result_length, plan.y.channels), recorder);
  if (std::string refusal = launch_cudnn_conv(conv, images, filters, y.data, recorder);
      !refusal.empty())
    return {.refusal = std::move(refusal)};
  return {transposed ? reframe(y, conv.window, plan.window, recorder) : y};
}

}  // namespace

ConvResult launch_conv(const ConvPlan& plan, const DeviceTensor& x, const DeviceTensor& weights,
                       Recorder& recorder) {
  return convolve(plan, false, x, weights, recorder);
}

ConvResult launch_conv_transpose(const ConvPlan& plan, const DeviceTensor& x,
                                 const DeviceTensor& weights, Recorder& recorder) {
  return convolve(plan, true, x, weights, recorder);
}

}  // namespace winnow
