// DFT, STFT and MelWeightMatrix. The windows are expanded from their function bodies.
#include "cpu_kernels/reference/signal.h"

#include <cmath>

#include "backend/ops/op.h"
#include "core/dispatch.h"

namespace winnow {
namespace {

constexpr int64_t kReal = 1;
constexpr int64_t kComplex = 2;

void expect_signal(const Tensor& x) {
  if (x.rank() < 2 || (x.extents().back() != kReal && x.extents().back() != kComplex))
    throw invalid("a signal's shape is [..., samples, 1 or 2], not {}", to_string(x.extents()));
}

int64_t positive(std::string_view name, int64_t value) {
  if (value <= 0) throw invalid("{} is {}, but must be positive", name, value);
  return value;
}

FourierPlan plan_lines(const Tensor& x, int axis) {
  const Shape shape = to_shape(x.extents());
  return {.outer = product(shape, 0, axis).value(),
          .samples = x.extents()[axis],
          .inner = product(shape, axis + 1, x.rank() - 1).value()};
}

void dft_cpu(CpuCall& call) {
  constexpr int kLength = 1, kAxis = 2;
  const Tensor& x = call.input(0);
  expect_signal(x);
  const int axis = normalize_axis(call.has_input(kAxis) ? call.integer(kAxis) : -2, x.rank());
  if (axis == x.rank() - 1) throw invalid("axis {} holds the real and imaginary parts", axis);

  FourierPlan plan = plan_lines(x, axis);
  const bool onesided = call.node().flag("onesided");
  plan.inverse = call.node().flag("inverse");
  plan.half_spectrum = onesided && plan.inverse;
  const int64_t usual = plan.half_spectrum ? checked_mul(plan.samples - 1, 2) : plan.samples;
  plan.length = positive("dft_length", call.has_input(kLength) ? call.integer(kLength) : usual);
  plan.bins = onesided && !plan.inverse ? plan.length / 2 + 1 : plan.length;

  Extents extents = x.extents();
  extents[axis] = plan.bins;
  extents.back() = plan.half_spectrum ? kReal : kComplex;
  Tensor y = call.output(0, x.type(), extents);
  fourier_reference(plan, x, nullptr, y, call);
}

void stft_cpu(CpuCall& call) {
  constexpr int kStep = 1, kWindow = 2, kLength = 3;
  Tensor x = call.input(0);
  // PyTorch exports a real signal as [batch, samples].
  if (x.rank() == 2) x = x.view({x.extents()[0], x.extents()[1], kReal});
  expect_signal(x);
  const Tensor* window = call.has_input(kWindow) ? &call.input(kWindow) : nullptr;

  FourierPlan plan = plan_lines(x, x.rank() - 2);
  const int64_t usual = window != nullptr ? window->size() : plan.samples;
  plan.length = positive("frame_length", call.has_input(kLength) ? call.integer(kLength) : usual);
  if (window != nullptr && window->extents() != Extents{plan.length})
    throw invalid("the window has shape {}, not [{}]", to_string(window->extents()), plan.length);
  if (plan.length > plan.samples)
    throw invalid("frame_length {} is more than the {} samples", plan.length, plan.samples);
  plan.frame_step = positive("frame_step", call.integer(kStep));
  plan.frames = (plan.samples - plan.length) / plan.frame_step + 1;
  plan.bins = call.node().flag("onesided") ? plan.length / 2 + 1 : plan.length;

  Extents extents(x.extents().begin(), x.extents().end() - 2);
  extents.insert(extents.end(), {plan.frames, plan.bins, kComplex});
  Tensor y = call.output(0, x.type(), extents);
  fourier_reference(plan, x, window, y, call);
}

void mel_weight_matrix_cpu(CpuCall& call) {
  const MelPlan plan{call.integer(0), positive("dft_length", call.integer(1)),
                     positive("sample_rate", call.integer(2)), call.real(3), call.real(4)};
  if (!(plan.lowest_hertz >= 0 && plan.lowest_hertz <= plan.highest_hertz) ||
      std::isinf(plan.highest_hertz))
    throw invalid("{} to {} Hz is not a range of frequencies", plan.lowest_hertz,
                  plan.highest_hertz);
  const DType type = dtype_from_code(call.node().integer("output_datatype"));
  if (!is_one_of(NumberTypes{}, type)) throw_unsupported_type(type);
  Tensor y = call.output(0, type, {plan.spectrum_bins(), plan.mel_bins});
  mel_weights_reference(plan, y);
}

}  // namespace

void register_signal(OpTable& table) {
  table.add({.op = "DFT", .cpu = dft_cpu});
  table.add({.op = "STFT", .cpu = stft_cpu});
  table.add({.op = "MelWeightMatrix", .cpu = mel_weight_matrix_cpu});
}

}  // namespace winnow
