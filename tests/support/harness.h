// Runs one node, or a small graph, through a real session on each device.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>
#include <vector>

#include "core/dispatch.h"
#include "winnow/compare.h"
#include "winnow/tensor.h"

namespace winnow::test {

enum class Target { kReference, kCpu, kCuda };

// Whether there is a GPU, real or simulated.
bool has_gpu();

// Skips the test where there is none. `make test` always has one: gpusim.
#define WINNOW_REQUIRE_GPU() \
  if (!::winnow::test::has_gpu()) GTEST_SKIP() << "no GPU"

// Keeps the first `keep` positions of an input's axis, by a count that only the device knows.
struct DeviceSized {
  int input;
  int axis;
  int64_t keep;
};

struct Op {
  std::string name;
  std::string attributes;  // In ONNX's text format, such as `axis = 1, mode = "edge"`.
  int outputs = 1;
  int opset = 24;

  std::map<std::string, int64_t> tuning;  // Overrides, to reach a regime with small inputs.
  std::vector<int> constants;             // Inputs that the model holds as weights.
  std::vector<int> misaligned;            // Inputs that start one element into their buffer.
  std::vector<DeviceSized> device_sized;  // Entries with equal lengths share one count.
};

// A model in ONNX's text format, whose inputs are given in order.
struct Text {
  std::string model;
  std::map<std::string, int64_t> tuning;
};

// `Tensor{}` leaves an optional input out. On kCuda it is a failure if an Op runs on the CPU.
std::vector<Tensor> run(Target target, const Op& op, const std::vector<Tensor>& inputs);
std::vector<Tensor> run(Target target, const Text& text, const std::vector<Tensor>& inputs);

using winnow::Tolerance;

// Compares bits where the tolerance is zero. With any other, NaN matches NaN.
testing::AssertionResult same(const Tensor& actual, const Tensor& expected, Tolerance = {});

// Whether the tuned CPU kernels, and the GPU where there is one, give the reference's outputs.
testing::AssertionResult devices_agree(const Op& op, const std::vector<Tensor>& inputs,
                                       Tolerance = {});
testing::AssertionResult devices_agree(const Text& text, const std::vector<Tensor>& inputs,
                                       Tolerance = {});

// Whether every target gives `expected`. devices_agree with literal answers; `cpu_only` is for
// ops and types that have no CUDA kernel.
testing::AssertionResult gives(const Op& op, const std::vector<Tensor>& inputs,
                               const std::vector<Tensor>& expected, Tolerance = {},
                               bool cpu_only = false);

// Whether every target throws a winnow::Error with one and the same message, which holds `part`.
testing::AssertionResult fails_with(const Op& op, const std::vector<Tensor>& inputs,
                                    const std::string& part);

// The names of the launches that a GPU run makes, in order, and how often it waits. Needs no GPU.
struct Launches {
  std::vector<std::string> names;
  int waits = 0;

  bool has(const std::string& name) const;
};
Launches launches_of(const Op& op, const std::vector<Tensor>& inputs);
Launches launches_of(const Text& text, const std::vector<Tensor>& inputs);

// Literals, converted to `type`.
Tensor make(DType type, Extents extents, const std::vector<double>& values);
Tensor floats(Extents extents, const std::vector<float>& values);
Tensor ints(Extents extents, const std::vector<int64_t>& values);
Tensor list(const std::vector<int64_t>& values);  // Of rank 1.
Tensor scalar(int64_t value);

// Seeded and uniform: whole numbers in [low, high], as any number or bool type, or reals.
Tensor random_whole(DType type, Extents extents, int64_t low, int64_t high, uint64_t seed = 1);
Tensor random_real(DType type, Extents extents, double low, double high, uint64_t seed = 1);

// Seeded bits, for ops that only move or order elements. Floats include NaNs.
Tensor random_bits(DType type, Extents extents, uint64_t seed = 1);

}  // namespace winnow::test
