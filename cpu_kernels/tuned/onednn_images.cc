// Average pooling and LRN through oneDNN.
#include <algorithm>

#include "cpu_kernels/tuned/onednn_cache.h"

namespace winnow {

using namespace onednn;

namespace {

// Fewer do not repay the code that is generated for them.
constexpr int64_t kMinPooledElements = 1 << 12;

// oneDNN names the channel axis second, wherever it is stored.
Layout layout_of(const Images& images) {
  using enum dnnl::memory::format_tag;
  static constexpr dnnl::memory::format_tag kTags[][2] = {{ncw, nwc}, {nchw, nhwc}, {ncdhw, ndhwc}};
  Extents extents{images.batch, images.channels};
  extents.insert(extents.end(), images.spatial.begin(), images.spatial.end());
  return {extents, kFloat, kTags[images.spatial.size() - 1][images.channels_last ? 1 : 0]};
}

// As many multiplications as take the time of a pass over the tensor.
int64_t streaming_terms(const Tensor& tensor) { return 64 * tensor.size(); }

bool fits_images(const Tensor& x, const Tensor& y) {
  return fits(x) && fits(y) && x.rank() >= 3 && x.rank() <= 5;
}

// A window as oneDNN spells it.
struct Geometry {
  Extents kernel, strides, gaps, before, after;
  bool fits = true;  // Whether each place covers a pixel, and no number is out of the ordinary.
  bool overhangs = false;  // Whether rounding up has taken a window past the padding.

  explicit Geometry(const Window& window) {
    for (const WindowAxis& axis : window) {
      const int64_t span = (axis.kernel - 1) * axis.dilation + 1;
      const int64_t needed = (axis.places - 1) * axis.stride + span - axis.length - axis.pad_begin;
      kernel.push_back(axis.kernel);
      strides.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);
      before.push_back(axis.pad_begin);
      after.push_back(std::max(axis.pad_end, needed));
      overhangs |= needed > axis.pad_end;
      fits &= std::max(axis.stride, axis.dilation) <= axis.length && axis.pad_begin < span &&
              after.back() < span && span <= 2 * axis.length + 1;
    }
  }
};

}  // namespace

bool onednn_pool(const PoolPlan& plan, const Tensor& x, Tensor& y, OneDnnCache& cache,
                 CpuContext& context) {
  using enum PoolPlan::Kind;
  if (!fits_images(x, y) || x.size() < kMinPooledElements || plan.kind != kAverage) return false;
  const Geometry window(plan.window);
  if (!window.fits || (plan.counts_padding && window.overhangs)) return false;
  const Algorithm algorithm = plan.counts_padding ? Algorithm::pooling_avg_include_padding
                                                  : Algorithm::pooling_avg_exclude_padding;
  const Layout from = layout_of(plan.x), to = layout_of(plan.y);
  const auto describe = [&]() -> dnnl::primitive_desc {
    return dnnl::pooling_forward::primitive_desc(
        cpu_engine(), kInference, algorithm, from, to, window.strides, window.kernel, window.gaps,
        window.before, window.after, attributes(), /*allow_empty=*/true);
  };
  return cache.run(x.extents(), streaming_terms(x), describe,
                   {{DNNL_ARG_SRC, from, x.data()}, {DNNL_ARG_DST, to, y.data()}}, nullptr,
                   context);
}

bool onednn_lrn(const LrnPlan& plan, const Tensor& x, Tensor& y, OneDnnCache& cache,
                CpuContext& context) {
  // oneDNN centres the window, which ONNX does only for an odd size.
  if (!fits_images(x, y) || x.size() < kMinPooledElements || plan.size % 2 == 0) return false;
  const Layout layout = layout_of(plan.x);
  const auto describe = [&]() -> dnnl::primitive_desc {
    return dnnl::lrn_forward::primitive_desc(
        cpu_engine(), kInference, Algorithm::lrn_across_channels, layout, layout, plan.size,
        plan.alpha, plan.beta, plan.bias, attributes(), /*allow_empty=*/true);
  };
  return cache.run(x.extents(), streaming_terms(x), describe,
                   {{DNNL_ARG_SRC, layout, x.data()}, {DNNL_ARG_DST, layout, y.data()}}, nullptr,
                   context);
}

}  // namespace winnow
