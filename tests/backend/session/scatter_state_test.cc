// Scatters whose output is bound to the caller's input buffer, as for a KV cache.
#include <fmt/format.h>

#include "tests/gpusim/counters.h"
#include "tests/support/harness.h"
#include "tests/support/op_model.h"
#include "winnow/session.h"

namespace winnow::test {
namespace {

using enum DType;
using Tuning = std::map<std::string, int64_t>;

// A tensor in device memory, which an op's first input and its output both use.
class State {
 public:
  explicit State(const Tensor& initial) {
    const OpModel model = make_op_model({"Identity"}, {initial});
    copier_.emplace(Session::from_bytes(model.text, {.device = "cuda"}));
    memory_ = copier_->enqueue({{"", initial}}).wait().front();
  }

  Tensor read() const { return copier_->enqueue({{"", memory_}}).download().front(); }

  // `inputs` are those after the first.
  void update(const Session& session, const std::vector<Tensor>& inputs) const {
    std::vector<Feed> feeds = {{"", memory_}};
    for (const Tensor& input : inputs) feeds.push_back({"", input});
    const int64_t bytes = element_count(memory_.extents) * dtype_size(memory_.type);
    session.enqueue(feeds, {.outputs = {{session.outputs()[0].name, memory_.data, bytes}}}).wait();
  }

 private:
  std::optional<Session> copier_;
  CudaTensor memory_;
};

Session open(const std::string& model, const Tuning& tuning) {
  return Session::from_bytes(model, {.device = "cuda", .fusion = false, .tuning = tuning});
}

Tensor with_last(const Tensor& indices, int64_t value) {
  Tensor changed = indices.clone();
  changed.mutable_values<int64_t>().back() = value;
  return changed;
}

// A run whose last index is bad must change nothing, and the next must work as usual.
void expect_all_or_nothing(const Op& op, const std::vector<Tensor>& inputs, int indices,
                           uint64_t launches) {
  SCOPED_TRACE(fmt::format("{} {} with {} overrides", op.name, op.attributes, op.tuning.size()));
  const Session session = open(make_op_model(op, inputs).text, op.tuning);
  const State state(inputs[0]);
  std::vector<Tensor> rest(inputs.begin() + 1, inputs.end());
  rest[indices - 1] = with_last(inputs[indices], 1 << 20);
  EXPECT_THROW(state.update(session, rest), InvalidArgument);
  EXPECT_TRUE(same(state.read(), inputs[0]));

  rest[indices - 1] = inputs[indices];
  gpusim::reset_counters();
  state.update(session, rest);
  if (gpusim::active()) {
    EXPECT_EQ(gpusim::read_counters().launches, launches);
  }
  EXPECT_TRUE(same(state.read(), run(Target::kReference, op, inputs)[0]));
}

TEST(ScatterState, ABadIndexChangesNothingInAnyRegime) {
  WINNOW_REQUIRE_GPU();
  const Tuning many = {{"scatter_max_owned_updates", 0}, {"scatter_max_owned_ordered_updates", 0}};
  const auto expect = [](const char* reduction, const Tuning& tuning, int64_t rows,
                         uint64_t launches) {
    expect_all_or_nothing(
        {.name = "ScatterND",
         .attributes = fmt::format("reduction = \"{}\"", reduction),
         .tuning = tuning},
        {random_real(kFloat32, {rows, 2}, -1, 1), random_whole(kInt64, {2100, 1}, 0, rows - 1),
         random_real(kFloat32, {2100, 2}, -1, 1, 2)},
        1, launches);
  };
  for (const char* reduction : {"none", "add", "max"}) expect(reduction, {}, 200, 1);
  expect("none", many, 200, 2);   // Tiles.
  expect("none", many, 9000, 2);  // Claims.
  expect("max", many, 200, 2);    // Atomics.
  expect("add", many, 200, 3);    // Sums.
  Tuning sorting = many;
  sorting["scatter_max_summed_bytes"] = 0;
  expect("add", sorting, 200, 3);  // Buckets.
  sorting["scatter_max_bucketed_updates"] = 0;
  expect("add", sorting, 200, 4);
  expect_all_or_nothing({.name = "ScatterElements", .attributes = "axis = 1", .tuning = many},
                        {random_bits(kInt16, {3, 50}), random_whole(kInt64, {3, 40}, -50, 49),
                         random_bits(kInt16, {3, 40}, 2)},
                        1, 2);
}

TEST(ScatterState, OneSamplesBadWriteIndexKeepsEverySamplesCache) {
  WINNOW_REQUIRE_GPU();
  expect_all_or_nothing({"TensorScatter"},
                        {random_bits(kFloat16, {3, 16, 9, 128}),
                         random_bits(kFloat16, {3, 16, 2, 128}, 2), list({0, 7, 3})},
                        2, 1);
}

TEST(ScatterState, AFailedGatherOfTheUpdateChangesNothing) {
  WINNOW_REQUIRE_GPU();
  const Tensor cache = random_bits(kFloat32, {1, 6, 4}), table = random_bits(kFloat32, {5, 4}, 2);
  for (const char* node : {"TensorScatter(cache, update, at)", "ScatterND(cache, rows, update)",
                           "ScatterND(cache, known, update)"}) {
    const Session session = open(fmt::format(R"(<ir_version: 11, opset_import: ["": 24]>
        step (float[1, 6, 4] cache, float[5, 4] table, int64[1, 2] tokens, int64[1, 2, 2] rows) => (y)
        <int64[1] at = {{2}}, int64[1, 2, 2] known = {{0, 2, 0, 3}}> {{
          update = Gather(table, tokens)
          y = {}
        }})",
                                             node),
                                 {});
    const State state(cache);
    const Tensor rows = ints({1, 2, 2}, {0, 2, 0, 3});
    EXPECT_THROW(state.update(session, {table, ints({1, 2}, {1, 5}), rows}), InvalidArgument);
    EXPECT_TRUE(same(state.read(), cache)) << node;
    state.update(session, {table, ints({1, 2}, {1, 2}), rows});
    EXPECT_TRUE(same(state.read().view({8}, 8), table.view({8}, 4))) << node;
  }
}

TEST(ScatterState, MovesOnlyTheUpdatedBytes) {
  if (!gpusim::active()) GTEST_SKIP() << "only gpusim counts bytes";
  const Tensor cache = random_bits(kFloat16, {2, 4, 64, 256});
  const Tensor update = random_bits(kFloat16, {2, 4, 1, 256}, 2);
  std::vector<int64_t> tuples;
  for (int64_t line = 0; line < 8; ++line) tuples.insert(tuples.end(), {line / 4, line % 4, 9});
  const std::pair<Op, std::vector<Tensor>> cases[] = {
      {{"ScatterND"}, {cache, ints({2, 4, 1, 3}, tuples), update}},
      {{"TensorScatter"}, {cache, update, list({9, 63})}}};
  for (const auto& [op, inputs] : cases) {
    const Session session = open(make_op_model(op, inputs).text, {});
    const State state(cache);
    gpusim::reset_counters();
    state.update(session, {inputs[1], inputs[2]});
    const gpusim::Counters counters = gpusim::read_counters();
    EXPECT_EQ(counters.global_write_bytes, update.bytes()) << op.name;
    // The counter takes an index once for each lane that reads it.
    EXPECT_LE(counters.global_read_bytes, 1.6 * update.bytes()) << op.name;
    EXPECT_EQ(counters.device_copies, 0) << op.name;
  }
}

}  // namespace
}  // namespace winnow::test
