#include "cpu_kernels/tuned/onednn_cache.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "core/errors.h"

namespace winnow {
namespace onednn {

const dnnl::engine& cpu_engine() {
  static const dnnl::engine kEngine(dnnl::engine::kind::cpu, 0);
  return kEngine;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return result;
}

Layout any_layout(const Extents& extents) {
  return {extents, kFloat, dnnl::memory::format_tag::any};
}

bool fits(const Tensor& tensor) {
  // Its kernels keep offsets within an image in 32 bits.
  constexpr int64_t kMaxBytes = int64_t{1} << 31;
  return tensor.type() == DType::kFloat32 && tensor.size() > 0 && tensor.bytes() < kMaxBytes;
}

Extents joined(Extents first, const Extents& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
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

Primitive::Primitive(const dnnl::primitive_desc_base& description)
    : code(description.get()),
      weights(description.weights_desc(0)),
      scratch(description.scratchpad_desc()) {}

void Primitive::run(std::vector<Argument> arguments, LentThreads& threads,
                    CpuContext& context) const {
  Scratch<std::byte> bytes(context, static_cast<int64_t>(scratch.get_size()));
  arguments.push_back({DNNL_ARG_SCRATCHPAD, scratch, bytes.data()});
  std::unordered_map<int, dnnl::memory> memories;
  for (const auto& [role, layout, data] : arguments)
    memories.emplace(role, dnnl::memory(layout, cpu_engine(), const_cast<void*>(data)));
  code.execute(dnnl::threadpool_interop::make_stream(cpu_engine(), &threads), memories);
}

}  // namespace onednn

using namespace onednn;

namespace {

constexpr std::size_t kMaxShapes = 8;
constexpr std::size_t kMaxLayouts = 2;

// oneDNN takes locks of its own while it generates code, some of them in a primitive's first run.
// A child that was forked meanwhile would find them held for ever, so a fork waits for this one.
std::mutex generating;
[[maybe_unused]] const int kForksWait = pthread_atfork(
    [] { generating.lock(); }, [] { generating.unlock(); }, [] { generating.unlock(); });

// oneDNN orders its sums by the number of threads that it plans for. So that number comes from the
// size of the work alone, and the session's threads share out the pieces.
int pieces_for(int64_t terms) {
  constexpr int64_t kTermsPerPiece = 1 << 21;
  constexpr int64_t kMaxPieces = 32;
  return static_cast<int>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(terms / kTermsPerPiece, 1, kMaxPieces)));
}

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

// Moves the entry that matches to the front, or makes one there and drops the oldest.
template <typename Entry, typename Matches, typename Make>
Entry recent(ForkSafe<std::list<Entry>>& cache, std::size_t limit, const Matches& matches,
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

}  // namespace

std::shared_ptr<OneDnnCache> make_onednn_cache(bool constant_weights) {
  return std::make_shared<OneDnnCache>(constant_weights);
}

bool OneDnnCache::run(const Extents& key, int64_t terms,
                      FunctionRef<dnnl::primitive_desc()> describe, std::vector<Argument> arguments,
                      const Weights* weights, CpuContext& context) try {
  LentThreads threads(context.threads(), pieces_for(terms));
  std::unique_lock first_run(generating, std::defer_lock);
  const std::optional<Primitive> primitive = primitive_for(key, [&] {
    first_run.lock();
    return describe();
  });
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

std::optional<Primitive> OneDnnCache::primitive_for(const Extents& key,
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

Tensor OneDnnCache::laid_out(const Weights& weights, const Layout& wanted, LentThreads& threads,
                             CpuContext& context) {
  if (weights.layout == wanted) return weights.values;
  const auto make = [&] { return pack(weights, wanted, constant_weights_, threads, context); };
  if (!constant_weights_) return make().bytes;
  const auto matches = [&](const PackedWeights& each) { return each.layout == wanted; };
  return recent(packed_, kMaxLayouts, matches, make).bytes;
}

}  // namespace winnow
