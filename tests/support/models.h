// For tests that drive a session themselves.
#pragma once

#include "tests/support/harness.h"
#include "winnow/session.h"

namespace winnow::test {

// A graph in ONNX's text format, as a whole model.
inline std::string model_of(const std::string& graph) {
  return R"(<ir_version: 10, opset_import: ["": 18, "test": 1]>)" + graph;
}

inline Session open_graph(const std::string& graph, const SessionOptions& options) {
  return Session::from_bytes(model_of(graph), options);
}

inline std::vector<NamedValue> in_order(const std::vector<Tensor>& inputs) {
  std::vector<NamedValue> values;
  for (const Tensor& input : inputs) values.push_back({"", input});
  return values;
}

// "cpu", and "cuda" where there is a GPU.
inline std::vector<std::string> devices() {
  return has_gpu() ? std::vector<std::string>{"cpu", "cuda"} : std::vector<std::string>{"cpu"};
}

// Whether `action` throws a `Kind` whose message holds `part`.
template <typename Kind>
testing::AssertionResult throws(const std::function<void()>& action, const std::string& part) {
  try {
    action();
  } catch (const Kind& error) {
    if (std::string_view(error.what()).find(part) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "it says: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace winnow::test
