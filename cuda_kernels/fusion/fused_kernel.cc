#include "cuda_kernels/fusion/fused_kernel.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <typeinfo>

#include "core/overloaded.h"
#include "core/reduce_dispatch.h"
#include "cuda_kernels/fusion/element_writer.h"

namespace winnow {
namespace {

constexpr int kThreads = 256;  // As kFusedThreads in prelude.cuh.
constexpr int64_t kBlocksPerMultiprocessor = 16;

// Cheap elements are computed several at a time; the code of costly ones is not worth repeating.
constexpr int kBatch = 4;
constexpr int64_t kMaxBatchedCost = 12;

// The reducer that the unfused kernel would be compiled with.
std::string reducer_name(const ReducePlan& plan) {
  std::string name;
  dispatch_reducer</*kInDouble=*/false>(plan, [&]<typename T, typename Reducer>(Reducer) {
    const std::unique_ptr<char, decltype(&std::free)> spelled(
        abi::__cxa_demangle(typeid(Reducer).name(), nullptr, nullptr, nullptr), std::free);
    name = spelled.get();
  });
  return name;
}

class JobWriter {
 public:
  JobWriter(std::span<const FusedNode> nodes, DeviceRef run_state, const DeviceTraits& device)
      : nodes_(nodes),
        text_(run_state),
        elements_(nodes, text_),
        max_blocks_(device.multiprocessors * kBlocksPerMultiprocessor) {}

  void add(const FusedJob& job) {
    const FusedNode& node = nodes_[job.node];
    if (job.kind == FusedJob::Kind::kCheck) {
      add_check(job.node);
    } else if (node.facts->line_threads > 0) {
      add_rows(job.node);
    } else {
      add_store(job.node);
    }
  }

  FusedKernel finish() {
    text_.launch().grid = {blocks_, kThreads};
    return {text_.source(kThreads), std::move(text_.launch()), elements_.step_arguments()};
  }

 private:
  // Opens the branch that the job's blocks take.
  void open_job(int64_t threads) {
    const int64_t count = std::min(ceil_div(threads, kThreads), max_blocks_);
    const Expression first = text_.offset(ElementWriter::key(jobs_, "first block"), blocks_);
    const Expression blocks = text_.offset(ElementWriter::key(jobs_, "blocks"), count);
    text_.open(fmt::format(
        "if (const JobBlocks blocks{{blockIdx.x - {}, {}}}; blocks.index < blocks.count)", first,
        blocks));
    blocks_ += count;
    ++jobs_;
  }

  // Known lengths go in one argument, so that the source does not depend on the rank.
  Expression count_of(int node, const char* what, const Shape& extents) {
    Expression count;
    int64_t known = 1;
    for (const Dim& extent : extents) {
      if (extent.is_known()) {
        known *= extent.value();
      } else {
        count += text_.offset("", extent) + " * ";
      }
    }
    return count + text_.offset(ElementWriter::key(node, what), known);
  }

  Expression output_of(int node) {
    const Fusable& form = *nodes_[node].form;
    return text_.pointer(form.output, dtype_size(form.type), true);
  }

  void add_store(int node) {
    const Shape& extents = nodes_[node].facts->extents;
    open_job(capacity(extents));
    const Expression count = count_of(node, "elements", extents);
    text_.open(fmt::format("store_each<{}>(blocks, {}, {}, [&](uint32_t i)",
                           nodes_[node].cost <= kMaxBatchedCost ? kBatch : 1, count,
                           output_of(node)));
    text_.line("return {};", elements_.output(node, "i"));
    text_.close(");");
    text_.close();
  }

  void add_check(int node) {
    const auto* gather = std::get_if<IndexPlan>(&nodes_[node].form->plan);
    const Shape extents = gather != nullptr ? Shape{gather->tuples} : nodes_[node].facts->extents;
    open_job(capacity(extents));
    text_.open(
        fmt::format("check_each(blocks, {}, [&](uint32_t i)", count_of(node, "checks", extents)));
    if (gather != nullptr) {
      elements_.check_tuple(node, *gather, "i");
    } else {
      elements_.check_divisor(node, std::get<ElementwisePlan>(nodes_[node].form->plan), "i");
    }
    text_.close(");");
    text_.close();
  }

  void add_rows(int node) {
    const Fusable& form = *nodes_[node].form;
    const FusableFacts& facts = *nodes_[node].facts;
    const auto number = [&](const char* what, const Dim& value) {
      return text_.offset(ElementWriter::key(node, what), value);
    };
    open_job(facts.extents[0].capacity() * facts.line_threads);
    text_.line("const uint32_t length = {};", number("length", facts.extents[1]));
    text_.line("auto* const out = {};", output_of(node));
    const Expression rows = number("rows", facts.extents[0]);
    text_.open(fmt::format("for_each_row(blocks, {}, {}, [&](const LineGroup& group, uint32_t row)",
                           rows, number("threads", facts.line_threads)));
    const std::string word = word_type(dtype_size(form.type));
    std::visit(Overloaded{[&](const ReducePlan& plan) { reduce_row(node, plan, word); },
                          [&](const SoftmaxPlan& plan) {
                            map_row(node, plan.type, word, "softmax_line",
                                    fmt::to_string(plan.logarithm));
                          },
                          [&](const ScanPlan& plan) {
                            map_row(node, wrapping_sum_type(plan.type), word, "cumsum_line",
                                    fmt::format("{}, {}", plan.exclusive, plan.reverse));
                          },
                          [](const auto&) {}},
               form.plan);
    text_.close(");");
    text_.close();
  }

  void define_load(int node, DType type) {
    text_.open("const auto load = [&](int64_t j)");
    const Expression position = text_.let("uint32_t", "row * length + uint32_t(j)");
    text_.line("return bits_as<{}>({});", type_name(type), elements_.input(node, 0, position));
    text_.close(";");
  }

  void reduce_row(int node, const ReducePlan& plan, const std::string& word) {
    define_load(node, plan.type);
    text_.line("const auto result = reduce_line(group, {}{{ReduceKind({})}}, length, load);",
               reducer_name(plan), static_cast<int>(plan.kind));
    text_.line("if (group.idle || group.rank() != 0) return;");
    text_.line("out[row] = bits_as<{}>(result);", word);
    if (!gives_position(plan.kind)) return;
    constexpr Fault kFault = kNothingToPick;
    text_.line("if (length == 0) {}.fail(FaultKind({}), {}, {}, {});", elements_.run(node),
               static_cast<int>(kFault.kind), kFault.position, kFault.value, kFault.bound);
  }

  void map_row(int node, DType type, const std::string& word, const char* algorithm,
               const std::string& flags) {
    define_load(node, type);
    text_.line(
        "{}<{}>(group, {}, length, load, "
        "[&](int64_t j, auto y) {{ out[row * length + uint32_t(j)] = bits_as<{}>(y); }});",
        algorithm, type_name(type), flags, word);
  }

  std::span<const FusedNode> nodes_;
  KernelText text_;
  ElementWriter elements_;
  int64_t max_blocks_;
  int64_t blocks_ = 0;
  int jobs_ = 0;
};

}  // namespace

FusedKernel write_fused_kernel(std::span<const FusedNode> nodes, std::span<const FusedJob> jobs,
                               DeviceRef run_state, const DeviceTraits& device) {
  JobWriter writer(nodes, run_state, device);
  for (const FusedJob& job : jobs) writer.add(job);
  return writer.finish();
}

}  // namespace winnow
