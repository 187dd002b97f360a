#include "graph/authoring/model_file.h"

#include <onnx/shape_inference/implementation.h>

#include <climits>
#include <filesystem>
#include <unordered_set>

#include "core/errors.h"
#include "graph/files/paths.h"
#include "graph/files/staged_file.h"
#include "graph/load/onnx/formats.h"
#include "winnow/io.h"

// Its own header defines every adapter, and takes as long to compile as the rest of this folder.
namespace ONNX_NAMESPACE::version_conversion {
ONNX_API ModelProto ConvertVersion(const ModelProto& model, int target_version);
}

namespace winnow {
namespace {

namespace fs = std::filesystem;
using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using VisitTensor = FunctionRef<void(onnx::TensorProto&)>;

constexpr int64_t kLargeTensorBytes = 1024;

bool is_external(const onnx::TensorProto& tensor) {
  return tensor.data_location() == onnx::TensorProto::EXTERNAL;
}

std::string location_of(const onnx::TensorProto& tensor) {
  for (const auto& entry : tensor.external_data())
    if (entry.key() == "location") return entry.value();
  return {};
}

void add_external_entry(onnx::TensorProto& tensor, const char* key, const std::string& value) {
  onnx::StringStringEntryProto& entry = *tensor.add_external_data();
  entry.set_key(key);
  entry.set_value(value);
}

void visit_tensors(onnx::SparseTensorProto& sparse, VisitTensor visit) {
  visit(*sparse.mutable_values());
  if (sparse.has_indices()) visit(*sparse.mutable_indices());
}

void visit_tensors(onnx::GraphProto& graph, VisitTensor visit);

void visit_tensors(Nodes& nodes, VisitTensor visit) {
  for (onnx::NodeProto& node : nodes) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) visit(*attribute.mutable_t());
      if (attribute.has_sparse_tensor()) visit_tensors(*attribute.mutable_sparse_tensor(), visit);
      if (attribute.has_g()) visit_tensors(*attribute.mutable_g(), visit);
    }
  }
}

void visit_tensors(onnx::GraphProto& graph, VisitTensor visit) {
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) visit(tensor);
  for (auto& sparse : *graph.mutable_sparse_initializer()) visit_tensors(sparse, visit);
  visit_tensors(*graph.mutable_node(), visit);
}

void visit_tensors(onnx::ModelProto& model, VisitTensor visit) {
  visit_tensors(*model.mutable_graph(), visit);
  for (auto& function : *model.mutable_functions()) visit_tensors(*function.mutable_node(), visit);
}

void sort_nodes(onnx::GraphProto& graph) {
  SourceGraph outline;
  for (const onnx::NodeProto& node : graph.node())
    outline.nodes.push_back({.name = node.name(),
                             .op = node.op_type(),
                             .overload = std::to_string(outline.nodes.size()),
                             .inputs = names_read(node),
                             .outputs = {node.output().begin(), node.output().end()}});
  put_in_order(outline);
  Nodes sorted;
  for (const SourceNode& node : outline.nodes)
    sorted.Add()->Swap(graph.mutable_node(std::stoi(node.overload)));
  graph.mutable_node()->Swap(&sorted);

  const TypesByName given = declared_types(graph);
  for (const std::string& name : outline.outer_names)
    if (!given.contains(name)) throw invalid("nothing defines value '{}'", name);
}

// `path` is empty for a model that came as bytes.
OnnxModel read(std::string_view bytes, const FileContents* contents, const std::string& path,
               bool map_weights) {
  auto file = std::make_shared<ModelFile>(ModelFile{parse_model(bytes, contents, {})});
  if (!file->proto.has_graph()) throw invalid("it is not an ONNX model: it has no graph");
  const std::string folder = path.empty() ? "" : folder_of(path);
  ProtoReader reader(ExternalData(folder, path, map_weights));
  visit_tensors(file->proto, [&](onnx::TensorProto& proto) {
    if (!is_external(proto) && std::ssize(proto.raw_data()) < kLargeTensorBytes) return;
    const Tensor tensor = reader.tensor(proto);
    if (is_external(proto))
      file->weights.files[fs::weakly_canonical(fs::path(folder) / location_of(proto))] =
          fs::weakly_canonical(path);
    const std::string name = proto.name();
    proto.Clear();
    proto.set_name(name);
    file->weights.store(tensor, proto);
  });
  for_each_graph(*file->proto.mutable_graph(), [](onnx::GraphProto& graph) {
    for (onnx::NodeProto& node : *graph.mutable_node())
      if (node.domain() == "ai.onnx") node.clear_domain();
  });
  sort_nodes(*file->proto.mutable_graph());
  return OnnxModel(std::move(file));
}

OnnxModel read_as_model(const std::string& context, FunctionRef<OnnxModel()> load) {
  try {
    return load();
  } catch (const InvalidArgument& failure) {
    throw error<InvalidModel>("{}: {}", context, failure.what());
  } catch (Error& failure) {
    failure.add_context(context);
    throw;
  }
}

// Hands `place` each large tensor of a copy of the protobuf, and serialises that.
std::string with_weights(const ModelFile& file,
                         FunctionRef<void(const Tensor&, onnx::TensorProto&)> place) {
  onnx::ModelProto proto = file.proto;
  visit_tensors(proto, [&](onnx::TensorProto& tensor) {
    if (!is_external(tensor)) return;
    const Tensor& weights = file.weights.tensors.at(location_of(tensor));
    tensor.clear_external_data();
    place(weights, tensor);
  });
  return serialize(proto);
}

bool needs_data_file(const ModelFile& file) {
  auto bytes = static_cast<int64_t>(file.proto.ByteSizeLong());
  int64_t large = 0;
  with_weights(file, [&](const Tensor& tensor, onnx::TensorProto&) { large += tensor.bytes(); });
  return large > 0 && (!file.weights.files.empty() || bytes + large > INT_MAX - (1 << 20));
}

// Files that all take their places, or none of them.
class Saver {
 public:
  void add(const OnnxModel& model, const std::string& path) {
    const ModelFile& file = model.file();
    const std::string data_path = path + ".data";
    const bool has_data_file = needs_data_file(file);
    spare_weights(file, path, path);
    if (has_data_file) spare_weights(file, data_path, path);
    const std::string bytes = has_data_file ? write_weights(file, data_path) : model.bytes();
    files_.add(path).append(bytes);
  }

  void commit() { files_.commit(); }

 private:
  static void spare_weights(const ModelFile& file, const std::string& path,
                            const std::string& model_path) {
    for (const auto& [weights, owner] : file.weights.files)
      if (same_file(path, weights) && !same_file(model_path, owner))
        throw invalid("writing '{}' would destroy the weights of '{}'", path, owner);
  }

  std::string write_weights(const ModelFile& file, const std::string& path) {
    constexpr int64_t kAlignment = 4096;  // So that a runtime can map each tensor.
    StagedFile& data = files_.add(path);
    int64_t size = 0;
    return with_weights(file, [&](const Tensor& tensor, onnx::TensorProto& proto) {
      const int64_t offset = (size + kAlignment - 1) / kAlignment * kAlignment;
      const std::string packed = pack(tensor);
      data.append(std::string(offset - size, '\0'));
      data.append(packed);
      size = offset + std::ssize(packed);
      add_external_entry(proto, "location", fs::path(path).filename());
      add_external_entry(proto, "offset", std::to_string(offset));
      add_external_entry(proto, "length", std::to_string(packed.size()));
    });
  }

  StagedFiles files_;
};

template <typename Field, typename Keep>
void keep_if(Field& field, const Keep& keep) {
  int kept = 0;
  for (int at = 0; at < field.size(); ++at)
    if (keep(field[at])) field.SwapElements(kept++, at);
  field.DeleteSubrange(kept, field.size() - kept);
}

bool has_type(const ValueType& type) { return type.element != DType::kUndefined; }

}  // namespace

void Weights::store(const Tensor& tensor, onnx::TensorProto& proto) {
  if (tensor.type() == DType::kString || tensor.bytes() < kLargeTensorBytes)
    return to_proto(tensor, proto);
  // Unique across models for as long as the tensor lives, so that their weights can be merged.
  const std::string key = fmt::format("{}+{}", tensor.data(), tensor.bytes());
  tensors.emplace(key, tensor);
  proto.set_data_type(static_cast<int>(tensor.type()));
  for (const int64_t length : tensor.extents()) proto.add_dims(length);
  proto.set_data_location(onnx::TensorProto::EXTERNAL);
  add_external_entry(proto, "location", key);
}

void Weights::add(const Weights& other) {
  tensors.insert(other.tensors.begin(), other.tensors.end());
  files.insert(other.files.begin(), other.files.end());
}

void for_each_graph(onnx::GraphProto& graph, FunctionRef<void(onnx::GraphProto&)> visit) {
  visit(graph);
  for (onnx::NodeProto& node : *graph.mutable_node())
    for (onnx::AttributeProto& attribute : *node.mutable_attribute())
      if (attribute.has_g()) for_each_graph(*attribute.mutable_g(), visit);
}

std::vector<std::string> names_read(const onnx::NodeProto& node) {
  std::vector<std::string> names;
  for (const std::string& name : node.input())
    if (!name.empty()) names.push_back(name);
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const onnx::GraphProto& body = attribute.g();
    std::unordered_set<std::string> local;
    for (const auto& input : body.input()) local.insert(input.name());
    for (const auto& tensor : body.initializer()) local.insert(tensor.name());
    for (const auto& sparse : body.sparse_initializer()) local.insert(sparse.values().name());
    for (const auto& inner : body.node())
      local.insert(inner.output().begin(), inner.output().end());
    for (const auto& inner : body.node())
      for (std::string& name : names_read(inner))
        if (!local.contains(name)) names.push_back(std::move(name));
    for (const auto& output : body.output())
      if (!local.contains(output.name())) names.push_back(output.name());
  }
  return names;
}

void prune(onnx::GraphProto& graph) {
  std::unordered_set<std::string> needed;
  for (const auto& output : graph.output()) needed.insert(output.name());
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  const auto is_live = [&](const onnx::NodeProto& node) {
    return std::any_of(node.output().begin(), node.output().end(), is_needed);
  };
  for (int at = graph.node_size(); at-- > 0;)
    if (is_live(graph.node(at)))
      for (std::string& name : names_read(graph.node(at))) needed.insert(std::move(name));
  for (const auto& input : graph.input()) needed.insert(input.name());
  keep_if(*graph.mutable_node(), is_live);
  keep_if(*graph.mutable_initializer(), [&](const auto& each) { return is_needed(each.name()); });
  keep_if(*graph.mutable_sparse_initializer(),
          [&](const auto& each) { return is_needed(each.values().name()); });
  for (const auto* ports : {&graph.input(), &graph.output()})
    for (const auto& port : *ports) needed.erase(port.name());
  keep_if(*graph.mutable_value_info(), [&](const auto& each) { return is_needed(each.name()); });
}

int default_opset(const onnx::ModelProto& model) {
  int64_t version = 1;
  for (const auto& import : model.opset_import())
    if (is_default_domain(import.domain())) version = std::max(version, import.version());
  return static_cast<int>(std::min<int64_t>(version, INT_MAX));
}

void fit_ir_version(onnx::ModelProto& model) {
  // The first opset that came with each IR version. The first of them is the first in which an
  // initializer need not be an input.
  constexpr int kFirstIrVersion = 4;
  constexpr int kFirstOpsets[] = {0, 10, 11, 12, 15, 19, 21, 23, 24, 25, 28};
  constexpr int kFirstMlOpsets[] = {0, 2, 2, 3, 3, 4, 5};
  int64_t version = model.ir_version();
  const auto fit = [&](std::span<const int> firsts, int64_t opset) {
    const auto later = std::upper_bound(firsts.begin(), firsts.end(), opset) - firsts.begin();
    version = std::max<int64_t>(version, kFirstIrVersion + later - 1);
  };
  fit(kFirstOpsets, default_opset(model));
  for (const auto& import : model.opset_import())
    if (import.domain() == "ai.onnx.ml") fit(kFirstMlOpsets, import.version());
  if (model.ir_version() < kFirstIrVersion) {
    onnx::GraphProto& graph = *model.mutable_graph();
    std::unordered_set<std::string> constants;
    for (const auto& tensor : graph.initializer()) constants.insert(tensor.name());
    keep_if(*graph.mutable_input(), [&](auto& input) { return !constants.contains(input.name()); });
  }
  model.set_ir_version(version);
}

TypesByName declared_types(const onnx::GraphProto& graph) {
  TypesByName types;
  const auto add_tensor = [&](const onnx::TensorProto& tensor, const auto& dims) {
    ValueType& type = types[tensor.name()];
    type = {ValueKind::kTensor, false, static_cast<DType>(tensor.data_type())};
    type.shape.emplace();
    for (const int64_t length : dims) type.shape->push_back({length, {}});
  };
  for (const auto& tensor : graph.initializer()) add_tensor(tensor, tensor.dims());
  for (const auto& sparse : graph.sparse_initializer()) add_tensor(sparse.values(), sparse.dims());
  for (const auto* infos : {&graph.value_info(), &graph.output(), &graph.input()}) {
    for (const onnx::ValueInfoProto& info : *infos) {
      ValueType type = from_proto(info.type());
      ValueType& known = types[info.name()];
      if (has_type(type) && (type.shape || !has_type(known))) known = std::move(type);
    }
  }
  return types;
}

void infer_shapes(onnx::ModelProto& model) {
  onnx::ModelProto inferred = model;
  try {
    onnx::shape_inference::InferShapes(inferred, onnx::OpSchemaRegistry::Instance(),
                                       onnx::ShapeInferenceOptions(false, 0, true));
  } catch (const std::exception&) {
    return;
  }
  model.Swap(&inferred);
}

OnnxModel OnnxModel::load(const std::string& path, bool map_weights) {
  return read_as_model(fmt::format("model '{}'", path), [&] {
    const FileContents file = read_model_file(path);
    return read(file.bytes(), &file, path, map_weights);
  });
}

OnnxModel OnnxModel::parse(std::string_view bytes) {
  return read_as_model("model", [&] { return read(bytes, nullptr, {}, false); });
}

void OnnxModel::save(const std::string& path) const {
  Saver saver;
  saver.add(*this, path);
  saver.commit();
}

void SplitModel::save(const std::string& backbone_path, const std::string& tail_path) const {
  Saver saver;
  saver.add(backbone, backbone_path);
  saver.add(tail, tail_path);
  saver.commit();
}

std::string OnnxModel::bytes() const {
  return with_weights(*file_, [](const Tensor& tensor, onnx::TensorProto& proto) {
    proto.clear_data_location();
    proto.set_raw_data(pack(tensor));
  });
}

int OnnxModel::opset() const { return default_opset(file_->proto); }

std::vector<std::string> OnnxModel::input_names() const {
  const onnx::GraphProto& graph = file_->proto.graph();
  std::unordered_set<std::string> constants;
  for (const auto& tensor : graph.initializer()) constants.insert(tensor.name());
  std::vector<std::string> names;
  for (const auto& input : graph.input())
    if (!constants.contains(input.name())) names.push_back(input.name());
  return names;
}

std::vector<std::string> OnnxModel::output_names() const {
  std::vector<std::string> names;
  for (const auto& output : file_->proto.graph().output()) names.push_back(output.name());
  return names;
}

}  // namespace winnow
