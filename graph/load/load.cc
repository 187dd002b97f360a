#include "graph/load/load.h"

#include "core/errors.h"
#include "graph/files/paths.h"
#include "graph/load/onnx/formats.h"
#include "graph/load/resolve.h"

namespace winnow {
namespace {

// Whatever is wrong with a tensor or a file is here a fault of the model.
template <typename Load>
Model as_model_errors(const Load& load) {
  try {
    return load();
  } catch (const InvalidArgument& failure) {
    InvalidModel converted("");
    static_cast<Error&>(converted) = failure;
    throw converted;
  } catch (const std::bad_alloc&) {
    throw ResourceExhausted("out of host memory while loading the model");
  }
}

}  // namespace

Model load_model_file(const std::string& path, const LoadOptions& options) {
  try {
    return as_model_errors([&] {
      const MappedFile file(path);
      const SourceModel source =
          read_model(file.bytes(), &file, ExternalData(folder_of(path), path), options.limits);
      return resolve(source, options);
    });
  } catch (Error& failure) {
    failure.add_context(fmt::format("model '{}'", path));
    throw;
  }
}

Model load_model_bytes(std::string_view bytes, const std::string& folder,
                       const LoadOptions& options) {
  return as_model_errors([&] {
    return resolve(read_model(bytes, nullptr, ExternalData(folder), options.limits), options);
  });
}

}  // namespace winnow
