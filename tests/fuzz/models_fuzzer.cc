// Loads a model, runs it, and plans it for the GPU. A model carries its inputs as initializers,
// and its model_version chooses the session's options.
#include <onnx/onnx_pb.h>

#include <cstdlib>

#include "graph/load/onnx/formats.h"
#include "winnow/session.h"

namespace winnow {
namespace {

enum Switch { kReferenceKernels = 1, kConstantInputs = 2, kNoRewrites = 4 };

// Small, so that an input takes milliseconds.
constexpr int64_t kMemoryBytes = 1 << 18;
constexpr std::chrono::milliseconds kRunTime{200};

SessionOptions options_for(std::string_view bytes) {
  const char* device = std::getenv("WINNOW_FUZZ_DEVICE");
  SessionOptions options{
      .device = device != nullptr ? device : "cpu",
      .threads = 1,
      .limits = {.nodes = 2000, .host_bytes = kMemoryBytes, .device_bytes = 64 * kMemoryBytes},
      .separate_buffers = true};
  options.fusion = false;  // NVRTC takes seconds.
  onnx::ModelProto proto;
  if (!proto.ParseFromString(bytes)) return options;
  const int64_t switches = proto.model_version();
  options.reference_kernels = (switches & kReferenceKernels) != 0;
  options.rewrites = (switches & kNoRewrites) == 0;
  if ((switches & kConstantInputs) == 0)
    for (const auto& input : proto.graph().input()) options.overridable.push_back(input.name());
  return options;
}

void run_model(std::string_view bytes) {
  const Session session = Session::from_bytes(bytes, options_for(bytes));
  try {
    const RunOptions run{.deadline = std::chrono::steady_clock::now() + kRunTime};
    for (const Value& output : session.run({}, run)) write_value_proto({"", output}, {});
  } catch (const InvalidArgument&) {
    // The GPU's planner has to meet bad arguments too.
  }
  if (WINNOW_HAS_CUDA) session.plan({}, "cuda");
}

}  // namespace
}  // namespace winnow

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    winnow::run_model({reinterpret_cast<const char*>(data), size});
  } catch (const winnow::Error&) {
    // A refusal is a right answer. Any other exception ends the process.
  }
  return 0;
}
