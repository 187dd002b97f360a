#include <zip.h>

#include "core/errors.h"
#include "graph/files/numpy.h"

namespace winnow {
namespace {

using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

Archive open_archive(std::string_view bytes) {
  zip_error_t failure;
  zip_error_init(&failure);
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &failure);
  Archive archive(source == nullptr ? nullptr : zip_open_from_source(source, ZIP_RDONLY, &failure),
                  zip_discard);
  if (archive) return archive;
  zip_source_free(source);
  const std::string reason = zip_error_strerror(&failure);
  zip_error_fini(&failure);
  throw invalid("it is a damaged or truncated .npz file: {}", reason);
}

// Grows as it reads, since the size that an archive states may be a lie.
std::string read_entry(zip_t* archive, zip_uint64_t index) {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> entry(zip_fopen_index(archive, index, 0),
                                                                zip_fclose);
  if (!entry) throw invalid("{}", zip_strerror(archive));
  constexpr std::size_t kChunkBytes = 1 << 16;
  std::string bytes;
  for (zip_int64_t count = 1; count > 0;) {
    const std::size_t filled = bytes.size();
    bytes.resize(filled + kChunkBytes);
    count = zip_fread(entry.get(), &bytes[filled], kChunkBytes);
    if (count < 0) throw invalid("{}", zip_file_strerror(entry.get()));
    bytes.resize(filled + count);
    if (!is_npy(bytes)) throw invalid("it is not a .npy file");
  }
  return bytes;
}

}  // namespace

bool is_npz(std::string_view bytes) {
  return bytes.starts_with("PK\x03\x04") || bytes.starts_with("PK\x05\x06");
}

std::vector<NamedValue> read_npz(std::string_view bytes) {
  constexpr std::string_view kExtension = ".npy";
  const Archive archive = open_archive(bytes);
  std::vector<NamedValue> values;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const char* entry_name = zip_get_name(archive.get(), index, ZIP_FL_ENC_RAW);
    if (entry_name == nullptr) throw invalid("{}", zip_strerror(archive.get()));
    std::string name = entry_name;
    if (name.ends_with(".pkl")) throw invalid("it holds a pickle, as a PyTorch checkpoint does");
    if (name.ends_with(kExtension)) name.resize(name.size() - kExtension.size());
    try {
      values.push_back({name, read_npy(read_entry(archive.get(), index))});
    } catch (Error& failure) {
      failure.add_context(fmt::format("array '{}'", name));
      throw;
    }
  }
  if (values.empty()) throw invalid("it is an .npz file with no arrays");
  return values;
}

}  // namespace winnow
