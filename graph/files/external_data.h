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
  // With an empty `folder`, every read is refused.
  explicit ExternalData(std::string folder) : folder_(std::move(folder)) {}

  // `length` bytes from `offset` on. Throws InvalidModel where the file lies outside the folder,
  // by any route, or is too short.
  SharedBytes read(const std::string& location, std::int64_t offset, std::int64_t length);

 private:
  const MappedFile& open(const std::string& location);

  std::string folder_;
  std::map<std::string, MappedFile> files_;
};

}  // namespace winnow
