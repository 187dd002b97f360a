// winnow_stress cpu|cuda RUNS: eight threads share a session, with mixed shapes and one query in
// ten bad. Each must get its own answer or error, and memory must stay flat.
#include <fmt/format.h>

#include <future>

#include "heap.h"
#include "tests/gpusim/counters.h"
#include "workload.h"

#if WINNOW_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace stress {
namespace {

using std::int64_t;
using winnow::Session;
using winnow::Tensor;

constexpr int kThreads = 8;
constexpr Size kSizes[] = {{300, 5}, {129, 1}, {64, 8}, {33, 3}, {7, 7}};

// Enough for the CPU's thread pool and its cached blocks.
constexpr Size kLargeSize = {200'000, 2};
constexpr int kRunsPerLargeSize = 499;

// Less than the smallest block that malloc gives, leaked in each of 2,000 runs.
constexpr int64_t kHeapSlackBytes = 32 << 10;

// Each thread's own, for the life of the process.
winnow::CudaStream stream_of([[maybe_unused]] int thread) {
  static winnow::CudaStream streams[kThreads];
#if WINNOW_HAS_CUDA
  if (streams[thread] == nullptr &&
      cudaStreamCreateWithFlags(&streams[thread], cudaStreamNonBlocking) != cudaSuccess)
    throw std::runtime_error("no stream could be made");
#endif
  return streams[thread];
}

winnow::PendingRun enqueue(const Session& session, const Query& query, int thread) {
  std::vector<winnow::Feed> feeds;
  for (const auto& [name, value] : query.inputs()) feeds.push_back({name, value});
  return session.enqueue(feeds, {.stream = stream_of(thread)});
}

std::vector<Tensor> run(const Session& session, const Query& query) {
  std::vector<Tensor> tensors;
  for (const winnow::Value& value : session.run(query.inputs())) tensors.push_back(value.tensor());
  return tensors;
}

void ask(const Session& session, Size size, int64_t serial, int thread) {
  const Query query(size, serial, serial % 10 == 9);
  const bool on_stream = session.uses_gpu() && serial % 3 == 0;
  query.check(
      [&] { return on_stream ? enqueue(session, query, thread).download() : run(session, query); });
}

void on_all_threads(int64_t runs, const std::function<void(int64_t serial, int thread)>& body) {
  std::vector<std::future<void>> threads;
  for (int thread = 0; thread < kThreads; ++thread)
    threads.push_back(std::async(std::launch::async, [&, thread] {
      for (int64_t i = runs * thread / kThreads; i < runs * (thread + 1) / kThreads; ++i)
        body(i, thread);
    }));
  for (std::future<void>& thread : threads) thread.get();
}

// Makes every context, plan and graph that the mixed queries will need.
void warm_up(const Session& session) {
  for (const Size size : kSizes) {
    const Query query(size, 0, false);
    for (int repeat = 0; repeat < 3 && session.uses_gpu(); ++repeat) {
      // A run that is held keeps its context from the next.
      std::vector<winnow::PendingRun> held;
      for (int thread = 0; thread < kThreads; ++thread) {
        run(session, query);
        // A refused run takes blocks of its own, to look for an earlier error on the device.
        for (int bad = 9; bad < kFaultCycle && repeat == 0; bad += 10)
          ask(session, size, bad, thread);
        held.push_back(enqueue(session, query, thread));
      }
      for (const winnow::PendingRun& pending : held) pending.wait();
    }
  }
  if (!session.uses_gpu()) session.warm_up({{"ids", {kLargeSize.candidates}}}, kThreads);
}

void ask_mixed(const Session& session, int64_t runs) {
  on_all_threads(runs, [&](int64_t serial, int thread) {
    const bool large = !session.uses_gpu() && serial % kRunsPerLargeSize == 0;
    ask(session, large ? kLargeSize : kSizes[serial / 7 % std::size(kSizes)], serial, thread);
  });
}

struct Level {
  const char* name;
  int64_t value;
  int64_t slack = 0;
};

std::vector<Level> memory_levels(const Session& session) {
  const winnow::MemoryStats memory = session.memory();
  const gpusim::Counters device = gpusim::read_counters();
  return {{"heap bytes", live_heap_bytes(), kHeapSlackBytes},
          {"host tensor bytes", memory.host_used_bytes},
          {"pool bytes", memory.device.used_bytes},
          {"gpusim's device bytes", static_cast<int64_t>(device.live_device_bytes)},
          {"gpusim's pinned bytes", static_cast<int64_t>(device.live_pinned_bytes)},
          {"gpusim's handles", static_cast<int64_t>(device.live_handles)}};
}

void expect_flat_memory(const Session& session, int64_t runs) {
  warm_up(session);
  ask_mixed(session, runs / 20);
  const std::vector<Level> before = memory_levels(session);
  ask_mixed(session, runs);
  const std::vector<Level> after = memory_levels(session);
  for (std::size_t i = 0; i < before.size(); ++i) {
    fmt::print("{:22}{:>10} -> {}\n", before[i].name, before[i].value, after[i].value);
    if (after[i].value > before[i].value + before[i].slack) throw std::runtime_error("memory grew");
  }
  // The cache of large blocks follows how many runs chanced to overlap.
  constexpr int64_t kBytesPerCandidate = 64;  // Twice what a run's tensors take.
  if (session.memory().host_cached_bytes > kThreads * kLargeSize.candidates * kBytesPerCandidate)
    throw std::runtime_error("the host's cache passed its bound");
}

// New shapes all the time, on two sessions that share a pool and are trimmed meanwhile.
void churn(const Session& first, const Session& second, int64_t runs) {
  on_all_threads(runs, [&](int64_t serial, int thread) {
    const Session& session = serial % 4 == 0 ? second : first;
    ask(session, {33 + serial % 200, 3}, serial, thread);
    if (serial % 25 == 0) session.trim();
  });
}

void stress(const std::string& device, int64_t runs) {
  winnow::SessionOptions options{.device = device, .threads = 2};
  if (device != "cpu") options.pool = winnow::GpuPool();
  const Session session = Session::from_bytes(kModel, options);
  expect_flat_memory(session, runs);

  options.tuning = {{"max_capacity_bytes", 1}};  // So that NonZero's count is read back.
  churn(session, Session::from_bytes(kModel, options), runs / 10);
  fmt::print("{} runs on {}: all right\n", runs, session.device_name());
}

}  // namespace
}  // namespace stress

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: winnow_stress cpu|cuda RUNS");
  stress::stress(argv[1], std::stoll(argv[2]));
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "winnow_stress: {}\n", error.what());
  return 1;
}
