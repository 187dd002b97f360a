#include "tests/backend/property/graph_writer.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace winnow::test::property {
namespace {

Lengths known(const Extents& extents) {
  Lengths shape;
  for (const int64_t length : extents) shape.push_back({length});
  return shape;
}

Extents bounds_of(const Lengths& shape) {
  Extents extents;
  for (const Length& length : shape) extents.push_back(length.most);
  return extents;
}

std::string declaration(DType type, const Extents& extents, const std::string& name) {
  return fmt::format("{}{} {}", dtype_name(type), extents.empty() ? "" : to_string(extents), name);
}

}  // namespace

int64_t most_elements(const Lengths& shape) { return element_count(bounds_of(shape)); }

Lengths spliced(Lengths shape, int64_t first, int64_t end, const Lengths& replacement) {
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + end), replacement.begin(),
               replacement.end());
  return shape;
}

std::vector<NamedValue> RandomGraph::draw_inputs(Dice& dice) const {
  std::vector<NamedValue> values;
  for (const Input& input : inputs) values.push_back({input.name, input.draw(dice)});
  return values;
}

Length GraphWriter::free_length(int64_t most) {
  const Wire wire{fresh(), DType::kUint8, {unknown(most)}};
  inputs_.push_back("uint8[?] " + wire.name);
  graph_.inputs.push_back({wire.name, [=](Dice& dice) {
                             const int64_t length =
                                 dice.between(dice.one_in(6) ? 0 : most - most / 3, most);
                             return Tensor::of({length}, std::vector<uint8_t>(length));
                           }});
  sources_.emplace(wire.shape[0].symbol, Source{wire, 0});
  return wire.shape[0];
}

Wire GraphWriter::input(DType type, const Lengths& shape, const Draw& draw) {
  const Extents extents = bounds_of(shape);
  const int64_t count = element_count(extents);
  const int64_t skipped = dice_.one_in(6) ? dice_.between(1, 3) : 0;
  const Extents given = skipped > 0 ? Extents{skipped + count} : extents;
  Wire wire{fresh(), type, known(given)};
  inputs_.push_back(declaration(type, given, wire.name));
  graph_.inputs.push_back({wire.name, [=](Dice& dice) { return draw(dice, type, given); }});
  if (skipped > 0) {
    wire = node("Slice", {wire, list({skipped}), list(given)}, type, {{count}});
    wire = node("Reshape <allowzero = 1>", {wire, list(extents)}, type, known(extents));
  }
  if (wire.shape == shape) return wire;
  return node("Slice", {wire, list(Extents(shape.size(), 0)), sizes(shape)}, type, shape);
}

Wire GraphWriter::index_input() {
  const Wire wire{fresh(), DType::kInt64};
  inputs_.push_back(declaration(wire.type, {}, wire.name));
  graph_.inputs.push_back({wire.name, [](Dice&) { return Tensor::of<int64_t>({}, {0}); }});
  return wire;
}

Wire GraphWriter::constant(const Extents& extents, const Extents& values) {
  const std::string name = fresh();
  constants_.push_back(fmt::format("{} = {{{}}}", declaration(DType::kInt64, extents, name),
                                   fmt::join(values, ", ")));
  return {name, DType::kInt64, known(extents)};
}

Wire GraphWriter::real(float value) {
  const std::string name = fresh();
  constants_.push_back(fmt::format("float {} = {{{:f}}}", name, value));
  return {name, DType::kFloat32};
}

Wire GraphWriter::size(const Length& length) {
  if (length.is_known()) return list({length.most});
  const auto [wire, axis] = sources_.at(length.symbol);
  return node(fmt::format("Shape <start = {}, end = {}>", axis, axis + 1), {wire}, DType::kInt64,
              {{1}});
}

Wire GraphWriter::sizes(const Lengths& shape) {
  if (std::ranges::all_of(shape, &Length::is_known)) return list(bounds_of(shape));
  if (shape.size() == 1) return size(shape.front());
  std::vector<Wire> parts;
  for (const Length& length : shape) parts.push_back(size(length));
  return node("Concat <axis = 0>", parts, DType::kInt64, {{std::ssize(shape)}});
}

std::vector<Wire> GraphWriter::node(const std::string& op, const std::vector<Wire>& inputs,
                                    std::vector<Wire> outputs) {
  std::vector<std::string> arguments, results;
  for (const Wire& input : inputs) arguments.push_back(*read_.insert(input.name).first);
  for (Wire& output : outputs) {
    results.push_back(output.name = fresh());
    for (int64_t axis = 0; axis < output.rank(); ++axis)
      if (!output.shape[axis].is_known())
        sources_.try_emplace(output.shape[axis].symbol, Source{output, axis});
  }
  nodes_ += fmt::format("  [n{}] {} = {} ({})\n", results.front(), fmt::join(results, ", "), op,
                        fmt::join(arguments, ", "));
  return outputs;
}

Wire GraphWriter::node(const std::string& op, const std::vector<Wire>& inputs, DType type,
                       Lengths shape) {
  return node(op, inputs, {Wire{"", type, std::move(shape)}}).front();
}

Wire GraphWriter::cast(const Wire& x, DType type) {
  if (x.type == type) return x;
  return node(fmt::format("Cast <to = {}>", static_cast<int>(type)), {x}, type, x.shape);
}

void GraphWriter::output(const Wire& wire, bool exact) {
  outputs_.push_back(wire.name);
  graph_.exact.push_back(exact);
}

RandomGraph GraphWriter::finish() && {
  graph_.model = fmt::format(
      "<ir_version: 11, opset_import: [\"\": 21]>\nrandom ({}) => ({})\n<{}> {{\n{}}}\n",
      fmt::join(inputs_, ", "), fmt::join(outputs_, ", "), fmt::join(constants_, ", "), nodes_);
  return std::move(graph_);
}

}  // namespace winnow::test::property
