#include "cpu_kernels/tuned/onednn.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <list>
#include <oneapi/dnnl/dnnl_threadpool.hpp>
#include <optional>

#include "core/elements.h"
#include "core/errors.h"
#include "core/fork_safe.h"
#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/tuned/moderate.h"

namespace winnow {
namespace {

using Layout = dnnl::memory::desc;
using Algorithm = dnnl::algorithm;

constexpr auto kFloat = dnnl::memory::data_type::f32;
constexpr auto kInference = dnnl::prop_kind::forward_inference;

// Generating code for a shape takes a millisecond or more, which small work never repays.
constexpr int64_t kMinTerms = 1 << 18;
constexpr int64_t kMinPooledElements = 1 << 12;

// oneDNN's kernels keep offsets within an image in 32 bits.
constexpr int64_t kMaxBytes = int64_t{1} << 31;

const dnnl::engine& cpu_engine() {
  static const dnnl::engine kEngine(dnnl::engine::kind::cpu, 0);
  return kEngine;
}

// oneDNN orders its sums by the number of threads that it plans for. So that number comes from the
// size of the work alone, and the session's threads share out the pieces.
int pieces_for(int64_t terms) {
  constexpr int64_t kTermsPerPiece = 1 << 21;
  constexpr int64_t kMaxPieces = 32;
  return static_cast<int>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(terms / kTermsPerPiece, 1, kMaxPieces)));
}

// Lends the session's threads to oneDNN for one call.
class LentThreads final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  LentThreads(ThreadPool& threads, int pieces) : threads_(threads), pieces_(pieces) {
    dnnl_threadpool_interop_get_max_concurrency(&previous_concurrency_);
    dnnl_threadpool_interop_set_max_concurrency(pieces);
  }
  ~LentThreads() override { dnnl_threadpool_interop_set_max_concurrency(previous_concurrency_); }

  int get_num_threads() const override { return pieces_; }
  bool get_in_parallel() const override { return open_loops_ > 0; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& body) override {
    ++open_loops_;
    threads_.parallel_for(count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) body(static_cast<int>(i), count);
    });
    --open_loops_;
  }

 private:
  ThreadPool& threads_;
  int pieces_;
  std::atomic<int> open_loops_ = 0;
  int previous_concurrency_ = 0;
};

// Scratch comes from the run, so that runs may share a primitive.
dnnl::primitive_attr attributes(const dnnl::post_ops& after = {}) {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  result.set_post_ops(after);
  return result;
}

struct Argument {
  int role;
  Layout layout;
  const void* data;
};

struct Primitive {
  dnnl::primitive code;
  Layout weights;
  Layout scratch;

  explicit Primitive(const dnnl::primitive_desc_base& description)
      : code(description.get()),
        weights(description.weights_desc(0)),
        scratch(description.scratchpad_desc()) {}

  void run(std::vector<Argument> arguments, LentThreads& threads, CpuContext& context) const {
    Scratch<std::byte> bytes(context, static_cast<int64_t>(scratch.get_size()));
    arguments.push_back({DNNL_ARG_SCRATCHPAD, scratch, bytes.data()});
    std::unordered_map<int, dnnl::memory> memories;
    for (const auto& [role, layout, data] : arguments)
      memories.emplace(role, dnnl::memory(layout, cpu_engine(), const_cast<void*>(data)));
    code.execute(dnnl::threadpool_interop::make_stream(cpu_engine(), &threads), memories);
  }
};

struct Weights {
  const Tensor& values;
  Layout layout;
};

struct PackedWeights {
  Layout layout;
  Tensor bytes;
};

// A copy that is kept stays out of the run's pool, where it could hold a block of twice its size.
PackedWeights pack(const Weights& weights, const Layout& wanted, bool kept, LentThreads& threads,
                   CpuContext& context) {
  const Extents size{static_cast<int64_t>(wanted.get_size())};
  const Tensor bytes = kept ? Tensor(DType::kUint8, size) : context.allocate(DType::kUint8, size);
  Primitive(dnnl::reorder::primitive_desc(cpu_engine(), weights.layout, cpu_engine(), wanted,
                                          attributes()))
      .run({{DNNL_ARG_FROM, weights.layout, weights.values.data()},
            {DNNL_ARG_TO, wanted, bytes.data()}},
           threads, context);
  return {wanted, bytes};
}

}  // namespace

class OneDnnCache {
 public:
  explicit OneDnnCache(bool constant_weights) : constant_weights_(constant_weights) {}

  bool constant_weights() const { return constant_weights_; }

  // `key` holds whatever may differ between the node's calls. `describe` gives an empty
  // description where oneDNN has no kernel. `terms` measures the work in multiplications.
  bool run(const Extents& key, int64_t terms, FunctionRef<dnnl::primitive_desc()> describe,
           std::vector<Argument> arguments, const Weights* weights, CpuContext& context) try {
    LentThreads threads(context.threads(), pieces_for(terms));
    const std::optional<Primitive> primitive = primitive_for(key, describe);
    if (!primitive) return false;
    Tensor packed;
    if (weights != nullptr) {
      packed = laid_out(*weights, primitive->weights, threads, context);
      arguments.push_back({DNNL_ARG_WEIGHTS, primitive->weights, packed.data()});
    }
    primitive->run(std::move(arguments), threads, context);
    return true;
  } catch (const dnnl::error& failure) {
    throw error<ResourceExhausted>("oneDNN {} (status {})", failure.what(),
                                   static_cast<int>(failure.status));
  }

  bool is_moderate(const Tensor& weights, ThreadPool& threads) {
    if (!constant_weights_) return all_moderate(weights.values<float>(), threads);
    const auto moderate = moderate_.lock();
    if (!*moderate) *moderate = all_moderate(weights.values<float>(), threads);
    return **moderate;
  }

 private:
  static constexpr std::size_t kMaxShapes = 8;
  static constexpr std::size_t kMaxLayouts = 2;

  // Moves the entry that matches to the front, or makes one there and drops the oldest.
  template <typename Entry, typename Matches, typename Make>
  static Entry recent(ForkSafe<std::list<Entry>>& cache, std::size_t limit, const Matches& matches,
                      const Make& make) {
    const auto locked = cache.lock();
    std::list<Entry>& entries = *locked;
    if (const auto found = std::ranges::find_if(entries, matches); found != entries.end()) {
      entries.splice(entries.begin(), entries, found);
    } else {
      if (entries.size() == limit) entries.pop_back();
      entries.push_front(make());
    }
    return entries.front();
  }

  std::optional<Primitive> primitive_for(const Extents& key,
                                         FunctionRef<dnnl::primitive_desc()> describe) {
    const auto make = [&]() -> Shaped {
      const dnnl::primitive_desc description = describe();
      // oneDNN's own reference loops are slower than winnow's.
      if (!description || std::string_view(description.impl_info_str()).starts_with("ref"))
        return {key, std::nullopt};
      return {key, Primitive(description)};
    };
    return recent(
               primitives_, kMaxShapes, [&](const Shaped& each) { return each.key == key; }, make)
        .primitive;
  }

  Tensor laid_out(const Weights& weights, const Layout& wanted, LentThreads& threads,
                  CpuContext& context) {
    if (weights.layout == wanted) return weights.values;
    const auto make = [&] { return pack(weights, wanted, constant_weights_, threads, context); };
    if (!constant_weights_) return make().bytes;
    const auto matches = [&](const PackedWeights& each) { return each.layout == wanted; };
    return recent(packed_, kMaxLayouts, matches, make).bytes;
  }

  struct Shaped {
    Extents key;
    std::optional<Primitive> primitive;
  };

  const bool constant_weights_;
  ForkSafe<std::list<Shaped>> primitives_;
  ForkSafe<std::list<PackedWeights>> packed_;
  ForkSafe<std::optional<bool>> moderate_;
};

namespace {

Layout dense_layout(const Extents& extents) { return {extents, kFloat, strides_of(extents)}; }

Layout any_layout(const Extents& extents) {
  return {extents, kFloat, dnnl::memory::format_tag::any};
}

// oneDNN names the channel axis second, wherever it is stored.
Layout layout_of(const Images& images) {
  using enum dnnl::memory::format_tag;
  constexpr dnnl::memory::format_tag kTags[][2] = {{ncw, nwc}, {nchw, nhwc}, {ncdhw, ndhwc}};
  Extents extents{images.batch, images.channels};
  extents.insert(extents.end(), images.spatial.begin(), images.spatial.end());
  return {extents, kFloat, kTags[images.spatial.size() - 1][images.channels_last ? 1 : 0]};
}

bool fits(const Tensor& tensor) {
  return tensor.type() == DType::kFloat32 && tensor.size() > 0 && tensor.bytes() < kMaxBytes;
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

bool append_activation(const Activation& activation, dnnl::post_ops& after) {
  using enum Activation::Kind;
  const auto [kind, alpha, beta] = activation;
  if (kind == kRelu || kind == kLeakyRelu) {
    after.append_eltwise(Algorithm::eltwise_relu, alpha, 0);
  } else if (kind == kClip && alpha <= beta) {
    after.append_eltwise(Algorithm::eltwise_clip, alpha, beta);
  } else if (kind == kHardSwish) {
    after.append_eltwise(Algorithm::eltwise_hardswish, alpha, beta);
  } else {
    return kind == kNone;
  }
  return true;
}

// oneDNN's activations turn a NaN into a bound, where ONNX's keep it.
bool would_hide_nan(const ConvPlan& plan, const ConvInputs& inputs, OneDnnCache& cache,
                    ThreadPool& threads) {
  if (plan.activation.kind == Activation::Kind::kNone) return false;
  for (const Tensor* input : {&inputs.x, &inputs.bias, &inputs.residual})
    if (!all_moderate(values_if_any<float>(*input), threads)) return true;
  return !cache.is_moderate(inputs.weights, threads);
}

Extents joined(Extents first, const Extents& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// [batch, rows, columns], for matrices that follow one another or are all the same one.
Layout stack_layout(int64_t batch, int64_t rows, int64_t columns, bool transposed) {
  using enum dnnl::memory::format_tag;
  if (batch == 0) return {{rows, columns}, kFloat, transposed ? ba : ab};
  return {{batch, rows, columns}, kFloat, transposed ? acb : abc};
}

}  // namespace

std::shared_ptr<OneDnnCache> make_onednn_cache(bool constant_weights) {
  return std::make_shared<OneDnnCache>(constant_weights);
}

bool onednn_conv(const ConvPlan& plan, const ConvInputs& inputs, Tensor& y, OneDnnCache& cache,
                 CpuContext& context) {
  if (!fits_images(inputs.x, y) || !fits(inputs.weights)) return false;
  const int64_t terms = y.size() * (inputs.weights.size() / plan.y.channels);
  // winnow's kernel makes a product of each group, so it is slow on many small ones.
  if (terms < kMinTerms / plan.groups) return false;
  const Geometry window(plan.window);
  if (!window.fits || would_hide_nan(plan, inputs, cache, context.threads())) return false;

  Extents filters = inputs.weights.extents();
  if (plan.groups > 1) {
    filters[0] /= plan.groups;
    filters.insert(filters.begin(), plan.groups);
  }
  const Weights weights{inputs.weights, dense_layout(filters)};
  const Layout from = layout_of(plan.x), to = layout_of(plan.y);
  const Layout bias = inputs.bias.size() > 0 ? dense_layout({plan.y.channels}) : Layout();
  std::vector<Argument> arguments{{DNNL_ARG_SRC, from, inputs.x.data()},
                                  {DNNL_ARG_DST, to, y.data()}};
  if (inputs.bias.size() > 0) arguments.push_back({DNNL_ARG_BIAS, bias, inputs.bias.data()});
  dnnl::post_ops after;
  if (inputs.residual.size() > 0) {
    after.append_binary(Algorithm::binary_add, to);
    arguments.push_back(
        {DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1, to, inputs.residual.data()});
  }
  if (!append_activation(plan.activation, after)) return false;
  const auto describe = [&]() -> dnnl::primitive_desc {
    return dnnl::convolution_forward::primitive_desc(
        cpu_engine(), kInference, Algorithm::convolution_direct, from, any_layout(filters), bias,
        to, window.strides, window.gaps, window.before, window.after, attributes(after),
        /*allow_empty=*/true);
  };
  const Extents key = joined(joined({after.len()}, inputs.x.extents()), filters);
  return cache.run(key, std::max(terms, streaming_terms(y)), describe, std::move(arguments),
                   &weights, context);
}

bool onednn_pool(const PoolPlan& plan, const Tensor& x, Tensor& y, OneDnnCache& cache,
                 CpuContext& context) {
  using enum PoolPlan::Kind;
  if (!fits_images(x, y) || x.size() < kMinPooledElements || plan.kind == kNorm) return false;
  const Geometry window(plan.window);
  if (!window.fits || (plan.counts_padding && window.overhangs)) return false;
  // oneDNN's maximum starts from the lowest float, and passes over a NaN.
  if (plan.kind == kMax && !all_moderate(x.values<float>(), context.threads())) return false;
  const Algorithm algorithm = plan.kind == kMax     ? Algorithm::pooling_max
                              : plan.counts_padding ? Algorithm::pooling_avg_include_padding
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
