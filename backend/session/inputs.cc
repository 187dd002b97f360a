#include "backend/session/inputs.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/elements.h"
#include "core/errors.h"

namespace winnow {
namespace {

bool fits_element(const ValueType& type, DType element) {
  return type.element == DType::kUndefined || type.element == element;
}

bool fits_tensor(const ValueType& type, const Tensor& tensor) {
  const auto fits_length = [](const DeclaredDim& dim, int64_t length) {
    return dim.length < 0 || dim.length == length;
  };
  return fits_element(type, tensor.type()) &&
         (!type.shape || std::equal(type.shape->begin(), type.shape->end(),
                                    tensor.extents().begin(), tensor.extents().end(), fits_length));
}

bool fits_map(const ValueType& type, const Map& map) {
  return map.keys.size() == map.values.size() &&
         (map.keys.size() == 0 ||
          (map.keys.type() == type.key && fits_element(type, map.values.type())));
}

bool fits(const ValueType& type, const Value& value) {
  if (type.kind == ValueKind::kNone) return true;
  if (value.kind() == ValueKind::kNone) return type.optional;
  if (value.kind() != type.kind) return false;
  if (value.kind() == ValueKind::kTensor) return fits_tensor(type, value.tensor());
  if (value.kind() == ValueKind::kMap) return fits_map(type, value.map());
  const std::vector<Value>& items = value.sequence().items;
  return std::all_of(items.begin(), items.end(), [&](const Value& item) {
    if (item.kind() == ValueKind::kMap) return fits_map(type, item.map());
    return item.kind() == ValueKind::kTensor && fits_element(type, item.tensor().type());
  });
}

std::string list_names(std::span<const Port> ports) {
  std::vector<std::string_view> names;
  for (const Port& port : ports) names.push_back(port.name);
  return names.empty() ? "none" : fmt::format("'{}'", fmt::join(names, "', '"));
}

std::size_t port_for(std::span<const Port> ports, const std::string& name, std::size_t position) {
  if (position < ports.size() && (name.empty() || ports[position].name == name)) return position;
  if (name.empty())
    throw invalid("{} inputs were given, but the model has {}", position + 1, ports.size());
  for (std::size_t i = 0; i < ports.size(); ++i)
    if (ports[i].name == name) return i;
  throw invalid("the model has no input '{}'; it has {}", name, list_names(ports));
}

}  // namespace

std::vector<const Value*> match_inputs(std::span<const Port> ports,
                                       std::span<const NamedValue> given, int max_rank) {
  static const Value kNone;
  std::vector<const Value*> values(ports.size());
  for (std::size_t position = 0; position < given.size(); ++position) {
    const auto& [name, value] = given[position];
    const std::size_t i = port_for(ports, name, position);
    if (values[i] != nullptr) throw invalid("input '{}' is given twice", ports[i].name);
    if (!fits(ports[i].type, value))
      throw invalid("input '{}' must be {}, but is {}", ports[i].name, to_string(ports[i].type),
                    describe(value));
    if (value.kind() == ValueKind::kTensor && value.tensor().rank() > max_rank)
      throw error<LimitExceeded>("input '{}' has rank {}, past the limit of {}", ports[i].name,
                                 value.tensor().rank(), max_rank);
    values[i] = &value;
  }
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (values[i] != nullptr) continue;
    if (!ports[i].default_value && !ports[i].type.optional)
      throw invalid("input '{}' ({}) is missing", ports[i].name, to_string(ports[i].type));
    values[i] = ports[i].default_value ? &*ports[i].default_value : &kNone;
  }
  return values;
}

std::vector<NamedValue> zero_inputs(std::span<const Port> ports,
                                    const std::map<std::string, Extents>& shapes,
                                    std::vector<NamedValue> values, HostPool& memory) {
  for (const auto& [name, extents] : shapes) port_for(ports, name, ports.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i].name = ports[port_for(ports, values[i].name, i)].name;
    if (shapes.contains(values[i].name))
      throw invalid("input '{}' is given both a shape and a value", values[i].name);
  }
  std::vector<NamedValue> inputs = values;
  for (const auto& [name, type, default_value] : ports) {
    if (std::ranges::count(values, name, &NamedValue::name) > 0) continue;
    Extents extents;
    if (shapes.contains(name)) {
      extents = shapes.at(name);
    } else if (default_value || type.optional) {
      continue;
    } else {
      for (const DeclaredDim& dim : type.shape.value_or(std::vector<DeclaredDim>(1))) {
        if (dim.length < 0) throw invalid("input '{}' ({}) needs a shape", name, to_string(type));
        extents.push_back(dim.length);
      }
    }
    Tensor zeros = memory.allocate(type.element, extents);
    fill_zero(zeros);
    inputs.push_back({name, zeros});
  }
  return inputs;
}

}  // namespace winnow
