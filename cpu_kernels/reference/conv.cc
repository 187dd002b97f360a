#include "cpu_kernels/reference/conv.h"

#include "core/elements.h"
#include "cpu_kernels/reference/activation.h"
#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/reference/window.h"

namespace winnow {
namespace {

template <typename T>
void convolve(const ConvPlan& plan, const T* x, const T* weights, T* y) {
  const int64_t group_inputs = plan.x.channels / plan.groups;
  const int64_t group_outputs = plan.y.channels / plan.groups;
  for_each_place(plan.window, 0, plan.y.positions, [&](int64_t place, std::span<const Tap> taps) {
    for (int64_t image = 0; image < plan.y.batch; ++image) {
      for (int64_t output = 0; output < plan.y.channels; ++output) {
        double sum = 0;
        for (int64_t input = 0; input < group_inputs; ++input) {
          const int64_t channel = output / group_outputs * group_inputs + input;
          const T* kernel = weights + (output * group_inputs + input) * plan.kernel_size;
          for (const Tap& tap : taps)
            sum += double{kernel[tap.kernel]} * x[plan.x.offset(image, channel, tap.position)];
        }
        y[plan.y.offset(image, output, place)] = T(sum);
      }
    }
  });
}

template <typename T>
void add_bias(const Images& images, std::span<const T> bias, T* y) {
  const int64_t run = images.channel_stride();
  for (int64_t line = 0; line < images.batch * images.positions / run; ++line)
    for (const T addend : bias)
      for (int64_t i = 0; i < run; ++i) *y++ += addend;
}

}  // namespace

void conv_reference(const ConvPlan& plan, const ConvInputs& inputs, Tensor& y) {
  if (y.size() == 0 || inputs.x.size() == 0) {
    fill_zero(y);
  } else {
    dispatch(WideFloatTypes{}, y.type(), [&]<typename T>() {
      convolve(plan, inputs.x.values<T>().data(), inputs.weights.values<T>().data(),
               y.mutable_values<T>().data());
    });
  }
  finish_conv(plan.y, inputs.bias, inputs.residual, plan.activation, y);
}

void conv_transpose(const ConvPlan& plan, const ConvInputs& inputs, Tensor& y, Multiply multiply,
                    CpuContext& context) {
  fill_zero(y);
  if (y.size() > 0 && inputs.x.size() > 0) {
    const int64_t group_inputs = plan.x.channels / plan.groups;
    const int64_t group_outputs = plan.y.channels / plan.groups;
    const int64_t spread = group_outputs * plan.kernel_size;
    const int64_t places = plan.x.positions;
    Tensor columns = context.allocate(y.type(), {group_outputs, plan.kernel_size, places});
    for (int64_t part = 0; part < plan.x.batch * plan.groups; ++part) {
      const Tensor x = inputs.x.view({group_inputs, places}, part * group_inputs * places);
      const Tensor weights =
          inputs.weights.view({group_inputs, spread}, part % plan.groups * group_inputs * spread);
      multiply({.type = y.type(),
                .rows = spread,
                .depth = group_inputs,
                .columns = places,
                .a = {weights.data(), 1, spread},
                .b = {x.data(), places, 1},
                .y = columns.mutable_data(),
                .y_row_stride = places},
               context);
      Tensor planes =
          y.view({group_outputs, plan.y.positions}, part * group_outputs * plan.y.positions);
      add_columns(plan.window, columns, planes);
    }
  }
  finish_conv(plan.y, inputs.bias, inputs.residual, plan.activation, y);
}

void finish_conv(const Images& images, const Tensor& bias, const Tensor& residual,
                 const Activation& activation, Tensor& y) {
  if (y.size() == 0) return;
  dispatch(WideFloatTypes{}, y.type(), [&]<typename T>() {
    const auto results = y.mutable_values<T>();
    if (bias.size() > 0) add_bias(images, bias.values<T>(), results.data());
    const auto addends = values_if_any<T>(residual);
    for (std::size_t i = 0; i < addends.size(); ++i) results[i] += addends[i];
    if (activation.kind == Activation::Kind::kNone) return;
    for (T& result : results) result = activate(activation, result);
  });
}

void add_columns(const Window& window, const Tensor& columns, Tensor& planes) {
  if (columns.size() == 0 || planes.size() == 0) return;
  const int64_t count = columns.extents()[0];
  const int64_t kernel_size = columns.extents()[1];
  const int64_t places = columns.extents()[2];
  const int64_t positions = planes.size() / count;
  dispatch(WideTypes{}, columns.type(), [&]<typename T>() {
    const auto from = columns.values<T>();
    const auto to = planes.mutable_values<T>();
    for_each_place(window, 0, places, [&](int64_t place, std::span<const Tap> taps) {
      for (int64_t plane = 0; plane < count; ++plane)
        for (const Tap& tap : taps)
          to[plane * positions + tap.position] +=
              from[(plane * kernel_size + tap.kernel) * places + place];
    });
  });
}

}  // namespace winnow
