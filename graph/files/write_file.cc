#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <random>

#include "graph/files/staged_file.h"
#include "winnow/io.h"

namespace winnow {
namespace {

constexpr mode_t kNewFileMode = 0666;  // Less the umask.

// In the same folder, since a rename is atomic only within one file system. There is none for a
// device or a pipe, such as /dev/stdout, which a rename would replace instead of writing to it.
std::string temporary_beside(const std::string& path) {
  if (struct stat status{}; ::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode))
    return {};
  std::random_device random;
  return fmt::format("{}.winnow-{:08x}{:08x}.tmp", path.substr(0, path.rfind('/') + 1), random(),
                     random());
}

}  // namespace

StagedFile::StagedFile(std::string path)
    : path_(std::move(path)),
      temporary_(temporary_beside(path_)),
      file_(temporary_.empty() ? ::open(path_.c_str(), O_WRONLY | O_CLOEXEC)
                               : ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                        kNewFileMode)) {
  if (file_.get() < 0) fail();
}

StagedFile::~StagedFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void StagedFile::fail() const { throw_errno(fmt::format("cannot write '{}'", path_)); }

void StagedFile::append(std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = ::write(file_.get(), contents.data(), contents.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) contents.remove_prefix(written);
  }
}

void StagedFile::flush() {
  if (!temporary_.empty() && ::fdatasync(file_.get()) != 0) fail();
}

void StagedFile::commit() {
  if (!temporary_.empty() && std::rename(temporary_.c_str(), path_.c_str()) != 0) fail();
  temporary_.clear();
}

void write_file(const std::string& path, std::string_view contents) {
  StagedFile file(path);
  file.append(contents);
  file.flush();
  file.commit();
}

}  // namespace winnow
