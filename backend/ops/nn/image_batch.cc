#include "backend/ops/nn/image_batch.h"

#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/window.h"
#include "cuda_kernels/nn/pixels.h"

namespace winnow {

bool has_channels_last(const Node& node) {
  return node.domain == kInternalDomain && !node.flag("channels_first_input");
}

Images images_at_capacity(const OpCall& call) {
  Shape shape = call.shape(0);
  if (shape.size() < 2)
    throw invalid("the input needs a batch axis and a channel axis, but has shape {}",
                  to_string(to_extents(shape)));
  shape[0] = shape[0].capacity();
  const Extents x = to_extents(shape);
  if (has_channels_last(call.node()))
    return make_images(x[0], x.back(), {x.begin() + 1, x.end() - 1}, true);
  return make_images(x[0], x[1], {x.begin() + 2, x.end()});
}

Shape batch_shape(const Images& images, const Dim& batch) {
  Shape shape = to_shape(images.extents());
  shape[0] = batch;
  return shape;
}

Interpolation interpolation_of(const Node& node) {
  using enum Interpolation;
  return choose<Interpolation>(node, "mode",
                               {{"nearest", kNearest}, {"linear", kLinear}, {"cubic", kCubic}});
}

bool is_pixel_type(DType type) { return is_one_of(PixelTypes{}, type); }

bool decline_unless_pixels_fit(CudaCall& call, std::initializer_list<Images> images,
                               const Window& window) {
  const auto fits = [](const Images& each) { return fits_pixel_kernels(each); };
  if (std::ranges::all_of(images, fits) && fits_pixel_kernels(window)) return false;
  call.decline(images.begin()->spatial.size() > kMaxSpatialAxes
                   ? "its images have more than three axes"
                   : "its images are too large for 32-bit positions");
  return true;
}

}  // namespace winnow
