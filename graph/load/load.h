#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir.h"
#include "winnow/limits.h"

namespace winnow {

// Both ends included.
struct OpsetRange {
  int first;
  int last;
};

struct LoadOptions {
  // The opsets at which the backend defines an op; none where it does not. An op without a
  // definition is expanded from its function body, if it has one, and is otherwise an error.
  std::function<std::vector<OpsetRange>(std::string_view domain, std::string_view op)> defined;

  // Initializers, of any graph, that become the last inputs. Any other is a constant, so
  // that it folds, even if the model lists it as an input.
  std::vector<std::string> overridable;

  Limits limits;
  bool map_weights = false;
};

// Initializers that the model lists as inputs, and that were taken as constants.
struct FoldedInputs {
  std::vector<Port> ports;

  // Where there are any. It keeps what was read, so that it does not depend on the files.
  std::function<Model(const LoadOptions&)> load_again;
};

// Both take ONNX's binary and text formats. They throw InvalidModel or LimitExceeded.
Model load_model_file(const std::string& path, const LoadOptions& options, FoldedInputs& folded);

// External data is read from `folder`, and refused where that is empty.
Model load_model_bytes(std::string_view bytes, const std::string& folder,
                       const LoadOptions& options, FoldedInputs& folded);

}  // namespace winnow
