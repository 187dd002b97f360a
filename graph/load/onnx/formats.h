// ONNX's file formats. Only this folder and graph/authoring/ include protobuf.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "graph/files/external_data.h"
#include "graph/load/source.h"
#include "winnow/limits.h"

namespace winnow {

// Refuses a file that is too large to be a model, before reading it.
FileContents read_model_file(const std::string& path);

// Binary, ONNX's text, protobuf's text or JSON. Where the bytes are `file`'s, their memory is given
// back as they are read.
SourceModel read_model(std::string_view bytes, const FileContents* file, ExternalData external,
                       const Limits& limits);

// A TensorProto, SequenceProto, MapProto or OptionalProto, going by the type.
NamedValue read_value_proto(std::string_view bytes, const ValueType& expected,
                            const std::string& folder);
std::string write_value_proto(const NamedValue& value, const ValueType& type);

// A binary ModelProto.
std::string write_model(const SourceModel& model);

}  // namespace winnow
