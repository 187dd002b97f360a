// The .pb files of ONNX's test layout.
#include "graph/load/onnx/protos.h"
// It needs the declarations above.
#include <onnx/onnx-data.pb.h>

#include "core/elements.h"
#include "core/errors.h"
#include "graph/load/onnx/formats.h"

namespace winnow {
namespace {

template <typename Proto>
Proto parse(std::string_view bytes) {
  Proto proto;
  if (bytes.size() > INT_MAX || !proto.ParseFromString(bytes))
    throw invalid("it is not an onnx.{}, or it is truncated", Proto::descriptor()->name());
  return proto;
}

Tensor read_keys(const onnx::MapProto& proto) {
  if (proto.key_type() != onnx::TensorProto::STRING)
    return Tensor::of<int64_t>({proto.keys_size()}, {proto.keys().begin(), proto.keys().end()});
  return Tensor::of<std::string>({proto.string_keys_size()},
                                 {proto.string_keys().begin(), proto.string_keys().end()});
}

// The values are a sequence of single elements, or one tensor of them all.
Value read_map(ProtoReader& reader, onnx::MapProto& proto, const ValueType& expected) {
  Tensor keys = read_keys(proto);
  std::vector<Tensor> parts;
  int64_t count = 0;
  for (onnx::TensorProto& part : *proto.mutable_values()->mutable_tensor_values()) {
    count += parts.emplace_back(reader.tensor(part)).size();
    if (parts.back().type() != parts[0].type())
      throw invalid("the map mixes values of {} and {}", parts[0].type(), parts.back().type());
  }
  if (count != keys.size()) throw invalid("the map has {} keys but {} values", keys.size(), count);
  Tensor values(parts.empty() ? expected.element : parts[0].type(), {count});
  int64_t filled = 0;
  for (const Tensor& part : parts) {
    copy_elements(part, 0, values, filled, part.size());
    filled += part.size();
  }
  return Map{std::move(keys), std::move(values)};
}

Value read_sequence(ProtoReader& reader, onnx::SequenceProto& proto, const ValueType& expected) {
  // A TensorProto parses as a sequence too, with its fields unknown or out of place.
  if (!proto.unknown_fields().empty()) throw invalid("it is not an onnx.SequenceProto");
  if (proto.sparse_tensor_values_size() + proto.sequence_values_size() +
          proto.optional_values_size() >
      0)
    throw invalid("a sequence may hold only tensors or maps");
  Sequence sequence{.element_type = expected.element};
  for (onnx::TensorProto& item : *proto.mutable_tensor_values()) {
    const Tensor tensor = reader.tensor(item);
    if (!sequence.items.empty() && tensor.type() != sequence.element_type)
      throw invalid("the sequence mixes {} and {}", sequence.element_type, tensor.type());
    sequence.element_type = tensor.type();
    sequence.items.emplace_back(tensor);
  }
  for (onnx::MapProto& item : *proto.mutable_map_values())
    sequence.items.push_back(read_map(reader, item, expected));
  return sequence;
}

Value read_optional(ProtoReader& reader, onnx::OptionalProto& proto, const ValueType& expected) {
  if (proto.has_tensor_value()) return reader.tensor(*proto.mutable_tensor_value());
  if (proto.has_sequence_value())
    return read_sequence(reader, *proto.mutable_sequence_value(), expected);
  if (proto.has_map_value()) return read_map(reader, *proto.mutable_map_value(), expected);
  return {};
}

void write_map(const Map& map, onnx::MapProto& proto) {
  proto.set_key_type(static_cast<int>(map.keys.type()));
  if (map.keys.type() == DType::kString) {
    for (const std::string& key : map.keys.values<std::string>()) proto.add_string_keys(key);
  } else {
    for (const int64_t key : to_int64s(map.keys)) proto.add_keys(key);
  }
  proto.mutable_values()->set_elem_type(onnx::SequenceProto::TENSOR);
  for (int64_t at = 0; at < map.values.size(); ++at)
    to_proto(map.values.view({}, at), *proto.mutable_values()->add_tensor_values());
}

void write_sequence(const Sequence& sequence, const ValueType& type, onnx::SequenceProto& proto) {
  for (const Value& item : sequence.items) {
    if (item.kind() == ValueKind::kMap) {
      write_map(item.map(), *proto.add_map_values());
    } else {
      to_proto(item.tensor(), *proto.add_tensor_values());
    }
  }
  const bool of_maps = type.key != DType::kUndefined || proto.map_values_size() > 0;
  proto.set_elem_type(of_maps ? onnx::SequenceProto::MAP : onnx::SequenceProto::TENSOR);
}

onnx::OptionalProto::DataType optional_content(ValueKind kind) {
  using Proto = onnx::OptionalProto;
  constexpr Proto::DataType kByKind[] = {Proto::UNDEFINED, Proto::TENSOR, Proto::SEQUENCE,
                                         Proto::MAP};
  return kByKind[static_cast<int>(kind)];
}

}  // namespace

NamedValue read_value_proto(std::string_view bytes, const ValueType& expected,
                            const std::string& folder) {
  ProtoReader reader{ExternalData(folder)};
  // An optional may also be given as the tensor that it holds.
  if (onnx::OptionalProto proto; expected.optional && bytes.size() <= INT_MAX &&
                                 proto.ParseFromString(bytes) && proto.unknown_fields().empty())
    return {proto.name(), read_optional(reader, proto, expected)};
  if (expected.kind == ValueKind::kSequence) {
    auto proto = parse<onnx::SequenceProto>(bytes);
    return {proto.name(), read_sequence(reader, proto, expected)};
  }
  if (expected.kind == ValueKind::kMap) {
    auto proto = parse<onnx::MapProto>(bytes);
    return {proto.name(), read_map(reader, proto, expected)};
  }
  if (bytes.empty()) throw invalid("it is empty, not a tensor");
  auto proto = parse<onnx::TensorProto>(bytes);
  if (proto.data_type() == 0) throw invalid("it is not an onnx.TensorProto: it has no type");
  return {proto.name(), reader.tensor(proto)};
}

std::string write_value_proto(const NamedValue& named, const ValueType& type) {
  const Value& value = named.value;
  onnx::OptionalProto optional;
  const bool is_optional = type.optional || value.kind() == ValueKind::kNone;
  const auto finish = [&](auto& content) {
    content.set_name(named.name);
    return serialize(content);
  };
  if (value.kind() == ValueKind::kTensor) {
    to_proto(value.tensor(), *optional.mutable_tensor_value());
    if (!is_optional) return finish(*optional.mutable_tensor_value());
  } else if (value.kind() == ValueKind::kSequence) {
    write_sequence(value.sequence(), type, *optional.mutable_sequence_value());
    if (!is_optional) return finish(*optional.mutable_sequence_value());
  } else if (value.kind() == ValueKind::kMap) {
    write_map(value.map(), *optional.mutable_map_value());
    if (!is_optional) return finish(*optional.mutable_map_value());
  }
  optional.set_elem_type(optional_content(value.kind()));
  return finish(optional);
}

}  // namespace winnow
