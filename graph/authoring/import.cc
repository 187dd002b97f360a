// Copies the nodes of another model, or of a function, into a draft.
#include "graph/authoring/draft.h"
#include "graph/authoring/raise_opset.h"

namespace winnow {
namespace {

class Importer {
 public:
  // `call` supplies the attributes that a function's nodes refer to.
  Importer(Draft& draft, int opset, const onnx::NodeProto* call = nullptr)
      : draft_(draft), opset_(opset), call_(call) {}

  void bind(const std::string& name, const Expr& expr) { exprs_[name] = expr; }

  Expr find(const std::string& name) const {
    if (name.empty()) return {};
    const auto found = exprs_.find(name);
    if (found == exprs_.end()) throw error<InvalidModel>("nothing defines value '{}'", name);
    return found->second;
  }

  // Its inputs are bound already.
  Exprs add_graph(const onnx::GraphProto& graph) {
    types_.merge(declared_types(graph));
    for (const auto& tensor : graph.initializer()) bind(tensor.name(), constant(tensor));
    for (const auto& sparse : graph.sparse_initializer()) {
      onnx::AttributeProto attribute;
      attribute.set_type(onnx::AttributeProto::SPARSE_TENSOR);
      *attribute.mutable_sparse_tensor() = sparse;
      bind(sparse.values().name(), draft_.place(attribute_value(attribute)));
    }
    for (const onnx::NodeProto& node : graph.node()) add_node(node);
    Exprs outputs;
    for (const auto& output : graph.output()) outputs.push_back(find(output.name()));
    return outputs;
  }

  void add_node(const onnx::NodeProto& given) {
    onnx::NodeProto node = with_references_resolved(given);
    while (node.output_size() > 0 && node.output().rbegin()->empty())
      node.mutable_output()->RemoveLast();
    Exprs inputs;
    for (const std::string& name : node.input()) inputs.push_back(find(name));
    Exprs outputs;
    if (node.op_type() == "Constant" && node.domain().empty() && node.attribute_size() == 1) {
      const onnx::AttributeProto& value = node.attribute(0);
      outputs = {value.has_t() ? constant(value.t()) : draft_.place(attribute_value(value))};
    } else {
      outputs = needs_respelling(node, inputs) ? respell(node, inputs) : copy(node, inputs);
    }
    for (int at = 0; at < node.output_size(); ++at) bind(node.output(at), outputs.at(at));
  }

 private:
  Expr constant(onnx::TensorProto proto) {
    if (proto.data_location() != onnx::TensorProto::EXTERNAL)
      return draft_.place(ProtoReader().tensor(proto));
    const Tensor tensor = draft_.file.weights.tensors.at(proto.external_data(0).value())
                              .view({proto.dims().begin(), proto.dims().end()});
    proto.set_name(draft_.fresh_name(proto.name().empty() ? "constant" : proto.name()));
    *draft_.file.proto.mutable_graph()->add_initializer() = proto;
    return draft_.expr(proto.name(), Expr(tensor).type(), tensor);
  }

  onnx::NodeProto with_references_resolved(const onnx::NodeProto& given) const {
    if (call_ == nullptr) return given;
    onnx::NodeProto node = given;
    node.clear_attribute();
    for (const onnx::AttributeProto& attribute : given.attribute()) {
      if (attribute.ref_attr_name().empty()) *node.add_attribute() = attribute;
      for (const onnx::AttributeProto& supplied : call_->attribute())
        if (supplied.name() == attribute.ref_attr_name())
          (*node.add_attribute() = supplied).set_name(attribute.name());
    }
    return node;
  }

  // A function's nodes are respelled even where nothing changes, since that infers their types.
  bool needs_respelling(const onnx::NodeProto& node, const Exprs& inputs) const {
    const onnx::OpSchema* source = find_schema(node.op_type(), opset_);
    if (!node.domain().empty() || source == nullptr) return false;
    const onnx::OpSchema* target = find_schema(node.op_type(), draft_.opset);
    const auto is_opaque = [](const auto& attribute) {
      return attribute.has_g() || attribute.has_tp();
    };
    if (std::none_of(node.attribute().begin(), node.attribute().end(), is_opaque))
      return source != target || call_ != nullptr;
    if (target == nullptr) throw error<Inexpressible>("there is no {}", node.op_type());
    constexpr int kFirstWithCarriedSequences = 13;
    for (const Expr& input : inputs)
      if (input && input.type().kind == ValueKind::kSequence && source != target &&
          draft_.opset < kFirstWithCarriedSequences)
        throw error<Inexpressible>("{} takes no sequence", node.op_type());
    return false;
  }

  ValueType declared(const std::string& name) const {
    const auto found = types_.find(name);
    return found == types_.end() ? ValueType{} : found->second;
  }

  Exprs respell(const onnx::NodeProto& node, const Exprs& inputs) {
    Invocation call{node.op_type(), opset_, inputs, {}, node.output_size(), true};
    for (const onnx::AttributeProto& attribute : node.attribute())
      call.attributes[attribute.name()] = attribute_value(attribute);
    Exprs outputs = add_invocation(draft_, std::move(call));
    for (int at = 0; at < node.output_size(); ++at)
      if (const ValueType type = declared(node.output(at)); type.shape && !outputs[at].type().shape)
        outputs[at] = draft_.expr(outputs[at].name(), type);
    return outputs;
  }

  Exprs copy(onnx::NodeProto node, const Exprs& inputs) {
    std::vector<ValueType> types;
    for (const std::string& name : node.output()) types.push_back(declared(name));
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (!attribute.has_g()) continue;
      Importer inner = *this;  // A body's names end with it.
      Draft::Body body(draft_, attribute.name());
      for (const auto& input : attribute.g().input())
        inner.bind(input.name(), body.add_input(from_proto(input.type())));
      const Exprs results = inner.add_graph(attribute.g());
      for (std::size_t at = 0; at < std::min(types.size(), results.size()); ++at)
        if (node.op_type() == "If" && types[at].element == DType::kUndefined)
          types[at] = {.kind = results[at].type().kind, .element = results[at].type().element};
      *attribute.mutable_g() = body.finish(results);
    }
    return draft_.add_node(std::move(node), inputs, types);
  }

  Draft& draft_;
  int opset_;
  const onnx::NodeProto* call_;
  std::unordered_map<std::string, Expr> exprs_;
  TypesByName types_;
};

void import_domains(const onnx::ModelProto& from, onnx::ModelProto& into) {
  for (const onnx::OperatorSetIdProto& theirs : from.opset_import()) {
    if (is_default_domain(theirs.domain())) continue;
    const auto ours = std::find_if(into.opset_import().begin(), into.opset_import().end(),
                                   [&](auto& each) { return each.domain() == theirs.domain(); });
    if (ours == into.opset_import().end()) {
      *into.add_opset_import() = theirs;
    } else if (ours->version() != theirs.version()) {
      throw invalid("it imports domain '{}' at version {}, but the graph has version {}",
                    theirs.domain(), theirs.version(), ours->version());
    }
  }
}

bool fits(const ValueType& given, const ValueType& wanted) {
  if (given.element != wanted.element) return given.element == DType::kUndefined;
  if (!given.shape || !wanted.shape) return true;
  return std::equal(given.shape->begin(), given.shape->end(), wanted.shape->begin(),
                    wanted.shape->end(), [](const DeclaredDim& a, const DeclaredDim& b) {
                      return a.length == b.length || a.length < 0 || b.length < 0;
                    });
}

// Names of lengths mean nothing outside their own model.
void forget_length_names(onnx::GraphProto& main) {
  for_each_graph(main, [](onnx::GraphProto& graph) {
    for (auto* infos : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()})
      for (onnx::ValueInfoProto& info : *infos)
        if (info.type().tensor_type().has_shape())
          for (auto& dim :
               *info.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim())
            if (dim.has_dim_param()) dim.clear_dim_param();
  });
}

Exprs import_model(Draft& draft, const OnnxModel& model, const Exprs& inputs) {
  const std::vector<std::string> names = model.input_names();
  if (names.size() != inputs.size())
    throw invalid("it takes {} inputs, not {}", names.size(), inputs.size());
  onnx::ModelProto proto = model.file().proto;
  inline_at_opset(proto, draft.opset);
  infer_shapes(proto);
  forget_length_names(*proto.mutable_graph());
  import_domains(proto, draft.file.proto);
  draft.file.weights.add(model.file().weights);

  Importer importer(draft, default_opset(proto));
  const TypesByName types = declared_types(proto.graph());
  for (std::size_t at = 0; at < names.size(); ++at) {
    const ValueType& wanted = types.at(names[at]);
    const Expr input = draft.place(inputs[at], wanted.element);
    if (!fits(input.type(), wanted))
      throw invalid("input '{}' is {}, but is given {}", names[at], to_string(wanted),
                    to_string(input.type()));
    importer.bind(names[at], input);
  }
  return importer.add_graph(proto.graph());
}

}  // namespace

Exprs import_function(Draft& draft, const onnx::FunctionProto& function, const Exprs& inputs,
                      const onnx::NodeProto& call) {
  onnx::ModelProto imports;
  *imports.mutable_opset_import() = function.opset_import();
  Importer importer(draft, default_opset(imports), &call);
  for (int at = 0; at < function.input_size(); ++at)
    importer.bind(function.input(at), at < std::ssize(inputs) ? inputs[at] : Expr());
  for (const onnx::NodeProto& node : function.node()) importer.add_node(node);
  Exprs outputs;
  for (int at = 0; at < call.output_size(); ++at)
    outputs.push_back(importer.find(function.output(at)));
  return outputs;
}

Exprs GraphBuilder::call(const OnnxModel& model, const Exprs& inputs) {
  Exprs outputs;
  explaining_opset(*draft_, "the called model",
                   [&] { outputs = import_model(*draft_, model, inputs); });
  return outputs;
}

}  // namespace winnow
