#pragma once

#include "winnow/tensor.h"

namespace winnow::benchmarks {

// A detector's candidates on an image of 640 x 640.
struct Scene {
  Tensor boxes;   // [batch, boxes, 4]
  Tensor scores;  // [batch, classes, boxes]
};

struct SceneSize {
  std::int64_t batch;
  std::int64_t classes;
  std::int64_t boxes;
  std::int64_t objects;
  std::int64_t shifted = 1;  // Objects lie in this many groups, which never overlap.
};

// Seeded inputs. With `blank` they are all zero instead, which costs neither time nor memory.
class Samples {
 public:
  explicit Samples(bool blank) : blank_(blank) {}

  Tensor uniform(DType type, const Extents& shape);  // In [0, 1).
  Tensor logits(DType type, const Extents& shape);
  Tensor integers(DType type, const Extents& shape, std::int64_t low, std::int64_t high);

  // `count` different numbers below `bound`, in no order.
  Tensor distinct(std::int64_t count, std::int64_t bound);

  // Boxes are corners, or else centre and size.
  Scene scene(const SceneSize& size, bool centered);

  Tensor zeros(DType type, const Extents& shape) const;

 private:
  template <typename T, typename Draw>
  Tensor filled(DType type, const Extents& shape, Draw draw);

  std::uint64_t bits();
  std::int64_t below(std::int64_t bound);
  float unit();

  bool blank_;
  std::uint64_t state_ = 0;
};

}  // namespace winnow::benchmarks
