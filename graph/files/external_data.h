#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "graph/files/mapped_file.h"
#include "graph/files/packed.h"

namespace winnow {

// The weight files in a model's folder. Each is mapped once.
class ExternalData {
 public:
  // With an empty `folder`, every read is refused. Where `model` is a symbolic link, as in a
  // download cache, the folder that it leads to is the model's too.
  explicit ExternalData(std::string folder = {}, std::string model = {})
      : folder_(std::move(folder)), model_(std::move(model)) {}

  // `length` bytes from `offset` on. Throws InvalidModel where the file lies outside the folder,
  // by any route, or is too short.
  SharedBytes read(const std::string& location, std::int64_t offset, std::int64_t length);

 private:
  const MappedFile& open(const std::string& location);

  std::string folder_;
  std::string model_;
  std::map<std::string, MappedFile> files_;
};

}  // namespace winnow
