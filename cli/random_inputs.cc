#include "cli/random_inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <random>
#include <sstream>

#include "cli/options.h"

namespace winnow::cli {
namespace {

Extents parse_extents(const std::string& text) {
  Extents extents;
  std::istringstream parts(text);
  for (std::string part; std::getline(parts, part, 'x');)
    extents.push_back(parse_integer(part, "--shape"));
  return extents;
}

class Shapes {
 public:
  Shapes(const std::vector<PortInfo>& ports, const std::vector<std::string>& arguments) {
    for (const std::string& argument : arguments) {
      const auto assignment = split_assignment(argument, "--shape");
      const auto port = std::find_if(ports.begin(), ports.end(), [&](const PortInfo& candidate) {
        return candidate.name == assignment.first;
      });
      if (port == ports.end())
        throw InvalidArgument(
            fmt::format("--shape: the model has no input '{}'", assignment.first));
      const Extents& extents = by_input_[port->name] = parse_extents(assignment.second);
      if (!port->type.shape || port->type.shape->size() != extents.size()) continue;
      for (std::size_t axis = 0; axis < extents.size(); ++axis)
        by_axis_name_[(*port->type.shape)[axis].name] = extents[axis];
    }
    by_axis_name_.erase("");
  }

  Extents of(const PortInfo& port) const {
    if (by_input_.contains(port.name)) return by_input_.at(port.name);
    Extents extents;
    for (const auto& [length, name] : port.type.shape.value_or(std::vector<DeclaredDim>(1)))
      extents.push_back(length >= 0                    ? length
                        : by_axis_name_.contains(name) ? by_axis_name_.at(name)
                                                       : 1);
    return extents;
  }

 private:
  std::map<std::string, Extents> by_input_;
  std::map<std::string, std::int64_t> by_axis_name_;
};

// The bits of one element. Floats lie in (0, 1). Integers are 0 or 1, which suits most uses as an
// index, and a lone one is 1, which suits a count.
std::uint64_t draw_bits(DType type, bool alone, std::mt19937_64& random) {
  const double unit = std::uniform_real_distribution<double>(0x1p-14, 1)(random);
  const auto single = std::bit_cast<std::uint32_t>(static_cast<float>(unit));
  constexpr std::uint32_t kHalfBiasShift = (127 - 15) << 23;
  switch (type) {
    case DType::kFloat64:
      return std::bit_cast<std::uint64_t>(unit);
    case DType::kFloat32:
    case DType::kComplex64:
      return single;
    case DType::kBFloat16:
      return single >> 16;
    case DType::kFloat16:
      return (single - kHalfBiasShift) >> 13;
    default:
      return alone || unit < 0.5 ? 1 : 0;
  }
}

Tensor random_tensor(DType type, const Extents& extents, std::mt19937_64& random) {
  Tensor tensor(type, extents);
  const int size = dtype_size(type);
  for (std::int64_t at = 0; at < tensor.size(); ++at) {
    const std::uint64_t bits[2] = {draw_bits(type, tensor.size() == 1, random), 0};
    if (type == DType::kString) {
      tensor.mutable_values<std::string>()[at] = std::to_string(bits[0]);
    } else {
      std::memcpy(static_cast<char*>(tensor.mutable_data()) + at * size, bits, size);
    }
  }
  return tensor;
}

}  // namespace

std::vector<NamedValue> random_inputs(const std::vector<PortInfo>& ports,
                                      const std::vector<std::string>& shapes, std::uint64_t seed) {
  // Far past any real input, so it is a mistake and not a lack of memory.
  constexpr std::int64_t kMaxElements = std::int64_t{1} << 32;
  const Shapes chosen(ports, shapes);
  std::mt19937_64 random(seed);
  std::vector<NamedValue> inputs;
  for (const PortInfo& port : ports) {
    if (!port.required) continue;
    const ValueType& type = port.type;
    if (type.kind == ValueKind::kNone || type.key != DType::kUndefined)
      throw InvalidArgument(fmt::format("cannot draw input '{}' ({}): give it with --input",
                                        port.name, to_string(type)));
    const Extents extents = chosen.of(port);
    try {
      if (element_count(extents) > kMaxElements)
        throw LimitExceeded(fmt::format("shape {} is too large to draw", to_string(extents)));
    } catch (Error& error) {
      error.add_context(fmt::format("input '{}'", port.name));
      throw;
    }
    const Tensor tensor = random_tensor(type.element, extents, random);
    inputs.push_back({port.name, type.kind == ValueKind::kSequence
                                     ? Value(Sequence{type.element, {tensor}})
                                     : Value(tensor)});
  }
  return inputs;
}

}  // namespace winnow::cli
