// What Loop and Scan give at their edges: an early break, no trips, and very many.
#include <numeric>

#include "tests/support/models.h"

namespace winnow::test {
namespace {

std::vector<Tensor> outputs_on(const std::string& device, const std::string& graph,
                               const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs;
  for (const Value& value : open_graph(graph, {.device = device}).run(in_order(inputs)))
    outputs.push_back(value.tensor());
  return outputs;
}

TEST(Loop, ObeysItsBodysConditionWithNoConditionInput) {
  for (const std::string& device : devices())
    EXPECT_TRUE(same(outputs_on(device, R"(
      g (int64 trips, int64 x) => (int64 last, int64[?] all) <int64 limit = {20}> {
        last, all = Loop(trips, , x) <body = b (int64 i, bool c, int64 v) => (bool more, int64 next, int64 seen) {
          next = Add(v, v)
          seen = Identity(next)
          more = Less(next, limit)
        }>
      })",
                                {scalar(50), scalar(3)})[1],
                     list({6, 12, 24})));
}

constexpr const char* kRowsTwice = R"(
  g (float[r, c] x, int64 trips) => (float[?, ?] rows, float[?, ?, ?] columns) <int64[1] one = {1}> {
    width = Shape<start = 1>(x)
    tall = Concat<axis = 0>(width, one)
    rows, columns = Loop(trips, "") <body = b (int64 i, bool c) => (bool more, twice, column) {
      more = Identity(c)
      row = Gather(x, i)
      twice = Concat<axis = 0>(row, row)
      column = Reshape(row, tall)
    }>
  })";

TEST(Loop, WithNoTripsGivesTheShapesThatATripWould) {
  for (const std::string& device : devices()) {
    const Session session = open_graph(kRowsTwice, {.device = device});
    // With no rows, the body itself would fail.
    for (const Extents& x : {Extents{4, 3}, {0, 3}, {4, 5}, {0, 5}}) {
      const auto outputs = session.run(in_order({random_bits(DType::kFloat32, x), scalar(0)}));
      EXPECT_EQ(outputs[0].tensor().extents(), (Extents{0, 2 * x[1]})) << device;
      EXPECT_EQ(outputs[1].tensor().extents(), (Extents{0, x[1], 1})) << device;
    }
  }
}

TEST(Loop, WithNoTripsSurvivesABodyThatWouldNeverEnd) {
  for (const std::string& device : devices())
    EXPECT_EQ(outputs_on(device, R"(
      g (int64 trips) => (int64[?, 2] y) <bool yes = {1}, int64[2] pair = {1, 2}> {
        y = Loop(trips, "") <body = b (int64 i, bool c) => (bool more, int64[2] never) {
          more = Identity(c)
          never = Loop("", yes, pair) <body = inner (int64 j, bool d, int64[2] v) => (bool on, int64[2] w) {
            on = Identity(d)
            w = Neg(v)
          }>
        }>
      })",
                         {scalar(0)})[0]
                  .extents(),
              (Extents{0, 2}));
}

constexpr const char* kCounting = R"(
  g (int64 trips) => (int64[?] y) {
    y = Loop(trips, "") <body = b (int64 i, bool c) => (bool more, int64 seen) {
      more = Identity(c)
      seen = Identity(i)
    }>
  })";

TEST(Loop, StacksThousandsOfTripsInOrder) {
  std::vector<int64_t> counted(2500);
  std::iota(counted.begin(), counted.end(), 0);
  for (const std::string& device : devices())
    EXPECT_TRUE(same(outputs_on(device, kCounting, {scalar(2500)})[0], list(counted))) << device;
}

TEST(Loop, TheHostLimitBoundsWhatItCollects) {
  for (const std::string& device : devices()) {
    const Session session =
        open_graph(kCounting, {.device = device, .limits = {.host_bytes = 200'000}});
    EXPECT_THROW(session.run(in_order({scalar(int64_t{1} << 40)})), LimitExceeded) << device;
    EXPECT_EQ(session.run(in_order({scalar(3000)}))[0].tensor().size(), 3000) << device;
  }
}

constexpr const char* kBackwardSums = R"(
  g (int64[2] start, int64[2, n] x) => (int64[2] total, int64[2, n] sums) {
    negated = Neg(x)
    total, sums = Scan(start, negated) <num_scan_inputs = 1, scan_input_axes = [1],
        scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
        body = b (before, column) => (after, seen) {
      after = Sub(before, column)
      seen = Identity(after)
    }>
  })";

TEST(Scan, RunsBackwardsAlongAnInnerAxisAtAnyLength) {
  for (const int64_t n : {0, 3, 1100}) {
    const Tensor x = random_whole(DType::kInt64, {2, n}, -9, 9);
    Tensor expected = x.clone();
    for (const int64_t row : {0, 1}) {
      const auto line = expected.mutable_values<int64_t>().subspan(row * n, n);
      std::partial_sum(line.rbegin(), line.rend(), line.rbegin());
    }
    for (const std::string& device : devices()) {
      const Session session = open_graph(kBackwardSums, {.device = device, .fusion = n < 100});
      EXPECT_TRUE(same(session.run(in_order({list({0, 0}), x}))[1].tensor(), expected))
          << device << n;
    }
  }
}

TEST(Scan, SlicesOnTheDeviceWithNoWait) {
  EXPECT_EQ(
      launches_of(Text{model_of(kBackwardSums)}, {list({0, 0}), ints({2, 2}, {1, 2, 3, 4})}).waits,
      1);
}

}  // namespace
}  // namespace winnow::test
