#include "backend/trace/deliver.h"

#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/layout/run_values.h"

namespace winnow {
namespace {

using Home = BufferSpec::Home;

// By a kernel, since a graph can patch only those, and since this one does nothing after a fault.
void copy(const DeviceTensor& from, DeviceRef to, SegmentBuilder& builder) {
  if constexpr (WINNOW_HAS_CUDA) {
    const Dim bytes =
        actual_bytes(from.type, from.shape).value_or(capacity_bytes(from.type, from.shape));
    launch_copy_prefix(bytes, from.data, to, builder);
  }
}

DeviceRef callers_buffer(int64_t bytes, int binding, int alignment, SegmentBuilder& builder) {
  DeviceRef ref = builder.add_buffer(
      {.bytes = bytes, .home = Home::kCaller, .binding = binding, .outlives = true});
  ref.buffer_alignment = alignment;
  return ref;
}

void write_extents(const Shape& shape, int binding, SegmentBuilder& builder) {
  if constexpr (WINNOW_HAS_CUDA) {
    const DeviceRef to =
        callers_buffer(std::ssize(shape) * sizeof(int64_t), binding, sizeof(int64_t), builder);
    launch_fusable({SizesPlan{shape}, DType::kInt64, {}, to}, builder);
  }
}

}  // namespace

std::vector<Result> deliver_outputs(std::span<const Wanted> outputs,
                                    std::span<const Destination> destinations, Tracer& tracer) {
  SegmentBuilder& builder = tracer.builder();
  std::vector<Result> results;
  std::vector<std::pair<DeviceTensor, DeviceRef>> over_inputs;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto& [binding, extents_binding, alignment, input] = destinations[i];
    DeviceTensor tensor = tracer.on_device(*outputs[i].slot, outputs[i].id);
    const int64_t bytes = capacity_bytes(tensor.type, tensor.shape);
    results.push_back({.type = tensor.type, .shape = tensor.shape});
    if (!is_known(tensor.shape)) write_extents(tensor.shape, extents_binding, builder);

    if (!input) {
      if (alignment < kVectorBytes || !builder.move_to_caller(tensor.data, bytes, binding))
        copy(tensor, callers_buffer(bytes, binding, alignment, builder), builder);
      continue;
    }
    const DeviceRef state = builder.ref_of({.buffer = input});
    if (tensor.data == state) continue;
    // A view of an input is set aside first, since that input may be overwritten too.
    if (outputs[i].slot->remote->buffer->spec.home == Home::kCaller) {
      const DeviceRef aside = builder.scratch(bytes);
      copy(tensor, aside, builder);
      tensor.data = aside;
    }
    over_inputs.emplace_back(tensor, state);
  }
  for (const auto& [tensor, state] : over_inputs) copy(tensor, state, builder);
  return results;
}

}  // namespace winnow
