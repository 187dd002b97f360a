#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <random>

#include "graph/files/descriptor.h"
#include "winnow/io.h"

namespace winnow {
namespace {

constexpr mode_t kNewFileMode = 0666;  // Less the umask.

void write_all(const Descriptor& file, std::string_view contents, const std::string& failure) {
  if (file.get() < 0) throw_errno(failure);
  while (!contents.empty()) {
    const ssize_t written = ::write(file.get(), contents.data(), contents.size());
    if (written < 0 && errno != EINTR) throw_errno(failure);
    if (written > 0) contents.remove_prefix(written);
  }
}

// In the same folder, since a rename is atomic only within one file system.
std::string temporary_beside(const std::string& path) {
  std::random_device random;
  return fmt::format("{}.winnow-{:08x}{:08x}.tmp", path.substr(0, path.rfind('/') + 1), random(),
                     random());
}

}  // namespace

void write_file(const std::string& path, std::string_view contents) {
  const std::string failure = fmt::format("cannot write '{}'", path);

  // A rename would replace a device or a pipe, such as /dev/stdout, instead of writing to it.
  if (struct stat status{}; ::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode))
    return write_all(Descriptor(::open(path.c_str(), O_WRONLY | O_CLOEXEC)), contents, failure);

  const std::string temporary = temporary_beside(path);
  const Descriptor file(
      ::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kNewFileMode));
  try {
    write_all(file, contents, failure);
    if (::fdatasync(file.get()) != 0 || std::rename(temporary.c_str(), path.c_str()) != 0)
      throw_errno(failure);
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
}

}  // namespace winnow
