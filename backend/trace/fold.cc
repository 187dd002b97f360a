#include "backend/trace/fold.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/dispatch.h"
#include "core/elements.h"

namespace winnow {
namespace {

using SizeTypes = Types<int64_t, int32_t, bool>;
using Results = std::optional<std::vector<Facts>>;

constexpr int64_t kMaxSizeElements = 256;

const Value& known_value(const Facts& facts) {
  if (!facts.known) throw SizeOnDevice{};
  return *facts.known;
}

Shape sizes_of(const Facts& facts) {
  if (facts.sizes) return *facts.sizes;
  const Tensor& tensor = known_value(facts).tensor();
  if (!is_one_of(SizeTypes{}, tensor.type()) || tensor.size() > kMaxSizeElements)
    throw SizeOnDevice{};
  return to_shape(to_int64s(tensor));
}

// A node as its size rule sees it.
class StepOnSizes final : public OpCall {
 public:
  StepOnSizes(const Node& node, Operands operands) : node_(node), operands_(operands) {}

  const Node& node() const override { return node_; }
  DType type(int input) const override { return facts(input).type; }
  Shape shape(int input) const override { return facts(input).shape; }
  const Tensor& host(int input) const override { return known_value(facts(input)).tensor(); }
  Shape dims(int input) const override { return sizes_of(facts(input)); }

 private:
  const Facts& facts(int input) const {
    if (!has_input(input)) throw invalid("input {} is missing", input);
    return *operands_[input];
  }

  const Node& node_;
  Operands operands_;
};

// Numbers the elements, lets the op's own CPU kernel move the numbers, and looks them up again.
std::vector<SizeTensor> move_sizes(const Step& step, Operands operands, const CpuResources& cpu) {
  Shape table = {0};  // So that a zero that the op writes by itself, as Pad does, stays one.
  DType type = DType::kInt64;
  std::vector<Value> numbered(operands.size());
  std::vector<const Value*> arguments(operands.size());
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (operands[i] == nullptr) continue;
    if (!step.definition->moved_inputs.contains(i)) {
      arguments[i] = &known_value(*operands[i]);
      continue;
    }
    const Shape sizes = sizes_of(*operands[i]);
    Extents numbers(sizes.size());
    std::iota(numbers.begin(), numbers.end(), std::ssize(table));
    table.insert(table.end(), sizes.begin(), sizes.end());
    type = operands[i]->type;
    arguments[i] = &(numbered[i] = Tensor::of(to_extents(operands[i]->shape), numbers));
  }
  const auto moved = fold_on_cpu(step, cpu, arguments, kMaxSizeElements * sizeof(int64_t));
  if (!moved) throw SizeOnDevice{};

  std::vector<SizeTensor> outputs;
  for (const Value& value : *moved) {
    SizeTensor& output = outputs.emplace_back(SizeTensor{type, value.tensor().extents(), {}});
    for (const int64_t number : value.tensor().values<int64_t>())
      output.values.push_back(table.at(number));
  }
  return outputs;
}

// A kernel would wrap around where a Dim does not.
bool fits_its_type(const SizeTensor& tensor) {
  if (!is_one_of(SizeTypes{}, tensor.type)) return false;
  return tensor.type != DType::kInt32 || std::ranges::all_of(tensor.values, [](const Dim& value) {
           return value.low >= std::numeric_limits<int32_t>::min() &&
                  value.high <= std::numeric_limits<int32_t>::max();
         });
}

Results fold_sizes(const Step& step, Operands operands, const CpuResources& cpu) {
  const OpDef& definition = *step.definition;
  if (definition.size_rule == nullptr && definition.moved_inputs.empty()) return std::nullopt;
  // Whatever goes wrong here, the op's own kernel runs instead and gives the result or the error.
  try {
    const std::vector<SizeTensor> outputs =
        definition.size_rule != nullptr
            ? std::vector{definition.size_rule(StepOnSizes(*step.node, operands))}
            : move_sizes(step, operands, cpu);
    if (!std::ranges::all_of(outputs, fits_its_type)) return std::nullopt;
    std::vector<Facts> results;
    for (const auto& [type, extents, values] : outputs)
      results.push_back(facts_about_sizes(type, extents, values));
    return results;
  } catch (const SizeOnDevice&) {
    return std::nullopt;
  } catch (const InvalidArgument&) {
    return std::nullopt;
  } catch (const LimitExceeded&) {
    // In a rule that is an overflow. A full pool must not change a trace's steps.
    if (definition.size_rule == nullptr) throw;
    return std::nullopt;
  }
}

Results fold_values(const Step& step, Operands operands, int64_t max_bytes,
                    const CpuResources& cpu) {
  std::vector<Value> outlines(operands.size());
  std::vector<const Value*> arguments(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i)
    if (const Facts* facts = operands[i])
      arguments[i] = facts->known ? &*facts->known : &(outlines[i] = facts->known_or_outline());
  const std::optional<std::vector<Value>> values = fold_on_cpu(step, cpu, arguments, max_bytes);
  if (!values) return std::nullopt;
  std::vector<Facts> results;
  for (const Value& value : *values) results.push_back(facts_about(value, Origin::kConstant));
  return results;
}

}  // namespace

Outcome fold_step(const Step& step, Operands operands, int64_t max_bytes, const CpuResources& cpu) {
  Outcome outcome{.read = std::vector<bool>(operands.size())};
  bool involves_counts = false, reads_much = false;
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (operands[i] == nullptr) continue;
    const Facts& facts = *operands[i];
    outcome.read[i] = step.use(i) != InputUse::kShape;
    involves_counts |= outcome.read[i] ? facts.involves_counts() : !is_known(facts.shape);
    reads_much |=
        outcome.read[i] && facts.kind == ValueKind::kTensor && facts.capacity_bytes() > max_bytes;
  }
  Results results;
  if (involves_counts) {
    results = fold_sizes(step, operands, cpu);
  } else if (reads_much) {
    outcome.read.assign(operands.size(), false);
  } else {
    results = fold_values(step, operands, max_bytes, cpu);
  }
  outcome.kind = results ? Outcome::Kind::kDone : Outcome::Kind::kRefused;
  if (results) outcome.results = std::move(*results);
  return outcome;
}

}  // namespace winnow
