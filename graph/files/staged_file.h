#pragma once

#include <string>
#include <string_view>

#include "graph/files/descriptor.h"

namespace winnow {

// A file that takes its place only at commit(), and otherwise leaves no trace.
class StagedFile {
 public:
  explicit StagedFile(std::string path);
  ~StagedFile();

  void append(std::string_view contents);

  // Waits for the disk. Of several files, flush all before committing any.
  void flush();
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::string path_;
  std::string temporary_;  // Empty where there is none to remove.
  Descriptor file_;
};

}  // namespace winnow
