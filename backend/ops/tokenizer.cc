// ONNX Runtime's Tokenizer, which scikit-learn's text pipelines export.
#include "cpu_kernels/reference/tokenizer.h"

#include "backend/ops/nn/arguments.h"

namespace winnow {
namespace {

std::shared_ptr<Tokenizer> make_tokenizer(const Node& node) {
  const int64_t least = positive(node, "mincharnum");
  if (const std::vector<std::string>& separators = node.texts("separators"); !separators.empty())
    return std::make_shared<Tokenizer>(separators, Tokenizer::Patterns::kSeparate, least);
  if (node.text("tokenexp", "").empty()) throw invalid("it needs separators or a tokenexp");
  return std::make_shared<Tokenizer>(std::vector{node.text("tokenexp")},
                                     Tokenizer::Patterns::kMatchTokens, least);
}

void tokenize(CpuCall& call) {
  constexpr std::string_view kStartOfText = "\x02", kEndOfText = "\x03";
  const Node& node = call.node();
  const Tokenizer& tokenizer = call.prepared<Tokenizer>([&] { return make_tokenizer(node); });
  Extents extents = call.input(0).extents();
  if (extents.size() != 1 && extents.size() != 2)
    throw invalid("the input must have rank 1 or 2, but has shape {}", to_string(extents));

  std::vector<std::vector<std::string_view>> rows;
  int64_t width = 0;
  for (const std::string& text : call.input(0).values<std::string>()) {
    rows.push_back(tokenizer.tokens(text));
    width = std::max(width, std::ssize(rows.back()));
  }
  // With no token at all there are no marks either, and an empty input gains no axis.
  const bool marks = node.flag("mark") && width > 0;
  if (marks) width += 2;
  if (rows.empty()) extents.pop_back();
  extents.push_back(width);

  auto place = call.output(0, DType::kString, extents).mutable_values<std::string>().begin();
  for (std::vector<std::string_view>& row : rows) {
    if (marks) {
      row.insert(row.begin(), kStartOfText);
      row.push_back(kEndOfText);
    }
    row.resize(width, node.text("pad_value"));
    place = std::copy(row.begin(), row.end(), place);
  }
}

}  // namespace

void register_tokenizer(OpTable& table) {
  table.add({.op = "Tokenizer", .domain = kInternalDomain, .cpu = tokenize, .sized_by_data = true});
}

}  // namespace winnow
