#include "backend/trace/size_arithmetic.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "backend/ops/shape.h"
#include "core/dispatch.h"
#include "core/elements.h"

namespace winnow {
namespace {

using SizeTypes = Types<int64_t, int32_t, bool>;
using Inputs = std::span<Slot* const>;

constexpr int64_t kMaxSizeElements = 256;

SizeTensor sizes_of(const Slot& slot) {
  if (!slot.host) {
    if (!slot.remote->sizes) throw SizeOnDevice{};
    return {slot.remote->type, to_extents(slot.remote->shape), *slot.remote->sizes};
  }
  const Tensor& tensor = slot.host->tensor();
  if (slot.varies || !is_one_of(SizeTypes{}, tensor.type()) || tensor.size() > kMaxSizeElements)
    throw SizeOnDevice{};
  return {tensor.type(), tensor.extents(), to_shape(to_int64s(tensor))};
}

const Value& known_value(const Slot& slot) {
  if (!slot.host || slot.varies) throw SizeOnDevice{};
  return *slot.host;
}

// Truth values are the Dims 0 and 1.
Dim is_less(const Dim& a, const Dim& b) { return clamp(b - a, 0, 1); }
Dim is_equal(const Dim& a, const Dim& b) { return 1 - is_less(a, b) - is_less(b, a); }

Dim choose(const Dim& condition, const Dim& yes, const Dim& no) {
  if (condition.is_known()) return condition.value() != 0 ? yes : no;
  return no + condition * (yes - no);
}

struct Binary {
  std::string_view op;
  Dim (*apply)(const Dim&, const Dim&);
  bool gives_bool = false;
};

Dim add(const Dim& a, const Dim& b) { return a + b; }
Dim multiply(const Dim& a, const Dim& b) { return a * b; }

constexpr Binary kBinaries[] = {
    {"Add", add},
    {"Sub", [](const Dim& a, const Dim& b) { return a - b; }},
    {"Mul", multiply},
    {"Div", [](const Dim& a, const Dim& b) { return a / b; }},
    {"Min", min},
    {"Max", max},
    {"And", min},
    {"Or", max},
    {"Equal", is_equal, true},
    {"Less", is_less, true},
    {"Greater", [](const Dim& a, const Dim& b) { return is_less(b, a); }, true},
    {"LessOrEqual", [](const Dim& a, const Dim& b) { return 1 - is_less(b, a); }, true},
    {"GreaterOrEqual", [](const Dim& a, const Dim& b) { return 1 - is_less(a, b); }, true},
};

constexpr Binary kReductions[] = {
    {"ReduceSum", add}, {"ReduceProd", multiply}, {"ReduceMin", min}, {"ReduceMax", max}};

const Binary* find_binary(std::span<const Binary> table, std::string_view op) {
  for (const Binary& binary : table)
    if (binary.op == op) return &binary;
  return nullptr;
}

// Applies `combine` to one element of each input. Shape arithmetic only broadcasts scalars.
SizeTensor elementwise(Inputs inputs, FunctionRef<Dim(const Shape&)> combine) {
  std::vector<SizeTensor> operands;
  Shape shape;
  for (const Slot* input : inputs) {
    if (input == nullptr) throw SizeOnDevice{};
    operands.push_back(sizes_of(*input));
    shape = broadcast(shape, to_shape(operands.back().extents));
  }
  SizeTensor result{operands.back().type, to_extents(shape), {}};
  const int64_t count = element_count(result.extents);
  for (int64_t at = 0; at < count; ++at) {
    Shape elements;
    for (const SizeTensor& operand : operands) {
      const int64_t size = std::ssize(operand.values);
      if (size != 1 && size != count) throw SizeOnDevice{};
      elements.push_back(operand.values[size == 1 ? 0 : at]);
    }
    result.values.push_back(combine(elements));
  }
  return result;
}

Dim fold(const Binary& binary, const Shape& values) {
  return std::accumulate(values.begin() + 1, values.end(), values.front(), binary.apply);
}

SizeTensor reduce(const Binary& binary, const Node& node, Inputs inputs) {
  const SizeTensor data = sizes_of(*inputs[0]);
  if (data.extents.size() != 1 || data.values.empty()) throw SizeOnDevice{};
  const bool has_axes = inputs.size() > 1 && inputs[1] != nullptr;
  const Extents axes = has_axes ? to_int64s(known_value(*inputs[1]).tensor()) : Extents{};
  if (axes.empty() && node.flag("noop_with_empty_axes")) return data;
  if (!axes.empty() && axes != Extents{0} && axes != Extents{-1}) throw SizeOnDevice{};
  return {data.type, Extents(node.flag("keepdims") ? 1 : 0, 1), {fold(binary, data.values)}};
}

SizeTensor cast(const Slot& input, DType to) {
  SizeTensor result = sizes_of(input);
  result.type = to;
  if (to == DType::kBool)
    for (Dim& value : result.values) value = 1 - is_equal(value, 0);
  return result;
}

SizeTensor compute(const Node& node, Inputs inputs) {
  if (node.op == "Shape" || node.op == "Size") {
    if (inputs[0]->host) throw SizeOnDevice{};
    const Shape& shape = inputs[0]->remote->shape;
    if (node.op == "Size") return {DType::kInt64, {}, {product(shape)}};
    const Shape lengths = shape_output(node, shape);
    return {DType::kInt64, {std::ssize(lengths)}, lengths};
  }
  if (const Binary* binary = find_binary(kBinaries, node.op)) {
    SizeTensor result = elementwise(inputs, [&](const Shape& x) { return fold(*binary, x); });
    if (binary->gives_bool) result.type = DType::kBool;
    return result;
  }
  if (const Binary* binary = find_binary(kReductions, node.op))
    return reduce(*binary, node, inputs);
  if (node.op == "Cast") return cast(*inputs[0], dtype_from_code(node.integer("to")));
  if (node.op == "Not") return elementwise(inputs, [](const Shape& x) { return 1 - x[0]; });
  if (node.op == "Neg") return elementwise(inputs, [](const Shape& x) { return -x[0]; });
  if (node.op == "Abs") return elementwise(inputs, [](const Shape& x) { return max(x[0], -x[0]); });
  if (node.op == "Where")
    return elementwise(inputs, [](const Shape& x) { return choose(x[0], x[1], x[2]); });
  throw SizeOnDevice{};
}

// Numbers the elements, lets the op's own CPU kernel move the numbers, and looks them up again.
std::vector<SizeTensor> move(const Step& step, Inputs inputs, const CpuResources& resources) {
  Shape table = {0};  // So that a zero that the op writes by itself, as Pad does, stays one.
  DType type = DType::kInt64;
  std::vector<Value> numbered(inputs.size());
  std::vector<const Value*> arguments(inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i] == nullptr) continue;
    if (!step.definition->moved_inputs.contains(i)) {
      arguments[i] = &known_value(*inputs[i]);
      continue;
    }
    const SizeTensor sizes = sizes_of(*inputs[i]);
    Extents numbers(sizes.values.size());
    std::iota(numbers.begin(), numbers.end(), std::ssize(table));
    table.insert(table.end(), sizes.values.begin(), sizes.values.end());
    type = sizes.type;
    arguments[i] = &(numbered[i] = Tensor::of(sizes.extents, numbers));
  }
  std::vector<Value> moved(step.node->outputs.size());
  call_cpu(step, resources,
           {.inputs = arguments,
            .outputs = moved,
            .max_allocation = kMaxSizeElements * int64_t{sizeof(int64_t)}});

  std::vector<SizeTensor> outputs;
  for (const Value& value : moved) {
    SizeTensor& output = outputs.emplace_back(SizeTensor{type, value.tensor().extents(), {}});
    for (const int64_t number : value.tensor().values<int64_t>())
      output.values.push_back(table.at(number));
  }
  return outputs;
}

// A kernel would wrap around where a Dim does not.
bool fits_its_type(const SizeTensor& tensor) {
  if (!is_one_of(SizeTypes{}, tensor.type)) return false;
  return tensor.type != DType::kInt32 ||
         std::all_of(tensor.values.begin(), tensor.values.end(), [](const Dim& value) {
           return value.low >= std::numeric_limits<int32_t>::min() &&
                  value.high <= std::numeric_limits<int32_t>::max();
         });
}

}  // namespace

std::optional<std::vector<SizeTensor>> compute_sizes(const Step& step, Inputs inputs,
                                                     const CpuResources& resources) {
  if (!step.node->domain.empty()) return std::nullopt;
  // Whatever goes wrong here, the op's own kernel runs instead and gives the result or the error.
  try {
    std::vector<SizeTensor> outputs = step.definition->moved_inputs.empty()
                                          ? std::vector{compute(*step.node, inputs)}
                                          : move(step, inputs, resources);
    if (std::all_of(outputs.begin(), outputs.end(), fits_its_type)) return outputs;
    return std::nullopt;
  } catch (const SizeOnDevice&) {
    return std::nullopt;
  } catch (const TooLargeToFold&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Tensor make_size_tensor(DType type, Extents extents, const Extents& values) {
  Tensor tensor(type, std::move(extents));
  dispatch(SizeTypes{}, type, [&]<typename T>() {
    std::copy(values.begin(), values.end(), tensor.mutable_values<T>().begin());
  });
  return tensor;
}

}  // namespace winnow
