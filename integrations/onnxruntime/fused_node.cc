#include "integrations/onnxruntime/fused_node.h"

#include <cstring>

#include "integrations/onnxruntime/device.h"

namespace winnow::ort {
namespace {

// A Tensor or a CudaTensor over the same elements.
template <typename View>
View view_of(Ort::ConstValue value) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  return {static_cast<DType>(info.GetElementType()), info.GetShape(),
          const_cast<void*>(value.GetTensorRawData())};
}

}  // namespace

FusedNode::FusedNode(const RegionModel& model, const SessionOptions& options)
    : OrtNodeComputeInfo{.ort_version_supported = kApiVersion},
      session_(Session::from_bytes(model.text, options)),
      inputs_(model.inputs) {
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* base, void*, OrtKernelContext* raw) {
    return as_status([&] {
      auto& self = static_cast<FusedNode&>(*base);
      const Ort::KernelContext context(raw);
      self.session_.uses_gpu() ? self.run_on_gpu(context) : self.run_on_cpu(context);
    });
  };
}

void FusedNode::run_on_cpu(const Ort::KernelContext& context) const {
  std::vector<NamedValue> inputs;
  for (const std::size_t i : inputs_) inputs.push_back({"", view_of<Tensor>(context.GetInput(i))});
  const std::vector<Value> outputs = session_.run(inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& result = outputs[i].tensor();
    void* to = context.GetOutput(i, result.extents()).GetTensorMutableRawData();
    if (result.size() > 0) std::memcpy(to, result.data(), result.bytes());
  }
}

std::vector<std::optional<Extents>> FusedNode::known_outputs(const std::vector<Extents>& inputs) {
  const std::lock_guard lock(mutex_);
  if (inputs == last_run_.inputs && !last_run_.outputs.empty()) return last_run_.outputs;
  return std::vector<std::optional<Extents>>(session_.outputs().size());
}

// ONNX Runtime allocates an output only once it is told the shape. Where the last run has shown
// that, the kernels write straight into it, and otherwise the result is copied after the wait.
void FusedNode::run_on_gpu(const Ort::KernelContext& context) {
  const DeviceScope scope(session_.device_index());
  std::vector<Feed> feeds;
  KnownShapes learnt;
  for (const std::size_t i : inputs_) {
    const auto input = view_of<CudaTensor>(context.GetInput(i));
    feeds.push_back({"", input});
    learnt.inputs.push_back(input.extents);
  }

  RunStats stats;
  EnqueueOptions options{.stream = static_cast<CudaStream>(context.GetGPUComputeStream()),
                         .run = {.stats = &stats}};
  const auto known = known_outputs(learnt.inputs);
  for (std::size_t i = 0; i < known.size(); ++i) {
    if (!known[i]) continue;
    Ort::UnownedValue output = context.GetOutput(i, *known[i]);
    options.outputs.push_back({session_.outputs()[i].name, output.GetTensorMutableRawData(),
                               static_cast<std::int64_t>(output.GetTensorSizeInBytes())});
  }

  const PendingRun run = session_.enqueue(feeds, options);
  const std::vector<CudaTensor> results = run.wait();
  for (std::size_t i = 0; i < results.size(); ++i) {
    // After a read-back, any shape may have come from an element.
    const bool is_fixed = stats.waits == 0 && run.outputs()[i].actual_extents == nullptr;
    learnt.outputs.push_back(is_fixed ? std::optional(results[i].extents) : std::nullopt);
    if (known[i]) continue;
    Ort::UnownedValue output = context.GetOutput(i, results[i].extents);
    copy_bytes(output.GetTensorMutableRawData(), results[i].data, output.GetTensorSizeInBytes(),
               options.stream);
  }
  const std::lock_guard lock(mutex_);
  last_run_ = std::move(learnt);
}

}  // namespace winnow::ort
