#include "backend/trace/size_arithmetic.h"

#include <algorithm>
#include <limits>
#include <numeric>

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

// A node as its size rule sees it.
class StepOnSizes final : public OpCall {
 public:
  StepOnSizes(const Node& node, Inputs inputs) : node_(node), inputs_(inputs) {}

  const Node& node() const override { return node_; }
  const Tensor& host(int input) const override { return known_value(slot(input)).tensor(); }
  Shape dims(int input) const override { return sizes_of(slot(input)).values; }

  DType type(int input) const override {
    const Slot& value = slot(input);
    return value.host ? value.host->tensor().type() : value.remote->type;
  }

  Shape shape(int input) const override {
    const Slot& value = slot(input);
    return value.host ? to_shape(value.host->tensor().extents()) : value.remote->shape;
  }

 private:
  const Slot& slot(int input) const {
    if (!has_input(input)) throw invalid("input {} is missing", input);
    return *inputs_[input];
  }

  const Node& node_;
  Inputs inputs_;
};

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
  const OpDef& definition = *step.definition;
  if (definition.size_rule == nullptr && definition.moved_inputs.empty()) return std::nullopt;
  // Whatever goes wrong here, the op's own kernel runs instead and gives the result or the error.
  try {
    std::vector<SizeTensor> outputs =
        definition.size_rule != nullptr
            ? std::vector{definition.size_rule(StepOnSizes(*step.node, inputs))}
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
