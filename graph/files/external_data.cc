#include "graph/files/external_data.h"

#include <cstdlib>

#include "core/machine.h"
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

// Weights can look like any magic number, but no weights are this text.
void refuse_lfs_pointer(const InputFile& input) {
  constexpr int64_t kFirstLineBytes = 64;
  const SharedBytes start = input.read(0, std::min(input.size(), kFirstLineBytes));
  if (start.bytes.starts_with("version https://")) refuse_lookalikes(start.bytes);
}

}  // namespace

SharedBytes ExternalData::read(const std::string& location, int64_t offset, int64_t length) {
  try {
    return read_from(confine(folder_, model_, location), offset, length);
  } catch (const InvalidArgument& failure) {
    throw error<InvalidModel>("external data {:?}: {}", location, failure.what());
  }
}

SharedBytes ExternalData::read_from(const std::string& path, int64_t offset, int64_t length) {
  const InputFile input(path);
  const auto [entry, is_new] = files_.try_emplace(path, File{input.status()});
  File& file = entry->second;
  input.expect_unchanged_since(file.status);
  if (is_new) refuse_lfs_pointer(input);
  if (offset > input.size() || length > input.size() - offset)
    throw invalid("it has {} bytes, too few for {} at offset {}", input.size(), length, offset);

  if (const auto tied = file.ranges.find({offset, length}); tied != file.ranges.end())
    return tied->second;
  // Tensors that overlap could ask for any multiple of the file, so past its size they share it.
  if (!map_ && length <= input.size() - file.range_bytes) {
    file.range_bytes += length;
    return file.ranges[{offset, length}] = copy(input, offset, length);
  }
  if (!file.whole.owner) file.whole = map_ ? input.map() : copy(input, 0, input.size());
  return {file.whole.bytes.substr(offset, length), file.whole.owner};
}

// Past a container's limit the allocation succeeds, and the kernel then ends the process.
SharedBytes ExternalData::copy(const InputFile& input, int64_t offset, int64_t length) {
  if (usable_bytes_ == 0) usable_bytes_ = usable_memory();
  copied_bytes_ += length;
  if (copied_bytes_ > usable_bytes_)
    throw error<ResourceExhausted>(
        "the weights take more than the {} bytes of memory that this process may use; map them "
        "with map_weights or --map-weights",
        usable_bytes_);
  return input.read(offset, length);
}

}  // namespace winnow
