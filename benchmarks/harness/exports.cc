// The harness for ctypes; driver/native.py is the other side. Each function gives its error as
// text, or null. Objects are handles, which harness_release frees.

#include "benchmarks/harness/card.h"
#include "benchmarks/harness/runner.h"
#include "benchmarks/harness/spec.h"
#include "tests/gpusim/counters.h"

namespace winnow::benchmarks {
namespace {

using std::int64_t;
using Handle = std::shared_ptr<void>;

template <typename Object>
Object& object(const Handle* handle) {
  return *static_cast<Object*>(handle->get());
}

// Text lasts until the thread's next call.
const char* kept(std::string text) {
  thread_local std::string latest;
  latest = std::move(text);
  return latest.c_str();
}

template <typename Body>
const char* guarded(const Body& body) {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return kept(error.what());
  }
}

}  // namespace

struct TensorView {
  const char* name;
  const char* type;  // Null past the last tensor.
  const void* data;
  const int64_t* extents;
  int64_t rank;
};

extern "C" {

const char* harness_release(Handle* handle) {
  return guarded([&] { delete handle; });
}

const char* harness_gpu_count(int64_t* count) {
  return guarded([&] { *count = gpu_count(); });
}

const char* workload_create(const char* spec, int64_t blank, Handle** result) {
  return guarded([&] { *result = new Handle(std::make_shared<Workload>(spec, blank != 0)); });
}

const char* workload_spec(Handle* workload, const char** result) {
  return guarded([&] { *result = object<Workload>(workload).spec.c_str(); });
}

const char* workload_model(Handle* workload, const void** data, int64_t* size) {
  return guarded([&] {
    *data = object<Workload>(workload).model.data();
    *size = std::ssize(object<Workload>(workload).model);
  });
}

const char* workload_tensor(Handle* handle, int64_t is_output, int64_t index, TensorView* view) {
  return guarded([&] {
    auto& workload = object<Workload>(handle);
    *view = {};
    if (index >= (is_output != 0 ? std::ssize(workload.expected()) : std::ssize(workload.inputs)))
      return;
    const Tensor& tensor =
        (is_output != 0 ? workload.expected()[index] : workload.inputs[index].value).tensor();
    *view = {is_output != 0 ? "" : workload.inputs[index].name.c_str(),
             kept(std::string(dtype_name(tensor.type()))), tensor.data(), tensor.extents().data(),
             tensor.rank()};
  });
}

const char* workload_compulsory_bytes(Handle* workload, int64_t on_gpu, int64_t* bytes) {
  return guarded([&] { *bytes = object<Workload>(workload).compulsory_bytes(on_gpu != 0); });
}

// The launches that an H100 would be given, one on each line. It needs no GPU.
const char* workload_kernels(Handle* handle, const char** result) {
  return guarded([&] {
    const auto& workload = object<Workload>(handle);
    const Session session =
        Session::from_bytes(workload.model, {.device = "cpu", .tuning = workload.tuning});
    std::string lines;
    for (const PlannedSegment& segment : session.plan(workload.inputs, "cuda").segments)
      for (const PlannedLaunch& launch : segment.launches) lines += launch.kernel + "\n";
    *result = kept(lines);
  });
}

// `tuning` is words such as "tune.NAME=VALUE".
const char* runner_create(Handle* workload, const char* device, int64_t threads, const char* tuning,
                          Handle** result) {
  return guarded([&] {
    const SessionOptions options{
        .device = device, .threads = static_cast<int>(threads), .tuning = Spec(tuning).tuning()};
    *result = new Handle(std::make_shared<Runner>(object<Workload>(workload), options));
  });
}

const char* runner_run(Handle* runner) {
  return guarded([&] { object<Runner>(runner).run(); });
}

const char* runner_repeat(Handle* runner, int64_t runs) {
  return guarded([&] {
    for (int64_t run = 0; run < runs; ++run) object<Runner>(runner).run();
  });
}

const char* runner_check(Handle* runner) {
  return guarded([&] { object<Runner>(runner).check(); });
}

const char* runner_device_name(Handle* runner, const char** result) {
  return guarded([&] { *result = kept(object<Runner>(runner).session().device_name()); });
}

// What the session holds on its device: outputs, scratch, and blocks kept for the next run.
const char* runner_memory_bytes(Handle* runner, int64_t* bytes) {
  return guarded([&] {
    const Session& session = object<Runner>(runner).session();
    const MemoryStats memory = session.memory();
    *bytes = session.uses_gpu() ? memory.device.peak_bytes
                                : memory.host_used_bytes + memory.host_cached_bytes;
  });
}

const char* card_allocate(int64_t bytes, void** address, Handle** result) {
  return guarded([&] {
    *result = new Handle(card::allocate(bytes));
    *address = (*result)->get();
  });
}

const char* card_copy(void* to, const void* from, int64_t bytes) {
  return guarded([&] { card::copy(to, from, bytes); });
}

const char* card_launch_nothing() { return guarded(card::launch_nothing); }

// With `flush_bytes` below 0, the usual amount.
const char* stopwatch_create(int64_t flush_bytes, Handle** result) {
  return guarded([&] {
    *result = new Handle(std::make_shared<card::Stopwatch>(
        card::make_stopwatch(flush_bytes < 0 ? card::kFlushBytes : flush_bytes)));
  });
}

const char* stopwatch_time(Handle* stopwatch, int64_t by_host, void (*work)(), double* seconds) {
  return guarded([&] {
    *seconds = object<card::Stopwatch>(stopwatch)(
        by_host != 0 ? card::Clock::kHost : card::Clock::kEvents, work);
  });
}

// gpusim's counters as JSON; nothing elsewhere.
const char* harness_counters(const char** result) {
  return guarded([&] {
    const gpusim::Counters now = gpusim::read_counters();
    const std::pair<const char*, std::uint64_t> fields[] = {
        {"launches", now.launches + now.device_copies},
        {"waits", now.host_syncs},
        {"allocations", now.device_allocations},
        {"bytes", now.global_read_bytes + now.global_write_bytes},
        {"sectors", now.global_sectors},
        {"instructions", now.warp_instructions},
        {"bank_conflicts", now.shared_bank_conflicts}};
    std::string members;
    for (const auto& [name, value] : fields)
      members +=
          std::string(members.empty() ? "\"" : ", \"") + name + "\": " + std::to_string(value);
    *result = kept("{" + (gpusim::active() ? members : "") + "}");
  });
}

}  // extern "C"
}  // namespace winnow::benchmarks
