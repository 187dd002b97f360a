#include "cuda_kernels/layout/bytes.h"

#include <cstring>

#include "tests/cuda_kernels/device_array.h"

namespace winnow::test {
namespace {

// Launches each record at once. Buffers are numbered as they are given, and sizes must be known.
class DirectRecorder final : public Recorder {
 public:
  explicit DirectRecorder(std::vector<uint8_t*> buffers) : buffers_(std::move(buffers)) {}

  const DeviceTraits& device() const override { return device_; }
  int64_t tuning(std::string_view) const override { return 2; }  // So that the blocks loop.
  RunRef run() override { return {}; }
  DeviceRef scratch(int64_t) override { return {}; }
  DeviceRef zeroed_scratch(int64_t) override { return {}; }
  DeviceRef constant(const void*, int64_t) override { return {}; }
  void fusable(const Fusable&, const std::function<void()>& record) override { record(); }

 private:
  void add(Launch&& launch) override {
    for (const Launch::Use& use : launch.uses) {
      const uint8_t* address = use.ref ? buffers_[use.ref.buffer] + use.ref.offset : nullptr;
      std::memcpy(&launch.arguments[use.argument_offset], static_cast<const void*>(&address),
                  sizeof(address));
    }
    std::vector<void*> arguments;
    for (const int32_t offset : launch.argument_offsets)
      arguments.push_back(&launch.arguments[offset]);
    check_cuda(cudaLaunchKernel(launch.kernel, dim3(launch.grid.blocks), dim3(launch.grid.threads),
                                arguments.data(), 0, nullptr),
               launch.name);
  }

  DeviceTraits device_;
  std::vector<uint8_t*> buffers_;
};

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
