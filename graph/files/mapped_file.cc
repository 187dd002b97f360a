#include "graph/files/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "graph/files/descriptor.h"

namespace winnow {

MappedFile::MappedFile(const std::string& path) {
  // Opening a pipe that has no writer would block.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || ::fstat(file.get(), &status) != 0) throw_errno("cannot open the file");
  if (S_ISDIR(status.st_mode)) throw invalid("it is a folder, not a file");
  if (!S_ISREG(status.st_mode)) throw invalid("it is not a regular file");
  size_ = status.st_size;
  if (size_ == 0) return;
  void* address = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (address == MAP_FAILED) throw_errno("cannot map the file");
  mapping_ = {address, [size = size_](void* start) { ::munmap(start, size); }};
}

void MappedFile::evict(std::size_t bytes) const {
  ::madvise(mapping_.get(), std::min(bytes, size_), MADV_DONTNEED);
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
