#include "graph/files/external_data.h"

#include <cstdlib>

#include "graph/files/descriptor.h"
#include "graph/files/paths.h"

namespace winnow {
namespace {

// Absolute, with every symbolic link and ".." resolved.
std::string real_path(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> real(::realpath(path.c_str(), nullptr), std::free);
  if (!real) throw_errno("cannot open the file");
  return real.get();
}

// Going by the spelling alone, so that a message never tells whether a file outside exists.
bool climbs_out(std::string_view location) {
  if (location.starts_with('/')) return true;
  int depth = 0;
  for (std::size_t start = 0; start < location.size() && depth >= 0;) {
    const std::size_t end = std::min(location.find('/', start), location.size());
    const std::string_view part = location.substr(start, end - start);
    if (!part.empty() && part != ".") depth += part == ".." ? -1 : 1;
    start = end + 1;
  }
  return depth < 0;
}

std::string confine(const std::string& folder, const std::string& model,
                    const std::string& location) {
  if (folder.empty()) throw invalid("there is no folder to read it from");
  if (location.empty() || location.find('\0') != std::string::npos)
    throw invalid("that is not a file name");
  if (climbs_out(location)) throw invalid("it lies outside the model's folder");
  std::string root = real_path(folder);
  if (!root.ends_with('/')) root += '/';
  std::string path = real_path(root + location);
  if (!(path + '/').starts_with(root) &&
      (model.empty() || !path.starts_with(folder_of(real_path(model)))))
    throw invalid("it is a symbolic link that leads outside the model's folder");
  return path;
}

}  // namespace

const MappedFile& ExternalData::open(const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  try {
    const MappedFile file(confine(folder_, model_, location));
    // Weights can look like any magic number, but no weights are this text.
    if (file.bytes().starts_with("version https://")) refuse_lookalikes(file.bytes());
    return files_.emplace(location, file).first->second;
  } catch (const InvalidArgument& failure) {
    throw error<InvalidModel>("external data {:?}: {}", location, failure.what());
  }
}

SharedBytes ExternalData::read(const std::string& location, int64_t offset, int64_t length) {
  const MappedFile& file = open(location);
  const int64_t size = std::ssize(file.bytes());
  if (offset > size || length > size - offset)
    throw error<InvalidModel>("external data {:?} has {} bytes, too few for {} at offset {}",
                              location, size, length, offset);
  return {file.bytes().substr(offset, length), file.owner()};
}

}  // namespace winnow
