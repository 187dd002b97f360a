// Ops on strings, n-grams and hashes. They stay on the CPU.
#include <algorithm>
#include <unordered_set>

#include "backend/ops/layout.h"
#include "backend/ops/ml.h"
#include "core/elements.h"
#include "cpu_kernels/reference/lookup.h"
#include "cpu_kernels/reference/ngrams.h"
#include "cpu_kernels/reference/text.h"

namespace winnow {
namespace {

std::span<const std::string> texts_of(const CpuCall& call) {
  return call.input(0).values<std::string>();
}

void string_concat(CpuCall& call) {
  const Shape shape = broadcast(call.shape(0), call.shape(1));
  const auto expanded = [&](int input) {
    return take_view(call, call.input(input), broadcast_view(call.shape(input), shape),
                     to_extents(shape));
  };
  const Tensor left = expanded(0);
  const Tensor right = expanded(1);
  const auto y = call.output(0, DType::kString, shape).mutable_values<std::string>();
  std::transform(left.values<std::string>().begin(), left.values<std::string>().end(),
                 right.values<std::string>().begin(), y.begin(), std::plus());
}

void string_split(CpuCall& call) {
  const std::string_view delimiter = call.node().text("delimiter", "");
  const int64_t max_splits = call.node().integer("maxsplit", -1);
  std::vector<std::vector<std::string_view>> parts;
  int64_t width = 0;
  for (const std::string& text : texts_of(call)) {
    parts.push_back(split_text(text, delimiter, max_splits));
    width = std::max(width, std::ssize(parts.back()));
  }
  Extents extents = call.input(0).extents();
  Tensor counts = call.output(1, DType::kInt64, extents);
  extents.push_back(width);
  Tensor y = call.output(0, DType::kString, extents);
  for (int64_t i = 0; i < counts.size(); ++i) {
    counts.mutable_values<int64_t>()[i] = std::ssize(parts[i]);
    std::copy(parts[i].begin(), parts[i].end(),
              y.mutable_values<std::string>().begin() + i * width);
  }
}

void string_normalizer(CpuCall& call) {
  using Words = std::unordered_set<std::string>;
  const Node& node = call.node();
  Extents extents = call.input(0).extents();
  if (sample_shape(call.input(0)).samples != 1)
    throw invalid("the input must have shape [C] or [1, C], but has {}", to_string(extents));
  const std::string& action = node.text("case_change_action");
  choice_of("case_change_action", action, {"NONE", "LOWER", "UPPER"});
  const auto comparable = [sensitive = node.flag("is_case_sensitive")](const std::string& word) {
    return sensitive ? word : with_case(word, LetterCase::kLower);
  };
  const Words& stop_words = call.prepared<Words>([&] {
    auto words = std::make_shared<Words>();
    for (const std::string& word : node.texts("stopwords")) words->insert(comparable(word));
    return words;
  });

  std::vector<std::string> kept;
  const LetterCase letter_case = action == "LOWER" ? LetterCase::kLower : LetterCase::kUpper;
  for (const std::string& word : texts_of(call))
    if (stop_words.empty() || !stop_words.contains(comparable(word)))
      kept.push_back(action == "NONE" ? word : with_case(word, letter_case));
  if (kept.empty()) kept.emplace_back();
  extents.back() = std::ssize(kept);
  call.set_output(0, Tensor::of(extents, kept));
}

void regex_full_match(CpuCall& call) {
  const Pattern& pattern = call.prepared<Pattern>(
      [&] { return std::make_shared<Pattern>(std::string(call.node().text("pattern", ""))); });
  const auto y = call.output(0, DType::kBool, call.shape(0)).mutable_values<bool>();
  std::transform(texts_of(call).begin(), texts_of(call).end(), y.begin(),
                 [&](const std::string& text) { return pattern.matches_whole(text); });
}

// A token's number is its position in the pool.
struct NgramPool {
  KeyIndex tokens;
  NgramCounter counter;
  int64_t columns = 0;
};

std::shared_ptr<NgramPool> make_ngram_pool(const Node& node) {
  const Tensor entries = first_attribute(node, {"pool_strings", "pool_int64s"});
  auto pool = std::make_shared<NgramPool>(NgramPool{KeyIndex(entries)});
  const std::vector<int64_t> tokens = pool->tokens.find(entries);
  const std::vector<int64_t>& columns = node.integers("ngram_indexes");
  for (const int64_t column : columns) {
    if (column < 0) throw invalid("ngram_indexes has the negative entry {}", column);
    pool->columns = std::max(pool->columns, checked_add(column, 1));
  }
  // The n-grams take up [starts[n - 1], starts[n]) of the pool.
  std::vector<int64_t> starts = node.integers("ngram_counts");
  starts.push_back(entries.size());
  if (starts.front() < 0 || !std::is_sorted(starts.begin(), starts.end()))
    throw invalid("ngram_counts {} must rise within a pool of {}",
                  to_string(node.integers("ngram_counts")), entries.size());
  std::size_t ngram = 0;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    if ((starts[n] - starts[n - 1]) % n != 0)
      throw invalid("{} pool entries are no whole {}-grams", starts[n] - starts[n - 1], n);
    const bool counts =
        n >= node.integer("min_gram_length") && n <= node.integer("max_gram_length");
    for (int64_t at = starts[n - 1]; at < starts[n]; at += n, ++ngram) {
      if (ngram == columns.size())
        throw invalid("the pool has more n-grams than the {} ngram_indexes", columns.size());
      if (counts) pool->counter.add(std::span(tokens).subspan(at, n), columns[ngram]);
    }
  }
  return pool;
}

void tf_idf_vectorizer(CpuCall& call) {
  const Node& node = call.node();
  const NgramPool& pool = call.prepared<NgramPool>([&] { return make_ngram_pool(node); });
  const std::string& mode = node.text("mode");
  choice_of("mode", mode, {"TF", "IDF", "TFIDF"});
  const int64_t max_skip = node.integer("max_skip_count");
  if (max_skip < 0) throw invalid("max_skip_count {} is negative", max_skip);
  const auto weights = mode == "TF" ? std::span<const float>() : std::span(node.reals("weights"));
  if (!weights.empty() && std::ssize(weights) < pool.columns)
    expect_entries("weights", weights.size(), pool.columns);

  const Tensor& x = call.input(0);
  const auto [rows, length] = sample_shape(x);
  Tensor y = call.output(0, DType::kFloat32,
                         x.rank() == 1 ? Extents{pool.columns} : Extents{rows, pool.columns});
  fill_zero(y);
  const std::vector<int64_t> tokens = pool.tokens.find(x);
  const bool only_presence = mode == "IDF";
  for (int64_t row = 0; row < rows && pool.columns > 0; ++row) {
    const auto counts = y.mutable_values<float>().subspan(row * pool.columns, pool.columns);
    pool.counter.count(std::span(tokens).subspan(row * length, length), max_skip, counts);
    for (int64_t i = 0; i < pool.columns; ++i) {
      if (only_presence) counts[i] = std::min(counts[i], 1.0F);
      if (!weights.empty()) counts[i] *= weights[i];
    }
  }
}

std::span<const std::byte> bytes_of_element(const Tensor& x, int64_t at) {
  if (x.type() == DType::kString) return std::as_bytes(std::span(x.values<std::string>()[at]));
  const std::size_t size = dtype_size(x.type());
  return {static_cast<const std::byte*>(x.data()) + at * size, size};
}

void murmur_hash(CpuCall& call) {
  const Tensor& x = call.input(0);
  const auto seed = static_cast<uint32_t>(call.node().integer("seed", 0));
  const DType type = call.node().integer("positive", 1) != 0 ? DType::kUint32 : DType::kInt32;
  auto* const y = static_cast<uint32_t*>(call.output(0, type, x.extents()).mutable_data());
  for (int64_t i = 0; i < x.size(); ++i) y[i] = murmur_hash3(bytes_of_element(x, i), seed);
}

}  // namespace

void register_text(OpTable& table) {
  table.add({.op = "StringConcat", .cpu = string_concat});
  table.add({.op = "StringSplit", .cpu = string_split});
  table.add({.op = "StringNormalizer", .cpu = string_normalizer});
  table.add({.op = "RegexFullMatch", .cpu = regex_full_match});
  table.add({.op = "TfIdfVectorizer", .cpu = tf_idf_vectorizer});
  table.add({.op = "MurmurHash3", .domain = "com.microsoft", .last_opset = 1, .cpu = murmur_hash});
}

}  // namespace winnow
