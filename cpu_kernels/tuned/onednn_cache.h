// How winnow's oneDNN kernels run a primitive. Only the files onednn_*.cc include this.
#pragma once

#include <list>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>

#include "core/fork_safe.h"
#include "cpu_kernels/tuned/onednn.h"

namespace winnow {
namespace onednn {

using Layout = dnnl::memory::desc;
using Algorithm = dnnl::algorithm;

constexpr auto kFloat = dnnl::memory::data_type::f32;
constexpr auto kInference = dnnl::prop_kind::forward_inference;

// Generating code for a shape takes a millisecond or more, which small work never repays.
constexpr int64_t kMinTerms = 1 << 18;

const dnnl::engine& cpu_engine();

// Scratch comes from the run, so that runs may share a primitive.
dnnl::primitive_attr attributes();

// Leaves the choice to oneDNN.
Layout any_layout(const Extents& extents);

// Whether it holds floats, and has a size that oneDNN's kernels take.
bool fits(const Tensor& tensor);

Extents joined(Extents first, const Extents& second);

struct Argument {
  int role;
  Layout layout;
  const void* data;
};

struct Weights {
  const Tensor& values;
  Layout layout;
};

class LentThreads;

struct Primitive {
  dnnl::primitive code;
  Layout weights;
  Layout scratch;

  explicit Primitive(const dnnl::primitive_desc_base& description);

  void run(std::vector<Argument> arguments, LentThreads& threads, CpuContext& context) const;
};

struct PackedWeights {
  Layout layout;
  Tensor bytes;
};

}  // namespace onednn

class OneDnnCache {
 public:
  explicit OneDnnCache(bool constant_weights) : constant_weights_(constant_weights) {}

  bool constant_weights() const { return constant_weights_; }

  // `key` holds whatever may differ between the node's calls. `describe` gives an empty
  // description where oneDNN has no kernel. `terms` measures the work in multiplications.
  bool run(const Extents& key, int64_t terms, FunctionRef<dnnl::primitive_desc()> describe,
           std::vector<onednn::Argument> arguments, const onednn::Weights* weights,
           CpuContext& context);

 private:
  struct Shaped {
    Extents key;
    std::optional<onednn::Primitive> primitive;
  };

  std::optional<onednn::Primitive> primitive_for(const Extents& key,
                                                 FunctionRef<dnnl::primitive_desc()> describe);
  Tensor laid_out(const onednn::Weights& weights, const onednn::Layout& wanted,
                  onednn::LentThreads& threads, CpuContext& context);

  const bool constant_weights_;
  ForkSafe<std::list<Shaped>> primitives_;
  ForkSafe<std::list<onednn::PackedWeights>> packed_;
};

}  // namespace winnow
