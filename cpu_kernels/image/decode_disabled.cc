#include "core/errors.h"
#include "cpu_kernels/image/decode.h"

namespace winnow {

Tensor decode_image(std::span<const uint8_t>, PixelFormat, CpuContext&) {
  throw error<InvalidModel>("this build has no image decoders; configure with -DWINNOW_IMAGES=ON");
}

}  // namespace winnow
