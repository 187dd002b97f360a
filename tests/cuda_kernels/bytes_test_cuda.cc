#include "cuda_kernels/layout/bytes.h"

#include "tests/cuda_kernels/direct_recorder.h"

namespace winnow::test {
namespace {

constexpr int kSizes[] = {1, 15, 16, 17, 47, 48, 64, 79, 40001};
constexpr int kOffsets[] = {0, 1, 4, 15};
constexpr int kGuardBytes = 20;

TEST(Fill, WritesExactlyItsBytesAtAnyAlignment) {
  WINNOW_REQUIRE_GPU();
  for (const int size : kSizes) {
    for (const int offset : kOffsets) {
      std::vector<uint8_t> expected(offset + size + kGuardBytes);
      const DeviceArray<uint8_t> to(expected);
      DirectRecorder recorder({to.get()});
      launch_fill(DeviceRef{0} + offset, 0xa7, size, recorder);
      std::fill_n(expected.begin() + offset, size, 0xa7);
      EXPECT_EQ(to.read(), expected) << size << " at " << offset;
    }
  }
}

TEST(Copy, WritesExactlyItsBytesAtAnyTwoAlignments) {
  WINNOW_REQUIRE_GPU();
  for (const int size : kSizes) {
    for (const int from_offset : kOffsets) {
      std::vector<uint8_t> source(from_offset + size);
      for (std::size_t i = 0; i < source.size(); ++i) source[i] = 1 + i % 251;
      const DeviceArray<uint8_t> from(source);
      for (const int to_offset : kOffsets) {
        std::vector<uint8_t> expected(to_offset + size + kGuardBytes);
        const DeviceArray<uint8_t> to(expected);
        DirectRecorder recorder({to.get(), from.get()});
        launch_copy(DeviceRef{0} + to_offset, DeviceRef{1} + from_offset, size, recorder);
        std::copy_n(source.begin() + from_offset, size, expected.begin() + to_offset);
        EXPECT_EQ(to.read(), expected) << size << " from " << from_offset << " to " << to_offset;
      }
    }
  }
}

}  // namespace
}  // namespace winnow::test
