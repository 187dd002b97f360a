#include "cuda_kernels/indexing/undo_log.h"

#include "cuda_kernels/layout/bytes.h"
#include "tests/cuda_kernels/direct_recorder.h"

namespace winnow::test {
namespace {

constexpr uint8_t kOverwritten = 0xff;

// A state of `kRows` rows, which start `offset` bytes into its buffer.
class LoggedState {
 public:
  static constexpr int64_t kRows = 12;

  LoggedState(int64_t row_bytes, int64_t offset, const std::vector<int64_t>& indices)
      : row_bytes_(row_bytes),
        index_count_(std::ssize(indices)),
        initial_(numbered(offset + kRows * row_bytes)),
        state_(initial_),
        indices_(indices),
        buffers_{.data = DeviceRef{0} + offset, .indices = DeviceRef{1}},
        recorder_({state_.get(), indices_.get()}) {}

  void save_rows() {
    const IndexPlan plan{.type = DType::kUint8,
                         .row_elements = row_bytes_,
                         .data_rows = kRows,
                         .items = index_count_,
                         .tuples = index_count_,
                         .indexed = {{kRows, 1}}};
    logs_.push_back({launch_save_rows(plan, buffers_, recorder_).buffer, 0});
  }

  // As a cache of two samples, each with two lines of three rows.
  void save_cache_rows(bool circular) {
    const CacheUpdatePlan plan{DType::kUint8, 2, 2, 3, /*written=*/2, row_bytes_, circular};
    logs_.push_back({launch_save_cache_rows(plan, buffers_, recorder_).buffer, 0});
  }

  void overwrite() { launch_fill(DeviceRef{0}, kOverwritten, std::ssize(initial_), recorder_); }

  // Gives the state after the logs are applied.
  std::vector<uint8_t> restore(Restore when) {
    for (Launch& launch : restore_launches(logs_, when, recorder_.run().state))
      recorder_.add(std::move(launch));
    return state_.read();
  }

  // An overwritten state in which just these rows are as they first were.
  std::vector<uint8_t> with_rows(const std::vector<int64_t>& rows) const {
    std::vector<uint8_t> bytes(initial_.size(), kOverwritten);
    for (const int64_t row : rows) {
      const int64_t first = buffers_.data.offset + row * row_bytes_;
      std::copy_n(initial_.begin() + first, row_bytes_, bytes.begin() + first);
    }
    return bytes;
  }

  bool has_failed() const { return recorder_.has_failed(); }

 private:
  static std::vector<uint8_t> numbered(int64_t count) {
    std::vector<uint8_t> bytes(count);
    for (int64_t at = 0; at < count; ++at) bytes[at] = at % 251;
    return bytes;
  }

  int64_t row_bytes_;
  int64_t index_count_;
  std::vector<uint8_t> initial_;
  DeviceArray<uint8_t> state_;
  DeviceArray<int64_t> indices_;
  ScatterBuffers buffers_;
  DirectRecorder recorder_;
  std::vector<UndoLog> logs_;
};

TEST(UndoLog, RestoresJustTheSavedRowsInUnitsOfAnySize) {
  WINNOW_REQUIRE_GPU();
  for (const int64_t row_bytes : {1, 6, 12, 24, 1600}) {
    for (const int64_t offset : {0, 3, 16}) {
      LoggedState state(row_bytes, offset, {7, -1, 0, 7, 2});
      state.save_rows();
      state.overwrite();
      EXPECT_EQ(state.restore(Restore::kAfterFault), state.with_rows({}));
      EXPECT_EQ(state.restore(Restore::kAlways), state.with_rows({0, 2, 7, 11}))
          << row_bytes << " at " << offset;
    }
  }
}

TEST(UndoLog, SkipsABadIndexAndAppliesAfterItsFault) {
  WINNOW_REQUIRE_GPU();
  LoggedState state(8, 0, {3, LoggedState::kRows, 5});
  state.save_rows();
  state.overwrite();
  EXPECT_TRUE(state.has_failed());
  EXPECT_EQ(state.restore(Restore::kAfterFault), state.with_rows({3, 5}));
}

TEST(UndoLog, TheEarliestOfManyLogsWins) {
  WINNOW_REQUIRE_GPU();
  for (const int logs : {2, 130}) {  // One launch applies 128.
    LoggedState state(4, 0, {1, 4});
    for (int log = 0; log < logs; ++log) {
      state.save_rows();
      state.overwrite();
    }
    EXPECT_EQ(state.restore(Restore::kAlways), state.with_rows({1, 4})) << logs;
  }
}

TEST(UndoLog, FollowsACachesWriteIndices) {
  WINNOW_REQUIRE_GPU();
  for (const bool circular : {true, false}) {
    LoggedState state(6, 2, {1, 5});  // The second wraps to row 2, or else is bad.
    state.save_cache_rows(circular);
    state.overwrite();
    EXPECT_EQ(state.has_failed(), !circular);
    EXPECT_EQ(state.restore(Restore::kAlways), circular ? state.with_rows({1, 2, 4, 5, 8, 6, 11, 9})
                                                        : state.with_rows({1, 2, 4, 5}));
  }
}

}  // namespace
}  // namespace winnow::test
