#include "backend/ops/custom_op.h"

#include "cuda_kernels/launch.h"

namespace winnow {
namespace {

std::vector<TensorType> input_types(const OpCall& call) {
  std::vector<TensorType> types(call.input_count());
  for (int i = 0; i < call.input_count(); ++i)
    if (call.has_input(i)) types[i] = {call.type(i), to_extents(call.shape(i))};
  return types;
}

CustomShapes shapes_of(const CustomOp& op, const OpCall& call) {
  CustomShapes shapes = op.shape_rule(Attributes(call.node()), input_types(call));
  if (std::ssize(shapes.outputs) < call.output_count())
    throw error<InvalidModel>("it has {} outputs, but its shape rule gives {}", call.output_count(),
                              shapes.outputs.size());
  if (shapes.workspace_bytes < 0)
    throw invalid("its shape rule asks for a workspace of {} bytes", shapes.workspace_bytes);
  return shapes;
}

}  // namespace

void run_custom(const CustomOp& op, CpuCall& call) {
  std::vector<Tensor> inputs(call.input_count()), outputs;
  for (int i = 0; i < call.input_count(); ++i)
    if (call.has_input(i)) inputs[i] = call.input(i);
  for (const auto& [type, extents] : shapes_of(op, call).outputs)
    outputs.push_back(call.output(static_cast<int>(outputs.size()), type, extents));
  std::vector<Tensor> given = outputs;
  op.cpu(Attributes(call.node()), inputs, given);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    if (given[i].data() != outputs[i].data())
      throw invalid("its CPU kernel replaced output {}, where it must write to its elements", i);
}

void run_custom(const CustomOp& op, CudaCall& call) {
  const CustomShapes shapes = shapes_of(op, call);
  std::vector<DeviceRef> reads, writes;
  for (int i = 0; i < call.input_count(); ++i)
    reads.push_back(call.has_input(i) ? call.input(i).data : DeviceRef{});
  for (const auto& [type, extents] : shapes.outputs) {
    if (type == DType::kString) return call.decline("strings stay on the CPU");
    writes.push_back(call.output(static_cast<int>(writes.size()), type, to_shape(extents)).data);
  }
  writes.push_back(call.recorder().scratch(shapes.workspace_bytes));

  std::vector<TensorType> types = input_types(call);
  types.insert(types.end(), shapes.outputs.begin(), shapes.outputs.end());
  call.recorder().call(
      "custom", reads, writes,
      [&op, attributes = Attributes(call.node()), types,
       inputs = reads.size()](const ForeignCall& at) {
        std::vector<CudaTensor> tensors;
        for (const auto& [type, extents] : types)
          tensors.push_back({type, extents, at.addresses[tensors.size()]});
        op.cuda(attributes, {static_cast<CudaStream>(at.stream), std::span(tensors).first(inputs),
                             std::span(tensors).subspan(inputs), at.addresses.back()});
      });
}

bool Attributes::has(std::string_view name) const { return node_->has(name); }
int64_t Attributes::integer(std::string_view name) const { return node_->integer(name); }
float Attributes::real(std::string_view name) const { return node_->real(name); }
const std::string& Attributes::text(std::string_view name) const { return node_->text(name); }
const Tensor& Attributes::tensor(std::string_view name) const { return node_->tensor(name); }
const std::vector<int64_t>& Attributes::integers(std::string_view name) const {
  return node_->integers(name);
}
const std::vector<float>& Attributes::reals(std::string_view name) const {
  return node_->reals(name);
}
const std::vector<std::string>& Attributes::texts(std::string_view name) const {
  return node_->texts(name);
}

}  // namespace winnow
