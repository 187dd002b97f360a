// Matrix products through oneDNN.
#include <algorithm>

#include "cpu_kernels/tuned/onednn_cache.h"

namespace winnow {

using namespace onednn;

namespace {

// [batch, rows, columns], for matrices that follow one another or are all the same one.
Layout stack_layout(int64_t batch, int64_t rows, int64_t columns, bool transposed) {
  using enum dnnl::memory::format_tag;
  if (batch == 0) return {{rows, columns}, kFloat, transposed ? ba : ab};
  return {{batch, rows, columns}, kFloat, transposed ? acb : abc};
}

}  // namespace

bool onednn_matmul(const MatMulPlan& plan, const Tensor& a, const Tensor& b, Tensor& y,
                   OneDnnCache& cache, CpuContext& context) {
  // A few rows read the weights no faster for their being packed, and a table is not worth a copy.
  constexpr int64_t kMinRows = 4;
  constexpr int64_t kMaxPackedBytes = 64 << 20;
  const int64_t rows = plan.rows.value();
  if (!fits(a) || !fits(b) || !fits(y) || plan.batch.size() > 1 || rows < kMinRows ||
      rows * plan.columns * plan.depth < kMinTerms)
    return false;
  const BatchAxis batch = plan.batch.empty() ? BatchAxis{} : plan.batch[0];
  const auto matrices = [&](int64_t stride) {
    return std::min(batch.length, stride == 0 ? 1 : batch.length);
  };
  const Layout from = stack_layout(matrices(batch.a_stride), rows, plan.depth, plan.a_transposed);
  const Layout to = stack_layout(batch.length, rows, plan.columns, false);
  const Weights weights{
      b, stack_layout(matrices(batch.b_stride), plan.depth, plan.columns, plan.b_transposed)};
  const bool packs = cache.constant_weights() && plan.batch.empty() && b.bytes() <= kMaxPackedBytes;
  const auto describe = [&]() -> dnnl::primitive_desc {
    return dnnl::matmul::primitive_desc(
        cpu_engine(), from, packs ? any_layout(weights.layout.get_dims()) : weights.layout, to,
        attributes(), /*allow_empty=*/true);
  };
  return cache.run(joined(from.get_dims(), weights.layout.get_dims()), y.size() * plan.depth,
                   describe, {{DNNL_ARG_SRC, from, a.data()}, {DNNL_ARG_DST, to, y.data()}},
                   &weights, context);
}

}  // namespace winnow
