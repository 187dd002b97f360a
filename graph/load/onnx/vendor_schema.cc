// Makes libonnx's schemas of the vendors' signatures, so that one checker serves every op. They
// stay out of libonnx's registry, which belongs to the whole process.
#include <onnx/defs/schema.h>

#include <charconv>

#include "graph/load/schema.h"
#include "graph/load/vendor/vendor.h"

namespace winnow {
namespace {

using onnx::AttributeProto;
using onnx::OpSchema;

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(part.size() + 1, text.size()));
    if (const std::size_t first = part.find_first_not_of(' '); first != std::string_view::npos)
      parts.emplace_back(part.substr(first, part.find_last_not_of(' ') + 1 - first));
  }
  return parts;
}

// "name?: type = fallback"
struct Entry {
  std::string name;
  OpSchema::FormalParameterOption option = OpSchema::Single;
  std::string type;
  std::optional<std::string> fallback;
};

std::vector<Entry> entries(std::string_view list) {
  std::vector<Entry> all;
  for (const std::string& text : split(list, ',')) {
    const std::vector<std::string> sides = split(text, '='), parts = split(sides.at(0), ':');
    const std::string& name = parts.at(0);
    Entry& entry = all.emplace_back(Entry{name.substr(0, name.find_first_of("?."))});
    if (name.ends_with('?')) entry.option = OpSchema::Optional;
    if (name.ends_with('.')) entry.option = OpSchema::Variadic;
    entry.type = parts.at(1);
    if (sides.size() > 1) entry.fallback = sides[1];
  }
  return all;
}

// A type parameter stays as it is.
std::string constraint(const std::string& type) {
  return dtype_named(type) == DType::kUndefined ? type : fmt::format("tensor({})", type);
}

template <typename Number>
Number parsed(const std::string& text) {
  Number number{};
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

void add_attribute(const Entry& entry, OpSchema& schema) {
  std::string name = entry.type;
  for (char& letter : name) letter = static_cast<char>(letter - 'a' + 'A');
  AttributeProto::AttributeType type = AttributeProto::UNDEFINED;
  if (!AttributeProto::AttributeType_Parse(name, &type))
    throw error<InvalidModel>("there is no attribute type {}", entry.type);
  const std::string no_doc;
  if (!entry.fallback) {
    schema.Attr(entry.name, no_doc, type, entry.option == OpSchema::Single);
    return;
  }
  // libonnx does not export the overloads that take a default value itself.
  AttributeProto fallback;
  fallback.set_name(entry.name);
  fallback.set_type(type);
  if (type == AttributeProto::INT) fallback.set_i(parsed<int64_t>(*entry.fallback));
  if (type == AttributeProto::FLOAT) fallback.set_f(parsed<float>(*entry.fallback));
  if (type == AttributeProto::STRING) fallback.set_s(*entry.fallback);
  schema.Attr(OpSchema::Attribute(entry.name, no_doc, std::move(fallback)));
}

void describe(const VendorOp& op, OpSchema& schema) {
  schema.SetName(std::string(op.op)).SetDomain(std::string(op.domain)).SinceVersion(1);
  const std::string no_doc;
  int position = 0;
  for (const Entry& input : entries(op.inputs))
    schema.Input(position++, input.name, no_doc, constraint(input.type), input.option,
                 input.option != OpSchema::Variadic && constraint(input.type) == input.type);
  position = 0;
  for (const Entry& output : entries(op.outputs))
    schema.Output(position++, output.name, no_doc, constraint(output.type), output.option);
  for (const Entry& parameter : entries(op.types)) {
    std::vector<std::string> allowed = split(parameter.type, ' ');
    for (std::string& type : allowed) type = constraint(type);
    schema.TypeConstraint(parameter.name, allowed, no_doc);
  }
  for (const Entry& attribute : entries(op.attributes)) add_attribute(attribute, schema);
  schema.Finalize();
}

}  // namespace

Schema Schema::of(const VendorOp& op) {
  static const std::map<const VendorOp*, OpSchema> kSchemas = [] {
    std::map<const VendorOp*, OpSchema> schemas;
    for (const VendorOp* each : all_vendor_ops()) describe(*each, schemas[each]);
    return schemas;
  }();
  return Schema(kSchemas.at(&op));
}

void Schema::unwrap_single_numbers(Node& node) const {
  for (auto& [name, value] : node.attributes) {
    if (!has_attribute(name)) continue;
    const AttributeProto::AttributeType type = schema_->attributes().at(name).type;
    if (type != AttributeProto::INT && type != AttributeProto::FLOAT) continue;
    if (const auto* list = std::get_if<std::vector<int64_t>>(&value); list && list->size() == 1)
      value = int64_t{list->front()};
    if (const auto* list = std::get_if<std::vector<float>>(&value); list && list->size() == 1)
      value = float{list->front()};
  }
}

}  // namespace winnow
