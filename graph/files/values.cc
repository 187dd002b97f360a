#include "core/errors.h"
#include "graph/files/numpy.h"
#include "graph/files/paths.h"
#include "graph/files/staged_file.h"
#include "graph/load/onnx/formats.h"
#include "winnow/io.h"

namespace winnow {
namespace {

// The contents decide, so a file with the wrong extension still loads.
std::vector<NamedValue> read_values(const std::string& path, const ValueType& expected) {
  const FileContents file{InputFile(path)};
  const std::string_view bytes = file.bytes();
  if (is_npy(bytes)) return {{"", read_npy(bytes)}};
  if (is_npz(bytes)) return read_npz(bytes);
  refuse_lookalikes(bytes);
  if (path.ends_with(".npy") || path.ends_with(".npz"))
    throw invalid("it is {}not a NumPy file", bytes.empty() ? "empty, " : "");
  return {read_value_proto(bytes, expected, folder_of(path))};
}

// Whatever is wrong here is a fault of the caller's data, not of a model.
template <typename Work>
auto naming_file(const std::string& path, const Work& work) {
  const std::string context = fmt::format("file '{}'", path);
  try {
    return work();
  } catch (const InvalidModel& failure) {
    throw invalid("{}: {}", context, failure.what());
  } catch (Error& failure) {
    failure.add_context(context);
    throw;
  } catch (const std::bad_alloc&) {
    throw error<ResourceExhausted>("{}: out of host memory", context);
  }
}

}  // namespace

std::vector<NamedValue> load_values(const std::string& path, const ValueType& expected) {
  return naming_file(path, [&] { return read_values(path, expected); });
}

void save_value(const std::string& path, const NamedValue& value, const ValueType& type) {
  save_values({{path, value, type}});
}

void save_values(const std::vector<ValueFile>& files) {
  StagedFiles staged;
  for (const ValueFile& file : files) {
    const std::string bytes = naming_file(file.path, [&] {
      return file.path.ends_with(".npy") ? write_npy(file.value.value.tensor())
                                         : write_value_proto(file.value, file.type);
    });
    staged.add(file.path).append(bytes);
  }
  staged.commit();
}

}  // namespace winnow
