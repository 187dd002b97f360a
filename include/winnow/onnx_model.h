// ONNX models as files to edit, rather than to run.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "winnow/export.h"

namespace winnow {

struct ModelFile;

// An immutable model. Copies share it.
class WINNOW_API OnnxModel {
 public:
  // Both take ONNX's binary and text formats, and throw InvalidModel. `map_weights` is as in
  // SessionOptions.
  static OnnxModel load(const std::string& path, bool map_weights = false);
  static OnnxModel parse(std::string_view bytes);

  // Writes it whole or not at all. Weights go to `path` + ".data" where they were external, or
  // would not fit in the 2 GiB of an ONNX file.
  void save(const std::string& path) const;

  // The binary format, with the weights inside.
  std::string bytes() const;

  int opset() const;  // Of the default domain.

  // Inputs that have an initializer are left out.
  std::vector<std::string> input_names() const;
  std::vector<std::string> output_names() const;

  // For winnow's own use.
  explicit OnnxModel(std::shared_ptr<const ModelFile> file) : file_(std::move(file)) {}
  const ModelFile& file() const { return *file_; }

 private:
  std::shared_ptr<const ModelFile> file_;
};

// The tail takes the backbone's outputs, and any of the model's inputs that it needs, by name. It
// gives all the model's outputs.
struct WINNOW_API SplitModel {
  OnnxModel backbone;
  OnnxModel tail;

  // Writes both or neither.
  void save(const std::string& backbone_path, const std::string& tail_path) const;
};

// The backbone is what computes the tensors `at`. With none given, it ends after the last
// convolutions and matrix products that come before any size that depends on data.
WINNOW_API SplitModel split_model(const OnnxModel& model, const std::vector<std::string>& at = {});

}  // namespace winnow
