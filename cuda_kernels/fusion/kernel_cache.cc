// An entry is a Header, then the whole key, the cubin and the PTX. It appears by a rename, so no
// reader sees half of one and no lock is needed.
#include "cuda_kernels/fusion/kernel_cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

namespace winnow {
namespace {

namespace fs = std::filesystem;

// The folder may be one that holds other files too, so only names with this prefix are removed.
constexpr std::string_view kPrefix = "winnow-kernel-";

struct Header {
  uint64_t checksum;  // Of all that follows it.
  uint64_t key_bytes;
  uint64_t cubin_bytes;
};

uint64_t checksum_of(std::string_view entry) {
  return std::hash<std::string_view>{}(entry.substr(sizeof(Header::checksum)));
}

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

File adopt(int descriptor, const char* mode) {
  return File(descriptor >= 0 ? fdopen(descriptor, mode) : nullptr);
}

fs::path default_folder() {
  if (const char* chosen = secure_getenv("WINNOW_KERNEL_CACHE")) return chosen;
  if (const char* cache = secure_getenv("XDG_CACHE_HOME"); cache != nullptr && *cache == '/')
    return fs::path(cache) / "winnow/kernels";
  if (const char* home = secure_getenv("HOME"); home != nullptr && *home == '/')
    return fs::path(home) / ".cache/winnow/kernels";
  return {};
}

// An entry is code that will run, so it must be one that no other user could have written.
bool is_trusted(const struct stat& status) {
  return S_ISREG(status.st_mode) && (status.st_uid == geteuid() || status.st_uid == 0) &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

void make_private_folders(const fs::path& folder) {
  fs::path made;
  for (const fs::path& part : folder) mkdir((made /= part).c_str(), S_IRWXU);
}

}  // namespace

KernelCache::KernelCache(const std::optional<std::string>& folder, std::uintmax_t max_bytes)
    : folder_(folder ? fs::path(*folder) : default_folder()), max_bytes_(max_bytes) {}

fs::path KernelCache::file_of(std::string_view key) const {
  return folder_ / fmt::format("{}{:016x}", kPrefix, std::hash<std::string_view>{}(key));
}

std::optional<KernelImage> KernelCache::find(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const File file = adopt(open(file_of(key).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "r");
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0 || !is_trusted(status)) return std::nullopt;
  const auto bytes = static_cast<std::size_t>(status.st_size);
  if (bytes < sizeof(Header) + key.size() || bytes > max_bytes_) return std::nullopt;
  std::string entry(bytes, '\0');
  if (std::fread(entry.data(), 1, bytes, file.get()) != bytes) return std::nullopt;

  Header header{};
  std::memcpy(&header, entry.data(), sizeof(header));
  const std::string_view code = std::string_view(entry).substr(sizeof(header) + key.size());
  if (header.checksum != checksum_of(entry) || header.key_bytes != key.size() ||
      entry.compare(sizeof(header), key.size(), key) != 0 || header.cubin_bytes > code.size())
    return std::nullopt;
  futimens(fileno(file.get()), nullptr);  // Its time is that of its last use.
  return KernelImage{std::string(code.substr(0, header.cubin_bytes)),
                     std::string(code.substr(header.cubin_bytes))};
}

void KernelCache::insert(std::string_view key, const KernelImage& image) const {
  if (folder_.empty()) return;
  Header header{0, key.size(), image.cubin.size()};
  std::string entry(reinterpret_cast<const char*>(&header), sizeof(header));
  entry.append(key).append(image.cubin).append(image.ptx);
  header.checksum = checksum_of(entry);
  std::memcpy(entry.data(), &header, sizeof(header));

  make_private_folders(folder_);
  const std::string name = file_of(key);
  std::string temporary = name + ".XXXXXX";
  const File file = adopt(mkostemp(temporary.data(), O_CLOEXEC), "w");
  if (!file) return;
  if (std::fwrite(entry.data(), 1, entry.size(), file.get()) != entry.size() ||
      std::fflush(file.get()) != 0 || std::rename(temporary.c_str(), name.c_str()) != 0)
    unlink(temporary.c_str());
}

void KernelCache::evict() const {
  struct Entry {
    fs::file_time_type used;
    std::uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code failure;
  for (fs::directory_iterator file(folder_, failure), end; !failure && file != end;
       file.increment(failure)) {
    if (!file->path().filename().native().starts_with(kPrefix)) continue;
    std::error_code gone;  // Another process may be evicting too.
    Entry entry{file->last_write_time(gone), file->file_size(gone), file->path()};
    if (!gone) entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries, std::greater{}, &Entry::used);
  std::uintmax_t kept = 0;
  for (const Entry& entry : entries)
    if ((kept += entry.bytes) > max_bytes_) unlink(entry.path.c_str());
}

}  // namespace winnow
