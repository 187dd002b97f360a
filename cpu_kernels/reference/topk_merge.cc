#include "cpu_kernels/reference/topk_merge.h"

#include "cpu_kernels/tuned/grain.h"

namespace winnow {

HostTopKList merge_topk(const TopKMergePlan& plan, const HostTopKList& earlier,
                        const HostTopKList& later, CpuContext& context) {
  constexpr int64_t kBytesPerSearch = 128;
  HostTopKList joined{context.allocate(plan.type, earlier.values.extents()),
                      context.allocate(DType::kInt64, earlier.values.extents())};
  dispatch_float_bits(plan.type, [&]<typename Bits>() {
    const auto bits_of = [](const HostTopKList& list) {
      return TopKList<Bits>{static_cast<const Bits*>(list.values.data()),
                            list.indices.values<int64_t>().data()};
    };
    const TopKList<Bits> first = bits_of(earlier), second = bits_of(later);
    const OrderKey<Bits> order = order_key<Bits>(plan.type, plan.largest);
    auto* values = static_cast<Bits*>(joined.values.mutable_data());
    int64_t* indices = joined.indices.mutable_values<int64_t>().data();
    context.threads().parallel_for(
        plan.size(), grain_for(kBytesPerSearch), [&](int64_t begin, int64_t end) {
          for (int64_t at = begin; at < end; ++at)
            merge_topk_element(plan, order, first, second, at, values, indices);
        });
  });
  return joined;
}

}  // namespace winnow
