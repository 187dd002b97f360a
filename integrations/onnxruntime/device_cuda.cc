#include <cuda_runtime_api.h>

#include <bit>
#include <map>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "integrations/onnxruntime/api.h"
#include "integrations/onnxruntime/device.h"
#include "integrations/onnxruntime/policy.h"

namespace winnow::ort {
namespace {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw DeviceError(std::string(doing) + ": " + cudaGetErrorString(status));
}

CudaStream handle_of(OrtSyncStream* stream) {
  if (stream == nullptr) return nullptr;
  return static_cast<CudaStream>(Ort::GetApi().SyncStream_GetHandle(stream));
}

int gpu_of(const OrtMemoryDevice* memory) {
  return static_cast<int>(Ort::GetEpApi().MemoryDevice_GetDeviceId(memory));
}

bool is_nvidia(const OrtMemoryDevice* memory) {
  return Ort::GetEpApi().MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_GPU &&
         Ort::GetEpApi().MemoryDevice_GetVendorId(memory) == kNvidiaVendor;
}

bool is_reachable(const OrtMemoryDevice* memory) {
  return is_nvidia(memory) ||
         Ort::GetEpApi().MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_CPU;
}

// A session takes a GPU's allocator from its first provider, so this one serves the CUDA provider
// too, which frees a buffer while its kernels are still queued. A freed block therefore waits for
// the next request on its own stream, or if it had none, from its own thread, whose runs follow one
// another. cudaFreeAsync will not do: a tensor may outlive its stream.
class Allocator : public OrtAllocator {
 public:
  explicit Allocator(const OrtMemoryInfo* info)
      : OrtAllocator{.version = kApiVersion},
        info_(info),
        gpu_(Ort::ConstMemoryInfo(info).GetDeviceId()) {
    Info = [](const OrtAllocator* base) { return static_cast<const Allocator*>(base)->info_; };
    // ONNX Runtime's own allocators throw, and it would use a null block as any other.
    AllocOnStream = [](OrtAllocator* base, std::size_t bytes, OrtSyncStream* stream) {
      return static_cast<Allocator*>(base)->allocate(bytes, handle_of(stream));
    };
    Alloc = [](OrtAllocator* base, std::size_t bytes) {
      return base->AllocOnStream(base, bytes, nullptr);
    };
    Reserve = Alloc;
    Free = [](OrtAllocator* base, void* block) { static_cast<Allocator*>(base)->free(block); };
  }

  ~Allocator() { trim(); }

 private:
  struct Kind {
    std::size_t bytes = 0;
    unsigned long long stream = 0;
    std::thread::id thread;

    auto operator<=>(const Kind&) const = default;
  };

  // Eight sizes for each power of two, so that shapes that vary still find a block.
  static std::size_t round_up(std::size_t bytes) {
    const std::size_t step = std::max<std::size_t>(std::bit_floor(bytes) / 8, 256);
    return std::max(bytes, (bytes + step - 1) / step * step);
  }

  void* allocate(std::size_t bytes, CudaStream stream) {
    if (bytes == 0) return nullptr;
    const DeviceScope scope(gpu_);
    const std::lock_guard lock(mutex_);
    Kind kind{round_up(bytes)};
    if (stream != nullptr) {
      check(cudaStreamGetId(stream, &kind.stream), "identifying a stream");
    } else {
      kind.thread = std::this_thread::get_id();
    }
    if (auto cached = cached_.extract(kind)) return cached.mapped();
    void* block = allocate_new(kind.bytes);
    kinds_[block] = kind;
    return block;
  }

  void* allocate_new(std::size_t bytes) {
    void* block = nullptr;
    if (cudaMalloc(&block, bytes) == cudaSuccess) return block;
    cudaGetLastError();
    trim();
    check(cudaMalloc(&block, bytes), "allocating GPU memory");
    return block;
  }

  void free(void* block) {
    const std::lock_guard lock(mutex_);
    if (block != nullptr) cached_.emplace(kinds_.at(block), block);
  }

  // cudaFree waits for whatever still uses a block.
  void trim() {
    if (cached_.empty()) return;
    const DeviceScope scope(gpu_, std::nothrow);
    for (const auto& [kind, block] : cached_) {
      kinds_.erase(block);
      cudaFree(block);
    }
    cached_.clear();
  }

  const OrtMemoryInfo* info_;
  int gpu_;
  std::mutex mutex_;
  std::unordered_map<void*, Kind> kinds_;
  std::multimap<Kind, void*> cached_;
};

int gpu_between(const OrtValue* from, const OrtValue* to) {
  const OrtMemoryDevice* target = Ort::GetEpApi().Value_GetMemoryDevice(to);
  return gpu_of(is_nvidia(target) ? target : Ort::GetEpApi().Value_GetMemoryDevice(from));
}

// Kernels such as the CUDA provider's Reshape copy through the session's first data transfer, and
// ONNX Runtime may drop their stream on the way. Then any stream may still be using either tensor.
void transfer(const OrtValue* from, OrtValue* to, CudaStream stream) {
  for (const OrtValue* tensor : {from, static_cast<const OrtValue*>(to)}) {
    const OrtMemoryDevice* memory = Ort::GetEpApi().Value_GetMemoryDevice(tensor);
    if (stream != nullptr || !is_nvidia(memory)) continue;
    const DeviceScope scope(gpu_of(memory));
    check(cudaDeviceSynchronize(), "waiting for a tensor");
  }
  copy_tensor(from, to, stream);
}

OrtDataTransferImpl* make_data_transfer() {
  return new OrtDataTransferImpl{
      .ort_version_supported = kApiVersion,
      .Release = [](OrtDataTransferImpl* self) noexcept { delete self; },
      .CanCopy =
          [](const OrtDataTransferImpl*, const OrtMemoryDevice* from,
             const OrtMemoryDevice* to) noexcept {
            return (is_nvidia(from) && is_reachable(to)) || (is_nvidia(to) && is_reachable(from));
          },
      .CopyTensors =
          [](OrtDataTransferImpl*, const OrtValue** from, OrtValue** to, OrtSyncStream** streams,
             std::size_t count) noexcept {
            return as_status([&] {
              for (std::size_t i = 0; i < count; ++i)
                transfer(from[i], to[i], handle_of(streams != nullptr ? streams[i] : nullptr));
            });
          }};
}

class Notification : public OrtSyncNotificationImpl {
 public:
  Notification(int gpu, CudaStream stream)
      : OrtSyncNotificationImpl{.ort_version_supported = kApiVersion}, gpu_(gpu), stream_(stream) {
    const DeviceScope scope(gpu_);
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "making an event");
    Release = [](OrtSyncNotificationImpl* base) noexcept { delete self(base); };
    Activate = [](OrtSyncNotificationImpl* base) noexcept {
      return as_status([&] {
        const DeviceScope scope(self(base)->gpu_);
        check(cudaEventRecord(self(base)->event_, self(base)->stream_), "recording an event");
      });
    };
    WaitOnDevice = [](OrtSyncNotificationImpl* base, OrtSyncStream* consumer) noexcept {
      return as_status([&] {
        const DeviceScope scope(self(base)->gpu_);
        check(cudaStreamWaitEvent(handle_of(consumer), self(base)->event_), "ordering two streams");
      });
    };
    WaitOnHost = [](OrtSyncNotificationImpl* base) noexcept {
      return as_status([&] {
        const DeviceScope scope(self(base)->gpu_);
        check(cudaEventSynchronize(self(base)->event_), "waiting for an event");
      });
    };
  }

  ~Notification() {
    const DeviceScope scope(gpu_, std::nothrow);
    cudaEventDestroy(event_);
  }

 private:
  static Notification* self(OrtSyncNotificationImpl* base) {
    return static_cast<Notification*>(base);
  }

  int gpu_;
  CudaStream stream_;
  cudaEvent_t event_ = nullptr;
};

class Stream : public OrtSyncStreamImpl {
 public:
  explicit Stream(int gpu) : OrtSyncStreamImpl{.ort_version_supported = kApiVersion}, gpu_(gpu) {
    const DeviceScope scope(gpu_);
    check(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking), "making a stream");
    Release = [](OrtSyncStreamImpl* base) noexcept { delete self(base); };
    GetHandle = [](OrtSyncStreamImpl* base) noexcept -> void* { return self(base)->handle_; };
    CreateNotification = [](OrtSyncStreamImpl* base, OrtSyncNotificationImpl** made) noexcept {
      return as_status([&] { *made = new Notification(self(base)->gpu_, self(base)->handle_); });
    };
    Flush = [](OrtSyncStreamImpl* base) noexcept {
      return as_status([&] {
        const DeviceScope scope(self(base)->gpu_);
        check(cudaStreamSynchronize(self(base)->handle_), "waiting for a stream");
      });
    };
    OnSessionRunEnd = [](OrtSyncStreamImpl*) noexcept -> OrtStatus* { return nullptr; };
  }

  ~Stream() {
    const DeviceScope scope(gpu_, std::nothrow);
    cudaStreamDestroy(handle_);
  }

 private:
  static Stream* self(OrtSyncStreamImpl* base) { return static_cast<Stream*>(base); }

  int gpu_;
  CudaStream handle_ = nullptr;
};

}  // namespace

void copy_bytes(void* to, const void* from, std::size_t bytes, CudaStream stream) {
  if (bytes == 0 || to == from) return;
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying a tensor");
  if (stream == nullptr) check(cudaStreamSynchronize(nullptr), "copying a tensor");
}

void copy_tensor(const OrtValue* from, OrtValue* to, CudaStream stream) {
  const DeviceScope scope(gpu_between(from, to));
  const Ort::ConstValue tensor(from);
  copy_bytes(Ort::UnownedValue(to).GetTensorMutableRawData(), tensor.GetTensorRawData(),
             tensor.GetTensorSizeInBytes(), stream);
}

void add_gpu_services(OrtEpFactory& factory) {
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo* info, const OrtKeyValuePairs*,
                               OrtAllocator** made) noexcept {
    return as_status([&] { *made = info != nullptr ? new Allocator(info) : nullptr; });
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
    delete static_cast<Allocator*>(allocator);
  };
  factory.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** made) noexcept {
    return as_status([&] { *made = make_data_transfer(); });
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return supplies_streams(); };
  factory.CreateSyncStreamForDevice = [](OrtEpFactory*, const OrtMemoryDevice* memory,
                                         const OrtKeyValuePairs*,
                                         OrtSyncStreamImpl** made) noexcept {
    return as_status([&] { *made = new Stream(gpu_of(memory)); });
  };
}

}  // namespace winnow::ort
