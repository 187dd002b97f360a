#include "graph/authoring/split.h"

#include <array>
#include <set>
#include <unordered_set>

#include "core/errors.h"
#include "graph/authoring/model_file.h"
#include "graph/authoring/raise_opset.h"

namespace winnow {
namespace {

using Names = std::unordered_set<std::string>;

bool is_among(const std::string& op, std::initializer_list<std::string_view> ops) {
  return std::find(ops.begin(), ops.end(), op) != ops.end();
}

// For layers that are functions or other runtimes' own, such as Attention and MatMulNBits.
bool is_named_like_a_layer(const std::string& op) {
  return std::ranges::any_of(std::array{"Conv", "MatMul", "Gemm", "Attention", "LSTM", "GRU"},
                             [&](const char* word) { return op.find(word) != std::string::npos; });
}

// What a node does, counting its bodies and the function that it calls.
struct Traits {
  bool is_heavy = false;
  bool sizes_by_data = false;
  bool is_random = false;
};

class Splitter {
 public:
  Splitter(const ModelFile& file, std::span<const OperatorInfo> operators)
      : file_(file), graph_(file.proto.graph()) {
    for (const OperatorInfo& info : operators) operators_[{info.domain, info.name}] = &info;
    for (const auto& tensor : graph_.initializer()) constants_.insert(tensor.name());
    for (const auto& sparse : graph_.sparse_initializer())
      constants_.insert(sparse.values().name());
    // From IR version 4 on, an initializer that is also an input is only a default.
    for (const auto& input : graph_.input())
      if (file.proto.ir_version() >= 4 || !constants_.contains(input.name()))
        inputs_.insert(input.name());
    for (const std::string& name : inputs_) constants_.erase(name);
    for (const onnx::NodeProto& node : graph_.node()) {
      const auto& reads = reads_.emplace_back(names_read(node));
      const bool is_constant = all_in(reads, constants_) && !traits_of(node).is_random;
      for (const std::string& name : node.output()) {
        if (name.empty()) continue;
        producers_[name] = static_cast<int>(reads_.size()) - 1;
        if (is_constant) constants_.insert(name);
      }
    }
  }

  // The results of the heavy nodes that come before any size that depends on data.
  std::vector<std::string> find_cut() const {
    Names data = inputs_;  // What depends on the inputs' elements, not just on their shapes.
    Names selected;
    std::vector<std::string> cut;
    for (int at = 0; at < graph_.node_size(); ++at) {
      const onnx::NodeProto& node = graph_.node(at);
      const Traits traits = traits_of(node);
      const bool reads_data = any_in(reads_[at], data);
      const bool is_late = any_in(reads_[at], selected) || (reads_data && traits.sizes_by_data);
      for (const std::string& name : node.output()) {
        if (name.empty()) continue;
        if (reads_data && info_of(node).role != OperatorRole::kShape) data.insert(name);
        if (is_late) selected.insert(name);
        if (traits.is_heavy && reads_data && !is_late) cut.push_back(name);
      }
    }
    if (cut.empty())
      throw invalid(
          "no convolution or matrix product comes before the selection, so there is no backbone "
          "to find; name the tensors to cut at");
    extend_by_epilogues(cut);
    return cut;
  }

  SplitModel split(const std::vector<std::string>& cut) const {
    for (const std::string& name : cut) {
      if (constants_.contains(name)) throw invalid("cannot cut at '{}', a constant", name);
      if (inputs_.contains(name)) throw invalid("cannot cut at '{}', an input", name);
      if (!producers_.contains(name)) throw invalid("the model has no tensor '{}'", name);
    }
    std::vector<std::string> outputs;
    for (const auto& output : graph_.output()) outputs.push_back(output.name());

    // Constants belong to whichever halves need them.
    const std::vector<bool> in_backbone = needed_for(cut, {});
    Names from_backbone;
    for (const auto& [name, at] : producers_)
      if (in_backbone[at] && !constants_.contains(name)) from_backbone.insert(name);
    const std::vector<bool> in_tail = needed_for(outputs, from_backbone);
    if (std::none_of(in_tail.begin(), in_tail.end(), std::identity()))
      throw invalid("the backbone is the whole model, which leaves nothing for a tail");

    Names tail_reads = reads_of(in_tail);
    tail_reads.insert(outputs.begin(), outputs.end());
    // Those that were asked for come first, and the rest in the graph's order.
    std::vector<std::string> crossing;
    const auto cross = [&](const std::string& name) {
      if (tail_reads.contains(name) && from_backbone.erase(name) != 0) crossing.push_back(name);
    };
    for (const std::string& name : cut) cross(name);
    for (const onnx::NodeProto& node : graph_.node())
      for (const std::string& name : node.output()) cross(name);
    if (crossing.empty()) throw invalid("no output depends on the tensors at the cut");

    const std::vector<onnx::ValueInfoProto> ports = describe(crossing);
    const std::vector<bool> backbone_nodes = needed_for(crossing, {});
    Names backbone_reads = reads_of(backbone_nodes);
    // An input that neither half reads is still one that callers pass.
    for (const std::string& name : inputs_)
      if (!tail_reads.contains(name)) backbone_reads.insert(name);
    ModelFile backbone = part(backbone_nodes, backbone_reads, {});
    backbone.proto.mutable_graph()->mutable_output()->Assign(ports.begin(), ports.end());
    return {finish(std::move(backbone)), finish(part(in_tail, tail_reads, ports))};
  }

 private:
  static bool any_in(const std::vector<std::string>& names, const Names& set) {
    return std::any_of(names.begin(), names.end(), [&](auto& name) { return set.contains(name); });
  }
  static bool all_in(const std::vector<std::string>& names, const Names& set) {
    return std::all_of(names.begin(), names.end(), [&](auto& name) { return set.contains(name); });
  }

  const OperatorInfo& info_of(const onnx::NodeProto& node) const {
    const auto found =
        operators_.find({node.domain().empty() ? "ai.onnx" : node.domain(), node.op_type()});
    return found == operators_.end() ? unknown_ : *found->second;
  }

  Traits traits_of(const onnx::NodeProto& node) const {
    Traits traits;
    std::set<const onnx::FunctionProto*> seen;
    add_traits(node, traits, seen);
    return traits;
  }

  void add_traits(const onnx::NodeProto& node, Traits& traits,
                  std::set<const onnx::FunctionProto*>& seen) const {
    const std::string& op = node.op_type();
    const OperatorInfo& info = info_of(node);
    traits.is_heavy |= info.role == OperatorRole::kUnknown ? is_named_like_a_layer(op)
                                                           : info.role == OperatorRole::kHeavy;
    traits.sizes_by_data |= info.sized_by_data;
    traits.is_random |= info.random;
    for (const onnx::AttributeProto& attribute : node.attribute())
      for (const onnx::NodeProto& inner : attribute.g().node()) add_traits(inner, traits, seen);
    for (const onnx::FunctionProto& function : file_.proto.functions())
      if (function.name() == op && function.domain() == node.domain() &&
          seen.insert(&function).second)
        for (const onnx::NodeProto& inner : function.node()) add_traits(inner, traits, seen);
  }

  // A runtime folds a bias, a normalisation or a Relu into the node before it at no cost.
  void extend_by_epilogues(std::vector<std::string>& cut) const {
    std::unordered_map<std::string, int> readers;
    for (const auto& reads : reads_)
      for (const std::string& name : reads) ++readers[name];
    Names ends(cut.begin(), cut.end());
    for (int at = 0; at < graph_.node_size(); ++at) {
      const onnx::NodeProto& node = graph_.node(at);
      const auto is_free = [&](const std::string& name) {
        return constants_.contains(name) || (ends.contains(name) && readers[name] == 1);
      };
      if (is_among(node.op_type(), {"Add", "BatchNormalization", "Relu"}) &&
          any_in(reads_[at], ends) && std::all_of(reads_[at].begin(), reads_[at].end(), is_free))
        ends.insert(cut.emplace_back(node.output(0)));
    }
  }

  // For each node, whether `wanted` needs it once `given` is at hand.
  std::vector<bool> needed_for(const std::vector<std::string>& wanted, const Names& given) const {
    std::vector<bool> needed(reads_.size());
    const auto need = [&](const std::string& name) {
      if (producers_.contains(name) && !given.contains(name)) needed[producers_.at(name)] = true;
    };
    std::for_each(wanted.begin(), wanted.end(), need);
    for (std::size_t at = needed.size(); at-- > 0;)
      if (needed[at]) std::for_each(reads_[at].begin(), reads_[at].end(), need);
    return needed;
  }

  Names reads_of(const std::vector<bool>& nodes) const {
    Names names;
    for (std::size_t at = 0; at < nodes.size(); ++at)
      if (nodes[at]) names.insert(reads_[at].begin(), reads_[at].end());
    return names;
  }

  // A runtime enforces the shape of an input, while what a model declares of the values inside it
  // may be stale. So lengths come only from inference over the inputs.
  std::vector<onnx::ValueInfoProto> describe(const std::vector<std::string>& names) const {
    onnx::ModelProto model = file_.proto;
    raise_opset(model, default_opset(model));
    onnx::ModelProto bare = model;
    bare.mutable_graph()->clear_output();
    for_each_graph(*bare.mutable_graph(),
                   [](onnx::GraphProto& graph) { graph.clear_value_info(); });
    infer_shapes(bare);
    infer_shapes(model);
    TypesByName inferred = declared_types(bare.graph()), hinted = declared_types(model.graph());

    Names length_names;
    for (const auto& input : graph_.input())
      for (const auto& dim : input.type().tensor_type().shape().dim())
        length_names.insert(dim.dim_param());
    std::vector<onnx::ValueInfoProto> ports;
    for (const std::string& name : names) {
      ValueType type = inferred[name];
      if (!type.shape && hinted[name].element != DType::kUndefined) {
        type = hinted[name];
        if (type.shape) type.shape->assign(type.shape->size(), {});
      }
      if (type.element == DType::kUndefined)
        throw invalid("the type of '{}' is neither declared nor inferred; cut elsewhere", name);
      if (type.shape)
        for (DeclaredDim& dim : *type.shape)
          if (!length_names.contains(dim.name)) dim.name.clear();
      ports.emplace_back().set_name(name);
      to_proto(type, *ports.back().mutable_type());
    }
    return ports;
  }

  ModelFile part(const std::vector<bool>& nodes, const Names& reads,
                 const std::vector<onnx::ValueInfoProto>& first_inputs) const {
    ModelFile file = file_;
    onnx::GraphProto& graph = *file.proto.mutable_graph();
    graph.clear_node();
    for (int at = 0; at < graph_.node_size(); ++at)
      if (nodes[at]) *graph.add_node() = graph_.node(at);
    graph.mutable_input()->Assign(first_inputs.begin(), first_inputs.end());
    for (const auto& input : graph_.input())
      if (reads.contains(input.name())) *graph.add_input() = input;
    return file;
  }

  static OnnxModel finish(ModelFile file) {
    prune(*file.proto.mutable_graph());
    return OnnxModel(std::make_shared<ModelFile>(std::move(file)));
  }

  const ModelFile& file_;
  const onnx::GraphProto& graph_;
  std::map<std::pair<std::string, std::string>, const OperatorInfo*> operators_;
  const OperatorInfo unknown_;
  std::vector<std::vector<std::string>> reads_;  // For each node.
  std::unordered_map<std::string, int> producers_;
  Names inputs_;
  Names constants_;  // Initializers, and what follows from them alone.
};

}  // namespace

SplitModel split_model(const OnnxModel& model, const std::vector<std::string>& at,
                       std::span<const OperatorInfo> operators) {
  const Splitter splitter(model.file(), operators);
  return splitter.split(at.empty() ? splitter.find_cut() : at);
}

}  // namespace winnow
