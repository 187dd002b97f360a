#include <algorithm>

#include "backend/ops/op.h"
#include "core/dispatch.h"
#include "cpu_kernels/reference/gguf.h"
#include "cpu_kernels/reference/wide.h"

namespace winnow {
namespace {

const GgufFormat& format_of(const Node& node) {
  std::vector<std::string_view> names;
  for (const GgufFormat& format : gguf_formats()) {
    if (format.name == node.text("format")) return format;
    names.push_back(format.name);
  }
  throw invalid("format '{}' is not supported; these are: {}", node.text("format"),
                fmt::join(names, ", "));
}

void dequantize_packed_cpu(CpuCall& call) {
  const GgufFormat& format = format_of(call.node());
  const Extents& shape = call.node().integers("shape");
  if (shape.empty() || std::ranges::min(shape) < 0 || shape.back() % format.elements != 0)
    throw invalid("shape {} does not end in whole blocks of {} elements", to_string(shape),
                  format.elements);
  const Tensor& x = call.input(0);
  const int64_t blocks = element_count(shape) / format.elements;
  if (x.extents() != Extents{checked_mul(blocks, format.bytes)})
    throw invalid("shape {} takes {} bytes in {}, but the input has shape {}", to_string(shape),
                  blocks * format.bytes, format.name, to_string(x.extents()));

  Tensor y = call.allocate(DType::kFloat32, shape);
  const uint8_t* const bytes = x.values<uint8_t>().data();
  float* const values = y.mutable_values<float>().data();
  constexpr int64_t kBlocksPerTask = 256;
  call.threads().parallel_for(blocks, kBlocksPerTask, [&](int64_t first, int64_t end) {
    for (int64_t block = first; block < end; ++block)
      for (int i = 0; i < format.elements; ++i)
        values[block * format.elements + i] = format.decode(bytes + block * format.bytes, i);
  });
  call.set_output(0, as_type(call, y, dtype_from_code(call.node().integer("output_dtype"))));
}

}  // namespace

void register_dequantize_packed(OpTable& table) {
  table.add(
      {.op = "DequantizePacked", .first_opset = 29, .cpu = dequantize_packed_cpu, .exact = true});
}

}  // namespace winnow
