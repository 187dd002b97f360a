#include "backend/session/runtime.h"

#include "backend/session/out_of_memory.h"
#include "core/errors.h"

namespace winnow {

Runtime::State::State(const RuntimeOptions& options)
    : options_(options), threads_(options.threads), host_memory_(options.host_bytes) {
  if (options.threads < 0) throw invalid("the thread count, {}, is negative", options.threads);
}

std::shared_ptr<Gpu> Runtime::State::gpu(int index) {
  const auto gpus = gpus_.lock();
  if (!gpus->contains(index)) gpus->emplace(index, Gpu::open(index, options_.device_bytes));
  return gpus->at(index);
}

MemoryStats Runtime::State::memory() {
  MemoryStats stats{host_memory_.used_bytes(), host_memory_.cached_bytes()};
  const Gpus gpus = *gpus_.lock();
  for (const auto& [index, gpu] : gpus) {
    const PoolStats pool = gpu->memory();
    stats.device.used_bytes += pool.used_bytes;
    stats.device.peak_bytes += pool.peak_bytes;
    stats.device.reserved_bytes += pool.reserved_bytes;
  }
  return stats;
}

void Runtime::State::trim() {
  host_memory_.trim();
  const Gpus gpus = *gpus_.lock();
  for (const auto& [index, gpu] : gpus) gpu->trim();
}

Runtime::Runtime(const RuntimeOptions& options)
    : state_(with_typed_errors([&] { return std::make_shared<State>(options); })) {}

MemoryStats Runtime::memory() const {
  return with_typed_errors([&] { return state_->memory(); });
}

void Runtime::trim() const {
  with_typed_errors([&] { state_->trim(); });
}

}  // namespace winnow
