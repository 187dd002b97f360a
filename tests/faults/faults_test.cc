// Fails each CUDA call, each device allocation and each host allocation in turn. Every time there
// must be a typed error or the right answer, a session that still works, and nothing left behind.
// This is a program of its own because it replaces operator new.
#include <cuda_runtime_api.h>
#include <execinfo.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <new>

#include "tests/gpusim/counters.h"
#include "winnow/compare.h"
#include "winnow/session.h"

namespace {

std::atomic<std::int64_t> live_host_blocks = 0;
std::atomic<std::int64_t> news_until_failure = 0;

// protobuf is not exception-safe: a message that it leaves half-built may crash its destructor.
bool inside_protobuf() {
  std::array<void*, 16> frames{};
  const int depth = backtrace(frames.data(), frames.size());
  return std::any_of(frames.begin(), frames.begin() + depth, [](const void* frame) {
    Dl_info place{};
    return dladdr(frame, &place) != 0 && (std::strstr(place.dli_fname, "libprotobuf") != nullptr ||
                                          std::strstr(place.dli_fname, "libonnx") != nullptr);
  });
}

}  // namespace

void* operator new(std::size_t bytes) {
  if (news_until_failure > 0 && --news_until_failure == 0 && !inside_protobuf())
    throw std::bad_alloc();
  void* memory = std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  ++live_host_blocks;
  return memory;
}

void operator delete(void* memory) noexcept {
  live_host_blocks -= memory != nullptr;
  std::free(memory);
}

void operator delete(void* memory, std::size_t) noexcept { operator delete(memory); }

namespace winnow {
namespace {

// A weight, a sort and a size that stays on the device.
constexpr const char* kTail = R"(<ir_version: 10, opset_import: ["": 18]>
  tail (float[n] x) => (float[3] best, int64[1, ?] where)
  <float[4] table = {5, 6, 7, 8}, int64[1] k = {3}, int64[1] four = {4}> {
    values, indices = TopK(x, k)
    wrapped = Mod(indices, four)
    best = Gather(table, wrapped)
    where = NonZero(x)
  })";

// The run has to wait in the middle, for a value that the host needs.
constexpr const char* kReadBack = R"(<ir_version: 10, opset_import: ["": 18]>
  read_back (float[n] x) => (float[?] y) {
    k = ArgMax(x)
    y, indices = TopK(x, k)
  })";

constexpr const char* kLoop = R"(<ir_version: 10, opset_import: ["": 18]>
  looped (float[n] x) => (float[n] y) <int64 trips = {2}, bool go = {1}> {
    y = Loop(trips, go, x) <body = step (int64 i, bool again, float[n] a) => (bool more, float[n] b) {
      more = Identity(again)
      b = Add(a, x)
    }>
  })";

constexpr const char* kProduct = R"(<ir_version: 10, opset_import: ["": 18]>
  product (float[n] x) => (float y) { y = MatMul(x, x) })";

constexpr const char* kConvolution = R"(<ir_version: 10, opset_import: ["": 18]>
  convolution (float[n] x) => (float[1, 1, n] y) <int64[2] axes = {0, 1}, float[1, 1, 1] w = {2}> {
    row = Unsqueeze(x, axes)
    y = Conv(row, w)
  })";

constexpr const char* kChain = R"(<ir_version: 10, opset_import: ["": 18]>
  chain (float[n] x) => (float[n] y) {
    square = Mul(x, x)
    y = Sub(square, x)
  })";

struct Injector {
  void (*arm)(std::uint64_t nth);  // 0 disarms.
  bool (*pending)();
  bool out_of_memory;
  bool loses_context = false;
};

constexpr Injector kCalls{gpusim::fail_call, gpusim::failure_pending, false};
constexpr Injector kContext{
    [](std::uint64_t nth) { gpusim::detail::call("gpusimLoseContext", nth); },
    gpusim::failure_pending, false, true};
constexpr Injector kDeviceMemory{gpusim::fail_allocation, gpusim::failure_pending, true};
constexpr Injector kHostMemory{[](std::uint64_t nth) { news_until_failure = nth; },
                               [] { return news_until_failure > 0; }, true};

auto levels() {
  const gpusim::Counters now = gpusim::read_counters();
  return std::array<std::uint64_t, 4>{now.live_device_bytes, now.live_pinned_bytes,
                                      now.live_handles,
                                      static_cast<std::uint64_t>(live_host_blocks)};
}

// Inputs and their answers, all made before any failure is armed.
struct Request {
  Request(const char* model, std::int64_t length) {
    std::vector<float> values(length);
    for (std::int64_t i = 0; i < length; ++i) values[i] = static_cast<float>(i * 3 % 7);
    inputs = {{"x", Tensor::of({length}, values)}};
    feeds = {{"x", inputs[0].value}};
    expected = Session::from_bytes(model, {.device = "cpu", .threads = 1}).run(inputs);
  }

  template <typename Output>
  void check(const std::vector<Output>& outputs) const {
    const std::int64_t armed = news_until_failure.exchange(0);
    EXPECT_EQ(outputs.size(), expected.size());
    for (std::size_t i = 0; i < outputs.size(); ++i)
      EXPECT_EQ(mismatch(outputs[i], expected[i]), std::nullopt);
    news_until_failure = armed;
  }

  std::vector<NamedValue> inputs;
  std::vector<Feed> feeds;
  std::vector<Value> expected;
};

class Faults : public testing::Test {
 protected:
  ~Faults() override {
    if (enqueue_.stream != nullptr) cudaStreamDestroy(enqueue_.stream);
  }

  void use(const char* model, const char* device, bool fusion = false) {
    model_ = model;
    options_ = {.device = device, .threads = 1, .fusion = fusion};
    options_.tuning["max_host_bytes"] = -1;
    small_.emplace(model, 5);
    large_.emplace(model, 300);
    if (gpusim::active() && enqueue_.stream == nullptr)
      cudaStreamCreateWithFlags(&enqueue_.stream, cudaStreamNonBlocking);
  }

  void load() { session_ = Session::from_bytes(model_, options_); }

  // Enough to plan, to replay, and then to capture and launch a graph.
  void run_until_warm() const {
    for (int i = 0; i < 3; ++i) small_->check(session_->run(small_->inputs));
  }

  void enqueue_until_warm() const {
    for (int i = 0; i < 3; ++i)
      small_->check(session_->enqueue(small_->feeds, enqueue_).download());
  }

  void live_a_whole_life() {
    load();
    run_until_warm();
    large_->check(session_->run(large_->inputs));
    enqueue_until_warm();
    session_->enqueue(small_->feeds, enqueue_);  // Never waited for, so its context is still busy.
    enqueue_until_warm();
    session_->memory();
    session_->trim();
  }

  // Fails each opportunity in `action` in turn. `before` is never failed.
  void fail_each(const Injector& injector, const std::function<void()>& before,
                 const std::function<void()>& action) {
    before();  // Once without a failure, for what the libraries set up on first use.
    action();
    session_.reset();
    const auto baseline = levels();
    int errors = 0;
    for (std::uint64_t nth = 1; !HasFailure(); ++nth) {
      before();
      injector.arm(nth);
      errors += fails(injector, action, nth);
      const bool past_the_last = injector.pending();
      if (injector.loses_context && !past_the_last && session_) {
        EXPECT_THROW(run_until_warm(), DeviceError) << "at " << nth;
        session_.reset();
      }
      injector.arm(0);
      if (session_) run_until_warm();
      session_.reset();
      const auto left = levels();
      EXPECT_EQ(left, baseline) << "device bytes, pinned bytes, handles, host blocks; at " << nth;
      EXPECT_EQ(cudaGetLastError(), cudaSuccess) << "at " << nth;
      if (past_the_last) break;
    }
    EXPECT_GT(errors, 0);
  }

  static bool fails(const Injector& injector, const std::function<void()>& action,
                    std::uint64_t nth) {
    try {
      action();
      return false;
    } catch (const ResourceExhausted& error) {
      EXPECT_TRUE(injector.out_of_memory) << error.what() << " at " << nth;
    } catch (const DeviceError& error) {
      EXPECT_FALSE(injector.out_of_memory) << error.what() << " at " << nth;
    } catch (const std::exception& error) {
      ADD_FAILURE() << "an error of the wrong type: " << error.what() << " at " << nth;
    }
    return true;
  }

  void fail_each_on_the_gpu(const char* model) {
    use(model, "cuda");
    for (const Injector& injector : {kCalls, kDeviceMemory})
      fail_each(injector, [] {}, [this] { live_a_whole_life(); });
  }

  void SetUp() override {
    if (!gpusim::active()) GTEST_SKIP() << "not under gpusim";
  }

  const char* model_ = nullptr;
  SessionOptions options_;
  EnqueueOptions enqueue_;
  std::optional<Request> small_, large_;
  std::optional<Session> session_;
};

TEST_F(Faults, OnTheGpuInATail) { fail_each_on_the_gpu(kTail); }
TEST_F(Faults, OnTheGpuAroundAReadBack) { fail_each_on_the_gpu(kReadBack); }
TEST_F(Faults, OnTheGpuInALoop) { fail_each_on_the_gpu(kLoop); }
TEST_F(Faults, InCublas) { fail_each_on_the_gpu(kProduct); }
TEST_F(Faults, InCudnn) { fail_each_on_the_gpu(kConvolution); }

TEST_F(Faults, ThatLoseTheContext) {
  use(kReadBack, "cuda");
  fail_each(kContext, [] {}, [this] { live_a_whole_life(); });
}

TEST_F(Faults, WhileLoadingAFusedKernel) {
  use(kChain, "cuda", /*fusion=*/true);
  fail_each(kCalls, [this] { load(); }, [this] { small_->check(session_->run(small_->inputs)); });
}

TEST_F(Faults, OfHostMemoryInCpuRuns) {
  use(kTail, "cpu");
  fail_each(kHostMemory, [this] { load(); }, [this] { run_until_warm(); });
}

TEST_F(Faults, OfHostMemoryInALoop) {
  use(kLoop, "cpu");
  fail_each(kHostMemory, [this] { load(); }, [this] { run_until_warm(); });
}

TEST_F(Faults, OfHostMemoryWhileGivingBackLargeTensors) {
  use(kChain, "cpu");
  large_.emplace(kChain, 10'000);
  fail_each(
      kHostMemory, [this] { load(); }, [this] { large_->check(session_->run(large_->inputs)); });
}

TEST_F(Faults, OfHostMemoryInGpuRuns) {
  use(kTail, "cuda");
  fail_each(kHostMemory, [this] { load(); }, [this] { run_until_warm(); });
}

TEST_F(Faults, OfHostMemoryInEnqueuedRuns) {
  use(kReadBack, "cuda");
  fail_each(kHostMemory, [this] { load(); }, [this] { enqueue_until_warm(); });
}

TEST_F(Faults, OfHostMemoryWhileLoading) {
  use(kTail, "cuda");
  fail_each(kHostMemory, [] {}, [this] { load(); });
}

}  // namespace
}  // namespace winnow
