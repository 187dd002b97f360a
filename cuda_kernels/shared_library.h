#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <string>

namespace winnow {

// One of NVIDIA's large libraries, which a host that only wants the CPU may not have. It is loaded
// on first use rather than linked, and never unloaded.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name)
      : handle_(dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
    if (handle_ == nullptr) failure_ = dlerror();
  }

  // `Function` is the pointer type that the library's header declares. Null on a failure.
  template <typename Function>
  Function find(const char* name) {
    if (!failure_.empty()) return nullptr;
    void* const address = dlsym(handle_, name);
    if (address == nullptr) failure_ = dlerror();
    return reinterpret_cast<Function>(address);
  }

  // The loader's message, if the library or one of its functions was not found.
  const std::string& failure() const { return failure_; }

  // The file that holds a function.
  static std::filesystem::path file_of(auto* function) {
    Dl_info place{};
    dladdr(reinterpret_cast<const void*>(function), &place);
    return place.dli_fname;
  }

 private:
  void* handle_;
  std::string failure_;
};

}  // namespace winnow
