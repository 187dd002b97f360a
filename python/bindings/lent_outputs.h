// Outputs that a DLPack consumer reads on a stream other than the run's.
#pragma once

#include <list>
#include <mutex>

#include "python/bindings/runtime.h"

namespace winnow::python {

// An output is freed on the run's stream, and a consumer lets go of it once its reads are enqueued,
// not done. So its memory is kept here until the consumer's stream has passed that point.
//
// DLPack gives only a stream's number, and the stream may be gone when the consumer lets go. So it
// is used only when someone names it again, and otherwise the whole device is waited for.
// Thread-safe, and it needs no GIL.
class LentOutputs {
 public:
  explicit LentOutputs(int gpu) : gpu_(gpu) {}
  ~LentOutputs();

  // The owner to give to a consumer on `stream`. `lender` may go first.
  static std::shared_ptr<void> lend(const std::weak_ptr<LentOutputs>& lender, int gpu,
                                    const CudaTensor& tensor, CudaStream stream);

  // Drops what is no longer read. `stream` is known to be alive. It waits only if too much is kept.
  void collect(CudaStream stream);

  // Waits, and says whether there was anything to drop.
  bool drop_all();

 private:
  struct Returned {
    std::shared_ptr<void> owner;
    std::int64_t bytes;
    CudaStream stream;
    std::optional<std::uint64_t> stream_id;
    Event last_read;
  };

  const int gpu_;
  std::mutex mutex_;
  std::list<Returned> returned_;  // Dropping an owner can run Python, so never under the mutex.
};

}  // namespace winnow::python
