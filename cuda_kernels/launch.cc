#include "cuda_kernels/launch.h"

#include <cstring>
#include <limits>

#include "core/errors.h"

namespace winnow {

void Launch::add_value(const void* value, std::size_t size) {
  const int64_t at = round_up(static_cast<int64_t>(arguments.size()), sizeof(void*));
  argument_offsets.push_back(static_cast<int32_t>(at));
  arguments.resize(at + size);
  std::memcpy(arguments.data() + at, value, size);
}

void Launch::add_pointer(DeviceRef ref, bool writes) {
  const void* const unresolved = nullptr;
  add_value(static_cast<const void*>(&unresolved), sizeof(unresolved));
  if (ref) uses.push_back({ref, argument_offsets.back(), writes});
}

void Recorder::add_run(Launch& record, RunRef run) {
  static_assert(offsetof(Run, state) == 0);
  const Run value{nullptr, run.step};
  record.add_value(&value, sizeof(value));
  record.uses.push_back({run.state, record.argument_offsets.back(), true});
}

void Recorder::add_kernel(Launch&& launch) {
  if (launch.grid.blocks == 0) return;
  if (launch.grid.blocks > std::numeric_limits<int32_t>::max())
    throw error<LimitExceeded>("{} blocks are more than one launch can have", launch.grid.blocks);
  add(std::move(launch));
}

void Recorder::call(const char* name, std::span<const DeviceRef> reads,
                    std::span<const DeviceRef> writes,
                    std::function<void(const ForeignCall&)> enqueue) {
  Launch launch{.name = name, .foreign = std::move(enqueue)};
  for (const DeviceRef ref : reads) launch.uses.push_back({ref, 0, false});
  for (const DeviceRef ref : writes) launch.uses.push_back({ref, 0, true});
  add(std::move(launch));
}

}  // namespace winnow
