// Each entry of the tuning table gives right results at both ends of its range, and is refused
// beyond them.
#include "cuda_kernels/tuning.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/support/harness.h"
#include "winnow/session.h"

namespace winnow::test {
namespace {

using enum DType;

// An op that reads the entries whose names start with one of `prefixes`.
struct Probe {
  std::vector<std::string> prefixes;
  Op op;
  std::vector<Tensor> inputs;
};

// Small whole numbers, so that every sum is exact.
Tensor values(Extents extents) { return random_whole(kFloat32, std::move(extents), -3, 3); }

Tensor indices(Extents extents, int64_t length) {
  return random_whole(kInt64, std::move(extents), 0, length - 1);
}

std::vector<Probe> probes() {
  const Op top_k{.name = "TopK", .outputs = 2, .constants = {1}};
  const Op slice{.name = "Slice", .constants = {1, 2, 3}};
  const Op nms{.name = "NonMaxSuppression", .attributes = "center_point_box = 1"};
  const std::vector<Tensor> updates = {values({90, 6}), indices({200, 1}, 90), values({200, 6})};
  const std::vector<Tensor> boxes = {random_real(kFloat32, {1, 150, 4}, 1, 9), values({1, 2, 150}),
                                     list({140}), floats({1}, {0.5})};
  // Without these, small inputs would not get as far as most entries.
  const std::map<std::string, int64_t> large = {
      {"scatter_max_owned_updates", 0}, {"scatter_max_owned_ordered_updates", 0},
      {"gather_min_staged_picks", 16},  {"gather_min_staged_blocks", 2},
      {"topk_max_block_k", 0},          {"topk_max_unselected_length", 0},
      {"select_run_length", 32},        {"nms_min_chained_boxes", 0},
      {"nms_min_pruned_boxes", 0}};
  const auto as_large = [&](Op op) {
    op.tuning = large;
    return op;
  };
  const Op gather{"Gather", "axis = 1"}, add{"ScatterND", R"(reduction = "add")"};
  return {
      {{"max_32", "index_", "gather_"}, {"Gather"}, {values({9, 200}), indices({20}, 9)}},
      {{"index_", "gather_"}, as_large(gather), {values({5, 40}), indices({90}, 40)}},
      {{"index_", "scatter_"}, {"ScatterND"}, updates},
      {{"index_", "scatter_"}, as_large({"ScatterND"}), updates},
      {{"scatter_"}, as_large(add), {values({90}), updates[1], values({200})}},
      {{"layout_", "slice_"}, slice, {values({70, 75}), list({1}), list({74}), list({1})}},
      {{"layout_", "transpose_"}, {"Transpose"}, {values({70, 3})}},
      {{"topk_"}, top_k, {values({3, 200}), list({20})}},
      {{"topk_min"}, {"TopK", "axis = 0", 2}, {values({300, 2}), list({3})}},
      {{"topk_b", "topk_max_un", "select_"}, as_large(top_k), {values({1, 300}), list({40})}},
      {{"nms_"}, nms, boxes},
      {{"nms_", "select_"}, as_large(nms), boxes},
      {{"max_32", "elementwise_"}, {"Less"}, {values({40, 100}), values({100})}},
      {{"nonzero_"}, {"NonZero"}, {values({30, 50})}},
      {{"reduce_"}, {"ReduceSum"}, {values({3000})}},
      {{"cumsum_"}, {"CumSum"}, {values({2, 9000}), scalar(1)}},
      {{"cumsum_"}, {"CumSum"}, {values({300, 32}), scalar(0)}},
      {{"quantized_"},
       {"MatMulInteger"},
       {random_bits(kUint8, {5, 7}), random_bits(kInt8, {7, 3})}},
      {{"quantized_"}, {"DynamicQuantizeLinear", "", 3}, {values({3000})}},
      {{"matmul_"}, {"MatMul"}, {values({5, 7}), values({7, 3})}},
  };
}

// For the entries of the executor and of fusion.
constexpr const char* kGraph = R"(
  <ir_version: 10, opset_import: ["" : 21]>
  g (float[6, 8] x, float[8, 40] w) => (float[n, 3] picked, int64[6, 3] places)
  <int64[1] k = {3}, int64[1] one = {1}, float zero = {0}> {
    scores = MatMul(x, w)
    best, places = TopK(scores, k)
    sums = ReduceSum<keepdims = 0>(x, one)
    positive = Greater(sums, zero)
    picked = Compress<axis = 0>(best, positive)
  })";

TEST(Tuning, EachEntryGivesRightResultsAtBothEndsOfItsRange) {
  WINNOW_REQUIRE_GPU();
  const std::vector<Probe> all = probes();
  for (const TuningEntry& entry : tuning_table()) {
    const std::string name(entry.name);
    const auto is_prefix = [&](const std::string& prefix) { return name.starts_with(prefix); };
    for (const int64_t value : {entry.least, entry.most}) {
      bool is_probed = false;
      for (Probe probe : all) {
        if (std::none_of(probe.prefixes.begin(), probe.prefixes.end(), is_prefix)) continue;
        is_probed = true;
        probe.op.tuning[name] = value;
        EXPECT_TRUE(devices_agree(probe.op, probe.inputs))
            << probe.op.name << " with " << name << " = " << value;
      }
      if (is_probed && !is_prefix("matmul_")) continue;
      Text graph{kGraph, {{"max_host_bytes", -1}}};
      graph.tuning[name] = value;
      EXPECT_TRUE(devices_agree(graph, {values({6, 8}), values({8, 40})})) << name << " " << value;
    }
  }
}

TEST(Tuning, AValueOutOfRangeIsRefusedWithItsNameAndTheLimit) {
  const auto expect_refusal = [](const TuningEntry& entry, int64_t value, const std::string& rule) {
    const Text graph{kGraph, {{std::string(entry.name), value}}};
    EXPECT_THAT([&] { launches_of(graph, {values({6, 8}), values({8, 40})}); },
                testing::ThrowsMessage<InvalidArgument>(testing::HasSubstr(
                    fmt::format("'{}' must be {}, not {}", entry.name, rule, value))));
  };
  for (const TuningEntry& entry : tuning_table()) {
    expect_refusal(entry, entry.least - 1, fmt::format("at least {}", entry.least));
    if (entry.most < std::numeric_limits<int64_t>::max())
      expect_refusal(entry, entry.most + 1, fmt::format("at most {}", entry.most));
  }
}

}  // namespace
}  // namespace winnow::test
