#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "graph/files/descriptor.h"

namespace winnow {

// A file that takes its place only at commit(), and otherwise leaves no trace. It follows symbolic
// links, and has the permissions of the file that it replaces. A device, a pipe or an open
// descriptor, such as /dev/stdout, is written as it is.
class StagedFile {
 public:
  explicit StagedFile(std::string path);
  ~StagedFile();

  void append(std::string_view contents);

  // Waits for the disk. Of several files, close all before committing any.
  void close();
  void commit();

 private:
  int open();
  [[noreturn]] void fail() const;

  std::string path_;
  std::string target_;     // Where its links lead.
  std::string temporary_;  // Empty where there is none to remove.
  std::optional<Descriptor> file_;
};

// Files of which none is replaced until all are whole.
class StagedFiles {
 public:
  // Closes the one before. Throws InvalidArgument on a second name for a file.
  StagedFile& add(const std::string& path);

  void commit();

 private:
  std::deque<StagedFile> files_;
  std::map<std::string, std::string> paths_;  // By what they lead to.
};

}  // namespace winnow
