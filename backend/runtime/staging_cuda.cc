#include "backend/runtime/staging_cuda.h"

#include <algorithm>
#include <cstring>

#include "allocator/arena_layout.h"
#include "allocator/size_class.h"

namespace winnow {
namespace {

// Only the first piece's copy goes without a transfer beside it, so more would gain little.
constexpr int64_t kMaxPieces = 16;

int64_t piece_of(int64_t bytes, const Schedule& schedule) {
  return round_up(std::max(schedule.piece_bytes, ceil_div(bytes, kMaxPieces)), kArenaAlignment);
}

void send(void* to, const void* from, int64_t bytes, cudaStream_t stream) {
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream), "uploading");
}

void receive(void* to, const void* from, int64_t bytes, cudaStream_t stream) {
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream), "downloading");
}

const Tensor& source_of(int32_t id, const Submission& submission) {
  const BufferSpec& buffer = submission.schedule->segment.buffers[id];
  return buffer.is_constant() ? buffer.contents : submission.host_value(buffer.host_register);
}

bool is_pinned(const Tensor& tensor) {
  const auto* first = static_cast<const std::byte*>(tensor.data());
  return std::ranges::all_of(std::array{first, first + tensor.bytes() - 1}, [](const void* at) {
    cudaPointerAttributes attributes{};
    check_cuda(cudaPointerGetAttributes(&attributes, at), "looking at an input's memory");
    return attributes.type == cudaMemoryTypeHost;
  });
}

}  // namespace

bool PinnedBlock::reserve(int64_t bytes, bool may_block) {
  if (bytes <= bytes_) return false;
  // Each block is at least twice the last, so those that stay are less than it together.
  int64_t size = std::max(size_class(bytes), 2 * bytes_);
  std::shared_ptr<void> charge;
  try {
    charge = host_memory_.charge(size);
  } catch (const LimitExceeded&) {
    if (may_block) {
      blocks_.clear();
      bytes_ = 0;
    }
    charge = host_memory_.charge(size = bytes);
  }
  blocks_.push_back({std::move(charge), allocate_pinned(size)});
  bytes_ = size;
  return true;
}

void Staging::upload_constants(const Addresses& addresses, cudaStream_t stream) {
  const Schedule& schedule = addresses.schedule;
  for (const auto& [id, offset] : schedule.constants) {
    const Tensor& contents = schedule.segment.buffers[id].contents;
    std::memcpy(region_.data() + offset, contents.data(), contents.bytes());
  }
  send(addresses.regions[static_cast<int>(Region::kConstants)], region_.data(),
       schedule.constant_bytes, stream);
}

void Staging::upload(const Submission& submission, const Addresses& addresses,
                     cudaStream_t stream) {
  const Schedule& schedule = addresses.schedule;
  for (const auto& [id, offset] : schedule.small_uploads) {
    const Tensor& source = source_of(id, submission);
    std::memcpy(region_.data() + offset, source.data(), source.bytes());
  }
  for (const auto& [device, offset, bytes] : schedule.uploads.small)
    send(addresses.of(device), region_.data() + offset, bytes, stream);
  if (!schedule.uploads.large.empty()) upload_large(submission, addresses, stream);
}

void Staging::upload_large(const Submission& submission, const Addresses& addresses,
                           cudaStream_t stream) {
  std::vector<const Transfer*> staged;
  int64_t total = 0;
  for (const Transfer& transfer : addresses.schedule.uploads.large) {
    // The device reads pinned memory later, so that is only for a caller who waits.
    const Tensor& source = source_of(transfer.device.buffer, submission);
    if (submission.awaited && is_pinned(source)) {
      send(addresses.of(transfer.device), source.data(), transfer.bytes, stream);
    } else {
      staged.push_back(&transfer);
      total += round_up(transfer.bytes, kArenaAlignment);
    }
  }
  large_uploads_.reserve(total, submission.awaited);
  std::byte* staging = large_uploads_.data();
  for (const Transfer* transfer : staged) {
    const auto* from =
        static_cast<const std::byte*>(source_of(transfer->device.buffer, submission).data());
    const int64_t piece = piece_of(transfer->bytes, addresses.schedule);
    for (int64_t done = 0; done < transfer->bytes; done += piece) {
      const int64_t bytes = std::min(piece, transfer->bytes - done);
      std::memcpy(staging + done, from + done, bytes);
      send(addresses.of(transfer->device + done), staging + done, bytes, stream);
    }
    staging += round_up(transfer->bytes, kArenaAlignment);
  }
}

void Staging::download(const Addresses& addresses, cudaStream_t stream) {
  const Schedule& schedule = addresses.schedule;
  pieces_.clear();
  for (const auto& [device, offset, bytes] : schedule.downloads.small)
    receive(region_.data() + offset, addresses.of(device), bytes, stream);
  if (schedule.downloads.large.empty()) return;
  record_event(stream);
  for (const auto& [device, offset, total] : schedule.downloads.large) {
    const int64_t piece = piece_of(total, schedule);
    for (int64_t done = 0; done < total; done += piece) {
      const int64_t bytes = std::min(piece, total - done);
      receive(region_.data() + offset + done, addresses.of(device + done), bytes, stream);
      pieces_.push_back({offset + done, offset + done + bytes});
      record_event(stream);
    }
  }
}

void Staging::record_event(cudaStream_t stream) {
  if (events_.size() == pieces_.size()) events_.push_back(make_event());
  check_cuda(cudaEventRecord(events_[pieces_.size()].get(), stream), "recording an event");
}

void Staging::wait_until_pieces() {
  check_cuda(cudaEventSynchronize(events_.front().get()), "running the model");
}

void Staging::collect(int64_t offset, std::span<std::byte> to) {
  auto piece = std::ranges::find(pieces_, offset, &Piece::begin);
  if (piece == pieces_.end())
    return void(std::memcpy(to.data(), region_.data() + offset, to.size()));
  for (int64_t done = 0; done < std::ssize(to); done = piece++->end - offset) {
    check_cuda(cudaEventSynchronize(events_[piece - pieces_.begin() + 1].get()), "downloading");
    std::memcpy(to.data() + done, region_.data() + piece->begin,
                std::min(piece->end - piece->begin, std::ssize(to) - done));
  }
}

}  // namespace winnow
