#include "cpu_kernels/tuned/conv.h"

#include "cpu_kernels/product.h"
#include "cpu_kernels/reference/conv.h"
#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/reference/window.h"

namespace winnow {
namespace {

// The patches that one task unfolds, which stay in cache until they are multiplied.
constexpr int64_t kPlacesPerTask = 96;

template <typename T>
struct Convolution {
  const ConvPlan& plan;
  const T* x;
  const T* weights;
  T* y;
  CpuContext& context;

  int64_t group_inputs = plan.x.channels / plan.groups;
  int64_t group_outputs = plan.y.channels / plan.groups;
  int64_t patch_size = group_inputs * plan.kernel_size;

  void unfold(const T* image, int64_t begin, int64_t end, T* patches) const {
    const int64_t channel_stride = plan.x.channel_stride();
    for_each_place(plan.window, begin, end, [&](int64_t place, std::span<const Tap> taps) {
      T* patch = patches + (place - begin) * patch_size;
      if (std::ssize(taps) < plan.kernel_size) std::fill_n(patch, patch_size, T{0});
      for (const Tap& tap : taps) {
        const T* pixel = image + tap.position * plan.x.position_stride();
        for (int64_t c = 0; c < group_inputs; ++c)
          patch[c * plan.kernel_size + tap.kernel] = pixel[c * channel_stride];
      }
    });
  }

  void convolve(int64_t image, int64_t group, int64_t begin, int64_t end, T* buffer) const {
    unfold(x + plan.x.offset(image, group * group_inputs, 0), begin, end, buffer);
    const MatrixRef patches{buffer, patch_size, 1};
    const MatrixRef filters{weights + group * group_outputs * patch_size, patch_size, 1};
    const bool by_place = plan.y.channels_last;
    multiply_tuned({.type = kDTypeOf<T>,
                    .rows = by_place ? end - begin : group_outputs,
                    .depth = patch_size,
                    .columns = by_place ? group_outputs : end - begin,
                    .a = by_place ? patches : filters,
                    .b = (by_place ? filters : patches).transposed(),
                    .y = y + plan.y.offset(image, group * group_outputs, begin),
                    .y_row_stride = by_place ? plan.y.channels : plan.y.positions},
                   context);
  }

  void run() const {
    const int64_t places = plan.y.positions;
    const int64_t strips = ceil_div(places, kPlacesPerTask);
    const int64_t tasks = plan.y.batch * plan.groups * strips;
    context.threads().parallel_for(tasks, 1, [&](int64_t first, int64_t last) {
      Scratch<T> buffer(context, std::min(places, kPlacesPerTask) * patch_size);
      for (int64_t task = first; task < last; ++task) {
        const int64_t begin = task % strips * kPlacesPerTask;
        convolve(task / strips / plan.groups, task / strips % plan.groups, begin,
                 std::min(begin + kPlacesPerTask, places), buffer.data());
      }
    });
  }
};

}  // namespace

void conv_by_products(const ConvPlan& plan, const ConvInputs& inputs, Tensor& y,
                      CpuContext& context) {
  if (y.size() == 0 || inputs.x.size() == 0) return conv_reference(plan, inputs, y);
  dispatch(WideFloatTypes{}, y.type(), [&]<typename T>() {
    Convolution<T>{plan, inputs.x.values<T>().data(), inputs.weights.values<T>().data(),
                   y.mutable_values<T>().data(), context}
        .run();
  });
  finish_conv(plan.y, inputs.bias, inputs.residual, plan.activation, y);
}

}  // namespace winnow
