#include "cuda_kernels/fusion/fused_kernel.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <typeinfo>

#include "core/overloaded.h"
#include "core/reduce_dispatch.h"
#include "cuda_kernels/fusion/selection_writer.h"

namespace winnow {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kBlocksPerMultiprocessor = 16;

// Where a thread has several elements, cheap ones are computed a batch at a time. The code of
// costly ones is not worth repeating.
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

// How many elements or tuples a job goes through.
Shape extents_of(const FusedNode& node, FusedJob::Kind kind) {
  const auto* gather = std::get_if<IndexPlan>(&node.form->plan);
  return kind == FusedJob::Kind::kCheck && gather != nullptr ? Shape{gather->tuples}
                                                             : node.facts->extents;
}

// How many threads a job can keep busy.
int64_t threads_of(const FusedNode& node, FusedJob::Kind kind) {
  const FusableFacts& facts = *node.facts;
  return facts.line_threads > 0 ? facts.extents[0].capacity() * facts.line_threads
                                : capacity(extents_of(node, kind));
}

class JobWriter {
 public:
  JobWriter(std::span<const FusedNode> nodes, bool has_tail, DeviceRef run_state,
            const Recorder& recorder)
      : nodes_(nodes),
        has_tail_(has_tail),
        recorder_(recorder),
        text_(run_state, /*rereads=*/has_tail),
        elements_(nodes, text_) {
    text_.launch().grid = {0, kThreads};
  }

  void add(const FusedJob& job) {
    const FusedNode& node = nodes_[job.node];
    if (node.facts->is_selection) {
      bounds_ = write_selection(nodes_, job.node, has_tail_, elements_, text_, recorder_);
      return;
    }
    const int64_t threads = threads_of(node, job.kind);
    job.stage == 0 ? open_in_grid(threads) : open_in_tail(job.stage, threads);
    ++jobs_;
    if (job.kind == FusedJob::Kind::kCheck) {
      add_check(job.node);
    } else if (node.facts->line_threads > 0) {
      add_rows(job.node);
    } else {
      add_store(job.node);
    }
    text_.close();
  }

  FusedKernel finish() {
    return {text_.source(bounds_.max_threads, bounds_.min_blocks), std::move(text_.launch()),
            elements_.step_arguments()};
  }

 private:
  // Opens the branch that the job's blocks take.
  void open_in_grid(int64_t threads) {
    const int64_t count = std::min(ceil_div(threads, kThreads),
                                   recorder_.device().multiprocessors * kBlocksPerMultiprocessor);
    int64_t& taken = text_.launch().grid.blocks;
    const Expression first = text_.offset({jobs_, "first block"}, taken);
    const Expression blocks = text_.offset({jobs_, "blocks"}, count);
    text_.open(fmt::format(
        "if (const JobBlocks blocks{{blockIdx.x - {}, {}}}; blocks.index < blocks.count)", first,
        blocks));
    taken += count;
  }

  void open_in_tail(int stage, int64_t threads) {
    if (stage != stage_) {
      if (stage_ > 0) text_.line("__syncthreads();");
      text_.end_stage();
      stage_ = stage;
      tail_threads_ = 0;
    }
    text_.open("");
    text_.line("const JobBlocks blocks{{0, 1, {}}};",
               text_.offset({jobs_, "first thread"}, tail_threads_));
    tail_threads_ += round_up(threads, kWarpSize);
  }

  // Known lengths go in one argument, so that the source does not depend on the rank.
  Expression count_of(int node, const char* what, const Shape& extents) {
    Expression count;
    int64_t known = 1;
    for (const Dim& extent : extents) {
      if (extent.is_known()) {
        known *= extent.value();
      } else {
        count += text_.offset({}, extent) + " * ";
      }
    }
    return count + text_.offset({node, what}, known);
  }

  Expression output_of(int node) {
    const Fusable& form = *nodes_[node].form;
    return text_.pointer(form.output, dtype_size(form.type), true);
  }

  void add_store(int node) {
    const bool loops = nodes_[node].facts->is_large || stage_ > 0;
    const Expression count = count_of(node, "elements", nodes_[node].facts->extents);
    text_.open(fmt::format("store_each<{}>(blocks, {}, {}, [&](uint32_t i)",
                           loops && nodes_[node].cost <= kMaxBatchedCost ? kBatch : 1, count,
                           output_of(node)));
    text_.line("return {};", elements_.output(node, "i"));
    text_.close(");");
  }

  void add_check(int node) {
    const Shape extents = extents_of(nodes_[node], FusedJob::Kind::kCheck);
    text_.open(
        fmt::format("check_each(blocks, {}, [&](uint32_t i)", count_of(node, "checks", extents)));
    if (const auto* gather = std::get_if<IndexPlan>(&nodes_[node].form->plan)) {
      elements_.check_tuple(node, *gather, "i");
    } else {
      elements_.check_divisor(node, std::get<ElementwisePlan>(nodes_[node].form->plan), "i");
    }
    text_.close(");");
  }

  void add_rows(int node) {
    const Fusable& form = *nodes_[node].form;
    const FusableFacts& facts = *nodes_[node].facts;
    const auto number = [&](const char* what, const Dim& value) {
      return text_.offset({node, what}, value);
    };
    text_.include("rows.cuh");
    text_.line("const uint32_t length = {};", number("length", facts.extents[1]));
    text_.line("auto* const out = {};", output_of(node));
    const Expression rows = number("rows", facts.extents[0]);
    text_.open(fmt::format("for_each_row(blocks, {}, {}, [&](const LineGroup& group, uint32_t row)",
                           rows, number("threads", facts.line_threads)));
    const std::string_view word = word_type(dtype_size(form.type));
    std::visit(Overloaded{[&](const ReducePlan& plan) { reduce_row(node, plan, word); },
                          [&](const SoftmaxPlan& plan) {
                            map_row(node, plan.type, word,
                                    fmt::format("softmax_line<{}, {}>", type_name(plan.type),
                                                kSoftmaxElementsPerThread),
                                    fmt::to_string(plan.logarithm));
                          },
                          [&](const ScanPlan& plan) {
                            const DType type = wrapping_sum_type(plan.type);
                            map_row(node, type, word,
                                    fmt::format("cumsum_line<{}>", type_name(type)),
                                    fmt::format("{}, {}", plan.exclusive, plan.reverse));
                          },
                          [](const auto&) {}},
               form.plan);
    text_.close(");");
  }

  void define_load(int node, DType type) {
    text_.open("const auto load = [&](int64_t j)");
    const Expression position = text_.let("uint32_t", "row * length + uint32_t(j)");
    text_.line("return bits_as<{}>({});", type_name(type), elements_.input(node, 0, position));
    text_.close(";");
  }

  void reduce_row(int node, const ReducePlan& plan, std::string_view word) {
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

  void map_row(int node, DType type, std::string_view word, const std::string& algorithm,
               const std::string& flags) {
    define_load(node, type);
    text_.line(
        "{}(group, {}, length, load, "
        "[&](int64_t j, auto y) {{ out[row * length + uint32_t(j)] = bits_as<{}>(y); }});",
        algorithm, flags, word);
  }

  std::span<const FusedNode> nodes_;
  bool has_tail_;
  const Recorder& recorder_;
  KernelText text_;
  ElementWriter elements_;

  // Without a block count, ptxas spills a few registers to fit one block more.
  LaunchBounds bounds_{kThreads, 1};

  int jobs_ = 0;
  int stage_ = 0;
  int64_t tail_threads_ = 0;  // That this stage's jobs have taken.
};

}  // namespace

FusedKernel write_fused_kernel(std::span<const FusedNode> nodes, std::span<const FusedJob> jobs,
                               DeviceRef run_state, const Recorder& recorder) {
  JobWriter writer(nodes, jobs.back().stage > 0, run_state, recorder);
  for (const FusedJob& job : jobs) writer.add(job);
  return writer.finish();
}

bool fits_tail(const FusableFacts& selection, std::span<const FusedNode> nodes,
               std::span<const FusedJob> jobs, const Recorder& recorder) {
  constexpr int64_t kLoadAndStoreCost = 4;
  if (selection.tail_threads == 0) return false;
  int64_t work = 0;
  for (const FusedJob& job : jobs) {
    const FusedNode& node = nodes[job.node];
    if (node.facts->is_selection) return false;
    // A line op's threads take several elements each, whose loads overlap.
    const int64_t batches =
        node.facts->line_threads > 0 ? capacity(node.facts->extents) / kBatch : 0;
    work += round_up(std::max(threads_of(node, job.kind), batches), kWarpSize) *
            (node.cost + kLoadAndStoreCost);
  }
  return ceil_div(work, selection.tail_threads) <= recorder.tuning("fusion_max_tail_work");
}

}  // namespace winnow
