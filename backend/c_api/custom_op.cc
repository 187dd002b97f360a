#include "backend/c_api/values.h"

using namespace winnow;
using namespace winnow::c_api;

struct winnow_op_call {
  const Attributes& attributes;
  std::span<Tensor> host_outputs;
  CustomShapes shapes;
  Storage storage;
  std::unique_ptr<winnow_error> failure;
};

namespace {

// Keeps the details for the run's error, should the op's function pass the status on.
winnow_status within(winnow_op_call* call, FunctionRef<void()> work) {
  if (call == nullptr) return WINNOW_INVALID_ARGUMENT;
  winnow_error* error = nullptr;
  const winnow_status status = guarded(&error, work);
  if (error != nullptr) call->failure.reset(error);
  return status;
}

template <typename Tensors>
std::vector<winnow_value> views_of(const Tensors& tensors, Storage& storage) {
  std::vector<winnow_value> views;
  for (const auto& tensor : tensors) views.push_back(view_of(tensor, storage));
  return views;
}

void invoke(winnow_op_function function, void* user_data, winnow_op_call& call,
            const std::vector<winnow_value>& inputs, const std::vector<winnow_value>& outputs = {},
            CudaStream stream = nullptr, void* workspace = nullptr) {
  const winnow_op_arguments arguments{inputs.size(),  inputs.data(), outputs.size(),
                                      outputs.data(), stream,        workspace};
  if (const winnow_status status = function(user_data, &call, &arguments); status != WINNOW_OK)
    throw_status(status, call.failure ? call.failure->cause.what() : "the custom op failed");
}

template <typename T>
Tensor list_of(const std::vector<T>& values) {
  return Tensor::of<T>({std::ssize(values)}, values);
}

Tensor read_attribute(const Attributes& from, std::string_view name, DType type, bool list) {
  if (type == DType::kUndefined) return from.tensor(name);
  if (type == DType::kInt64)
    return list ? list_of(from.integers(name)) : Tensor::of<int64_t>({}, {from.integer(name)});
  if (type == DType::kFloat32)
    return list ? list_of(from.reals(name)) : Tensor::of<float>({}, {from.real(name)});
  if (type == DType::kString)
    return list ? list_of(from.texts(name)) : Tensor::of<std::string>({}, {from.text(name)});
  throw invalid("no attribute has the type {}", type);
}

}  // namespace

CustomOp winnow::c_api::to_custom_op(const winnow_custom_op* given) {
  const winnow_custom_op op = read_versioned(required(given, "a custom op"), "a custom op");
  CustomOp custom{text_or(op.domain), required(op.name, "a custom op's name")};
  if (op.first_opset != 0) custom.first_opset = op.first_opset;
  if (op.last_opset != 0) custom.last_opset = op.last_opset;

  required(op.shape_rule, "a custom op's shape_rule");
  custom.shape_rule = [op](const Attributes& attributes, std::span<const TensorType> types) {
    winnow_op_call call{attributes};
    std::vector<winnow_value> inputs;
    for (const auto& [type, extents] : types)
      inputs.push_back({.kind = type == DType::kUndefined ? WINNOW_NONE : WINNOW_TENSOR,
                        .dtype = static_cast<winnow_dtype>(type),
                        .rank = extents.size(),
                        .extents = extents.data()});
    invoke(op.shape_rule, op.user_data, call, inputs);
    return std::move(call.shapes);
  };

  required(op.cpu, "a custom op's cpu function");
  custom.cpu = [op](const Attributes& attributes, std::span<const Tensor> inputs,
                    std::span<Tensor> outputs) {
    winnow_op_call call{attributes, outputs};
    invoke(op.cpu, op.user_data, call, views_of(inputs, call.storage),
           views_of(outputs, call.storage));
  };

  if (op.cuda == nullptr) return custom;
  custom.cuda = [op](const Attributes& attributes, const CustomLaunch& launch) {
    winnow_op_call call{attributes};
    invoke(op.cuda, op.user_data, call, views_of(launch.inputs, call.storage),
           views_of(launch.outputs, call.storage), launch.stream, launch.workspace);
  };
  return custom;
}

winnow_status winnow_op_attribute(winnow_op_call* call, const char* name, winnow_dtype dtype,
                                  bool list, winnow_value* value) {
  return within(call, [&] {
    *required(value, "value") = {.kind = WINNOW_NONE};
    if (!call->attributes.has(required(name, "name"))) return;
    Storage& storage = call->storage;
    *value = view_of(storage.keep(read_attribute(call->attributes, name, to_dtype(dtype), list)),
                     storage);
  });
}

winnow_status winnow_op_add_output(winnow_op_call* call, winnow_dtype dtype, size_t rank,
                                   const int64_t* extents) {
  return within(
      call, [&] { call->shapes.outputs.push_back({to_dtype(dtype), to_extents(extents, rank)}); });
}

void winnow_op_set_workspace(winnow_op_call* call, int64_t bytes) {
  if (call != nullptr) call->shapes.workspace_bytes = bytes;
}

winnow_status winnow_op_set_string(winnow_op_call* call, size_t output, int64_t position,
                                   winnow_string text) {
  return within(call, [&] {
    const std::span<Tensor> outputs = call->host_outputs;
    if (output >= outputs.size() || position < 0 || position >= outputs[output].size())
      throw invalid("there is no element {} in output {}", position, output);
    outputs[output].mutable_values<std::string>()[position] = to_text(text);
  });
}

winnow_status winnow_op_fail(winnow_op_call* call, const char* message) {
  return within(call, [&] { throw InvalidArgument(text_or(message)); });
}
