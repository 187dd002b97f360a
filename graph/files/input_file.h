#pragma once

#include <sys/stat.h>

#include <string>
#include <string_view>

#include "graph/files/descriptor.h"
#include "graph/files/packed.h"

namespace winnow {

// A regular file, open for reading. Errors are InvalidArgument, and leave the path to the caller.
class InputFile {
 public:
  explicit InputFile(const std::string& path);

  int64_t size() const { return opened_.st_size; }
  const struct stat& status() const { return opened_; }

  // A copy, aligned to 64 bytes, which no later change to the file can reach.
  SharedBytes read(int64_t offset, int64_t length) const;

  // The whole file. Reading a page that it has since lost raises SIGBUS.
  SharedBytes map() const;

  // Throws unless the file is still the one that `earlier` describes.
  void expect_unchanged_since(const struct stat& earlier) const;

 private:
  Descriptor file_;
  struct stat opened_{};
};

// All of a file, for a parser that reads it once.
class FileContents {
 public:
  explicit FileContents(const InputFile& file) : contents_(file.read(0, file.size())) {}

  std::string_view bytes() const { return contents_.bytes; }

  // Gives back the memory of the first `count` bytes, whose values are lost.
  void discard(std::size_t count) const;

 private:
  SharedBytes contents_;
};

// Throws InvalidArgument naming the format, if `bytes` start like a file that people often pass
// for a model or a tensor, such as a Git LFS pointer.
void refuse_lookalikes(std::string_view bytes);

}  // namespace winnow
