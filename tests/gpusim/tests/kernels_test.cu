// Compiled kernels: how threads meet, what the counters say, and each checker firing on a planted
// fault and staying silent on its corrected twin.
#include <algorithm>
#include <cstdio>
#include <thread>

#include "tests/gpusim/tests/support.h"

namespace gpusim {
namespace {

constexpr unsigned kWarp = ~0u;

__global__ void fill(int* data, int value) { data[blockIdx.x * blockDim.x + threadIdx.x] = value; }

__global__ void copy(const int* from, int* to, int step) {
  to[threadIdx.x] = from[static_cast<int>(threadIdx.x) * step];
}

int* pinned(size_t count) {
  int* memory = nullptr;
  ok(cudaMallocHost(&memory, count * sizeof(int)));
  return memory;
}

cudaGraphExec_t end_capture(cudaStream_t stream, cudaGraph_t& graph) {
  cudaGraphExec_t executable = nullptr;
  ok(cudaStreamEndCapture(stream, &graph));
  ok(cudaGraphInstantiate(&executable, graph));
  return executable;
}

__global__ void meet(int* out) {
  const int lane = threadIdx.x;
  if (lane % 2 == 0) {  // One shuffle, reached by two branches.
    out[lane] = __shfl_xor_sync(kWarp, lane * 10, 1);
  } else {
    out[lane] = -__shfl_xor_sync(kWarp, lane, 1);
  }
  out[32 + lane] = __shfl_up_sync(kWarp, lane, 2, 8);
  out[64 + lane] = __match_any_sync(kWarp, lane / 4);
  out[96 + lane] = lane < 4 ? __ballot_sync(0xf, lane != 1) : __reduce_add_sync(~0xfu, 1);
  out[128 + lane] = __syncthreads_count(lane < 5);
}

TEST(Warps, MeetAtCollectives) {
  int* out = allocate(160);
  meet<<<1, 32>>>(out);
  const std::vector<int> got = download(out, 160);
  for (int lane = 0; lane < 32; ++lane) {
    EXPECT_EQ(got[lane], lane % 2 == 0 ? lane + 1 : (1 - lane) * 10);
    EXPECT_EQ(got[32 + lane], lane % 8 < 2 ? lane : lane - 2);
    EXPECT_EQ(got[64 + lane], 0xf << lane / 4 * 4);
    EXPECT_EQ(got[96 + lane], lane < 4 ? 0xd : 28);
    EXPECT_EQ(got[128 + lane], 5);
  }
}

__global__ void count_under_lock(int* lock, volatile int* count) {
  while (atomicCAS(lock, 0, 1) != 0) __nanosleep(1);
  __threadfence();
  *count = *count + 1;
  __threadfence();
  atomicExch(lock, 0);
}

__global__ void wait_for_last_block(volatile int* flag, int last) {
  if (blockIdx.x == last) *flag = 1;
  while (*flag == 0) __nanosleep(1);
}

TEST(Warps, MakeProgressWhileOthersSpin) {
  int* state = zeros(3);
  count_under_lock<<<2, 40>>>(state, state + 1);
  wait_for_last_block<<<20, 1>>>(state + 2, 19);
  EXPECT_EQ(download(state, 3), (std::vector{0, 80, 1}));
}

__global__ void take_tickets(int* next, int* tickets) {
  tickets[blockIdx.x * blockDim.x + threadIdx.x] = atomicAdd(next, 1);
}

TEST(Warps, RunInOrderUnlessThereIsASeed) {
  GPUSIM_REQUIRE();
  int* tickets = allocate(1024);
  take_tickets<<<8, 128>>>(zeros(1), tickets);
  const std::vector<int> got = download(tickets, 1024);
  EXPECT_EQ(std::is_sorted(got.begin(), got.end()), getenv(kSeedVariable) == nullptr);
}

__global__ void greet(long long delay) {
  for (const long long start = clock64(); clock64() - start < delay;) __nanosleep(1);
  printf("%s %d%% %.1f %lld\n", "lane", threadIdx.x, 0.5, delay);
}

TEST(Kernels, PrintAndReadTheClock) {
  testing::internal::CaptureStdout();
  greet<<<1, 1>>>(1'000'000);
  ok(cudaDeviceSynchronize());
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "lane 0% 0.5 1000000\n");
}

TEST(Graphs, TakeNewArgumentsWhileTheirSourceLives) {
  expect_fault_only_if_planted("graph was destroyed", [](bool planted) {
    int* data = zeros(2);
    const cudaStream_t stream = new_stream();
    ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    fill<<<1, 2, 0, stream>>>(data, 1);
    cudaGraph_t graph = nullptr;
    const cudaGraphExec_t executable = end_capture(stream, graph);
    cudaGraphNode_t node = nullptr;
    size_t count = 1;
    ok(cudaGraphGetNodes(graph, &node, &count));
    ok(cudaGraphLaunch(executable, stream));
    if (planted) ok(cudaGraphDestroy(graph));
    int value = 2;
    void* arguments[] = {static_cast<void*>(&data), &value};
    const cudaKernelNodeParams update{reinterpret_cast<void*>(fill), 1, 1, 0, arguments};
    ok(cudaGraphExecKernelNodeSetParams(executable, node, &update));
    value = 3;  // Arguments were copied.
    ok(cudaGraphLaunch(executable, stream));
    EXPECT_EQ(download(data, 2), (std::vector{2, 1}));
  });
}

TEST(Streams, ServeSeveralHostThreads) {
  const auto work = [](int value) {
    const cudaStream_t stream = new_stream();
    int* mapped = pinned(64);
    for (int i = 0; i < 50; ++i) {
      fill<<<1, 64, 0, stream>>>(mapped, value + i);
      const cudaEvent_t filled = record(stream);
      while (cudaEventQuery(filled) == cudaErrorNotReady) cudaGetLastError();
      EXPECT_EQ(mapped[63], value + i);
    }
  };
  const std::jthread threads[] = {std::jthread(work, 100), std::jthread(work, 200)};
}

__global__ void stride_through_shared(int* out, int step) {
  __shared__ int tile[32 * 32];
  tile[threadIdx.x * step] = 1;
  __syncthreads();
  *out = tile[0];
}

TEST(Counters, FollowTheAccessPattern) {
  GPUSIM_REQUIRE();
  int* from = zeros(256);
  int* to = allocate(32);
  for (const auto& [step, sectors] : {std::pair{0, 1}, {1, 4}, {2, 8}, {8, 32}}) {
    reset_counters();
    copy<<<1, 32>>>(from, to, step);
    EXPECT_EQ(read_counters().global_sectors, sectors + 4);
    EXPECT_EQ(read_counters().global_read_bytes, 128);
    EXPECT_EQ(read_counters().global_write_bytes, 128);
  }
  for (const auto& [step, conflicts] : {std::pair{1, 0}, {2, 1}, {3, 0}, {32, 31}}) {
    reset_counters();
    stride_through_shared<<<1, 32>>>(to, step);
    EXPECT_EQ(read_counters().shared_bank_conflicts, conflicts);
  }
}

TEST(Counters, CountWorkWhenItRuns) {
  GPUSIM_REQUIRE();
  const cudaStream_t stream = new_stream();
  const Counters before = read_counters();
  reset_counters();
  int* data = allocate(4);
  int* host = pinned(4);
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  ok(cudaMemsetAsync(data, 0, 16, stream));
  ok(cudaMemcpyAsync(data, host, 4, cudaMemcpyHostToDevice, stream));
  fill<<<1, 1, 0, stream>>>(data, 1);
  ok(cudaMemcpyAsync(host, data, 8, cudaMemcpyDeviceToHost, stream));
  cudaGraph_t graph = nullptr;
  const cudaGraphExec_t executable = end_capture(stream, graph);
  for (int i = 0; i < 3; ++i) ok(cudaGraphLaunch(executable, stream));
  ok(cudaStreamSynchronize(stream));
  const Counters c = read_counters();
  EXPECT_EQ((std::vector{c.launches, c.device_copies, c.graph_launches, c.host_syncs,
                         c.device_allocations, c.h2d_bytes, c.d2h_bytes}),
            (std::vector<uint64_t>{3, 3, 3, 1, 1, 12, 24}));
  EXPECT_EQ(c.live_device_bytes - before.live_device_bytes, 16);
  EXPECT_EQ(c.live_handles - before.live_handles, 2);
}

TEST(Injection, FailsJustTheChosenCall) {
  GPUSIM_REQUIRE();
  void* memory = nullptr;
  fail_call(2);
  ok(cudaDeviceSynchronize());
  EXPECT_TRUE(failure_pending());
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorUnknown);
  fail_allocation(1);
  EXPECT_EQ(cudaMalloc(&memory, 1), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  ok(cudaMalloc(&memory, 1));
}

__global__ void read_dynamic_shared(int* out) {
  extern __shared__ int dynamic[];
  dynamic[threadIdx.x] = 1;
  __syncthreads();
  *out = dynamic[0];
}

__global__ void copy_quad(const int* from, int4* to) { *to = *reinterpret_cast<const int4*>(from); }

__global__ void exchange_pair(int2* out, int at) {
  alignas(8) __shared__ int tile[4];
  *reinterpret_cast<volatile long long*>(tile + at) = 1;
  __syncthreads();
  *out = {tile[2], tile[3]};
}

TEST(Checkers, FindBadAddresses) {
  expect_fault_only_if_planted("fill.*out-of-bounds write.*offset 132",
                               [](bool planted) { fill<<<1, 33 + planted>>>(allocate(33), 0); });
  expect_fault_only_if_planted("copy.*out-of-bounds read.*offset -4", [](bool planted) {
    copy<<<1, 2>>>(zeros(2), allocate(2), planted ? -1 : 1);
  });
  expect_fault_only_if_planted("out-of-bounds write.*shared memory", [](bool planted) {
    read_dynamic_shared<<<1, 8 + planted, 32>>>(allocate(1));
  });
  expect_fault_only_if_planted("cudaMemset: out-of-bounds",
                               [](bool planted) { cudaMemset(allocate(1), 0, 4 + planted); });
  expect_fault_only_if_planted("neither device memory nor pinned", [](bool planted) {
    int pageable = 0;
    fill<<<1, 1>>>(planted ? &pageable : pinned(1), 0);
  });
  expect_fault_only_if_planted("copy_quad.*misaligned read of 16", [](bool planted) {
    copy_quad<<<1, 1>>>(zeros(8) + (planted ? 2 : 4), allocate<int4>(1));
  });
  expect_fault_only_if_planted("exchange_pair.*misaligned write of 8", [](bool planted) {
    exchange_pair<<<1, 1>>>(allocate<int2>(1), planted ? 1 : 2);
  });
  expect_fault_only_if_planted("host dereferenced the device address", [](bool planted) {
    *static_cast<volatile int*>(planted ? allocate(1) : pinned(1)) = 0;
  });
}

enum Barrier { kNone, kWarpOnly, kBlock };

__device__ void wait(Barrier barrier) {
  if (barrier == kWarpOnly) __syncwarp();
  if (barrier == kBlock) __syncthreads();
}

__global__ void exchange(int* out, int distance, Barrier before_read, Barrier before_rewrite) {
  __shared__ int tile[64];
  tile[threadIdx.x] = 1;
  wait(before_read);
  out[threadIdx.x] = tile[threadIdx.x ^ distance];
  wait(before_rewrite);
  tile[threadIdx.x] = 2;
}

__global__ void tally(int* out, bool atomically) {
  __shared__ int total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  if (atomically) atomicAdd(&total, 1);
  if (!atomically) total += threadIdx.x;
  __syncthreads();
  *out = total;
}

TEST(Checkers, FindSharedMemoryRaces) {
  const char* race = "kernel .*shared memory race";
  expect_fault_only_if_planted(race, [](bool planted) {
    exchange<<<2, 64>>>(allocate(64), 32, planted ? kWarpOnly : kBlock, kBlock);
  });
  expect_fault_only_if_planted(race, [](bool planted) {
    exchange<<<2, 64>>>(allocate(64), 32, kBlock, planted ? kWarpOnly : kBlock);
  });
  expect_fault_only_if_planted(race, [](bool planted) {
    exchange<<<2, 64>>>(allocate(64), 1, planted ? kNone : kWarpOnly, kWarpOnly);
  });
  expect_fault_only_if_planted(race, [](bool planted) { tally<<<1, 64>>>(allocate(1), !planted); });
}

__global__ void keep_written_part(int* out, int written, int kept) {
  __shared__ int tile[32];
  if (threadIdx.x < written) tile[threadIdx.x] = 1;
  __syncthreads();
  const int value = *static_cast<volatile int*>(&tile[threadIdx.x]);
  if (threadIdx.x < kept) out[threadIdx.x] = value + 1;
}

TEST(Checkers, FindUsesOfUnwrittenMemory) {
  expect_fault_only_if_planted("copy.*uninitialised.*offset 28", [](bool planted) {
    int* first = allocate(8);
    int* second = zeros(8);
    fill<<<1, 8 - planted>>>(first, 1);
    ok(cudaMemcpy(second, first, 32, cudaMemcpyDeviceToDevice));
    copy<<<1, 8>>>(second, first, 1);
  });
  expect_fault_only_if_planted("keep_written_part.*uninitialised", [](bool planted) {
    keep_written_part<<<1, 32>>>(allocate(32), 10, 10 + planted);
  });
}

TEST(Checkers, FindUsesAfterFree) {
  // A use that is enqueued after the free, and one that only may run after it.
  for (const bool free_first : {true, false}) {
    expect_fault_only_if_planted(
        free_first ? "fill.*use after free" : "cudaFreeAsync: missing order", [&](bool planted) {
          const cudaStream_t owner = new_stream(), user = new_stream();
          int* data = nullptr;
          ok(cudaMallocAsync(&data, 4, owner));
          ok(cudaStreamWaitEvent(user, record(owner)));
          if (planted && free_first) ok(cudaFreeAsync(data, owner));
          fill<<<1, 1, 0, user>>>(data, 0);
          if (!planted) ok(cudaStreamWaitEvent(owner, record(user)));
          ok(cudaFreeAsync(data, owner));
        });
  }
  expect_fault_only_if_planted("fill.*use after free", [](bool planted) {  // By a stale graph.
    const cudaStream_t stream = new_stream();
    int* data = nullptr;
    ok(cudaMallocAsync(&data, 4, stream));
    ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    fill<<<1, 1, 0, stream>>>(data, 0);
    cudaGraph_t graph = nullptr;
    const cudaGraphExec_t executable = end_capture(stream, graph);
    if (planted) ok(cudaFreeAsync(data, stream));
    ok(cudaGraphLaunch(executable, stream));
  });
  expect_fault_only_if_planted("double free", [](bool planted) {
    int* data = allocate(1);
    for (int i = 0; i <= planted; ++i) ok(cudaFree(data));
  });
}

TEST(Checkers, FindMissingOrderBetweenStreams) {
  expect_fault_only_if_planted("copy.*missing order.*fill", [](bool planted) {
    const cudaStream_t writer = new_stream(), reader = new_stream();
    int* data = zeros(8);
    const cudaEvent_t too_early = record(writer);
    fill<<<1, 4, 0, writer>>>(data, 1);
    ok(cudaStreamWaitEvent(reader, planted ? too_early : record(writer)));
    copy<<<1, 4, 0, reader>>>(data, data + 4, 1);
  });
  expect_fault_only_if_planted("missing order", [](bool planted) {
    int* data = allocate(8);
    fill<<<1, 4, 0, new_stream()>>>(data, 1);
    fill<<<1, 4, 0, new_stream()>>>(data + 4 - planted, 2);
  });
  expect_fault_only_if_planted("missing order", [](bool planted) {
    const cudaStream_t origin = new_stream(), fork = new_stream();
    int* data = allocate(1);
    ok(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
    const cudaEvent_t too_early = record(origin);
    fill<<<1, 1, 0, origin>>>(data, 1);
    ok(cudaStreamWaitEvent(fork, planted ? too_early : record(origin)));
    fill<<<1, 1, 0, fork>>>(data, 2);
    ok(cudaStreamWaitEvent(origin, record(fork)));
    cudaGraph_t graph = nullptr;
    ok(cudaGraphLaunch(end_capture(origin, graph), origin));
  });
}

__global__ void add_one(int* count, bool system_wide) {
  system_wide ? atomicAdd_system(count, 1) : atomicAdd(count, 1);
}

TEST(Checkers, FindTheHostAheadOfTheDevice) {
  expect_fault_only_if_planted("host read of pinned memory.*add_one", [](bool planted) {
    volatile int* count = pinned(1);
    *count = 0;
    add_one<<<1, 1, 0, new_stream()>>>(const_cast<int*>(count), !planted);
    while (*count == 0) std::this_thread::yield();
  });
  expect_fault_only_if_planted("host read of pinned memory.*fill", [](bool planted) {
    const cudaStream_t stream = new_stream();
    volatile int* mapped = pinned(2);
    fill<<<1, 1, 0, stream>>>(const_cast<int*>(mapped), 7);
    mapped[1] = 1;  // On the same page, but not in flight.
    ok(cudaStreamSynchronize(planted ? new_stream() : stream));
    EXPECT_EQ(mapped[0] + mapped[1], 8);
  });
  expect_fault_only_if_planted("host write of pinned memory.*cudaMemcpy", [](bool planted) {
    volatile int* source = pinned(1);
    *source = 1;
    ok(cudaMemcpyAsync(allocate(1), const_cast<int*>(source), 4, cudaMemcpyDefault, new_stream()));
    EXPECT_EQ(+*source, 1);
    if (planted) *source = 2;
  });
  expect_fault_only_if_planted("host read.*managed", [](bool planted) {
    int* managed = nullptr;
    ok(cudaMallocManaged(&managed, 4));
    fill<<<1, 1>>>(managed, 7);
    if (!planted) ok(cudaDeviceSynchronize());
    EXPECT_EQ(*managed, 7);
    ok(cudaFree(managed));
  });
}

template <typename During>
void capture(cudaStreamCaptureMode mode, During during) {
  const cudaStream_t stream = new_stream();
  int* data = allocate(1);
  ok(cudaStreamBeginCapture(stream, mode));
  fill<<<1, 1, 0, stream>>>(data, 0);
  during(stream);
  cudaGraph_t graph = nullptr;
  end_capture(stream, graph);
}

TEST(Checkers, FindIllegalCallsDuringCapture) {
  expect_fault_only_if_planted("cudaStreamSynchronize: illegal.*fill", [](bool planted) {
    capture(cudaStreamCaptureModeRelaxed, [&](cudaStream_t stream) {
      ok(cudaStreamSynchronize(planted ? stream : new_stream()));
    });
  });
  expect_fault_only_if_planted("cudaMalloc: illegal.*this thread", [](bool planted) {
    capture(cudaStreamCaptureModeThreadLocal, [&](cudaStream_t) {
      auto mode = planted ? cudaStreamCaptureModeThreadLocal : cudaStreamCaptureModeRelaxed;
      ok(cudaThreadExchangeStreamCaptureMode(&mode));
      allocate(1);
      ok(cudaThreadExchangeStreamCaptureMode(&mode));
    });
  });
  expect_fault_only_if_planted("cudaMalloc: illegal.*another thread", [](bool planted) {
    capture(planted ? cudaStreamCaptureModeGlobal : cudaStreamCaptureModeThreadLocal,
            [](cudaStream_t) { std::thread([] { allocate(1); }).join(); });
  });
  expect_fault_only_if_planted("never joined", [](bool planted) {
    int* data = allocate(1);
    capture(cudaStreamCaptureModeGlobal, [&](cudaStream_t stream) {
      const cudaStream_t fork = new_stream();
      ok(cudaStreamWaitEvent(fork, record(stream)));
      fill<<<1, 1, 0, fork>>>(data, 0);
      if (!planted) ok(cudaStreamWaitEvent(stream, record(fork)));
    });
  });
}

TEST(Checkers, FindCudaCallsInHostFunctions) {
  expect_fault_only_if_planted("a host function may not call CUDA", [](bool planted) {
    const cudaStream_t stream = new_stream();
    int* mapped = pinned(1);
    fill<<<1, 1, 0, stream>>>(mapped, planted ? 0 : 1);
    const auto callback = [](void* data) {
      if (++*static_cast<int*>(data) == 1) cudaDeviceSynchronize();
    };
    ok(cudaLaunchHostFunc(stream, callback, mapped));
    ok(cudaStreamSynchronize(stream));
    EXPECT_EQ(*mapped, 2);
  });
}

__global__ void shuffle_among(int* out, int lanes) {
  if (threadIdx.x < lanes) *out = __shfl_sync(kWarp, lanes, 0);
  __syncthreads();
}

TEST(Checkers, FindDeadlocks) {
  expect_fault_only_if_planted("shuffle_among.*deadlock", [](bool planted) {
    shuffle_among<<<1, 32>>>(allocate(1), 32 - planted);
  });
  expect_fault_only_if_planted("wait_for_last_block.*deadlock", [](bool planted) {
    wait_for_last_block<<<2, 1>>>(zeros(1), 1 + planted);
  });
}

}  // namespace
}  // namespace gpusim
