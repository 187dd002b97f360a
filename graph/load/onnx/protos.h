// Conversions between protobuf messages and winnow's types, for this folder and graph/builder/.
#pragma once

#include <onnx/onnx_pb.h>

#include "graph/files/external_data.h"
#include "graph/load/source.h"
#include "winnow/error.h"
#include "winnow/limits.h"

namespace winnow {

// Moves tensors' bytes out of the messages that it reads, so that no weight is held twice.
class ProtoReader {
 public:
  explicit ProtoReader(ExternalData external = ExternalData(), const Limits& limits = {})
      : external_(std::move(external)), limits_(limits) {}

  Tensor tensor(onnx::TensorProto& proto);
  SourceAttribute attribute(onnx::AttributeProto& proto);
  SourceFunction function(onnx::FunctionProto& proto);
  SourceModel model(onnx::ModelProto& proto);

 private:
  Extents extents(const google::protobuf::RepeatedField<int64_t>& dims) const;
  Tensor external_tensor(const onnx::TensorProto& proto, DType type, Extents extents);
  Tensor densify(onnx::SparseTensorProto& proto);
  Port port(const onnx::ValueInfoProto& proto) const;
  SourceNode node(onnx::NodeProto& proto);
  SourceGraph graph(onnx::GraphProto& proto);

  ExternalData external_;
  Limits limits_;
  int nesting_ = 0;
  int64_t densified_bytes_ = 0;
};

LimitExceeded nested_too_deeply(const Limits& limits);

// Binary or text. Where the bytes are `file`'s, their memory is given back as they are read.
onnx::ModelProto parse_model(std::string_view bytes, const FileContents* file,
                             const Limits& limits);

// The denotation of an input that takes a scalar or a vector. ONNX demands a shape of every input,
// so it is declared a scalar, and read as having no shape.
inline constexpr const char* kScalarOrVector = "WINNOW_SCALAR_OR_VECTOR";

ValueType from_proto(const onnx::TypeProto& proto);

void to_proto(const Tensor& tensor, onnx::TensorProto& proto);
void to_proto(const ValueType& type, onnx::TypeProto& proto);
void to_proto(const SourceAttribute& attribute, onnx::AttributeProto& proto);

// Throws LimitExceeded past protobuf's 2 GiB.
std::string serialize(const google::protobuf::MessageLite& proto);

}  // namespace winnow
