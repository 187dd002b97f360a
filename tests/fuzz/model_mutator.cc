// Changes a model's structure, so that it mostly still loads and its ops meet odd arguments.
#include <onnx/defs/attr_proto_util.h>
#include <onnx/defs/schema.h>

#include <cmath>
#include <iterator>
#include <random>
#include <sstream>
#include <utility>

#include "core/dispatch.h"
#include "core/half.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace winnow {
namespace {

using onnx::AttributeProto;
using onnx::GraphProto;
using onnx::NodeProto;
using onnx::OpSchema;
using onnx::TensorProto;

constexpr int64_t kMostElements = 2048;
constexpr int kNewestOpset = 29;

constexpr int64_t kEdgeIntegers[] = {31,        32,           33,        64,        255,
                                     1000,      65536,        INT32_MAX, INT32_MIN, 1LL << 31,
                                     1LL << 32, 1LL << 40,    1LL << 62, INT64_MAX, INT64_MAX - 1,
                                     INT64_MIN, -(1LL << 62), -INT64_MAX};
constexpr double kEdgeReals[] = {-0.0, 1e-40, 1e-9, 300,   7e4,      3e9,       -3e9,
                                 1e19, -1e19, 3e38, -3e38, INFINITY, -INFINITY, NAN};
constexpr int64_t kLengths[] = {0, 0, 1, 1, 1, 2, 2, 3, 4, 5, 8, 17, 33, 70};

template <typename T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

class Mutator {
 public:
  Mutator(onnx::ModelProto& model, unsigned seed) : model_(model), random_(seed) {}

  void mutate() {
    do {
      GraphProto& graph = pick_graph(*model_.mutable_graph());
      const int choice = below(20);
      if (choice == 0) {
        model_.set_model_version(below(8));
      } else if (choice == 1 && model_.opset_import_size() > 0) {
        pick(*model_.mutable_opset_import()).set_version(1 + below(kNewestOpset));
      } else if (choice == 2) {
        retype_all(graph);
      } else if (choice == 3) {
        replace_length(graph);
      } else if (choice < 11 && graph.initializer_size() > 0) {
        mutate_tensor(pick(*graph.mutable_initializer()));
      } else if (graph.node_size() > 0) {
        mutate_node(pick(*graph.mutable_node()), graph);
      }
    } while (one_in(2));
  }

  // Adds another model's graph, and feeds one of its nodes from this one.
  void graft(onnx::ModelProto other) {
    GraphProto& graph = *model_.mutable_graph();
    GraphProto& added = *other.mutable_graph();
    prefix_names(added, new_name());
    if (added.node_size() > 0 && graph.output_size() > 0)
      if (NodeProto& node = pick(*added.mutable_node()); node.input_size() > 0)
        pick(*node.mutable_input()) = pick(graph.output()).name();
    model_.MergeFrom(other);
  }

 private:
  int below(int64_t bound) { return static_cast<int>(random_() % bound); }
  bool one_in(int odds) { return below(odds) == 0; }
  std::string new_name() { return std::to_string(below(1 << 16)); }

  template <typename Items>
  auto pick(Items&& items) -> decltype(*std::begin(items)) {
    return *std::next(std::begin(items), below(std::size(items)));
  }

  int64_t integer() { return one_in(4) ? pick(kEdgeIntegers) : below(9) - 3; }
  double real() { return one_in(3) ? pick(kEdgeReals) : (below(17) - 4) / 4.0; }

  // Removes or adds an item, and gives one to change, or null.
  template <typename Field>
  typename Field::value_type* edit(Field& field) {
    if (!field.empty() && one_in(4)) {
      field.erase(field.begin() + below(field.size()));
      return nullptr;
    }
    return field.empty() || one_in(4) ? field.Add() : &pick(field);
  }

  GraphProto& pick_graph(GraphProto& graph) {
    for (NodeProto& node : *graph.mutable_node())
      for (AttributeProto& attribute : *node.mutable_attribute())
        if (attribute.has_g() && one_in(3)) return pick_graph(*attribute.mutable_g());
    return graph;
  }

  static void prefix_names(GraphProto& graph, const std::string& prefix) {
    for (auto* ports : {graph.mutable_input(), graph.mutable_output()})
      for (auto& port : *ports) port.mutable_name()->insert(0, prefix);
    for (TensorProto& tensor : *graph.mutable_initializer())
      tensor.mutable_name()->insert(0, prefix);
    for (NodeProto& node : *graph.mutable_node()) {
      for (auto* names : {node.mutable_input(), node.mutable_output()})
        for (std::string& name : *names)
          if (!name.empty()) name.insert(0, prefix);
      for (AttributeProto& attribute : *node.mutable_attribute())
        if (attribute.has_g()) prefix_names(*attribute.mutable_g(), prefix);
    }
  }

  // Tensors.

  static DType type_of(const TensorProto& tensor) {
    const bool exists = tensor.data_type() > 0 && tensor.data_type() <= TensorProto::INT2;
    return exists ? static_cast<DType>(tensor.data_type()) : DType::kUint8;
  }

  std::string element(DType type, bool is_tame) {
    const double number = is_tame ? below(4) : real();
    if (type == DType::kFloat64) return bytes_of(number);
    if (type == DType::kFloat32) return bytes_of(static_cast<float>(number));
    if (type == DType::kFloat16) return bytes_of(Half(static_cast<float>(number)));
    if (type == DType::kBFloat16) return bytes_of(BFloat16(static_cast<float>(number)));
    std::string bytes = bytes_of(is_tame ? int64_t{below(3)} : integer());
    bytes.resize(dtype_size(type));
    return bytes;
  }

  // Makes the data as long as the shape asks, by repeating it.
  void fit_data(TensorProto& tensor) {
    double elements = 1;
    for (const int64_t length : tensor.dims()) elements *= static_cast<double>(length);
    if (!(elements >= 0 && elements <= kMostElements)) return;
    const int count = static_cast<int>(elements);
    const DType type = type_of(tensor);
    if (type == DType::kString) {
      while (tensor.string_data_size() > count) tensor.mutable_string_data()->RemoveLast();
      while (tensor.string_data_size() < count) tensor.add_string_data(std::to_string(real()));
      return;
    }
    std::string& data = *tensor.mutable_raw_data();
    const size_t size = (count * dtype_bits(type) + 7) / 8;
    const bool is_new = data.empty();
    while (data.size() < size) data += is_new ? element(type, /*is_tame=*/true) : data;
    data.resize(size);
  }

  void retype(TensorProto& tensor, int type) {
    tensor.set_data_type(type);
    tensor.clear_raw_data();
    fit_data(tensor);
  }

  int any_type() { return 1 + below(one_in(4) ? TensorProto::INT2 : TensorProto::UINT64); }

  // The inputs of most ops must agree in type, and in some lengths.
  void retype_all(GraphProto& graph) {
    if (graph.initializer_size() == 0) return;
    const int from = pick(graph.initializer()).data_type(), to = any_type();
    for (TensorProto& tensor : *graph.mutable_initializer())
      if (tensor.data_type() == from) retype(tensor, to);
  }

  void replace_length(GraphProto& graph) {
    const int64_t from = 1 + below(6), to = pick(kLengths);
    for (TensorProto& tensor : *graph.mutable_initializer()) {
      std::replace(tensor.mutable_dims()->begin(), tensor.mutable_dims()->end(), from, to);
      fit_data(tensor);
    }
  }

  void mutate_text(std::string& text) {
    const size_t size = text.size();
    text.resize(size + 8);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
  }

  void mutate_tensor(TensorProto& tensor) {
    if (one_in(12)) return retype(tensor, any_type());
    if (one_in(2) && tensor.string_data_size() > 0)
      return mutate_text(pick(*tensor.mutable_string_data()));
    const std::string value = element(type_of(tensor), /*is_tame=*/false);
    if (const size_t count = tensor.raw_data().size() / value.size(); count > 0 && !one_in(3)) {
      const bool sets_all = one_in(5);
      for (size_t at = sets_all ? 0 : below(count); at < count; at += sets_all ? 1 : count)
        tensor.mutable_raw_data()->replace(at * value.size(), value.size(), value);
      return;
    }
    // An empty tensor may have axes of any length.
    const bool is_empty = std::count(tensor.dims().begin(), tensor.dims().end(), 0) > 0;
    if (int64_t* length = edit(*tensor.mutable_dims()))
      *length = is_empty && *length != 0 && one_in(3) ? integer() : pick(kLengths);
    fit_data(tensor);
  }

  std::string add_tensor(GraphProto& graph, int type, int rank) {
    TensorProto& tensor = *graph.add_initializer();
    tensor.set_name(new_name());
    for (; rank > 0; --rank) tensor.add_dims(pick(kLengths));
    retype(tensor, type);
    if (&graph == &model_.graph()) graph.add_input()->set_name(tensor.name());
    return tensor.name();
  }

  // Nodes.

  const OpSchema* schema_of(const NodeProto& node) const {
    int64_t opset = 0;
    for (const auto& import : model_.opset_import())
      if (import.domain() == node.domain()) opset = std::max(opset, import.version());
    return onnx::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(opset), node.domain());
  }

  // A schema's prose names the values that a string attribute takes.
  std::string word_from(std::string prose) {
    for (char& letter : prose)
      if (std::isalnum(static_cast<unsigned char>(letter)) == 0 && letter != '_') letter = ' ';
    std::istringstream stream(prose + " none");
    return pick(std::vector<std::string>(std::istream_iterator<std::string>(stream), {}));
  }

  void mutate_attribute(AttributeProto& attribute, const std::string& prose) {
    if (attribute.type() == AttributeProto::INT) {
      attribute.set_i(one_in(6) ? any_type() : integer());
    } else if (attribute.type() == AttributeProto::FLOAT) {
      attribute.set_f(static_cast<float>(real()));
    } else if (attribute.type() == AttributeProto::STRING) {
      one_in(3) ? mutate_text(*attribute.mutable_s()) : attribute.set_s(word_from(prose));
    } else if (attribute.type() == AttributeProto::TENSOR) {
      if (!attribute.has_t()) retype(*attribute.mutable_t(), any_type());
      mutate_tensor(*attribute.mutable_t());
    } else if (attribute.type() == AttributeProto::INTS) {
      if (attribute.ints_size() == 0) attribute.mutable_ints()->resize(below(5), 1);
      if (int64_t* item = edit(*attribute.mutable_ints())) *item = integer();
    } else if (attribute.type() == AttributeProto::FLOATS) {
      if (float* item = edit(*attribute.mutable_floats())) *item = static_cast<float>(real());
    } else if (attribute.type() == AttributeProto::STRINGS) {
      if (std::string* item = edit(*attribute.mutable_strings())) *item = word_from(prose);
    }
  }

  void set_attribute(NodeProto& node, const OpSchema::Attribute& declared) {
    auto& attributes = *node.mutable_attribute();
    const auto found = std::find_if(attributes.begin(), attributes.end(),
                                    [&](const auto& each) { return each.name() == declared.name; });
    AttributeProto& attribute = found != attributes.end() ? *found : *attributes.Add();
    attribute.set_name(declared.name);
    attribute.set_type(declared.type);
    mutate_attribute(attribute, declared.description);
  }

  // Keeps the inputs, so that every op meets every other's.
  void replace_op(NodeProto& node, GraphProto& graph) {
    static const std::vector<OpSchema> kSchemas = onnx::OpSchemaRegistry::get_all_schemas();
    const OpSchema& schema = pick(kSchemas);
    node.set_op_type(schema.Name());
    node.set_domain(schema.domain());
    node.clear_attribute();
    for (const auto& [name, declared] : schema.attributes())
      if (declared.required) set_attribute(node, declared);
    while (node.input_size() > schema.max_input()) node.mutable_input()->RemoveLast();
    while (node.input_size() < schema.min_input()) node.add_input(any_value(graph));
  }

  std::string any_value(GraphProto& graph) {
    if (graph.initializer_size() > 0 && one_in(2)) return pick(graph.initializer()).name();
    if (const NodeProto& node = pick(graph.node()); node.output_size() > 0 && one_in(2))
      return pick(node.output());
    return add_tensor(graph, one_in(2) ? TensorProto::INT64 : TensorProto::FLOAT, below(3));
  }

  // Gives an axis of the value a length that only the device knows.
  void compress(std::string& value, GraphProto& graph) {
    const std::string mask = add_tensor(graph, TensorProto::BOOL, 1), kept = new_name();
    NodeProto& node = *graph.add_node();
    node.set_op_type("Compress");
    node.add_input(std::exchange(value, kept));
    node.add_input(mask);
    node.add_output(kept);
    *node.add_attribute() = onnx::MakeAttribute("axis", int64_t{below(3) - 1});
  }

  void mutate_node(NodeProto& node, GraphProto& graph) {
    const OpSchema* schema = schema_of(node);
    const int choice = below(16);
    if (choice == 0) {
      replace_op(node, graph);
    } else if (choice == 1) {
      if (std::string* output = edit(*node.mutable_output())) *output = one_in(4) ? "" : new_name();
      graph.clear_output();
      for (const std::string& output : node.output())
        if (!output.empty()) graph.add_output()->set_name(output);
    } else if (choice == 2 && node.input_size() > 0) {
      compress(pick(*node.mutable_input()), graph);
    } else if (choice == 3 && node.attribute_size() > 0) {
      node.mutable_attribute()->DeleteSubrange(below(node.attribute_size()), 1);
    } else if (choice < 8 && node.attribute_size() > 0) {
      mutate_attribute(pick(*node.mutable_attribute()), "");
    } else if (choice < 14 && schema != nullptr && !schema->attributes().empty()) {
      set_attribute(node, pick(schema->attributes()).second);
    } else if (std::string* input = edit(*node.mutable_input())) {
      *input = one_in(4) ? "" : any_value(graph);
    }
  }

  onnx::ModelProto& model_;
  std::mt19937_64 random_;
};

// 0 where the model does not fit, which makes libFuzzer try again.
size_t store(const onnx::ModelProto& model, uint8_t* data, size_t max_size) {
  const size_t size = model.ByteSizeLong();
  return size <= max_size && model.SerializeToArray(data, static_cast<int>(size)) ? size : 0;
}

}  // namespace
}  // namespace winnow

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  constexpr unsigned kOddsOfBytes = 10;
  onnx::ModelProto model;
  if (seed % kOddsOfBytes == 0 || !model.ParseFromArray(data, static_cast<int>(size)))
    return LLVMFuzzerMutate(data, size, max_size);
  winnow::Mutator(model, seed).mutate();
  return winnow::store(model, data, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size,
                                            const uint8_t* second, size_t second_size, uint8_t* out,
                                            size_t max_size, unsigned seed) {
  constexpr unsigned kOddsOfGraft = 4;  // Most grafts fail to load.
  onnx::ModelProto model, other;
  if (seed % kOddsOfGraft != 0 || !model.ParseFromArray(first, static_cast<int>(first_size)) ||
      !other.ParseFromArray(second, static_cast<int>(second_size)))
    return 0;
  winnow::Mutator(model, seed).graft(other);
  return winnow::store(model, out, max_size);
}
