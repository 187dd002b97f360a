// Races between blocks: each planted fault, and its corrected twin.
#include "tests/gpusim/tests/support.h"

namespace gpusim {
namespace {

enum Omission { kNothing, kWritersBarrier, kWritersFence, kReadersFence, kReadersBarrier, kScope };

// The second warp of block 0 writes a message, and that of block 1 reads it. Their first warps
// pass a flag.
__global__ void pass_message(Omission omits, volatile int* flag, int* message, int* received) {
  if (blockIdx.x == 0) {
    if (threadIdx.x == 32) *message = 7;
    if (omits != kWritersBarrier) __syncthreads();
    if (threadIdx.x != 0) return;
    if (omits == kScope) {
      __threadfence_block();
    } else if (omits != kWritersFence) {
      __threadfence();
    }
    *flag = 1;
    return;
  }
  if (threadIdx.x == 0) {
    while (*flag == 0) __nanosleep(1);
    if (omits != kReadersFence) __threadfence();
  }
  if (omits != kReadersBarrier) __syncthreads();
  if (threadIdx.x == 32) *received = *message;
}

TEST(GlobalRaces, AMessageNeedsBothFencesAndBothBarriers) {
  for (const Omission omission :
       {kWritersBarrier, kWritersFence, kReadersFence, kReadersBarrier, kScope}) {
    expect_fault_only_if_planted("global memory race", [&](bool planted) {
      int* state = zeros(3);
      pass_message<<<2, 64>>>(planted ? omission : kNothing, state, state + 1, state + 2);
      EXPECT_EQ(download(state, 3), (std::vector{1, 7, 7}));
    });
  }
}

__global__ void write_bytes(char* bytes, int step) { bytes[blockIdx.x * step] = 1 + blockIdx.x; }

TEST(GlobalRaces, BlocksMayWriteNeighbouringBytesButNotTheSame) {
  expect_fault_only_if_planted("global memory race: write", [](bool planted) {
    write_bytes<<<4, 1>>>(reinterpret_cast<char*>(zeros(1)), planted ? 0 : 1);
  });
}

__global__ void count_blocks(int* count, bool atomically) {
  if (atomically || blockIdx.x == 0) {
    atomicAdd(count, 1);
  } else {
    ++*count;
  }
}

TEST(GlobalRaces, AtomicsRaceOnlyWithPlainAccesses) {
  expect_fault_only_if_planted("global memory race",
                               [](bool planted) { count_blocks<<<2, 1>>>(zeros(1), !planted); });
}

}  // namespace
}  // namespace gpusim
