// Merges the TopK results of two tiles of a row, with a thread for each element.
#include "cuda_kernels/select/topk_merge.h"

namespace winnow {
namespace {

constexpr int kThreads = 256;

template <typename Bits>
__global__ void __launch_bounds__(kThreads)
    merge_lists(TopKMergePlan plan, OrderKey<Bits> order, const Bits* earlier_values,
                const int64_t* earlier_indices, const Bits* later_values,
                const int64_t* later_indices, Bits* values, int64_t* indices) {
  const int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (at >= plan.size()) return;
  merge_topk_element<Bits>(plan, order, {earlier_values, earlier_indices},
                           {later_values, later_indices}, at, values, indices);
}

}  // namespace

void launch_topk_merge(const TopKMergePlan& plan, DeviceTopKList earlier, DeviceTopKList later,
                       DeviceTopKList joined, Recorder& recorder) {
  dispatch_float_bits(plan.type, [&]<typename Bits>() {
    recorder.launch("topk_merge_tiles", merge_lists<Bits>,
                    {ceil_div(plan.size(), kThreads), kThreads}, plan,
                    order_key<Bits>(plan.type, plan.largest), earlier.values, earlier.indices,
                    later.values, later.indices, joined.values, joined.indices);
  });
}

}  // namespace winnow
