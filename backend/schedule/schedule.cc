// The arena starts with what is uploaded and then what is downloaded, and the staging memory
// mirrors that, so small tensors on the host take one copy each way. The rest of the arena is
// shared out by liveness.
#include "backend/schedule/schedule.h"

#include <algorithm>

#include "allocator/arena_layout.h"

namespace winnow {
namespace {

using Home = BufferSpec::Home;

// With fewer pieces, little of the host's copy would overlap the transfer. A download's pieces also
// cost an event and a wait each.
constexpr int64_t kMinUploadPieces = 4;
constexpr int64_t kMinDownloadPieces = 16;

class Layout {
 public:
  Layout(Segment segment, int64_t piece_bytes)
      : schedule_{.segment = std::move(segment), .piece_bytes = piece_bytes},
        buffers_(schedule_.segment.buffers),
        locations_(schedule_.locations),
        lifetimes_(buffers_.size(), {0, -1, -1}) {
    locations_.resize(buffers_.size());
    locations_[Segment::kStateBuffer] = {Region::kRunState};
  }

  Schedule finish() && {
    find_lifetimes();
    place_constants();
    place_uploads();
    place_downloads();
    place_by_liveness(Region::kArena, schedule_.arena_bytes);
    place_by_liveness(Region::kZeroed, schedule_.zeroed_bytes);
    return std::move(schedule_);
  }

 private:
  static int64_t claim(int64_t& end, int64_t bytes) {
    return std::exchange(end, checked_add(end, round_up(bytes, kArenaAlignment)));
  }

  bool has_pieces(int64_t bytes, int64_t least) const {
    return bytes / least >= schedule_.piece_bytes;
  }
  bool is_used(int32_t id) const { return lifetimes_[id].first >= 0 || buffers_[id].outlives; }

  bool needs_place(int32_t id) const {
    return buffers_[id].home == Home::kScratch && locations_[id].region == Region::kNone &&
           lifetimes_[id].first >= 0;
  }

  void find_lifetimes() {
    int time = 0;
    const auto touch = [&](DeviceRef ref) {
      if (!ref) return;
      Lifetime& lifetime = lifetimes_[ref.buffer];
      lifetime = {buffers_[ref.buffer].bytes, lifetime.first < 0 ? time : lifetime.first, time};
    };
    for (const Task& task : schedule_.segment.tasks) {
      schedule_.may_fault |= task.may_fault;
      for (const Launch& launch : task.launches) {
        for (const Launch::Use& use : launch.uses) touch(use.ref);
        ++time;
      }
    }
    schedule_.launch_count = time;
    for (const Download& download : schedule_.segment.downloads) touch(download.from);
  }

  void place_constants() {
    for (int32_t id = 0; id < std::ssize(buffers_); ++id) {
      if (!needs_place(id) || !buffers_[id].is_constant()) continue;
      locations_[id] = {Region::kConstants, claim(schedule_.constant_bytes, buffers_[id].bytes)};
      if (buffers_[id].bytes > 0) schedule_.constants.push_back({id, locations_[id].offset});
    }
    schedule_.arena_bytes = schedule_.staging_bytes = schedule_.constant_bytes;
  }

  // Gives a whole buffer's place in the staging memory, and mirrors that in the arena.
  int64_t stage(int32_t id) {
    if (needs_place(id))
      locations_[id] = {Region::kArena, claim(schedule_.arena_bytes, buffers_[id].bytes)};
    return claim(schedule_.staging_bytes, buffers_[id].bytes);
  }

  // Extends the last transfer instead, where the two lie alike in the arena and in staging.
  void add_transfer(Transfers& transfers, const Transfer& next) {
    if (next.bytes == 0) return;
    if (!transfers.small.empty()) {
      Transfer& last = transfers.small.back();
      const Location from = locations_[last.device.buffer], to = locations_[next.device.buffer];
      const int64_t distance = next.staging_offset - last.staging_offset;
      if (from.region == Region::kArena && to.region == Region::kArena &&
          to.offset + next.device.offset - from.offset - last.device.offset == distance &&
          distance == round_up(last.bytes, kArenaAlignment)) {
        last.bytes = distance + next.bytes;
        return;
      }
    }
    transfers.small.push_back(next);
  }

  void place_uploads() {
    for (const Home home : {Home::kBound, Home::kScratch}) {
      for (int32_t id = 0; id < std::ssize(buffers_); ++id) {
        const BufferSpec& buffer = buffers_[id];
        if (buffer.home != home || !buffer.uploaded() || !is_used(id) ||
            (home == Home::kScratch && !needs_place(id)))
          continue;
        if (has_pieces(buffer.bytes, kMinUploadPieces)) {
          lifetimes_[id].first = 0;
          schedule_.uploads.large.push_back({{id}, 0, buffer.bytes});
          continue;
        }
        const int64_t offset = stage(id);
        add_transfer(schedule_.uploads, {{id}, offset, buffer.bytes});
        if (buffer.bytes > 0) schedule_.small_uploads.push_back({id, offset});
      }
    }
  }

  void place_downloads() {
    const std::vector<Download>& downloads = schedule_.segment.downloads;
    schedule_.download_offsets.assign(downloads.size(), -1);
    // Whole buffers come first, so that they follow one another.
    for (const bool whole : {true, false}) {
      for (std::size_t i = 0; i < downloads.size(); ++i) {
        const auto& [from, bytes, name] = downloads[i];
        const BufferSpec& buffer = buffers_[from.buffer];
        int64_t& offset = schedule_.download_offsets[i];
        const bool is_large = has_pieces(bytes, kMinDownloadPieces);
        const bool mirrors =
            buffer.bytes == bytes && !is_large && !buffer.uploaded() && needs_place(from.buffer);
        if (offset >= 0 || (whole && !mirrors)) continue;
        offset = whole ? stage(from.buffer) : claim(schedule_.staging_bytes, bytes);
        if (buffer.home == Home::kMapped) {
          locations_[from.buffer] = {Region::kStaging, offset};
        } else if (is_large) {
          schedule_.downloads.large.push_back({from, offset, bytes});
        } else {
          add_transfer(schedule_.downloads, {from, offset, bytes});
        }
      }
    }
  }

  void place_by_liveness(Region region, int64_t& region_bytes) {
    std::vector<int32_t> ids;
    std::vector<Lifetime> lifetimes;
    for (int32_t id = 0; id < std::ssize(buffers_); ++id) {
      if (!needs_place(id) || buffers_[id].zeroed != (region == Region::kZeroed)) continue;
      ids.push_back(id);
      lifetimes.push_back(lifetimes_[id]);
    }
    const ArenaLayout layout = lay_out_by_liveness(lifetimes);
    const int64_t start = claim(region_bytes, layout.bytes);
    for (std::size_t i = 0; i < ids.size(); ++i)
      locations_[ids[i]] = {region, start + layout.offsets[i]};
  }

  Schedule schedule_;
  const std::vector<BufferSpec>& buffers_;
  std::vector<Location>& locations_;
  std::vector<Lifetime> lifetimes_;
};

}  // namespace

InvalidArgument Schedule::error_of(const FaultRecord& fault) const {
  const uint64_t place = ~fault.rank;
  const auto position = static_cast<int64_t>(place % (uint64_t{1} << FaultRecord::kPositionBits));
  const NodeName& node = segment.steps.at(place >> FaultRecord::kPositionBits);
  try {
    throw_fault({static_cast<FaultKind>(fault.kind), position, fault.value, fault.bound});
  } catch (InvalidArgument& error) {
    error.blame(node.name, node.op);
    return error;
  }
}

Schedule make_schedule(Segment segment, int64_t piece_bytes) {
  return Layout(std::move(segment), piece_bytes).finish();
}

}  // namespace winnow
