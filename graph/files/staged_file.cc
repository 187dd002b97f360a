#include "graph/files/staged_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cstdio>
#include <filesystem>
#include <random>

#include "winnow/io.h"

namespace winnow {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kNewFileMode = 0666;  // Less the umask.
constexpr mode_t kPrivateMode = 0600;
constexpr int kMaxLinks = 40;  // As in Linux.

bool is_own_descriptor(const fs::path& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored) &&
         fs::equivalent(path.parent_path(), "/proc/self/fd", ignored);
}

// The name that a write would reach, which need not exist yet. Opening it reports a bad path.
fs::path follow_links(const std::string& given) {
  std::error_code ignored;
  fs::path path = fs::absolute(given, ignored);
  for (int links = 0; links < kMaxLinks && !is_own_descriptor(path); ++links) {
    const fs::path next = fs::read_symlink(path, ignored);
    if (next.empty()) break;
    path = path.parent_path() / next;
  }
  return path;
}

// Equal for all names of one file.
std::string identity_of(const std::string& path) {
  if (struct stat status{}; ::stat(path.c_str(), &status) == 0)
    return fmt::format("{}:{}", status.st_dev, status.st_ino);
  const fs::path target = follow_links(path);
  std::error_code failure;
  const fs::path real = fs::weakly_canonical(target, failure);
  return failure ? target : real;
}

// Where a step is not allowed, the file stays more private than the old one, and never less.
void copy_permissions(const std::string& old_path, const struct stat& old, int file) {
  constexpr const char* kAccessList = "system.posix_acl_access";
  bool keeps_group = ::fchown(file, old.st_uid, old.st_gid) == 0 ||
                     ::fchown(file, static_cast<uid_t>(-1), old.st_gid) == 0;
  ::fremovexattr(file, kAccessList);  // The folder's default.
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = ::getxattr(old_path.c_str(), kAccessList, list.data(), list.size());
  if (keeps_group && size > 0)
    keeps_group = ::fsetxattr(file, kAccessList, list.data(), size, 0) == 0;
  const mode_t as_others = (old.st_mode & S_IRWXO) << 3;
  ::fchmod(file, old.st_mode & (S_IRWXU | S_IRWXO | (keeps_group ? S_IRWXG : as_others)));
}

}  // namespace

StagedFile::StagedFile(std::string path) : path_(std::move(path)), target_(follow_links(path_)) {
  if (file_.emplace(open()).get() < 0) fail();
}

int StagedFile::open() {
  // A second open would have an offset of its own, and so write over what the first has written.
  if (is_own_descriptor(target_))
    return ::fcntl(std::stoi(fs::path(target_).filename()), F_DUPFD_CLOEXEC, 0);
  struct stat old{};
  const bool exists = ::stat(path_.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) return -1;
  if (exists && !S_ISREG(old.st_mode)) return ::open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  // A rename would replace even a file that is protected against writing.
  if (exists && ::faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) != 0) return -1;

  // In the same folder, since a rename is atomic only within one file system.
  std::random_device random;
  temporary_ = fs::path(target_).replace_filename(
      fmt::format(".winnow-{:08x}{:08x}.tmp", random(), random()));
  const int file = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                          exists ? kPrivateMode : kNewFileMode);
  if (exists && file >= 0) copy_permissions(path_, old, file);
  return file;
}

StagedFile::~StagedFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void StagedFile::fail() const { throw_errno(fmt::format("cannot write '{}'", path_)); }

void StagedFile::append(std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = ::write(file_.value().get(), contents.data(), contents.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) contents.remove_prefix(written);
  }
}

void StagedFile::close() {
  if (file_ && !temporary_.empty() && ::fdatasync(file_->get()) != 0) fail();
  file_.reset();
}

void StagedFile::commit() {
  close();
  if (!temporary_.empty() && std::rename(temporary_.c_str(), target_.c_str()) != 0) fail();
  temporary_.clear();
}

StagedFile& StagedFiles::add(const std::string& path) {
  const auto [known, is_new] = paths_.emplace(identity_of(path), path);
  if (!is_new && !same_file(path, "/dev/null"))
    throw invalid("'{}' would be written twice{}", known->second,
                  known->second == path ? "" : fmt::format(": '{}' is the same file", path));
  if (!files_.empty()) files_.back().close();
  return files_.emplace_back(path);
}

void StagedFiles::commit() {
  for (StagedFile& file : files_) file.close();
  for (StagedFile& file : files_) file.commit();
}

bool same_file(const std::string& a, const std::string& b) {
  return identity_of(a) == identity_of(b);
}

void write_file(const std::string& path, std::string_view contents) {
  StagedFile file(path);
  file.append(contents);
  file.commit();
}

}  // namespace winnow
