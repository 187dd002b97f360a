#include "winnow/value.h"

#include <fmt/ranges.h>

#include "core/errors.h"
#include "core/sequence_view.h"

namespace winnow {
namespace {

std::string_view kind_name(ValueKind kind) {
  constexpr std::string_view kNames[] = {"no value", "a tensor", "a sequence", "a map"};
  return kNames[static_cast<int>(kind)];
}

std::string spell_tensor(const ValueType& type) {
  if (!type.shape) return std::string(dtype_name(type.element));
  std::vector<std::string> dims;
  for (const auto& [length, name] : *type.shape)
    dims.push_back(length >= 0 ? std::to_string(length) : name.empty() ? "?" : name);
  return fmt::format("{}[{}]", type.element, fmt::join(dims, ", "));
}

}  // namespace

Value::Value(Tensor tensor)
    : kind_(tensor.type() == DType::kUndefined ? ValueKind::kNone : ValueKind::kTensor),
      tensor_(std::move(tensor)) {}

Value::Value(Sequence sequence) : kind_(ValueKind::kSequence) {
  auto data = std::make_shared<SequenceData>();
  data->length = std::ssize(sequence.items);
  data->whole = std::move(sequence);
  container_ = std::move(data);
}

Value::Value(Map map) : kind_(ValueKind::kMap), container_(std::make_shared<Map>(std::move(map))) {}

const Tensor& Value::tensor() const {
  expect_kind(ValueKind::kTensor);
  return tensor_;
}

const Sequence& Value::sequence() const {
  expect_kind(ValueKind::kSequence);
  return static_cast<const SequenceData*>(container_.get())->sequence();
}

const Map& Value::map() const {
  expect_kind(ValueKind::kMap);
  return *static_cast<const Map*>(container_.get());
}

void Value::expect_kind(ValueKind kind) const {
  if (kind != kind_) throw invalid("expected {}, but got {}", kind_name(kind), kind_name(kind_));
}

std::string to_string(const ValueType& type) {
  if (type.kind == ValueKind::kNone) return "unknown";
  std::string text = type.key == DType::kUndefined
                         ? spell_tensor(type)
                         : fmt::format("map({}, {})", type.key, type.element);
  if (type.kind == ValueKind::kSequence) text = fmt::format("seq({})", text);
  return type.optional ? fmt::format("optional({})", text) : text;
}

std::string describe(const Value& value) {
  switch (value.kind()) {
    case ValueKind::kTensor:
      return fmt::format("{}{}", value.tensor().type(), to_string(value.tensor().extents()));
    case ValueKind::kSequence:
      return fmt::format("seq({}) of length {}", value.sequence().element_type,
                         value.sequence().items.size());
    case ValueKind::kMap:
      return fmt::format("map({}, {})", value.map().keys.type(), value.map().values.type());
    case ValueKind::kNone:
      break;
  }
  return "none";
}

}  // namespace winnow
