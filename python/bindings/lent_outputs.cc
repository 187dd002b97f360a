#include "python/bindings/lent_outputs.h"

#include "python/bindings/stream.h"
#include "winnow/device_scope.h"
#include "winnow/error.h"

namespace winnow::python {
namespace {

// For outputs whose consumers' streams have not come back.
constexpr int kMaxUnmarked = 64;
constexpr std::int64_t kMaxUnmarkedBytes = 1 << 30;

// After a failure, nothing on the device is running any more.
void wait_for_readers(int gpu) noexcept {
  try {
    DeviceScope(gpu).wait_for_device();
  } catch (const Error&) {
  }
}

}  // namespace

LentOutputs::~LentOutputs() { drop_all(); }

std::shared_ptr<void> LentOutputs::lend(const std::weak_ptr<LentOutputs>& lender, int gpu,
                                        const CudaTensor& tensor, CudaStream stream) {
  // The legacy stream waits for every thread's default stream, and is always alive.
  if (number_of(stream) == kLegacyStream || number_of(stream) == kPerThreadStream) stream = nullptr;
  if (const auto kept = lender.lock()) kept->collect(stream);
  const std::int64_t bytes = element_count(tensor.extents) * dtype_size(tensor.type);
  std::list<Returned> entry{{tensor.owner, bytes, stream, stream_id(gpu, stream)}};
  return {tensor.data, [lender, gpu, entry = std::move(entry)](void*) mutable {
            const std::shared_ptr<LentOutputs> kept = lender.lock();
            if (!kept) return wait_for_readers(gpu);
            const std::lock_guard lock(kept->mutex_);
            kept->returned_.splice(kept->returned_.end(), entry);
          }};
}

void LentOutputs::collect(CudaStream stream) {
  std::list<Returned> done;
  std::unique_lock lock(mutex_);
  int unmarked = 0;
  std::int64_t unmarked_bytes = 0;
  for (auto next = returned_.begin(); next != returned_.end();) {
    const auto output = next++;
    const bool is_alive = output->stream == stream || output->stream == nullptr;
    if (!output->last_read && is_alive && output->stream_id &&
        output->stream_id == stream_id(gpu_, output->stream))
      output->last_read = record_event(gpu_, output->stream);
    if (!output->last_read) {
      ++unmarked;
      unmarked_bytes += output->bytes;
    } else if (has_happened(gpu_, output->last_read)) {
      done.splice(done.end(), returned_, output);
    }
  }
  lock.unlock();
  // One or two are usual, as a loop's next run comes before its next export.
  if (unmarked > kMaxUnmarked || (unmarked > 2 && unmarked_bytes > kMaxUnmarkedBytes)) drop_all();
}

bool LentOutputs::drop_all() {
  std::list<Returned> all;
  {
    const std::lock_guard lock(mutex_);
    all.swap(returned_);
  }
  if (!all.empty()) wait_for_readers(gpu_);
  return !all.empty();
}

}  // namespace winnow::python
