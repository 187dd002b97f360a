#include <cmath>
#include <cstring>
#include <random>

#include "core/elements.h"
#include "core/function_ref.h"
#include "tests/support/edges.h"
#include "tests/support/harness.h"

namespace winnow::test {
namespace {

template <typename Number>
Tensor generate(DType type, Extents extents, FunctionRef<Number()> next) {
  Tensor tensor(type, std::move(extents));
  dispatch(NumberAndBoolTypes{}, type, [&]<typename T>() {
    for (T& element : tensor.mutable_values<T>()) element = T(static_cast<Wide<T>>(next()));
  });
  return tensor;
}

}  // namespace

Tensor make(DType type, Extents extents, const std::vector<double>& values) {
  EXPECT_EQ(element_count(extents), std::ssize(values));
  std::size_t next = 0;
  return generate<double>(type, std::move(extents), [&] { return values.at(next++); });
}

Tensor floats(Extents extents, const std::vector<float>& values) {
  return Tensor::of(std::move(extents), values);
}

Tensor ints(Extents extents, const std::vector<int64_t>& values) {
  return Tensor::of(std::move(extents), values);
}

Tensor list(const std::vector<int64_t>& values) { return ints({std::ssize(values)}, values); }
Tensor scalar(int64_t value) { return ints({}, {value}); }

Tensor random_whole(DType type, Extents extents, int64_t low, int64_t high, uint64_t seed) {
  std::mt19937_64 bits(seed);
  std::uniform_int_distribution<int64_t> draw(low, high);
  return generate<int64_t>(type, std::move(extents), [&] { return draw(bits); });
}

Tensor random_real(DType type, Extents extents, double low, double high, uint64_t seed) {
  std::mt19937_64 bits(seed);
  std::uniform_real_distribution<double> draw(low, high);
  return generate<double>(type, std::move(extents), [&] { return draw(bits); });
}

Tensor random_bits(DType type, Extents extents, uint64_t seed) {
  std::mt19937_64 bits(seed);
  Tensor tensor(type, std::move(extents));
  const uint8_t mask = type == DType::kBool ? 1 : 0xff;
  for (uint8_t& byte : std::span(static_cast<uint8_t*>(tensor.mutable_data()), tensor.bytes()))
    byte = bits() & mask;
  return tensor;
}

Tensor edge_values(DType type) {
  if (type == DType::kBool) return make(type, {2}, {0, 1});
  const int size = dtype_size(type);
  const uint64_t top = uint64_t{1} << (8 * size - 1);
  const std::vector<uint64_t> patterns = {0, 1, top, top + 1, top - 1, ~uint64_t{0}};
  const Tensor numbers =
      is_floating(type)
          ? make(type, {11}, {INFINITY, -INFINITY, 1, -1, 0.5, -1.5, 2.5, 3, 0.1, 255.9, 65504})
          : make(type, {6}, {2, 3, 100, 8.0 * size - 1, 8.0 * size, 8.0 * size + 1});

  Tensor all(type, {numbers.size() + std::ssize(patterns)});
  copy_elements(numbers, 0, all, 0, numbers.size());
  auto* next = static_cast<std::byte*>(all.mutable_data()) + numbers.bytes();
  for (const uint64_t& pattern : patterns)
    std::memcpy(std::exchange(next, next + size), &pattern, size);
  return all;
}

Tensor random_edges(DType type, Extents extents, uint64_t seed) {
  std::mt19937_64 bits(seed);
  const Tensor edges = edge_values(type);
  Tensor tensor(type, std::move(extents));
  for (int64_t at = 0; at < tensor.size(); ++at)
    copy_elements(edges, static_cast<int64_t>(bits() % edges.size()), tensor, at, 1);
  return tensor;
}

}  // namespace winnow::test
