// From the bytes of a model, in each format that ONNX saves.
#include <absl/strings/str_replace.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/json/json.h>
#include <google/protobuf/text_format.h>
#include <onnx/defs/parser.h>

#include <algorithm>
#include <climits>

#include "core/errors.h"
#include "graph/load/onnx/formats.h"
#include "graph/load/onnx/protos.h"

namespace winnow {
namespace {

InvalidModel not_valid(std::string_view format, std::string_view problem) {
  constexpr std::size_t kLongestProblem = 600;  // Parsers quote whole lines.
  // Protobuf names the messages by their private package.
  return error<InvalidModel>(
      "it is not valid {}: {}", format,
      absl::StrReplaceAll(problem.substr(0, kLongestProblem), {{"winnow_onnx.", "onnx."}}));
}

// The parsers recurse. They get room to pass the limit on nesting, which then has its own message.
int parser_depth(const Limits& limits) {
  constexpr int kLevelsPerGraph = 3;  // Graph, node, attribute.
  constexpr int kSpareGraphs = 100;
  return kLevelsPerGraph * (std::min(limits.graph_nesting, INT_MAX / 4) + kSpareGraphs);
}

int bracket_depth(std::string_view text) {
  int depth = 0;
  int deepest = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '#') at = std::min(text.find('\n', at), text.size());
    if (letter == '"')
      for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
    if (letter == '(' || letter == '{') deepest = std::max(deepest, ++depth);
    if (letter == ')' || letter == '}') depth = std::max(depth - 1, 0);
  }
  return deepest;
}

void parse_text(std::string_view text, const Limits& limits, onnx::ModelProto& proto) {
  if (bracket_depth(text) > parser_depth(limits)) throw nested_too_deeply(limits);
  const std::string terminated(text);
  std::string problem;
  try {
    onnx::OnnxParser parser(terminated.c_str());
    const auto status = parser.Parse(proto);
    if (status.IsOK()) return;
    problem = status.ErrorMessage();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& failure) {
    problem = failure.what();
  }
  throw not_valid("ONNX text", problem);
}

// Without one of these, protobuf prints its errors.
struct FirstError : google::protobuf::io::ErrorCollector {
  void RecordError(int line, int /*column*/, absl::string_view message) override {
    if (problem.empty()) problem = fmt::format("line {}: {}", line + 1, std::string(message));
  }

  std::string problem;
};

void parse_protobuf_text(std::string_view text, const Limits& limits, onnx::ModelProto& proto) {
  FirstError first;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&first);
  parser.SetRecursionLimit(parser_depth(limits));
  if (!parser.ParseFromString(text, &proto)) throw not_valid("protobuf text", first.problem);
}

void parse_json(std::string_view text, onnx::ModelProto& proto) {
  // The legacy parser reads a null among a weight's numbers as 0.
  const absl::Status status = google::protobuf::json::JsonStringToMessage(
      text, &proto, {.allow_legacy_nonconformant_behavior = false});
  if (!status.ok()) throw not_valid("ONNX JSON", std::string(status.message()));
}

// Drops the pages that protobuf has copied from, which would double the peak memory.
class DiscardingStream : public google::protobuf::io::ZeroCopyInputStream {
 public:
  DiscardingStream(std::string_view bytes, const FileContents* file)
      : array_(bytes.data(), static_cast<int>(bytes.size()), kBlockBytes), file_(file) {}

  bool Next(const void** data, int* size) override {
    if (file_ != nullptr) file_->discard(array_.ByteCount());
    return array_.Next(data, size);
  }
  void BackUp(int count) override { array_.BackUp(count); }
  bool Skip(int count) override { return array_.Skip(count); }
  int64_t ByteCount() const override { return array_.ByteCount(); }

 private:
  static constexpr int kBlockBytes = 4 << 20;

  google::protobuf::io::ArrayInputStream array_;
  const FileContents* file_;
};

void parse_binary(std::string_view bytes, const FileContents* file, const Limits& limits,
                  onnx::ModelProto& proto) {
  if (bytes.starts_with("PK\x03\x04"))
    throw error<InvalidModel>("it is a zip archive, such as a PyTorch checkpoint, not ONNX");
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    throw error<InvalidModel>("it is UTF-16 text; save it as UTF-8");
  // A binary model starts with tags and lengths, so not with a line of text.
  const std::string start(bytes.substr(0, std::min<std::size_t>(bytes.find_first_of("\r\n"), 40)));
  const auto is_printable = [](char letter) { return letter >= ' ' && letter <= '~'; };
  DiscardingStream stream(bytes, file);
  google::protobuf::io::CodedInputStream coded(&stream);
  coded.SetRecursionLimit(parser_depth(limits));
  if (proto.ParseFromCodedStream(&coded) && coded.ConsumedEntireMessage()) return;
  if (!start.empty() && std::ranges::all_of(start, is_printable))
    throw error<InvalidModel>("it is not an ONNX model, but text that starts with {:?}", start);
  throw error<InvalidModel>(
      "it is not an ONNX model, or it is truncated, or its graphs nest deeper than {}",
      limits.graph_nesting);
}

// Protobuf text starts with the name of any of the message's fields.
bool starts_with_field_name(std::string_view text) {
  const std::string_view name =
      text.substr(0, text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_"));
  return onnx::ModelProto::descriptor()->FindFieldByName(name) != nullptr;
}

void expect_protobuf_size(int64_t bytes) {
  if (bytes >= INT_MAX)
    throw error<InvalidModel>("an ONNX file holds under 2 GiB, but this has {} bytes", bytes);
}

// No binary model starts as the others do: those bytes are no sequence of a ModelProto's tags.
void parse(std::string_view bytes, const FileContents* file, const Limits& limits,
           onnx::ModelProto& proto) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  const std::string_view text =
      bytes.substr(bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
  constexpr std::string_view kSpace = " \t\r\n";
  std::size_t first = text.find_first_not_of(kSpace);
  while (first < text.size() && text[first] == '#')
    first = text.find_first_not_of(kSpace, text.find('\n', first));
  const std::string_view start = text.substr(std::min(first, text.size()));
  if (start.starts_with('<')) return parse_text(text, limits, proto);
  if (starts_with_field_name(start)) return parse_protobuf_text(text, limits, proto);
  if (start.starts_with('{')) return parse_json(text, proto);
  parse_binary(bytes, file, limits, proto);
}

}  // namespace

onnx::ModelProto parse_model(std::string_view bytes, const FileContents* file,
                             const Limits& limits) {
  if (bytes.empty()) throw error<InvalidModel>("it is empty, not an ONNX model");
  refuse_lookalikes(bytes);
  expect_protobuf_size(std::ssize(bytes));
  onnx::ModelProto proto;
  parse(bytes, file, limits, proto);
  return proto;
}

FileContents read_model_file(const std::string& path) {
  const InputFile file(path);
  expect_protobuf_size(file.size());
  return FileContents(file);
}

SourceModel read_model(std::string_view bytes, const FileContents* file, ExternalData external,
                       const Limits& limits) {
  onnx::ModelProto proto = parse_model(bytes, file, limits);
  return ProtoReader(std::move(external), limits).model(proto);
}

}  // namespace winnow
