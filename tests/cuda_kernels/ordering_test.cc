// Each kernel whose blocks pass data to one another needs its releases and its acquires. gpusim
// drops one kind, and must then report a race.
#include "tests/cuda_kernels/needs_ordering.h"
#include "tests/support/harness.h"

namespace winnow::test {
namespace {

Tensor values(Extents extents) {
  return random_whole(DType::kFloat32, std::move(extents), -99, 99);
}

void expect_needs_ordering(const std::string& kernel, const Op& op,
                           const std::vector<Tensor>& inputs) {
  if (!gpusim::active()) GTEST_SKIP() << "only gpusim sees races";
  test::expect_needs_ordering(kernel, [&] { run(Target::kCuda, op, inputs); });
  EXPECT_TRUE(devices_agree(op, inputs));
}

TEST(Ordering, ReduceMergesItsSegments) {
  expect_needs_ordering("reduce_lines", {"ReduceSum"}, {values({20000})});
}

TEST(Ordering, NonZeroScansItsTiles) {
  expect_needs_ordering("nonzero_mark",
                        {.name = "NonZero", .tuning = {{"nonzero_one_block_elements", 0}}},
                        {values({9000})});
}

TEST(Ordering, CumSumClearsItsLookBack) {
  expect_needs_ordering("cumsum_tiles", {"CumSum"}, {values({17000}), scalar(0)});
}

TEST(Ordering, RadixSortClearsItsHistograms) {
  expect_needs_ordering("sort_by_digit", {"Unique"}, {random_bits(DType::kUint8, {4000})});
}

TEST(Ordering, TopKMergesItsSegments) {
  expect_needs_ordering("topk_", {"TopK", "", 2}, {values({20000}), list({5})});
}

TEST(Ordering, TopKNarrowsItsRangeFromPassToPass) {
  const Op op{.name = "TopK",
              .outputs = 2,
              .tuning = {{"topk_max_block_k", 0}, {"topk_max_unselected_length", 0}}};
  expect_needs_ordering("topk_radix_select", op, {values({5000}), list({100})});
}

TEST(Ordering, MergeSortMergesWhatOtherBlocksSorted) {
  const Op op{.name = "TopK",
              .outputs = 2,
              .tuning = {{"topk_max_block_k", 0}, {"select_run_length", 200}}};
  expect_needs_ordering("topk_sort", op, {values({300}), list({100})});
}

TEST(Ordering, NmsPrunesFromPhaseToPhase) {
  const Op op{.name = "NonMaxSuppression",
              .tuning = {{"nms_min_chained_boxes", 0}, {"nms_min_pruned_boxes", 0}}};
  expect_needs_ordering("nms_prune", op, {values({1, 200, 4}), values({1, 1, 200}), list({200})});
}

TEST(Ordering, NmsClearsWhereItsListsEnd) {
  expect_needs_ordering("nms_", {"NonMaxSuppression"},
                        {values({1, 20, 4}), values({1, 3, 20}), list({5})});
}

}  // namespace
}  // namespace winnow::test
