#include "graph/files/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <tuple>

namespace winnow {
namespace {

constexpr const char* kChanged = "it changed while it was being read";

auto version_of(const struct stat& file) {
  return std::tuple(file.st_dev, file.st_ino, file.st_size, file.st_mtim.tv_sec,
                    file.st_mtim.tv_nsec);
}

}  // namespace

// Opening a pipe that has no writer would block.
InputFile::InputFile(const std::string& path)
    : file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (file_.get() < 0 || ::fstat(file_.get(), &opened_) != 0) throw_errno("cannot open the file");
  if (S_ISDIR(opened_.st_mode)) throw invalid("it is a folder, not a file");
  if (!S_ISREG(opened_.st_mode)) throw invalid("it is not a regular file");
}

SharedBytes InputFile::read(int64_t offset, int64_t length) const {
  Tensor copy(DType::kUint8, {length});
  char* bytes = static_cast<char*>(copy.mutable_data());
  for (int64_t done = 0; done < length;) {
    const ssize_t count = ::pread(file_.get(), bytes + done, length - done, offset + done);
    if (count == 0) throw invalid("{}", kChanged);
    if (count < 0 && errno != EINTR) throw_errno("cannot read the file");
    if (count > 0) done += count;
  }
  expect_unchanged_since(opened_);
  return {{bytes, static_cast<std::size_t>(length)}, copy.owner()};
}

SharedBytes InputFile::map() const {
  const std::size_t bytes = size();
  if (bytes == 0) return {};
  void* address = ::mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file_.get(), 0);
  if (address == MAP_FAILED) throw_errno("cannot map the file");
  return {{static_cast<const char*>(address), bytes},
          {address, [bytes](void* start) { ::munmap(start, bytes); }}};
}

void InputFile::expect_unchanged_since(const struct stat& earlier) const {
  struct stat now{};
  if (::fstat(file_.get(), &now) != 0) throw_errno("cannot read the file");
  if (version_of(now) != version_of(earlier)) throw invalid("{}", kChanged);
}

void FileContents::discard(std::size_t count) const {
  const std::size_t page = ::sysconf(_SC_PAGESIZE);
  void* start = contents_.owner.get();
  if (std::align(page, page, start, count)) ::madvise(start, count / page * page, MADV_DONTNEED);
}

void refuse_lookalikes(std::string_view bytes) {
  struct Lookalike {
    std::size_t offset;
    std::string_view magic;
    std::string_view message;
  };
  constexpr Lookalike kLookalikes[] = {
      {0, "version https://git-lfs",
       "it is a Git LFS pointer, not the file itself; run `git lfs pull`"},
      {4, "ORTM", "it is in ONNX Runtime's .ort format; use the .onnx file that it was made from"},
      {0, "<!DOCTYPE html", "it is a web page; the download may have failed"},
      {0, "<!doctype html", "it is a web page; the download may have failed"},
  };
  for (const auto& [offset, magic, message] : kLookalikes)
    if (bytes.size() >= offset && bytes.substr(offset).starts_with(magic))
      throw invalid("{}", message);

  // The PROTO opcode with a protocol from 2 to 5, and STOP at the end.
  if (bytes.size() > 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5 &&
      bytes.back() == '.')
    throw invalid("it is a Python pickle, which winnow does not read");
}

}  // namespace winnow
