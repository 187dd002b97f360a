// Loading code, and launching kernels.
#include <cstdio>
#include <cstring>
#include <optional>

#include "tests/gpusim/device/grid.h"
#include "tests/gpusim/device/limits.h"
#include "tests/gpusim/device/module.h"
#include "tests/gpusim/protocol.h"
#include "tests/gpusim/ptx/fatbin.h"
#include "tests/gpusim/runtime/work.h"

namespace gpusim {
namespace {

// A fat binary or a library. Nothing in it is parsed until it is needed.
class Image {
 public:
  explicit Image(const void* code) : code_(code) {}

  Module& module() {
    if (!module_) module_.emplace(ptx::find_ptx(code_));
    return *module_;
  }

 private:
  const void* code_;
  std::optional<Module> module_;
};

struct Symbol {
  std::shared_ptr<Image> image;
  std::string name;
};

struct Kernel : Symbol {
  const ptx::Function& syntax() const {
    const auto& functions = image->module().syntax().functions;
    const auto found = functions.find(name);
    require(found != functions.end() && found->second.is_kernel, cudaErrorSymbolNotFound);
    return found->second;
  }

  const Program& program() {
    try {
      if (!decoded) decoded = decode(image->module(), syntax());
    } catch (const ptx::Unsupported& unsupported) {
      fault("kernel " + demangle(name) + ": not modelled: " + unsupported.what);
    }
    return *decoded;
  }

  uint64_t max_threads() const {
    return syntax().max_threads != 0 ? syntax().max_threads : kMaxBlockThreads;
  }

  int64_t max_dynamic_shared() {
    return dynamic_shared_limit.value_or(kDefaultSharedBytes - program().static_shared_bytes);
  }

  std::optional<Program> decoded;
  std::optional<int> dynamic_shared_limit;
  std::string logged_file;
  bool unloaded = false;
};

struct Registry {
  Handles<cudaLibrary_t, Image> images;
  // By the host's stub, or by the kernel's own address if it came from a library.
  std::map<const void*, std::shared_ptr<Kernel>> kernels;
  std::map<const void*, Symbol> variables;
};

Registry& registry() { return immortal<Registry>(); }

const std::shared_ptr<Image>& image_of(void** handle) {
  return registry().images.share(reinterpret_cast<cudaLibrary_t>(handle));
}

const std::shared_ptr<Kernel>& find_kernel(const void* handle) {
  require(!card_has("old-card") && !card_has("no-image"), cudaErrorNoKernelImageForDevice);
  const auto found = registry().kernels.find(handle);
  require(found != registry().kernels.end(), cudaErrorInvalidDeviceFunction);
  return found->second;
}

void unload(cudaLibrary_t handle) {
  const std::shared_ptr<Image> image = registry().images.share(handle);
  std::erase_if(registry().kernels, [&](const auto& entry) {
    return entry.second->unloaded = entry.second->image == image;
  });
  std::erase_if(registry().variables,
                [&](const auto& entry) { return entry.second.image == image; });
  registry().images.remove(handle);
}

// Hardware only returns an error code. Saying which limit was passed saves a search.
void check_limits(Kernel& kernel, const Launch& launch) {
  const auto limit = [&](const char* what, uint64_t value, uint64_t least, uint64_t most,
                         cudaError_t error) {
    if (value >= least && value <= most) return;
    std::fprintf(stderr, "gpusim: kernel %s: launch refused: %s is %lu, outside %lu to %lu\n",
                 kernel.program().name.c_str(), what, value, least, most);
    throw error;
  };
  const uint64_t threads = launch.block.volume();
  limit("the block size", threads, 1, kMaxBlockThreads, cudaErrorInvalidConfiguration);
  limit("blockDim.z", launch.block.z, 1, kMaxBlockZ, cudaErrorInvalidConfiguration);
  limit("gridDim.x", launch.grid.x, 1, kMaxGridX, cudaErrorInvalidConfiguration);
  limit("gridDim.y", launch.grid.y, 1, kMaxGridYZ, cudaErrorInvalidConfiguration);
  limit("gridDim.z", launch.grid.z, 1, kMaxGridYZ, cudaErrorInvalidConfiguration);
  limit("the block size", threads, 1, kernel.max_threads(), cudaErrorInvalidValue);
  if (const uint64_t required = kernel.syntax().required_threads) {
    limit("the block size", threads, required, required, cudaErrorInvalidValue);
  }
  limit("static shared memory", kernel.program().static_shared_bytes, 0, kDefaultSharedBytes,
        cudaErrorInvalidValue);
  limit("dynamic shared memory", launch.dynamic_shared_bytes, 0, kernel.max_dynamic_shared(),
        cudaErrorInvalidValue);
  limit("the parameters' size", kernel.program().parameter_bytes, 0, kMaxParameterBytes,
        cudaErrorInvalidValue);
}

void set_attribute(Kernel& kernel, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return;
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) {
    not_modelled(format("function attribute %d", attribute));
  }
  require(value >= 0 && value + kernel.program().static_shared_bytes <= kOptInSharedBytes);
  kernel.dynamic_shared_limit = value;
}

// What ptxas and an occupancy calculation need. A module's file is named after its contents.
void log_launch(Kernel& kernel, const Launch& launch) {
  static const char* const folder = std::getenv(kKernelsVariable);
  if (folder == nullptr) return;
  const auto write = [](const std::string& file, const char* mode, const std::string& text) {
    const std::string path = format("%s/%s", folder, file.c_str());
    std::FILE* const out = std::fopen(path.c_str(), mode);
    if (out == nullptr || std::fputs(text.c_str(), out) < 0 || std::fclose(out) != 0)
      fault("cannot write " + path);
  };
  if (kernel.logged_file.empty()) {
    const std::string& text = kernel.image->module().text();
    kernel.logged_file = format("%016zx.ptx", std::hash<std::string>{}(text));
    write(kernel.logged_file, "we", text);
  }
  write("launches.tsv", "ae",
        format("%s\t%s\t%lu\t%lu\t%lu\t%s\n", kernel.logged_file.c_str(), kernel.name.c_str(),
               launch.grid.volume(), launch.block.volume(), launch.dynamic_shared_bytes,
               kernel.program().name.c_str()));
}

struct CallConfiguration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};

thread_local std::vector<CallConfiguration> call_configurations;

}  // namespace

Work kernel_work(const cudaKernelNodeParams& request) {
  const std::shared_ptr<Kernel> kernel = find_kernel(request.func);
  const Program& program = kernel->program();
  if (request.extra != nullptr) not_modelled("arguments passed in `extra`");
  const auto extent = [](dim3 size) { return Extent{size.x, size.y, size.z}; };
  Launch launch{extent(request.gridDim), extent(request.blockDim), request.sharedMemBytes,
                std::vector<std::byte>(program.parameter_bytes)};
  check_limits(*kernel, launch);
  require(request.kernelParams != nullptr || program.parameters.empty());
  for (size_t i = 0; i < program.parameters.size(); ++i) {
    const Parameter& parameter = program.parameters[i];
    std::memcpy(&launch.parameters[parameter.offset], request.kernelParams[i], parameter.bytes);
  }
  return {cudaGraphNodeTypeKernel, "kernel " + program.name, [kernel, launch = std::move(launch)] {
            if (kernel->unloaded) fault("kernel " + kernel->name + ": its library was unloaded");
            log_launch(*kernel, launch);
            Grid(kernel->program(), launch).run();
          }};
}

const Allocation& find_symbol(const void* symbol) {
  const auto found = registry().variables.find(symbol);
  require(found != registry().variables.end(), cudaErrorInvalidSymbol);
  return found->second.image->module().variable(found->second.name);
}

// The calls that nvcc generates.

GPUSIM_EXPORT void** __cudaRegisterFatBinary(void* code) {
  const std::lock_guard lock(simulator_mutex());
  return reinterpret_cast<void**>(registry().images.add(std::make_shared<Image>(code)));
}

GPUSIM_EXPORT void __cudaRegisterFatBinaryEnd(void**) {}

GPUSIM_EXPORT char __cudaInitModule(void**) { return 1; }

GPUSIM_EXPORT void __cudaUnregisterFatBinary(void** image) {
  infallible_api(__func__, [&] { unload(reinterpret_cast<cudaLibrary_t>(image)); });
}

GPUSIM_EXPORT void __cudaRegisterFunction(void** image, const char* stub, char*, const char* name,
                                          int, uint3*, uint3*, dim3*, dim3*, int*) {
  infallible_api(__func__, [&] {
    const auto kernel = std::make_shared<Kernel>(Kernel{{image_of(image), name}});
    registry().kernels.emplace(stub, kernel);
    if (options().decode_all) kernel->program();
  });
}

GPUSIM_EXPORT void __cudaRegisterVar(void** image, char* symbol, char*, const char* name, int,
                                     size_t, int, int) {
  infallible_api(__func__, [&] { registry().variables[symbol] = {image_of(image), name}; });
}

GPUSIM_EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                                   cudaStream_t stream) {
  call_configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

GPUSIM_EXPORT cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                                     cudaStream_t* stream) {
  const CallConfiguration top = call_configurations.back();
  call_configurations.pop_back();
  *grid = top.grid;
  *block = top.block;
  *shared_bytes = top.shared_bytes;
  *stream = top.stream;
  return cudaSuccess;
}

GPUSIM_EXPORT cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(stub));
  return cudaSuccess;
}

GPUSIM_EXPORT cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block,
                                             void** arguments, size_t shared_bytes,
                                             cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

// The public calls.

GPUSIM_EXPORT cudaError_t cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
  return api(__func__, [&] {
    find_kernel(stub);
    __cudaGetKernel(kernel, stub);
  });
}

GPUSIM_EXPORT cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block,
                                           void** arguments, size_t shared_bytes,
                                           cudaStream_t stream) {
  return api(__func__, [&] {
    require(shared_bytes <= UINT32_MAX);
    enqueue(stream, kernel_work({const_cast<void*>(kernel), grid, block,
                                 static_cast<unsigned>(shared_bytes), arguments}));
  });
}

GPUSIM_EXPORT cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* kernel,
                                              void** arguments) {
  for (unsigned i = 0; i < launch->numAttrs; ++i) {
    const cudaLaunchAttributeID id = launch->attrs[i].id;
    if (id != cudaLaunchAttributeProgrammaticStreamSerialization &&
        id != cudaLaunchAttributePriority && id != cudaLaunchAttributeIgnore) {
      fault(format("%s: not modelled: launch attribute %d", __func__, id));
    }
  }
  return cudaLaunchKernel(kernel, launch->gridDim, launch->blockDim, arguments,
                          launch->dynamicSmemBytes, launch->stream);
}

GPUSIM_EXPORT cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes,
                                                const void* handle) {
  return api(__func__, [&] {
    Kernel& kernel = *find_kernel(handle);
    *attributes = {};
    attributes->sharedSizeBytes = kernel.program().static_shared_bytes;
    attributes->localSizeBytes = kernel.program().local_bytes;
    attributes->maxThreadsPerBlock = kernel.max_threads();
    attributes->maxDynamicSharedSizeBytes = kernel.max_dynamic_shared();
    attributes->ptxVersion = attributes->binaryVersion = kernel.image->module().syntax().target;
  });
}

GPUSIM_EXPORT cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute,
                                               int value) {
  return api(__func__, [&] { set_attribute(*find_kernel(kernel), attribute, value); });
}

GPUSIM_EXPORT cudaError_t cudaFuncSetCacheConfig(const void* kernel, cudaFuncCache) {
  return api(__func__, [&] { find_kernel(kernel); });
}

GPUSIM_EXPORT cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t kernel,
                                                          cudaFuncAttribute attribute, int value,
                                                          int device) {
  return api(__func__, [&] {
    require_device(device);
    set_attribute(*find_kernel(kernel), attribute, value);
  });
}

GPUSIM_EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* blocks, const void* handle, int threads, size_t shared_bytes, unsigned) {
  return api(__func__, [&] {
    Kernel& kernel = *find_kernel(handle);
    require(threads > 0);
    const bool fits =
        threads <= kernel.max_threads() && shared_bytes <= kernel.max_dynamic_shared();
    const uint64_t all_shared = kernel.program().static_shared_bytes + shared_bytes;
    *blocks = fits ? blocks_per_multiprocessor(threads, all_shared) : 0;
  });
}

GPUSIM_EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks,
                                                                        const void* kernel,
                                                                        int threads,
                                                                        size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, kernel, threads,
                                                                shared_bytes, cudaOccupancyDefault);
}

GPUSIM_EXPORT cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code,
                                              cudaJitOption*, void**, unsigned, cudaLibraryOption*,
                                              void**, unsigned) {
  return api(__func__, [&] {
    require(library != nullptr && code != nullptr);
    // No machine code is for this device, so it answers as a card of another generation does.
    require(!ptx::is_cubin(code), cudaErrorNoKernelImageForDevice);
    const auto image = std::make_shared<Image>(code);
    image->module();  // The caller may free the code.
    *library = registry().images.add(image);
  });
}

GPUSIM_EXPORT cudaError_t cudaLibraryGetKernel(cudaKernel_t* handle, cudaLibrary_t library,
                                               const char* name) {
  return api(__func__, [&] {
    const auto kernel = std::make_shared<Kernel>(Kernel{{registry().images.share(library), name}});
    kernel->program();
    for (const auto& [known_handle, known] : registry().kernels) {
      if (known->image != kernel->image || known->name != name) continue;
      __cudaGetKernel(handle, known_handle);
      return;
    }
    registry().kernels[kernel.get()] = kernel;
    __cudaGetKernel(handle, kernel.get());
  });
}

GPUSIM_EXPORT cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  return infallible_api(__func__, [&] { unload(library); });
}

}  // namespace gpusim
