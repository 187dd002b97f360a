// Chooses an elementwise kernel, and how it reads each operand.
#include <algorithm>

#include "core/plans/scalar_signature.h"
#include "cuda_kernels/elementwise/elementwise_aligned.h"
#include "cuda_kernels/elementwise/elementwise_broadcasts.h"

namespace winnow {
namespace {

using namespace elementwise;

constexpr int64_t kMaxThreads = 1 << 29;
constexpr int64_t kBlocksPerMultiprocessor = 8;

// In rising order of work for each vector. A launch is named for its costliest operand.
enum class Regime { kDense, kScalar, kRow, kColumn, kGeneral };
constexpr const char* kNames[] = {"elementwise_dense", "elementwise_scalar", "elementwise_row",
                                  "elementwise_column", "elementwise_general"};

Kernel kernel_for(int signature) {
  for (const auto find : {streaming_kernel, unary_kernel})
    if (const Kernel kernel = find(signature); kernel.function != nullptr) return kernel;
  return general_kernel(signature);
}

Axes describe_axes(const std::vector<BroadcastAxis>& merged, int64_t capacity,
                   const Recorder& recorder) {
  Axes axes{static_cast<int32_t>(merged.size()), recorder.fits_32_bits(capacity), capacity};
  for (int k = 0; k < axes.rank; ++k) {
    const Dim& length = axes.lengths[k] = merged[k].length;
    if (!length.is_known()) axes.count = -1;
    if (!length.is_known() && k + 1 < axes.rank) axes.has_divisors = 0;
    if (axes.has_divisors != 0) axes.divisors[k] = Divisor<uint32_t>(length.capacity());
  }
  return axes;
}

// The elements after which an operand starts over, or 0 if it does not or only the device knows.
int64_t period_of(const Axes& axes, unsigned along) {
  int64_t period = 1;
  for (int k = 0; along != 0; ++k, along >>= 1) {
    if ((along & 1) == 0 || !axes.lengths[k].is_known()) return 0;
    period *= axes.lengths[k].capacity();
  }
  return period;
}

bool is_aligned(DeviceRef ref, DType type, int lanes) {
  return ref.alignment() >= dtype_size(type) * lanes;
}

Access describe_access(const std::vector<BroadcastAxis>& merged, int operand, bool aligned) {
  Access access{0, Pattern::kLocated, aligned};
  for (std::size_t k = 0; k < merged.size(); ++k)
    if (merged[k].moves(operand)) access.axes |= 1u << k;
  return access;
}

// The team that holds the most operands in registers. Periods nest, so the longest serves all.
int64_t choose_team(const Axes& axes, std::span<const Access> operands, int lanes,
                    int64_t vectors) {
  int64_t team = kWarpSize, longest = 1;
  for (const Access& access : operands) {
    const int64_t period = period_of(axes, access.axes);
    if (period <= longest || period > kMaxThreads) continue;
    const int64_t spanning = team_spanning(period, lanes, vectors);
    if (spanning * kFewestRows > vectors) continue;
    team = spanning;
    longest = period;
  }
  return team;
}

// Sets the pattern, given the elements from one of a thread's vectors to the next.
Regime settle(Access& access, const Axes& axes, int64_t step) {
  const unsigned all_axes = (1u << axes.rank) - 1;
  if (access.axes == all_axes && access.aligned != 0) {
    access.pattern = Pattern::kDense;
    return Regime::kDense;
  }
  if (const int64_t period = period_of(axes, access.axes); period != 0 && step % period == 0) {
    access.pattern = Pattern::kFixed;
    return period == 1 ? Regime::kScalar : Regime::kRow;
  }
  return (access.axes & 1) == 0 ? Regime::kColumn : Regime::kGeneral;
}

// Whether every vector is whole and aligned, and lies in one row.
bool is_all_aligned(const Job& job, std::span<const Access> operands, int lanes) {
  const Axes& axes = job.axes;
  const auto is_ready = [](Access access) { return (access.axes & 1) == 0 || access.aligned != 0; };
  return axes.count >= 0 && axes.has_divisors != 0 && axes.rank >= 1 &&
         axes.rank <= kMaxAlignedAxes && axes.lengths[0].value() % lanes == 0 &&
         job.result_aligned != 0 && std::all_of(operands.begin(), operands.end(), is_ready);
}

}  // namespace

void launch_elementwise(const ElementwisePlan& plan, std::span<const DeviceRef> operands,
                        DeviceRef result, Recorder& recorder) {
  const int64_t most = capacity(plan.shape);
  if (most == 0) return;
  Job job{.signature = index_of(signature_of(plan)), .params = plan.params};
  const std::vector<BroadcastAxis> merged = merged_axes(plan);
  job.axes = describe_axes(merged, most, recorder);
  Buffers buffers{.result = result};
  std::ranges::copy(operands, buffers.operands);
  if (try_launch_outer(job, merged, buffers, recorder) ||
      try_launch_planes(job, merged, buffers, recorder))
    return;

  Kernel kernel = kernel_for(job.signature);
  job.result_aligned = is_aligned(result, plan.type, kernel.lanes);

  const std::span<Access> accesses(job.operands, operands.size());
  for (int k = 0; k < std::ssize(operands); ++k)
    accesses[k] =
        describe_access(merged, k, is_aligned(operands[k], plan.operands[k].type, kernel.lanes));
  const int64_t vectors = ceil_div(most, kernel.lanes);
  const int64_t team = choose_team(job.axes, accesses, kernel.lanes, vectors);
  Regime regime = Regime::kDense;
  for (Access& access : accesses)
    regime = std::max(regime, settle(access, job.axes, team * kernel.lanes));

  const Kernel aligned = aligned_kernel(job.signature);
  const bool by_aligned =
      aligned.function != nullptr && is_all_aligned(job, accesses, kernel.lanes);
  if (by_aligned) kernel = aligned;

  const int64_t longest = regime == Regime::kDense ? kernel.batch : kLongestRun;
  const int64_t run =
      round_up(std::max(run_length(vectors, longest, recorder), ceil_div(vectors, kMaxThreads)),
               by_aligned ? kernel.batch : 1);
  job.team = Divisor<uint32_t>(team);
  job.vectors_per_thread = static_cast<int32_t>(run);

  int64_t blocks = ceil_div(ceil_div(vectors, team * run) * team, kThreads);
  if (job.axes.count < 0)
    blocks = std::min(blocks, recorder.device().multiprocessors * kBlocksPerMultiprocessor);
  recorder.launch(kNames[static_cast<int>(regime)], kernel.function, {blocks, kThreads}, job,
                  recorder.run(), buffers.operands[0], buffers.operands[1], buffers.operands[2],
                  result);
}

}  // namespace winnow
