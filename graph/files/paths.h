#pragma once

#include <string>

namespace winnow {

// The folder that holds a file.
inline std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash + 1);
}

}  // namespace winnow
