// The properties that every device has.
#include <cstring>

#include "tests/gpusim/device/limits.h"
#include "tests/gpusim/runtime/api.h"

namespace gpusim {
namespace {

constexpr int kRegisters = 64 << 10;
constexpr int kGreatestPriority = -5;
constexpr int kConstantBytes = 64 << 10;

struct Attribute {
  cudaDeviceAttr id;
  int value;
  int cudaDeviceProp::* property = nullptr;  // Where the properties repeat it as a plain int.
};

using Properties = cudaDeviceProp;
constexpr Attribute kAttributes[] = {
    {cudaDevAttrComputeCapabilityMajor, 9, &Properties::major},
    {cudaDevAttrComputeCapabilityMinor, 0, &Properties::minor},
    {cudaDevAttrMultiProcessorCount, kMultiprocessors, &Properties::multiProcessorCount},
    {cudaDevAttrWarpSize, 32, &Properties::warpSize},
    {cudaDevAttrMaxThreadsPerBlock, kMaxBlockThreads, &Properties::maxThreadsPerBlock},
    {cudaDevAttrMaxThreadsPerMultiProcessor, kMultiprocessorThreads,
     &Properties::maxThreadsPerMultiProcessor},
    {cudaDevAttrMaxBlocksPerMultiprocessor, kMultiprocessorBlocks,
     &Properties::maxBlocksPerMultiProcessor},
    {cudaDevAttrMaxRegistersPerBlock, kRegisters, &Properties::regsPerBlock},
    {cudaDevAttrMaxRegistersPerMultiprocessor, kRegisters, &Properties::regsPerMultiprocessor},
    {cudaDevAttrL2CacheSize, 50 << 20, &Properties::l2CacheSize},
    {cudaDevAttrGlobalMemoryBusWidth, 5120, &Properties::memoryBusWidth},
    {cudaDevAttrAsyncEngineCount, 3, &Properties::asyncEngineCount},
    {cudaDevAttrConcurrentKernels, 1, &Properties::concurrentKernels},
    {cudaDevAttrCanMapHostMemory, 1, &Properties::canMapHostMemory},
    {cudaDevAttrUnifiedAddressing, 1, &Properties::unifiedAddressing},
    {cudaDevAttrMemoryPoolsSupported, 1, &Properties::memoryPoolsSupported},
    {cudaDevAttrHostRegisterSupported, 1, &Properties::hostRegisterSupported},
    {cudaDevAttrCanUseHostPointerForRegisteredMem, 1,
     &Properties::canUseHostPointerForRegisteredMem},
    {cudaDevAttrManagedMemory, 1, &Properties::managedMemory},
    {cudaDevAttrStreamPrioritiesSupported, 1, &Properties::streamPrioritiesSupported},
    {cudaDevAttrMaxBlockDimX, kMaxBlockThreads},
    {cudaDevAttrMaxBlockDimY, kMaxBlockThreads},
    {cudaDevAttrMaxBlockDimZ, kMaxBlockZ},
    {cudaDevAttrMaxGridDimX, kMaxGridX},
    {cudaDevAttrMaxGridDimY, kMaxGridYZ},
    {cudaDevAttrMaxGridDimZ, kMaxGridYZ},
    {cudaDevAttrMaxSharedMemoryPerBlock, kDefaultSharedBytes},
    {cudaDevAttrMaxSharedMemoryPerBlockOptin, kOptInSharedBytes},
    {cudaDevAttrMaxSharedMemoryPerMultiprocessor, kMultiprocessorSharedBytes},
    {cudaDevAttrReservedSharedMemoryPerBlock, kReservedSharedBytes},
    {cudaDevAttrTotalConstantMemory, kConstantBytes},
    {cudaDevAttrClockRate, 1'980'000},
    {cudaDevAttrMemoryClockRate, 2'619'000},
    {cudaDevAttrComputeMode, cudaComputeModeDefault},
    // Absent, though an H100 has some of them.
    {cudaDevAttrIntegrated, 0},
    {cudaDevAttrConcurrentManagedAccess, 0},
    {cudaDevAttrEccEnabled, 0},
    {cudaDevAttrPageableMemoryAccess, 0},
    {cudaDevAttrCooperativeLaunch, 0},
    {cudaDevAttrClusterLaunch, 0},
};

int value_of(const Attribute& attribute) {
  if (attribute.id == cudaDevAttrComputeCapabilityMajor && card_has("old-card")) return 7;
  if (attribute.id == cudaDevAttrMemoryPoolsSupported && card_has("no-pools")) return 0;
  return attribute.value;
}

}  // namespace

GPUSIM_EXPORT cudaError_t cudaSetDeviceFlags(unsigned) {
  return api(__func__, [] {});
}

GPUSIM_EXPORT cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return api(__func__, [&] {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = kGreatestPriority;
  });
}

GPUSIM_EXPORT cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr id, int device) {
  return api(__func__, [&] {
    require_device(device);
    for (const Attribute& attribute : kAttributes) {
      if (attribute.id != id) continue;
      *value = value_of(attribute);
      return;
    }
    not_modelled(format("device attribute %d", id));
  });
}

GPUSIM_EXPORT cudaError_t cudaGetDeviceProperties(cudaDeviceProp* out, int device) {
  return api(__func__, [&] {
    require_device(device);
    *out = {};
    std::strcpy(out->name, "gpusim (simulated H100)");
    for (const Attribute& attribute : kAttributes) {
      if (attribute.property != nullptr) out->*attribute.property = value_of(attribute);
    }
    out->maxThreadsDim[0] = out->maxThreadsDim[1] = kMaxBlockThreads;
    out->maxThreadsDim[2] = kMaxBlockZ;
    out->maxGridSize[0] = kMaxGridX;
    out->maxGridSize[1] = out->maxGridSize[2] = kMaxGridYZ;
    out->totalGlobalMem = kDeviceBytes;
    out->totalConstMem = kConstantBytes;
    out->sharedMemPerBlock = kDefaultSharedBytes;
    out->sharedMemPerBlockOptin = kOptInSharedBytes;
    out->sharedMemPerMultiprocessor = kMultiprocessorSharedBytes;
    out->reservedSharedMemPerBlock = kReservedSharedBytes;
  });
}

}  // namespace gpusim
