#include "cuda_kernels/nn/roi_align.h"

#include <algorithm>

#include "core/dispatch.h"

namespace winnow {
namespace {

constexpr int kThreads = 256;

// A thread for each bin, so that a warp samples neighbouring pixels of one plane.
// Without a block count, ptxas spills a few registers to fit one block more.
template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    align_rois(Run run, RoiAlignPlan plan, const T* __restrict__ x, const T* __restrict__ rois,
               const int64_t* __restrict__ image_indices, T* __restrict__ y) {
  const int64_t bins = plan.bins_down * plan.bins_across;
  const int64_t total = run.size(plan.rois) * plan.channels * bins;
  for (int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x; at < total;
       at += int64_t{gridDim.x} * kThreads) {
    const int64_t plane = at / bins;
    const int64_t bin = at - plane * bins;
    const int64_t roi = plane / plan.channels;
    const int64_t channel = plane - roi * plan.channels;
    const int64_t image = image_indices[roi];
    Wide<T> pooled = 0;
    if (in_range(image, plan.images)) {
      pooled = pool_roi_bin(plan, x + (image * plan.channels + channel) * plan.height * plan.width,
                            rois + roi * kRoiCoordinates, bin / plan.bins_across,
                            bin % plan.bins_across);
    } else if (channel == 0 && bin == 0) {
      run.fail(FaultKind::kValueOutOfRange, roi, image, plan.images - 1);
    }
    y[at] = T(pooled);
  }
}

}  // namespace

void launch_roi_align(const RoiAlignPlan& plan, DType type, DeviceRef x, DeviceRef rois,
                      DeviceRef image_indices, DeviceRef y, Recorder& recorder) {
  const int64_t results = plan.rois.capacity() * plan.channels * plan.bins_down * plan.bins_across;
  const int64_t most_blocks =
      recorder.device().multiprocessors * recorder.tuning("index_blocks_per_multiprocessor");
  const Grid grid{std::min(ceil_div(results, kThreads), most_blocks), kThreads};
  dispatch(FloatTypes{}, type, [&]<typename T>() {
    recorder.launch("roi_align", align_rois<T>, grid, recorder.run(), plan, x, rois, image_indices,
                    y);
  });
}

}  // namespace winnow
