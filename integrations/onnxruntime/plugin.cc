// The library's entry points, and the devices that it offers.
#include <algorithm>
#include <span>

#include "integrations/onnxruntime/device.h"
#include "integrations/onnxruntime/policy.h"
#include "integrations/onnxruntime/provider.h"

namespace winnow::ort {
namespace {

using Hardware = std::span<const OrtHardwareDevice* const>;

// One offers the CPU and another the GPUs, since streams and copies are a whole factory's matter.
class Factory : public OrtEpFactory {
 public:
  explicit Factory(int gpus) : OrtEpFactory{.ort_version_supported = kApiVersion} {
    for (int gpu = 0; gpu < gpus; ++gpu) add_gpu(gpu);
    GetName = [](const OrtEpFactory*) noexcept { return provider_name(); };
    GetVendor = [](const OrtEpFactory*) noexcept { return "winnow"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
    GetVersion = [](const OrtEpFactory* base) noexcept {
      return static_cast<const Factory*>(base)->version_.c_str();
    };
    GetSupportedDevices = [](OrtEpFactory* base, const OrtHardwareDevice* const* found,
                             std::size_t count, OrtEpDevice** made, std::size_t room,
                             std::size_t* made_count) noexcept {
      return as_status(
          [&] { *made_count = static_cast<Factory*>(base)->offer({found, count}, {made, room}); });
    };
    CreateEp = [](OrtEpFactory* base, const OrtHardwareDevice* const* chosen,
                  const OrtKeyValuePairs* const*, std::size_t count,
                  const OrtSessionOptions* settings, const OrtLogger* logger,
                  OrtEp** made) noexcept {
      return as_status([&] {
        *made =
            new Provider(static_cast<Factory*>(base)->gpu_of({chosen, count}), settings, logger);
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
      delete static_cast<Provider*>(provider);
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** made) noexcept -> OrtStatus* {
      *made = nullptr;
      return nullptr;
    };
    if (gpus > 0) add_gpu_services(*this);
  }

 private:
  struct Gpu {
    std::shared_ptr<OrtHardwareDevice> hardware;
    Ort::MemoryInfo memory;
  };

  // ONNX Runtime's own list of GPUs ignores CUDA_VISIBLE_DEVICES, and lacks CUDA's numbers.
  void add_gpu(int gpu) {
    OrtHardwareDevice* hardware = nullptr;
    Ort::ThrowOnError(Ort::GetEpApi().CreateHardwareDevice(OrtHardwareDeviceType_GPU, kNvidiaVendor,
                                                           gpu, "NVIDIA", nullptr, &hardware));
    gpus_.push_back(
        {{hardware, Ort::GetEpApi().ReleaseHardwareDevice},
         {"Cuda", OrtMemoryInfoDeviceType_GPU, kNvidiaVendor, static_cast<std::uint32_t>(gpu),
          OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator}});
  }

  OrtEpDevice* make_device(const OrtHardwareDevice* hardware, const std::string& name) {
    Ort::KeyValuePairs metadata;
    metadata.Add("device", name.c_str());
    OrtEpDevice* device = nullptr;
    Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(this, hardware, metadata, nullptr, &device));
    return device;
  }

  std::size_t offer(Hardware found, std::span<OrtEpDevice*> devices) {
    if (gpus_.empty()) {
      const auto cpu =
          std::ranges::find(found, OrtHardwareDeviceType_CPU, Ort::GetApi().HardwareDevice_Type);
      if (cpu == found.end() || devices.empty()) return 0;
      devices[0] = make_device(*cpu, "cpu");
      return 1;
    }
    const std::size_t count = std::min(gpus_.size(), devices.size());
    for (std::size_t gpu = 0; gpu < count; ++gpu) {
      devices[gpu] = make_device(gpus_[gpu].hardware.get(), "cuda:" + std::to_string(gpu));
      Ort::ThrowOnError(Ort::GetEpApi().EpDevice_AddAllocatorInfo(devices[gpu], gpus_[gpu].memory));
    }
    return count;
  }

  int gpu_of(Hardware chosen) const {
    if (chosen.size() != 1) throw InvalidArgument("a session takes just one of winnow's devices");
    return gpus_.empty() ? -1 : static_cast<int>(Ort::GetApi().HardwareDevice_DeviceId(chosen[0]));
  }

  std::string version_{version()};
  std::vector<Gpu> gpus_;
};

}  // namespace
}  // namespace winnow::ort

extern "C" WINNOW_API OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base,
                                                   const OrtLogger*, OrtEpFactory** factories,
                                                   std::size_t room, std::size_t* count) {
  using namespace winnow::ort;
  const OrtApi* api = base->GetApi(kApiVersion);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "winnow needs ONNX Runtime 1.24 or later");
  Ort::InitApi(api);
  return as_status([&] {
    *count = 0;
    if (const int gpus = winnow::gpu_count(); gpus > 0 && room > 1)
      factories[(*count)++] = new Factory(gpus);
    if (room > 0) factories[(*count)++] = new Factory(0);
  });
}

extern "C" WINNOW_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<winnow::ort::Factory*>(factory);
  return nullptr;
}
