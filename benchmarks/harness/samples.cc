#include "benchmarks/harness/samples.h"

#include <array>
#include <cmath>
#include <cstdlib>
#include <stdexcept>

#include "winnow/builder.h"
#include "winnow/session.h"

namespace winnow::benchmarks {
namespace {

constexpr float kImageSize = 640;

Tensor converted(const Tensor& tensor, DType type) {
  if (tensor.type() == type) return tensor;
  GraphBuilder graph(18);
  const Extents& shape = tensor.extents();
  graph.output("y",
               graph.cast(graph.input("x", tensor.type(), {shape.begin(), shape.end()}), type));
  const Session session = Session::from_bytes(graph.build().bytes(), {.device = "cpu"});
  return session.run({{"x", tensor}})[0].tensor();
}

float squared(float x, int times) { return times == 0 ? x : squared(x * x, times - 1); }

}  // namespace

// SplitMix64.
std::uint64_t Samples::bits() {
  std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
  return mixed ^ mixed >> 31;
}

std::int64_t Samples::below(std::int64_t bound) {
  return static_cast<std::int64_t>(static_cast<__uint128_t>(bits()) * bound >> 64);
}

float Samples::unit() { return static_cast<float>(below(1 << 24)) / (1 << 24); }

Tensor Samples::zeros(DType type, const Extents& shape) const {
  const std::shared_ptr<void> memory(std::calloc(element_count(shape) + 1, dtype_size(type)),
                                     std::free);
  if (!memory) throw std::bad_alloc();
  return {type, shape, memory.get(), memory};
}

template <typename T, typename Draw>
Tensor Samples::filled(DType type, const Extents& shape, Draw draw) {
  if (blank_) return zeros(type, shape);
  Tensor tensor(kDTypeOf<T>, shape);
  for (T& element : tensor.mutable_values<T>()) element = static_cast<T>(draw());
  return converted(tensor, type);
}

Tensor Samples::uniform(DType type, const Extents& shape) {
  return filled<float>(type, shape, [&] { return unit(); });
}

Tensor Samples::logits(DType type, const Extents& shape) {
  return filled<float>(type, shape, [&] {
    constexpr std::int64_t kSteps = std::int64_t{1} << 40;
    const std::int64_t step = 1 + below(kSteps - 1);
    return std::log(static_cast<float>(step) / static_cast<float>(kSteps - step));
  });
}

Tensor Samples::integers(DType type, const Extents& shape, std::int64_t low, std::int64_t high) {
  const auto draw = [&] { return low + below(high - low); };
  if (type == DType::kInt64) return filled<std::int64_t>(type, shape, draw);
  if (type == DType::kFloat32) return filled<float>(type, shape, draw);
  if (dtype_size(type) == 1) return filled<std::uint8_t>(type, shape, draw);
  return filled<std::int32_t>(type, shape, draw);
}

Tensor Samples::distinct(std::int64_t count, std::int64_t bound) {
  if (count > bound) throw std::invalid_argument("there are more items than distinct targets");
  std::vector<bool> taken(blank_ ? 0 : bound);
  return filled<std::int64_t>(DType::kInt64, {count}, [&] {
    std::int64_t number = below(bound);
    while (taken[number]) number = below(bound);
    taken[number] = true;
    return number;
  });
}

// As from a trained detector, most scores are near zero, and a box scores high only in its object's
// class. With one class the candidates have been filtered already, and scores are uniform.
Scene Samples::scene(const SceneSize& size, bool centered) {
  Scene scene{zeros(DType::kFloat32, {size.batch, size.boxes, 4}),
              filled<float>(DType::kFloat32, {size.batch, size.classes, size.boxes},
                            [&] { return 0.01F * squared(unit(), 6); })};
  if (blank_) return scene;
  struct Object {
    std::array<float, 2> center;
    std::array<float, 2> extent;
    std::int64_t label;
  };
  float* box = scene.boxes.mutable_values<float>().data();
  for (std::int64_t image = 0; image < size.batch; ++image) {
    std::vector<Object> objects(size.objects);
    for (Object& object : objects) {
      const float shift = 2 * kImageSize * static_cast<float>(below(size.shifted));
      object = {{shift + kImageSize * unit(), shift + kImageSize * unit()},
                {16 + 200 * unit(), 16 + 200 * unit()},
                below(size.classes)};
    }
    for (std::int64_t at = 0; at < size.boxes; ++at, box += 4) {
      const Object& object = objects[below(size.objects)];
      for (int axis = 0; axis < 2; ++axis) {
        const float center = object.center[axis] + object.extent[axis] * 0.3F * (unit() - 0.5F);
        const float extent = object.extent[axis] * (0.8F + 0.4F * unit());
        box[axis] = centered ? center : center - extent / 2;
        box[axis + 2] = centered ? extent : center + extent / 2;
      }
      scene.scores
          .mutable_values<float>()[(image * size.classes + object.label) * size.boxes + at] =
          squared(unit(), size.classes == 1 ? 0 : 4);
    }
  }
  return scene;
}

}  // namespace winnow::benchmarks
