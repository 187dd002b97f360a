#include "graph/load/load.h"

#include "core/errors.h"
#include "graph/files/paths.h"
#include "graph/load/onnx/formats.h"
#include "graph/load/overridable.h"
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

Model resolve_and_keep(SourceModel read, const LoadOptions& options, FoldedInputs& folded) {
  const auto source = std::make_shared<const SourceModel>(std::move(read));
  folded.ports = inputs_with_initializers(*source, options.overridable);
  if (!folded.ports.empty())
    folded.load_again = [source](const LoadOptions& again) {
      return as_model_errors([&] { return resolve(*source, again); });
    };
  return resolve(*source, options);
}

SourceModel read_source(const std::string& path, const LoadOptions& options) {
  const FileContents file = read_model_file(path);
  return read_model(file.bytes(), &file, ExternalData(folder_of(path), path, options.map_weights),
                    options.limits);
}

}  // namespace

Model load_model_file(const std::string& path, const LoadOptions& options, FoldedInputs& folded) {
  try {
    return as_model_errors(
        [&] { return resolve_and_keep(read_source(path, options), options, folded); });
  } catch (Error& failure) {
    failure.add_context(fmt::format("model '{}'", path));
    throw;
  }
}

Model load_model_bytes(std::string_view bytes, const std::string& folder,
                       const LoadOptions& options, FoldedInputs& folded) {
  return as_model_errors([&] {
    const ExternalData external(folder, {}, options.map_weights);
    return resolve_and_keep(read_model(bytes, nullptr, external, options.limits), options, folded);
  });
}

}  // namespace winnow
