#include "backend/ops/op.h"
#include "cpu_kernels/image/decode.h"

namespace winnow {
namespace {

PixelFormat pixel_format(const Node& node) {
  const std::string& name = node.text("pixel_format");
  if (name == "RGB") return PixelFormat::kRgb;
  if (name == "BGR") return PixelFormat::kBgr;
  if (name == "Grayscale") return PixelFormat::kGray;
  throw invalid("pixel_format '{}' is not RGB, BGR or Grayscale", name);
}

void image_decoder_cpu(CpuCall& call) {
  call.set_output(0,
                  decode_image(call.input(0).values<uint8_t>(), pixel_format(call.node()), call));
}

}  // namespace

void register_image(OpTable& table) { table.add({.op = "ImageDecoder", .cpu = image_decoder_cpu}); }

}  // namespace winnow
