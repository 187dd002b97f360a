// Keeps the kernels that tests compile in the build tree, and out of the user's cache.
#include <cstdlib>
#include <filesystem>

namespace {

[[gnu::constructor]] void choose_kernel_cache() {
  const auto bin = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  setenv("WINNOW_KERNEL_CACHE", (bin.parent_path() / "kernel-cache").c_str(), /*replace=*/0);
}

}  // namespace
