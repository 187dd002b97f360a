#include "tests/support/op_model.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/elements.h"
#include "core/errors.h"

namespace winnow::test {
namespace {

// ONNX's text format has no spelling for NaN, and gives 16-bit floats by their bits.
std::string literal(const Tensor& tensor) {
  std::vector<std::string> elements;
  for (int64_t at = 0; at < tensor.size(); ++at) {
    if (tensor.type() == DType::kFloat16 || tensor.type() == DType::kBFloat16) {
      elements.push_back(std::to_string(static_cast<const uint16_t*>(tensor.data())[at]));
    } else if (tensor.type() == DType::kBool) {
      elements.emplace_back(tensor.values<bool>()[at] ? "1" : "0");
    } else {
      elements.push_back(format_element(tensor, at));
    }
  }
  return fmt::format("{{{}}}", fmt::join(elements, ", "));
}

std::string declaration(const Tensor& tensor, const std::string& name) {
  return fmt::format("{}{} {}", tensor.type(), tensor.rank() > 0 ? to_string(tensor.extents()) : "",
                     name);
}

class Writer {
 public:
  std::string constant(const Tensor& tensor) {
    const std::string name = fresh();
    constants_.push_back(fmt::format("{} = {}", declaration(tensor, name), literal(tensor)));
    return name;
  }

  std::string input(const Tensor& tensor) {
    const std::string name = fresh();
    declarations_.push_back(declaration(tensor, name));
    model_.inputs.push_back({name, tensor});
    return name;
  }

  std::string misaligned_input(const Tensor& tensor) {
    Tensor padded(tensor.type(), {tensor.size() + 1});
    fill_zero(padded);
    copy_elements(tensor, 0, padded, 1, tensor.size());
    const std::string rest =
        node("Slice", {input(padded), constant(list({1})), constant(list({padded.size()}))});
    return node("Reshape", {rest, constant(list(tensor.extents()))});
  }

  std::string prefix(const std::string& value, int axis, int64_t length, int64_t keep) {
    std::string& count = counts_[{length, keep}];
    if (count.empty()) {
      std::vector<bool> mask(length);
      std::fill_n(mask.begin(), keep, true);
      count = node("Shape <start = 1>", {node("NonZero", {input(Tensor::of({length}, mask))})});
    }
    return node("Slice", {value, constant(list({0})), count, constant(list({axis}))});
  }

  OpModel finish(const Op& op, const std::vector<std::string>& arguments) {
    std::vector<std::string> outputs(op.outputs);
    for (std::string& output : outputs) output = fresh();
    model_.text = fmt::format(
        "<ir_version: 11, opset_import: [\"\": {}, \"ai.onnx.ml\": 5]>\n"
        "test ({}) => ({}) <{}> {{\n{}[{}] {} = {} {} ({})\n}}",
        op.opset, fmt::join(declarations_, ", "), fmt::join(outputs, ", "),
        fmt::join(constants_, ", "), nodes_, kNodeUnderTest, fmt::join(outputs, ", "), op.name,
        op.attributes.empty() ? "" : "<" + op.attributes + ">", fmt::join(arguments, ", "));
    return std::move(model_);
  }

 private:
  std::string fresh() { return fmt::format("v{}", names_++); }

  std::string node(const std::string& op, const std::vector<std::string>& arguments) {
    const std::string name = fresh();
    nodes_ += fmt::format("{} = {} ({})\n", name, op, fmt::join(arguments, ", "));
    return name;
  }

  OpModel model_;
  int names_ = 0;
  std::vector<std::string> declarations_;
  std::vector<std::string> constants_;
  std::string nodes_;
  std::map<std::pair<int64_t, int64_t>, std::string> counts_;
};

bool holds(const std::vector<int>& inputs, int input) {
  return std::find(inputs.begin(), inputs.end(), input) != inputs.end();
}

}  // namespace

OpModel make_op_model(const Op& op, const std::vector<Tensor>& inputs) {
  Writer writer;
  std::vector<std::string> arguments;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const Tensor& tensor = inputs[i];
    std::string value = tensor.type() == DType::kUndefined ? "\"\""
                        : holds(op.constants, i)           ? writer.constant(tensor)
                        : holds(op.misaligned, i) && tensor.size() > 0
                            ? writer.misaligned_input(tensor)
                            : writer.input(tensor);
    for (const auto& [input, axis, keep] : op.device_sized)
      if (input == i) value = writer.prefix(value, axis, tensor.extents().at(axis), keep);
    arguments.push_back(value);
  }
  return writer.finish(op, arguments);
}

}  // namespace winnow::test
