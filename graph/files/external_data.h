#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "graph/files/input_file.h"

namespace winnow {

// The weight files in a model's folder.
class ExternalData {
 public:
  // With an empty `folder`, every read is refused. Where `model` is a symbolic link, as in a
  // download cache, the folder that it leads to is the model's too.
  explicit ExternalData(std::string folder = {}, std::string model = {}, bool map = false)
      : folder_(std::move(folder)), model_(std::move(model)), map_(map) {}

  // `length` bytes from `offset` on. Throws InvalidModel where the file lies outside the folder,
  // by any route, or is too short.
  SharedBytes read(const std::string& location, std::int64_t offset, std::int64_t length);

 private:
  // None stays open, since a model may have a file for each of thousands of tensors.
  struct File {
    struct stat status{};
    SharedBytes whole;  // Where it is mapped, or its tensors overlap.
    std::map<std::pair<int64_t, int64_t>, SharedBytes> ranges;
    int64_t range_bytes = 0;
  };

  SharedBytes read_from(const std::string& path, int64_t offset, int64_t length);
  SharedBytes copy(const InputFile& input, int64_t offset, int64_t length);

  std::string folder_;
  std::string model_;
  bool map_;
  std::map<std::string, File> files_;  // By their real paths.
  int64_t copied_bytes_ = 0;
  int64_t usable_bytes_ = 0;  // Looked up on first use.
};

}  // namespace winnow
