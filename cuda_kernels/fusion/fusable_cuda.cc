#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include "core/dispatch.h"
#include "core/overloaded.h"
#include "cuda_kernels/elementwise/elementwise.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/indexing/gather.h"
#include "cuda_kernels/layout/layout.h"
#include "cuda_kernels/layout/run_values.h"
#include "cuda_kernels/lines/normalize.h"
#include "cuda_kernels/lines/reduce.h"
#include "cuda_kernels/lines/scan.h"
#include "cuda_kernels/select/select_layout.h"

namespace winnow {
namespace {

// Generated code chooses among these with a chain of branches.
constexpr std::size_t kMaxAlternatives = 16;

// The results of more rows than this are mostly too many for one block to go on with.
constexpr int64_t kMaxRowsBeforeTail = 64;

// Generated code uses 32-bit offsets, and steps a whole grid past the last element.
constexpr int64_t kMaxFusedElements = (int64_t{1} << 31) - 1;

// How far into its source a view can reach, in elements. The bound may overflow an integer.
double reach_of(const StridedView& view) {
  double reach = static_cast<double>(view.offset.high) + 1;
  for (int axis = 0; axis < view.rank(); ++axis)
    reach += static_cast<double>(std::max<int64_t>(view.extents[axis].high - 1, 0)) *
             static_cast<double>(std::max<int64_t>(view.strides[axis].high, 0));
  return reach;
}

double elements_of(const Dim& rows, const Dim& row_elements) {
  return static_cast<double>(rows.capacity()) * static_cast<double>(row_elements.capacity());
}

class Inspector {
 public:
  Inspector(const Fusable& form, const Recorder& recorder)
      : recorder_(recorder), bytes_(dtype_size(form.type)) {
    facts_.inputs.assign(form.inputs.size(), {bytes_});
  }

  std::optional<FusableFacts> finish() && {
    const double span = std::max(span_, static_cast<double>(capacity(facts_.extents)));
    if (span > kMaxFusedElements || !recorder_.fits_32_bits(static_cast<int64_t>(span)))
      return std::nullopt;
    uses(facts_.extents);
    facts_.is_large = !facts_.is_selection && is_large();
    return std::move(facts_);
  }

  bool operator()(const ElementwisePlan& plan) {
    facts_.extents = plan.shape;
    for (std::size_t k = 0; k < plan.operands.size(); ++k) {
      facts_.inputs[k].element_bytes = dtype_size(plan.operands[k].type);
      reads(k, static_cast<double>(capacity(plan.operands[k].shape)));
    }
    facts_.needs_check = plan.faults_on_zero();
    return true;
  }

  bool operator()(const StridedView& view) {
    facts_.extents = view.extents;
    uses(view);
    reads(0, reach_of(view));
    facts_.is_view = true;
    // A large transpose needs its tiles, or nearly all of each sector is read in vain.
    const Shape strides = merged(view).strides;
    const auto step = [](const Dim& stride) { return std::abs(stride.capacity()); };
    const bool transposes = std::any_of(strides.begin(), strides.end(), [&](const Dim& stride) {
      return step(stride) > 0 && step(stride) < step(strides.back());
    });
    return !transposes || !is_large();
  }

  bool operator()(const IndexPlan& plan) {
    facts_.inputs[1] = {dtype_size(plan.index_type), static_cast<int>(plan.indexed.size())};
    facts_.extents = {plan.items, plan.row_elements};
    facts_.needs_check = !plan.indexed.empty();
    reads(0, elements_of(plan.data_rows, plan.row_elements));
    reads(1, elements_of(plan.tuples, std::ssize(plan.indexed)));
    uses({plan.tuples});
    for (const auto* axes : {&plan.positions, &plan.indexed})
      for (const auto& [extent, stride] : *axes) uses({extent, stride});
    return !is_large();
  }

  bool operator()(const ConcatPlan& plan) {
    facts_.extents = {plan.outer, plan.length, plan.inner};
    uses(plan.lengths);
    return !plan.sets_length && plan.lengths.size() <= kMaxAlternatives;
  }

  bool operator()(const PadPlan& plan) {
    facts_.extents = plan.extents;
    uses(plan.kept);
    uses(plan.before);
    span_ = reach_of(plan.kept);
    return true;
  }

  bool operator()(const FillPlan& plan) {
    facts_.extents = {plan.count};
    return true;
  }

  bool operator()(const RangePlan& plan) {
    facts_.extents = {plan.count};
    uses({plan.integer_start});
    return !is_floating(plan.type);
  }

  bool operator()(const SizesPlan& plan) {
    facts_.extents = {std::ssize(plan.values)};
    uses(plan.values);
    return plan.values.size() <= kMaxAlternatives;
  }

  bool operator()(const ReducePlan& plan) {
    facts_.inputs[0].element_bytes = dtype_size(plan.type);
    return takes_rows(plan.lines, reduce_layout(plan, recorder_));
  }

  bool operator()(const SoftmaxPlan& plan) {
    return takes_rows(plan.lines, softmax_layout(plan, recorder_)) &&
           plan.lines.length.capacity() <= int64_t{kSoftmaxElementsPerThread} * facts_.line_threads;
  }

  bool operator()(const ScanPlan& plan) {
    return takes_rows(plan.lines, cumsum_layout(plan, recorder_));
  }

  bool operator()(const TopKPlan& plan) {
    facts_.is_selection = true;
    facts_.extents = {plan.outer, plan.k, plan.inner};
    span_ = elements_of(plan.outer, plan.length) * static_cast<double>(plan.inner.capacity());
    const TopKLayout layout =
        topk_layout(plan, {.computes_input = true, .has_tail = true}, recorder_);
    facts_.inputs[0].inlining = inlining_for(layout.grid, layout.reads_per_thread);
    if (plan.outer.capacity() * plan.inner.capacity() <= kMaxRowsBeforeTail &&
        layout.grid.threads >= LineLayout::kUsualBlockThreads)
      facts_.tail_threads = layout.grid.threads;
    return true;
  }

  bool operator()(const NmsPlan& plan) {
    facts_.is_selection = true;
    facts_.extents = {plan.batches, plan.classes, plan.limit, NmsPlan::kColumns};
    span_ = elements_of(std::max(plan.most_lists(), plan.batches.capacity() * NmsPlan::kBoxNumbers),
                        plan.boxes);
    const Grid grid = nms_layout(plan, recorder_).grid;
    for (FusableFacts::Input& input : facts_.inputs) input.element_bytes = sizeof(float);
    facts_.inputs[NmsRefs::kScores].inlining =
        inlining_for(grid, ceil_div(plan.boxes.capacity(), grid.threads));
    facts_.tail_threads = grid.threads;
    return true;
  }

 private:
  // A selection may have few blocks, each of whose threads waits for one computed element after
  // another. That must take less time than the launch which it saves, unless the card is full
  // anyway and saves a pass over memory. A view's loads overlap, four at a time.
  FusableFacts::Inlining inlining_for(const Grid& grid, int64_t reads_per_thread) const {
    using enum FusableFacts::Inlining;
    const int64_t most_reads = recorder_.tuning("fusion_max_serial_reads");
    const int64_t multiprocessors = recorder_.device().multiprocessors;
    if (reads_per_thread <= most_reads || 2 * grid.blocks >= 3 * multiprocessors) return kAny;
    return ceil_div(reads_per_thread, kComputedTileSize) <= most_reads ||
                   grid.blocks >= multiprocessors
               ? kViews
               : kNothing;
  }

  bool is_large() const {
    return capacity(facts_.extents) >= recorder_.tuning("fusion_large_elements");
  }

  // Input `k` has up to that many elements.
  void reads(std::size_t k, double elements) {
    span_ = std::max(span_, elements);
    facts_.inputs[k].repeats =
        is_large() && static_cast<double>(capacity(facts_.extents)) > 2 * elements;
  }

  bool takes_rows(const AxisSplit& lines, const LineLayout& layout) {
    facts_.extents = {lines.outer, lines.length};
    facts_.line_threads = layout.threads;
    return layout.has_whole_rows() && layout.threads <= LineLayout::kUsualBlockThreads;
  }

  void uses(const Shape& dims) {
    for (const Dim& dim : dims)
      if (!dim.is_known()) facts_.counts.push_back(dim.count);
  }

  void uses(const StridedView& view) {
    uses(view.extents);
    uses(view.strides);
    uses({view.offset});
  }

  const Recorder& recorder_;
  int bytes_;
  double span_ = 0;  // The most elements of any input.
  FusableFacts facts_;
};

}  // namespace

void launch_fusable(const Fusable& form, Recorder& recorder) {
  const std::vector<DeviceRef>& in = form.inputs;
  const DeviceRef out = form.output;
  const int bytes = dtype_size(form.type);
  const Overloaded launch = {
      [&](const ElementwisePlan& plan) { launch_elementwise(plan, in, out, recorder); },
      [&](const StridedView& view) { launch_strided_copy(view, bytes, in[0], out, recorder); },
      [&](const IndexPlan& plan) { launch_gather(plan, in[0], in[1], out, recorder); },
      [&](const ConcatPlan& plan) { launch_concat(plan, bytes, in, out, recorder); },
      [&](const PadPlan& plan) { launch_pad(plan, bytes, in[0], in[1], out, recorder); },
      [&](const FillPlan& plan) { launch_fill(plan, out, recorder); },
      [&](const RangePlan& plan) { launch_range(plan, out, recorder); },
      [&](const SizesPlan& plan) { launch_write_sizes(plan.values, bytes, out, recorder); },
      [&](const ReducePlan& plan) { launch_reduce(plan, in[0], out, recorder); },
      [&](const SoftmaxPlan& plan) { launch_softmax(plan, in[0], out, recorder); },
      [&](const ScanPlan& plan) { launch_cumsum(plan, in[0], out, recorder); },
      [](const auto&) { throw std::logic_error("a selection has a launcher of its own"); }};
  recorder.fusable(form, [&] { std::visit(launch, form.plan); });
}

std::optional<FusableFacts> facts_of(const Fusable& form, const Recorder& recorder) {
  Inspector inspector(form, recorder);
  if (dtype_size(form.type) > int{sizeof(uint64_t)} || !std::visit(inspector, form.plan))
    return std::nullopt;
  return std::move(inspector).finish();
}

}  // namespace winnow
