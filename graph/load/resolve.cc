#include "graph/load/resolve.h"

#include <fmt/ranges.h>

#include <unordered_map>
#include <unordered_set>

#include "core/errors.h"
#include "graph/edit.h"
#include "graph/load/attention.h"
#include "graph/load/bodies.h"
#include "graph/load/expansions.h"
#include "graph/load/functions.h"
#include "graph/load/missing_ops.h"
#include "graph/load/overridable.h"
#include "graph/load/rules.h"
#include "graph/load/scatter_mean.h"
#include "graph/load/schema.h"
#include "graph/load/vendor/vendor.h"

namespace winnow {
namespace {

struct Scope;

// A graph attribute, with the scope in which its outer names were written.
struct Body {
  SourceAttribute attribute;
  const Scope* scope;
};

// A node whose bodies are not resolved yet.
struct Call {
  Node node;
  std::vector<Body> bodies;
};

// The model itself, or one call of a function.
struct Frame {
  const Opsets& opsets;
  const Call* call = nullptr;
  bool is_schemas = false;  // Whether ONNX wrote these nodes, and not the model's author.
};

using Names = std::unordered_map<std::string_view, ValueId>;

struct Scope {
  const Frame& frame;
  const Scope* parent = nullptr;
  Names values;
  Names reserved;  // Values that the caller has made for results that are yet to be defined.

  ValueId find(const std::string& name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent)
      if (const auto found = scope->values.find(name); found != scope->values.end())
        return found->second;
    throw error<InvalidModel>("value '{}' is not defined anywhere", name);
  }

  std::string qualify(const std::string& name) const {
    return frame.call == nullptr ? name : fmt::format("{}/{}", frame.call->node.name, name);
  }
};

std::string_view domain_name(const std::string& domain) {
  return domain.empty() ? std::string_view("ai.onnx") : domain;
}

const Body* find_body(const Call& call, std::string_view name) {
  for (const Body& body : call.bodies)
    if (body.attribute.plain.name == name) return &body;
  return nullptr;
}

void add_attribute(Call& call, const SourceAttribute& attribute, const Scope& scope) {
  call.node.attributes.push_back(attribute.plain);
  if (attribute.graph) call.bodies.push_back({attribute, &scope});
}

// An attribute that refers to one that the call lacks is left out.
void add_referenced_attribute(Call& call, const SourceAttribute& attribute, const Call* caller) {
  if (caller == nullptr)
    throw error<InvalidModel>("attribute '{}' refers to '{}' outside any function",
                              attribute.plain.name, attribute.reference);
  for (const Attribute& given : caller->node.attributes)
    if (given.name == attribute.reference)
      call.node.attributes.push_back({attribute.plain.name, given.value});
  if (const Body* body = find_body(*caller, attribute.reference))
    call.bodies.emplace_back(*body).attribute.plain.name = attribute.plain.name;
}

Tensor constant_value(const Node& node) {
  if (node.attributes.size() != 1)
    throw error<InvalidModel>("it must have one attribute, not {}", node.attributes.size());
  const std::string& name = node.attributes[0].name;
  const auto list = [](const auto& values) { return Tensor::of({std::ssize(values)}, values); };
  if (name == "value_int") return Tensor::of<int64_t>({}, {node.integer(name)});
  if (name == "value_float") return Tensor::of<float>({}, {node.real(name)});
  if (name == "value_string") return Tensor::of<std::string>({}, {node.text(name)});
  if (name == "value_ints") return list(node.integers(name));
  if (name == "value_floats") return list(node.reals(name));
  if (name == "value_strings") return list(node.texts(name));
  return node.tensor(name);
}

// Roughly the memory of a node's names and lists, which each call of a function copies.
int64_t copied_bytes(const Node& node) {
  int64_t bytes = std::ssize(node.name) + std::ssize(node.inputs) * sizeof(ValueId);
  for (const Attribute& attribute : node.attributes) {
    bytes += std::ssize(attribute.name);
    if (const auto* text = std::get_if<std::string>(&attribute.value)) bytes += std::ssize(*text);
    if (const auto* list = std::get_if<std::vector<int64_t>>(&attribute.value))
      bytes += std::span(*list).size_bytes();
    if (const auto* list = std::get_if<std::vector<float>>(&attribute.value))
      bytes += std::span(*list).size_bytes();
    if (const auto* list = std::get_if<std::vector<std::string>>(&attribute.value))
      for (const std::string& text : *list) bytes += sizeof(std::string) + text.size();
  }
  return bytes;
}

class Resolver {
 public:
  Resolver(const SourceModel& source, const LoadOptions& options)
      : source_(source), options_(options), functions_(source.functions, options.limits) {}

  Model run() && {
    const Frame frame{source_.opsets};
    Scope scope{frame};
    bind_main_inputs(scope);
    bind_initializers(source_.graph, scope);
    for (const SourceNode& node : source_.graph.nodes) resolve_node(node, scope, model_.main);
    if (!missing_.empty()) throw missing_.refusal();
    if (source_.graph.outputs.empty()) throw error<InvalidModel>("the graph has no outputs");
    for (const Port& output : source_.graph.outputs) {
      const ValueId value = scope.find(output.name);
      model_.main.outputs.push_back(value);
      Port& port = model_.outputs.emplace_back(output);
      if (port.type.kind == ValueKind::kNone) port.type = type_of(value);
      if (model_.values[value].type.kind == ValueKind::kNone) model_.values[value].type = port.type;
    }
    update_captures(model_);
    return std::move(model_);
  }

 private:
  ValueId new_value(std::string name, ValueType type = {}) {
    charge_bytes(sizeof(ValueInfo) + name.size());
    return add_value(model_, {std::move(name), std::move(type)});
  }

  // Without the declared shape.
  ValueType type_of(ValueId value) const {
    if (value == kNoValue) return {};
    const ValueType& type = model_.values[value].type;
    return {type.kind, type.optional, type.element, type.key};
  }

  std::vector<ValueType> input_types(const Node& node) const {
    std::vector<ValueType> types;
    for (const ValueId input : node.inputs) types.push_back(type_of(input));
    return types;
  }

  void charge_node() {
    if (++nodes_ > options_.limits.nodes)
      throw error<LimitExceeded>("the model has more nodes than the limit of {}",
                                 options_.limits.nodes);
  }

  // Calls of a function with long names or lists could take much memory in few nodes.
  void charge_bytes(int64_t bytes) {
    constexpr int64_t kBytesPerNode = 512;
    if (function_depth_ > 0 && (copied_bytes_ += bytes) / kBytesPerNode > options_.limits.nodes)
      throw error<LimitExceeded>("functions expand to more than the limit of {} nodes may hold",
                                 options_.limits.nodes);
  }

  void bind_initializers(const SourceGraph& graph, Scope& scope) {
    for (const NamedValue& initializer : graph.initializers) {
      ValueId& id = scope.values[initializer.name];
      if (const auto input = weight_inputs_.find(&initializer); input != weight_inputs_.end()) {
        id = input->second;
      } else {
        id = new_value(scope.qualify(initializer.name));
        set_constant(model_.values[id], initializer.value);
      }
    }
  }

  // Those with a default come last, so that the others keep their positions.
  void bind_main_inputs(Scope& scope) {
    std::unordered_set<std::string_view> initializers;
    for (const NamedValue& each : source_.graph.initializers) initializers.insert(each.name);
    for (const Port& input : source_.graph.inputs)
      if (!initializers.contains(input.name)) scope.values[input.name] = add_main_input(input);
    for (const Overridable& weight : find_overridable(source_.graph, options_.overridable)) {
      const ValueId input = add_main_input(weight.port);
      for (const NamedValue* copy : weight.initializers) weight_inputs_[copy] = input;
    }
  }

  ValueId add_main_input(const Port& port) {
    model_.inputs.push_back(port);
    return model_.main.inputs.emplace_back(new_value(port.name, port.type));
  }

  // A domain that is used but not imported gets the op's last version.
  int opset_for(const SourceNode& node, const Frame& frame) const {
    for (const Opsets* opsets : {&frame.opsets, &source_.opsets})
      if (const auto found = opsets->find(node.domain); found != opsets->end())
        return found->second;
    if (const auto schema = Schema::newest(node.domain, node.op)) return schema->since();
    const std::vector<OpsetRange> ranges = options_.defined(node.domain, node.op);
    return ranges.empty() ? 1 : ranges.back().first;
  }

  Call bind(const SourceNode& source, Scope& scope, const std::string& name) {
    const Call* caller = scope.frame.call;
    Call call;
    Node& node = call.node;
    node.name = name;
    node.op = source.op;
    node.domain = source.domain;
    node.opset = opset_for(source, scope.frame);
    node.sources = caller == nullptr ? std::vector{name} : caller->node.sources;
    for (const std::string& input : source.inputs)
      node.inputs.push_back(input.empty() ? kNoValue : scope.find(input));
    for (const std::string& output : source.outputs) {
      ValueId& value = node.outputs.emplace_back(kNoValue);
      if (output.empty()) continue;
      const auto reserved = scope.reserved.find(output);
      value =
          reserved != scope.reserved.end() ? reserved->second : new_value(scope.qualify(output));
    }
    for (const SourceAttribute& attribute : source.attributes) {
      if (attribute.reference.empty()) {
        add_attribute(call, attribute, scope);
      } else {
        add_referenced_attribute(call, attribute, caller);
      }
    }
    charge_node();
    charge_bytes(copied_bytes(node));
    return call;
  }

  void resolve_node(const SourceNode& source, Scope& scope, Graph& graph) {
    const std::string name = scope.qualify(display_name(source));
    std::vector<ValueId> outputs;
    try {
      Call call = bind(source, scope, name);
      outputs = call.node.outputs;
      const SourceFunction* function = functions_.find(source);
      if (scope.frame.is_schemas && source.domain == kInternalDomain) {
        inline_body(call.node, *find_body(*scope.frame.call, call.node.text("graph")), graph);
      } else if (function != nullptr && !scope.frame.is_schemas && !is_defined(call.node)) {
        functions_.expanded_size(*function);
        expand(*function, std::move(call), false, graph);
      } else {
        resolve_op(std::move(call), scope.frame, graph);
      }
    } catch (Error& failure) {
      // Once an op is missing, the rest is read only to find the others.
      failure.blame(name, source.op);
      if (missing_.empty() || dynamic_cast<LimitExceeded*>(&failure) != nullptr) throw;
    }
    // Only now, so that a body cannot read the node's own outputs.
    for (std::size_t at = 0; at < outputs.size(); ++at)
      if (outputs[at] != kNoValue) scope.values[source.outputs[at]] = outputs[at];
  }

  bool is_defined(const Node& node) const {
    const std::vector<OpsetRange> ranges = options_.defined(node.domain, node.op);
    return std::any_of(ranges.begin(), ranges.end(), [&](const OpsetRange& range) {
      return range.first <= node.opset && node.opset <= range.last;
    });
  }

  InvalidModel unsupported(const Node& node) {
    std::vector<std::string> imports;
    for (const auto& [domain, version] : source_.opsets)
      imports.push_back(fmt::format("{} {}", domain_name(domain), version));
    std::vector<OpsetRange> ranges = options_.defined(node.domain, node.op);
    if (auto schema = Schema::newest(node.domain, node.op); schema && !ranges.empty()) {
      while (const auto older = Schema::find(node.domain, node.op, schema->since() - 1))
        schema = older;
      ranges = {{schema->since(), *newest_opset(node.domain)}};
    }
    std::string supported;
    for (const auto [first, last] : ranges)
      supported += fmt::format("{} {} to {}", supported.empty() ? "it is supported at opsets" : ",",
                               first, last);
    if (const auto newest = newest_opset(node.domain); supported.empty() && newest)
      supported = fmt::format("winnow reads that domain at opsets 1 to {}", *newest);
    const std::string reason = fmt::format(
        "op '{}' of domain '{}' is not supported at opset {} (the model imports {}); {}", node.op,
        domain_name(node.domain), node.opset, fmt::join(imports, ", "),
        supported.empty() ? "no op of that name is registered" : supported);
    missing_.add(node, domain_name(node.domain), reason);
    return InvalidModel(reason);
  }

  void resolve_op(Call call, const Frame& frame, Graph& graph) {
    Node& node = call.node;
    if (node.domain == kInternalDomain ||
        node.opset > newest_opset(node.domain).value_or(INT32_MAX))
      throw unsupported(node);
    const auto schema = Schema::find(node.domain, node.op, node.opset);
    if (const VendorOp* op = schema || is_defined(node) ? nullptr : find_vendor_op(node))
      return place_vendors(*op, std::move(node), graph);
    if (schema) {
      // Hints of the first opsets that mean nothing for inference.
      drop_attribute(node, "consumed_inputs");
      if (node.opset < 7) drop_attribute(node, "is_test");
      if (!frame.is_schemas) check(*schema, node);
      schema->add_defaults(node);
    }
    const Rule* rule = find_rule(node);
    if (!schema && Schema::newest(node.domain, node.op) && !(rule && rule->predates_schema))
      throw unsupported(node);
    // ONNX's body would give NaN for a query that score_mod hides every key from.
    if (frame.is_schemas && frame.call->node.op == "FlexAttention" && is_op(node, "Softmax")) {
      std::vector<Node> added;
      Builder builder(model_, added, node);
      builder.define(node.outputs[0], "Identity", {softmax_or_zeros(builder, node.inputs[0])});
      for (Node& each : added) place_rewritten(std::move(each), false, graph);
      return;
    }
    if (rule == nullptr) return place(std::move(call), schema, graph);
    if (!call.bodies.empty()) throw error<InvalidModel>("it takes no graph attribute");

    std::vector<Node> added;
    Builder builder(model_, added, node);
    rule->rewrite(node, builder);
    for (Node& each : added) place_rewritten(std::move(each), !schema, graph);
    place_rewritten(std::move(node), !schema, graph);
  }

  void check(const Schema& schema, const Node& node) const {
    schema.check_signature(node);
    schema.check_types(node, input_types(node));
  }

  void place_vendors(const VendorOp& op, Node node, Graph& graph) {
    const Schema schema = Schema::of(op);
    if (op.is_plugin) schema.unwrap_single_numbers(node);
    check(schema, node);
    schema.add_defaults(node);
    for (const ValueId input : node.inputs)
      if (input != kNoValue && type_of(input).element == DType::kUndefined)
        throw error<InvalidModel>("it depends on the type of '{}', which is unknown",
                                  model_.values[input].name);
    if (op.expand == nullptr) {
      node.domain = kInternalDomain;
      node.opset = 1;
      return place({std::move(node)}, schema, graph);
    }
    std::vector<Node> added;
    vendor::Expansion expansion(model_, added, node);
    op.expand(expansion);
    for (Node& each : added) {
      charge_node();
      if (each.domain.empty() || each.domain == kInternalDomain) {
        place_rewritten(std::move(each), false, graph);
      } else {
        const VendorOp& inner = *find_vendor_op(each);
        place_vendors(inner, std::move(each), graph);
      }
    }
  }

  void place_rewritten(Node node, bool is_unchecked, Graph& graph) {
    const auto schema = Schema::newest(node.domain, node.op);
    if (is_unchecked) check(*schema, node);
    place({std::move(node)}, schema, graph);
  }

  // Adds a node in its newest spelling to the graph, or else what its function body holds.
  void place(Call call, const std::optional<Schema>& schema, Graph& graph) {
    Node& node = call.node;
    if (is_op(node, "Constant")) {
      if (node.outputs[0] != kNoValue)
        set_constant(model_.values[node.outputs[0]], constant_value(node));
      return;
    }
    const auto newest = Schema::newest(node.domain, node.op);
    if (newest) newest->add_defaults(node);
    if (!is_defined(node) || is_scatter_mean(node)) {
      if (!schema) throw unsupported(node);
      return expand_schema(std::move(call), *schema, *newest, graph);
    }

    const std::vector<ValueType> inputs = input_types(node);
    for (const Body& body : call.bodies)
      set_attribute(node, {body.attribute.plain.name, resolve_body(node, body, inputs)});
    if (schema) {
      const std::vector<ValueType> types = is_control_flow(node)
                                               ? control_flow_output_types(model_, node)
                                               : schema->infer(node, inputs);
      for (std::size_t at = 0; at < types.size(); ++at)
        if (node.outputs[at] != kNoValue) model_.values[node.outputs[at]].type = types[at];
    }
    graph.nodes.push_back(std::move(node));
  }

  void expand_schema(Call call, const Schema& schema, const Schema& newest, Graph& graph) {
    std::vector<Node> added;
    if (Builder builder(model_, added, call.node); expand_without_body(call.node, builder)) {
      for (Node& each : added) place_rewritten(std::move(each), false, graph);
      return;
    }
    std::vector<SourceAttribute> bodies;
    for (const Body& body : call.bodies) bodies.push_back(body.attribute);
    const std::vector<ValueType> inputs = input_types(call.node);
    auto function = schema.function(call.node, call.node.opset, inputs, bodies);
    if (!function) function = newest.function(call.node, newest.since(), inputs, bodies);
    if (!function) throw unsupported(call.node);
    expand(*function, std::move(call), true, graph);
  }

  void expand(const SourceFunction& function, Call call, bool is_schemas, Graph& graph) {
    if (++function_depth_ > options_.limits.function_depth)
      throw error<LimitExceeded>("function calls nest deeper than the limit of {}",
                                 options_.limits.function_depth);
    const Frame frame{function.opsets, &call, is_schemas};
    const Scope no_names{frame};
    for (const SourceAttribute& fallback : function.defaults)
      if (!call.node.has(fallback.plain.name)) add_attribute(call, fallback, no_names);
    Scope scope{frame};
    inline_graph(call.node, function.body, scope, graph);
    --function_depth_;
  }

  void inline_body(const Node& call, const Body& body, Graph& graph) {
    Scope scope{body.scope->frame, body.scope};
    inline_graph(call, *body.attribute.graph, scope, graph);
  }

  // Adds the nodes of `inlined` to `graph`, between the call's inputs and outputs.
  void inline_graph(const Node& call, const SourceGraph& inlined, Scope& scope, Graph& graph) {
    if (call.inputs.size() > inlined.inputs.size() || call.outputs.size() > inlined.outputs.size())
      throw error<InvalidModel>("the function has {} inputs and {} outputs, not {} and {}",
                                inlined.inputs.size(), inlined.outputs.size(), call.inputs.size(),
                                call.outputs.size());
    bind_initializers(inlined, scope);
    for (int at = 0; at < std::ssize(inlined.inputs); ++at)
      scope.values[inlined.inputs[at].name] = input_at(call, at);
    for (std::size_t at = 0; at < call.outputs.size(); ++at)
      if (call.outputs[at] != kNoValue) scope.reserved[inlined.outputs[at].name] = call.outputs[at];
    for (const SourceNode& node : inlined.nodes) resolve_node(node, scope, graph);
    for (std::size_t at = 0; at < call.outputs.size(); ++at) {
      if (call.outputs[at] == kNoValue) continue;
      const ValueId result = scope.find(inlined.outputs[at].name);
      if (result != call.outputs[at]) forward(call, result, call.outputs[at], graph);
    }
  }

  void forward(const Node& origin, ValueId from, ValueId to, Graph& graph) {
    if (from == kNoValue)
      throw error<InvalidModel>("output '{}' is an input that is left out", model_.values[to].name);
    Builder(model_, graph.nodes, origin).define(to, "Identity", {from});
    model_.values[to].type = type_of(from);
  }

  std::shared_ptr<Graph> resolve_body(const Node& node, const Body& body,
                                      std::span<const ValueType> node_inputs) {
    if (++nesting_ > options_.limits.graph_nesting)
      throw error<LimitExceeded>("graphs nest deeper than the limit of {}",
                                 options_.limits.graph_nesting);
    const SourceGraph& source = *body.attribute.graph;
    const auto first_own = static_cast<ValueId>(model_.values.size());
    auto graph = std::make_shared<Graph>();
    Scope scope{body.scope->frame, body.scope};
    bind_initializers(source, scope);
    bind_body_inputs(node, body, node_inputs, scope, *graph);
    for (const SourceNode& each : source.nodes) resolve_node(each, scope, *graph);

    // Each output is a value of its own, since it keeps the shape that the body declares.
    std::unordered_set<ValueId> taken(graph->inputs.begin(), graph->inputs.end());
    for (const Port& output : source.outputs) {
      ValueId value = scope.find(output.name);
      if (value < first_own || !taken.insert(value).second) {
        const ValueId shared = std::exchange(value, new_value(scope.qualify(output.name)));
        forward(node, shared, value, *graph);
      }
      ValueType& type = model_.values[value].type;
      if (type.kind == ValueKind::kNone) type = output.type;
      type.shape = output.type.shape;
      graph->outputs.push_back(value);
    }
    --nesting_;
    return graph;
  }

  void bind_body_inputs(const Node& node, const Body& body, std::span<const ValueType> node_inputs,
                        Scope& scope, Graph& graph) {
    const std::vector<Port>& ports = body.attribute.graph->inputs;
    const std::vector<ValueType> passed = is_control_flow(node)
                                              ? body_input_types(node, node_inputs)
                                              : std::vector<ValueType>(ports.size());
    for (std::size_t at = 0; at < ports.size(); ++at) {
      // Before IR version 4, every initializer had to be listed as an input too.
      if (at >= passed.size() && scope.values.contains(ports[at].name)) continue;
      ValueType type = ports[at].type;
      if (at < passed.size() && passed[at].element != DType::kUndefined)
        type = {passed[at].kind, passed[at].optional || type.optional, passed[at].element,
                passed[at].key, type.shape};
      graph.inputs.push_back(new_value(scope.qualify(ports[at].name), std::move(type)));
      scope.values[ports[at].name] = graph.inputs.back();
    }
    if (graph.inputs.size() != passed.size())
      throw error<InvalidModel>("'{}' must have {} inputs, not {}", body.attribute.plain.name,
                                passed.size(), graph.inputs.size());
  }

  const SourceModel& source_;
  const LoadOptions& options_;
  LocalFunctions functions_;
  Model model_;
  MissingOps missing_;
  std::unordered_map<const NamedValue*, ValueId> weight_inputs_;  // By their initializers.
  int64_t nodes_ = 0;
  int64_t copied_bytes_ = 0;
  int nesting_ = 0;
  int function_depth_ = 0;
};

}  // namespace

Model resolve(const SourceModel& source, const LoadOptions& options) {
  return Resolver(source, options).run();
}

}  // namespace winnow
