// An op of our own, example.ClipBoxes, with a shape rule, a CPU kernel and a CUDA launcher.
#include <winnow/session.h>

#include <cmath>
#include <cstdio>

namespace {

using winnow::Attributes;
using winnow::Tensor;

constexpr const char* kModel = R"(<ir_version: 10, opset_import: ["": 18, "example": 1]>
  scale_to_image (float[n, ?] boxes) => (float[n, 4] clipped) <float scale = {2}> {
    scaled = Mul(boxes, scale)
    [clip] clipped = example.ClipBoxes<width = 640.0, height = 480.0>(scaled)
  })";

// Both devices share the arithmetic, and so give the same bits.
struct Image {
  float width;
  float height;

  explicit Image(const Attributes& attributes)
      : width(attributes.real("width")), height(attributes.real("height")) {}

  // Coordinates take turns: x, y, x, y.
  __host__ __device__ float clip(const float* boxes, std::int64_t i) const {
    return fminf(fmaxf(boxes[i], 0), i % 2 == 0 ? width : height);
  }
};

winnow::CustomShapes shape_rule(const Attributes&, std::span<const winnow::TensorType> inputs) {
  if (inputs.size() != 1 || inputs[0].type != winnow::DType::kFloat32)
    throw winnow::InvalidArgument("it takes one tensor of floats");
  const winnow::Extents& extents = inputs[0].extents;
  if (extents.empty() || extents.back() != 4)
    throw winnow::InvalidArgument("boxes have 4 coordinates, unlike " + winnow::to_string(extents));
  return {.outputs = {inputs[0]}};
}

void clip_on_cpu(const Attributes& attributes, std::span<const Tensor> inputs,
                 std::span<Tensor> outputs) {
  const Image image(attributes);
  const float* boxes = inputs[0].values<float>().data();
  const std::span<float> clipped = outputs[0].mutable_values<float>();
  for (std::int64_t i = 0; i < std::ssize(clipped); ++i) clipped[i] = image.clip(boxes, i);
}

__global__ void clip_boxes(Image image, const float* boxes, float* clipped, std::int64_t count) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) clipped[i] = image.clip(boxes, i);
}

// It only enqueues, since the stream may be capturing a graph that later runs replay.
void clip_on_cuda(const Attributes& attributes, const winnow::CustomLaunch& launch) {
  constexpr int kThreads = 256;
  const std::int64_t count = winnow::element_count(launch.inputs[0].extents);
  if (count == 0) return;
  clip_boxes<<<(count + kThreads - 1) / kThreads, kThreads, 0, launch.stream>>>(
      Image(attributes), static_cast<const float*>(launch.inputs[0].data),
      static_cast<float*>(launch.outputs[0].data), count);
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess)
    throw winnow::DeviceError(cudaGetErrorString(status));
}

void print_clipped(const winnow::Session& session, const Tensor& boxes) try {
  winnow::RunStats stats;
  const std::vector<winnow::Value> outputs = session.run({{"boxes", boxes}}, {.stats = &stats});
  for (const float coordinate : outputs[0].tensor().values<float>()) std::printf("%g ", coordinate);
  std::puts(stats.cpu_nodes == 0 ? "(GPU)" : "(CPU)");
} catch (const winnow::InvalidArgument& error) {
  std::printf("refused: %s\n", error.what());
}

}  // namespace

int main(int argc, char** argv) try {
  const winnow::CustomOp clip_boxes_op{.domain = "example",
                                       .name = "ClipBoxes",
                                       .shape_rule = shape_rule,
                                       .cpu = clip_on_cpu,
                                       .cuda = clip_on_cuda};
  const auto session = winnow::Session::from_bytes(
      kModel, {.device = argc > 1 ? argv[1] : "cpu", .custom_ops = {clip_boxes_op}});

  for (const float edge : {100.0f, 300.0f, 500.0f})
    print_clipped(session, Tensor::of<float>({1, 4}, {-5, 10, edge, edge}));
  print_clipped(session, Tensor::of<float>({1, 3}, {1, 2, 3}));
  return 0;
} catch (const winnow::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
