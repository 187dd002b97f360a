// The arena starts with what is uploaded, then the run's state, then what is downloaded, and the
// staging memory mirrors that. So a run usually takes one copy each way, and the upload also
// zeroes the state and small scratch. The rest of the arena is shared out by liveness.
#include "backend/schedule/schedule.h"

#include <cstring>

#include "allocator/arena_layout.h"
#include "backend/executor/program.h"

namespace winnow {
namespace {

using Home = BufferSpec::Home;

// More zeros than this are written faster by the device than they are uploaded.
constexpr int64_t kMaxUploadedZeros = 32 << 10;

class Layout {
 public:
  explicit Layout(Segment segment) : schedule_{std::move(segment)} {
    schedule_.arena_offsets.assign(buffers().size(), -1);
    schedule_.staging_offsets.assign(buffers().size(), -1);
    schedule_.download_offsets.assign(schedule_.segment.downloads.size(), -1);
  }

  Schedule finish() && {
    place_uploads();
    place_downloads();
    place_by_liveness();
    return std::move(schedule_);
  }

 private:
  std::vector<BufferSpec>& buffers() { return schedule_.segment.buffers; }

  static int64_t claim(int64_t& end, int64_t bytes) {
    return std::exchange(end, checked_add(end, round_up(bytes, kArenaAlignment)));
  }

  int64_t stage(int32_t id) {
    if (buffers()[id].home == Home::kArena)
      schedule_.arena_offsets[id] = claim(schedule_.arena_bytes, buffers()[id].bytes);
    return schedule_.staging_offsets[id] = claim(schedule_.staging_bytes, buffers()[id].bytes);
  }

  // Extends the last transfer instead, where the two lie alike in the arena and in staging.
  void add_transfer(std::vector<Transfer>& transfers, const Transfer& next, bool may_merge) {
    if (next.bytes == 0) return;
    if (may_merge && !transfers.empty()) {
      Transfer& last = transfers.back();
      const int64_t from = schedule_.arena_offsets[last.device.buffer];
      const int64_t to = schedule_.arena_offsets[next.device.buffer];
      const int64_t distance = next.staging_offset - last.staging_offset;
      if (from >= 0 && to - from == distance && distance == round_up(last.bytes, kArenaAlignment)) {
        last.bytes = distance + next.bytes;
        return;
      }
    }
    transfers.push_back(next);
  }

  void upload(int32_t id) {
    add_transfer(schedule_.uploads, {{id}, stage(id), buffers()[id].bytes}, true);
  }

  void place_uploads() {
    for (const bool in_arena : {false, true}) {
      for (int32_t id = Segment::kStateBuffer + 1; id < std::ssize(buffers()); ++id) {
        const BufferSpec& buffer = buffers()[id];
        if ((buffer.home == Home::kArena) != in_arena) continue;
        if (buffer.uploaded() || (buffer.zeroed && buffer.bytes <= kMaxUploadedZeros)) upload(id);
      }
    }
    upload(Segment::kStateBuffer);

    std::vector<Task> fills;
    for (int32_t id = 0; id < std::ssize(buffers()); ++id) {
      if (!buffers()[id].zeroed || schedule_.staging_offsets[id] >= 0) continue;
      fills.push_back({.launches = {{.kind = Launch::Kind::kFill,
                                     .name = "fill",
                                     .uses = {{{id}, 0, true}},
                                     .bytes = buffers()[id].bytes}}});
    }
    schedule_.segment.tasks.insert(schedule_.segment.tasks.begin(), fills.begin(), fills.end());
  }

  void place_downloads() {
    // Not over the zeros that are uploaded: a graph that the caller captured is never staged again.
    schedule_.state_offset = claim(schedule_.staging_bytes, sizeof(RunState));
    schedule_.downloads.push_back(
        {{Segment::kStateBuffer}, schedule_.state_offset, sizeof(RunState)});
    const std::vector<Download>& downloads = schedule_.segment.downloads;

    // Whole buffers come first, so that they follow one another.
    for (std::size_t i = 0; i < downloads.size(); ++i) {
      const auto& [from, bytes, name] = downloads[i];
      const BufferSpec& buffer = buffers()[from.buffer];
      if (buffer.bytes != bytes || schedule_.staging_offsets[from.buffer] >= 0 || buffer.zeroed ||
          buffer.home != Home::kArena)
        continue;
      schedule_.download_offsets[i] = stage(from.buffer);
      add_transfer(schedule_.downloads, {from, schedule_.download_offsets[i], bytes}, true);
    }
    for (std::size_t i = 0; i < downloads.size(); ++i) {
      const auto& [from, bytes, name] = downloads[i];
      int64_t& offset = schedule_.download_offsets[i];
      if (offset >= 0) continue;
      if (buffers()[from.buffer].home == Home::kPinned) {
        offset = stage(from.buffer);
      } else {
        offset = claim(schedule_.staging_bytes, bytes);
        add_transfer(schedule_.downloads, {from, offset, bytes}, false);
      }
    }
  }

  void place_by_liveness() {
    std::vector<int> entries(buffers().size(), -1);
    std::vector<Lifetime> lifetimes;
    int time = 0;
    const auto touch = [&](int32_t id) {
      if (buffers()[id].home != Home::kArena || schedule_.arena_offsets[id] >= 0) return;
      if (entries[id] < 0) {
        entries[id] = static_cast<int>(lifetimes.size());
        lifetimes.push_back({buffers()[id].bytes, time, time});
      }
      lifetimes[entries[id]].last = time;
    };
    for (const Task& task : schedule_.segment.tasks) {
      for (const Launch& launch : task.launches) {
        for (const Launch::Use& use : launch.uses) touch(use.ref.buffer);
        ++time;
      }
    }
    for (const Download& download : schedule_.segment.downloads) touch(download.from.buffer);

    const ArenaLayout layout = lay_out_by_liveness(lifetimes);
    const int64_t start = claim(schedule_.arena_bytes, layout.bytes);
    for (std::size_t id = 0; id < entries.size(); ++id)
      if (entries[id] >= 0) schedule_.arena_offsets[id] = start + layout.offsets[entries[id]];
  }

  Schedule schedule_;
};

}  // namespace

int64_t Schedule::launch_count() const {
  int64_t count = 0;
  for (const Task& task : segment.tasks) count += std::ssize(task.launches);
  return count;
}

void Schedule::stage(std::byte* staging, std::span<const Tensor* const> inputs) const {
  std::memset(staging + state_offset, 0,
              sizeof(RunState));  // A captured run may never be launched.
  for (std::size_t id = 0; id < segment.buffers.size(); ++id) {
    const BufferSpec& buffer = segment.buffers[id];
    if (staging_offsets[id] < 0 || buffer.bytes == 0) continue;
    std::byte* to = staging + staging_offsets[id];
    if (buffer.zeroed) {
      std::memset(to, 0, buffer.bytes);
    } else if (buffer.uploaded()) {
      const Tensor& from = buffer.input >= 0 ? *inputs[buffer.input] : buffer.contents;
      std::memcpy(to, from.data(), buffer.bytes);
    }
  }
}

const RunState& Schedule::check(const std::byte* staging) const {
  const auto& state = *reinterpret_cast<const RunState*>(staging + state_offset);
  if (state.fault_rank == 0) return state;
  const uint64_t place = ~state.fault_rank;
  const auto position = static_cast<int64_t>(place % (uint64_t{1} << RunState::kPositionBits));
  const Node& node = *segment.steps.at(place >> RunState::kPositionBits)->node;
  try {
    throw_fault({state.fault_kind, position, state.fault_value, state.fault_bound});
  } catch (Error& fault) {
    fault.blame(node.name, node.op);
    throw;
  }
}

Schedule make_schedule(Segment segment) { return Layout(std::move(segment)).finish(); }

}  // namespace winnow
