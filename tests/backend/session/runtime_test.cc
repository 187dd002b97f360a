// Sessions that share a runtime, and outputs in the caller's host memory.
#include <filesystem>
#include <thread>

#include "tests/gpusim/counters.h"
#include "tests/support/models.h"

namespace winnow::test {
namespace {

constexpr const char* kNegate = "g (float[n] x) => (float[n] y) { y = Neg(x) }";
constexpr const char* kProduct = "g (float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }";
constexpr int kSessions = 100;

int64_t thread_count() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
}

Tensor ones(int64_t count) { return Tensor::of<float>({count}, std::vector<float>(count, 1)); }

TEST(SharedRuntime, AHundredSessionsStartTheThreadsOfOne) {
  const SessionOptions options{.device = "cpu", .threads = 9, .runtime = Runtime({.threads = 3})};
  const Tensor x = ones(1 << 19);
  const int64_t before = thread_count();
  std::vector<Session> sessions;
  for (int i = 0; i < kSessions; ++i) {
    const Session& session = sessions.emplace_back(open_graph(kNegate, options));
    ASSERT_EQ(session.run({{"x", x}})[0].tensor().values<float>().back(), -1);
    ASSERT_EQ(thread_count(), before + 2);
  }
  EXPECT_LE(options.runtime->memory().host_cached_bytes, 2 * x.bytes());
  options.runtime->trim();
  EXPECT_EQ(sessions[0].memory().host_cached_bytes, 0);
}

TEST(SharedRuntime, AHundredSessionsHaveThePoolAndLibraryHandlesOfOne) {
  WINNOW_REQUIRE_GPU();
  const SessionOptions options{.device = "cuda", .runtime = Runtime()};
  std::vector<Session> sessions;
  // How many of CUDA's handles one more session takes, once it has run.
  const auto add = [&](const char* graph, const Tensor& x, const Tensor& y) {
    const uint64_t before = gpusim::read_counters().live_handles;
    const Session& session = sessions.emplace_back(open_graph(graph, options));
    EXPECT_TRUE(same(session.run({{"x", x}})[0].tensor(), y));
    return gpusim::read_counters().live_handles - before;
  };
  const auto add_product = [&] {
    return add(kProduct, floats({2, 2}, {1, 2, 3, 4}), floats({2, 2}, {7, 10, 15, 22}));
  };
  add_product();
  const int64_t reserved = options.runtime->memory().device.reserved_bytes;
  const uint64_t of_a_queue = add(kNegate, ones(1), floats({1}, {-1}));
  while (std::ssize(sessions) < kSessions) ASSERT_EQ(add_product(), of_a_queue);

  const PoolStats pool = options.runtime->memory().device;
  EXPECT_EQ(pool.reserved_bytes, reserved);
  for (const Session& session : sessions)
    ASSERT_EQ(session.memory().device.used_bytes, pool.used_bytes);
  sessions.clear();
  options.runtime->trim();
  EXPECT_EQ(options.runtime->memory().device.reserved_bytes, 0);
}

TEST(SharedRuntime, ASecondNetworkMakesNoHandleOfCudnn) {
  WINNOW_REQUIRE_GPU();
  const SessionOptions options{.device = "cuda", .runtime = Runtime()};
  std::vector<Session> sessions;
  const auto handles_taken_by = [&](const std::string& node) {
    const uint64_t before = gpusim::read_counters().live_handles;
    const std::string graph = "g (float[1, 1, 1] x) => (float[1, 1, 1] y) { y = " + node + " }";
    sessions.emplace_back(open_graph(graph, options)).run({{"x", floats({1, 1, 1}, {3})}});
    return gpusim::read_counters().live_handles - before;
  };
  handles_taken_by("Conv(x, x)");
  EXPECT_EQ(handles_taken_by("Conv(x, x)"), handles_taken_by("Mul(x, x)"));
}

TEST(SharedRuntime, ItsLimitStandsForTheSessionsAndItOutlivesItsHandle) {
  const Session session = open_graph(
      kNegate,
      {.device = "cpu", .limits = {.host_bytes = 64}, .runtime = Runtime({.host_bytes = 4096})});
  EXPECT_EQ(session.run({{"x", ones(512)}})[0].tensor().size(), 512);
  EXPECT_TRUE(throws<LimitExceeded>([&] { session.run({{"x", ones(2048)}}); }, "limit of 4096"));
  EXPECT_TRUE(throws<InvalidArgument>([] { Runtime({.threads = -1}); }, "negative"));
}

TEST(SharedRuntime, ThreadsLoadAndRunOnItAtOnce) {
  for (const std::string& device : devices()) {
    const SessionOptions options{.device = device, .runtime = Runtime()};
    const auto work = [&](float scale) {
      const Session session = open_graph(kProduct, options);
      for (int run = 0; run < 10; ++run)
        EXPECT_TRUE(same(session.run({{"x", floats({2, 2}, {scale, 0, 0, 1})}})[0].tensor(),
                         floats({2, 2}, {scale * scale, 0, 0, 1})));
    };
    const std::jthread first(work, 2), second(work, 3), third(work, 4);
  }
}

constexpr const char* kSeveral = R"(
    g (float[n] x) => (float[n] y, float[n] z, float[n] same, float[1, n] view)
    <int64[1] axes = {0}> { y = Neg(x) z = Add(y, y) same = Identity(x) view = Unsqueeze(y, axes) })";

TEST(GivenOutputs, GetTheResultsWhateverMakesThemAndHoweverTheyAreAligned) {
  for (const std::string& device : devices()) {
    const Session session = open_graph(kSeveral, {.device = device, .fusion = false});
    for (const int offset : {0, 1}) {
      alignas(64) std::array<float, 64> memory{};
      const auto at = [&](int first, Extents extents) {
        return Tensor(DType::kFloat32, std::move(extents), &memory[first + offset]);
      };
      const std::array given{at(0, {2}), Tensor(), at(16, {2}), at(32, {1, 2})};
      const std::vector<Value> outputs =
          session.run({{"x", floats({2}, {1, 2})}}, {.outputs = given});
      EXPECT_TRUE(same(given[0], floats({2}, {-1, -2})));
      EXPECT_TRUE(same(outputs[1].tensor(), floats({2}, {-2, -4})));
      EXPECT_TRUE(same(given[2], floats({2}, {1, 2})));
      EXPECT_TRUE(same(given[3], floats({1, 2}, {-1, -2})));
      for (const int i : {0, 2, 3}) EXPECT_EQ(outputs[i].tensor().data(), given[i].data());
    }
  }
}

TEST(GivenOutputs, TakeNoMemoryOfTheSessions) {
  const Session session = open_graph(kNegate, {.device = "cpu", .limits = {.host_bytes = 1024}});
  alignas(64) std::array<float, 1024> memory{};
  const Tensor y(DType::kFloat32, {1024}, memory.data());
  session.run({{"x", ones(1024)}}, {.outputs = {&y, 1}});
  EXPECT_EQ(memory.back(), -1);
}

TEST(GivenOutputs, AreChecked) {
  const Session session = open_graph(kSeveral, {.device = "cpu"});
  const Tensor x = ones(2), y = ones(2);
  const auto refused = [&](const std::vector<Tensor>& given, const std::string& why) {
    return throws<InvalidArgument>([&] { session.run({{"x", x}}, {.outputs = given}); }, why);
  };
  EXPECT_TRUE(refused({y}, "has 4 outputs"));
  EXPECT_TRUE(refused({x, {}, {}, {}}, "overlaps an input"));
  EXPECT_TRUE(refused({y, y, {}, {}}, "'y' and 'z' overlap"));
  EXPECT_TRUE(refused({ones(1), {}, {}, {}}, "'y' is float[2], but the tensor for it is float[1]"));
}

}  // namespace
}  // namespace winnow::test
