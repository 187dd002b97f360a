#include <algorithm>
#include <unordered_map>

#include "graph/load/schema.h"
#include "graph/passes/passes.h"

namespace winnow {
namespace {

constexpr int64_t kLargestMergedBytes = 4096;

// Bytes that are equal exactly where what was added is equal, bit for bit.
class Key {
 public:
  void add(int64_t value) { add_bytes(&value, sizeof(value)); }
  void add(float value) { add_bytes(&value, sizeof(value)); }

  void add(const std::string& text) {
    add(std::ssize(text));
    bytes_ += text;
  }

  template <typename T>
  void add(const std::vector<T>& list) {
    add(std::ssize(list));
    for (const T& item : list) add(item);
  }

  void add(const Tensor& tensor) {
    if (tensor.type() == DType::kString || tensor.bytes() > kLargestMergedBytes) return give_up();
    add(static_cast<int64_t>(tensor.type()));
    add(tensor.extents());
    add_bytes(tensor.data(), tensor.bytes());
  }

  void add(const std::shared_ptr<Graph>&) { give_up(); }
  void add(const ValueType&) { give_up(); }

  std::optional<std::string> finish() && {
    return is_whole_ ? std::optional(std::move(bytes_)) : std::nullopt;
  }

 private:
  void add_bytes(const void* data, std::size_t size) {
    bytes_.append(static_cast<const char*>(data), size);
  }
  void give_up() { is_whole_ = false; }

  std::string bytes_;
  bool is_whole_ = true;
};

std::optional<std::string> key_of(const Node& node) {
  Key key;
  key.add(node.domain);
  key.add(node.op);
  const auto schema = Schema::find(node.domain, node.op, node.opset);
  key.add(int64_t{schema ? schema->since() : node.opset});
  key.add(std::vector<int64_t>(node.inputs.begin(), node.inputs.end()));
  key.add(std::ssize(node.outputs));
  for (const ValueId output : node.outputs) key.add(int64_t{output == kNoValue});

  std::vector<const Attribute*> sorted;
  for (const Attribute& attribute : node.attributes) sorted.push_back(&attribute);
  std::sort(sorted.begin(), sorted.end(), [](auto* a, auto* b) { return a->name < b->name; });
  for (const Attribute* attribute : sorted) {
    key.add(attribute->name);
    key.add(static_cast<int64_t>(attribute->value.index()));
    std::visit([&](const auto& value) { key.add(value); }, attribute->value);
  }
  return std::move(key).finish();
}

class Merger {
 public:
  explicit Merger(const OptimizeOptions& options) : options_(options) {}

  bool operator()(Node& node, Sweep& sweep) {
    for (ValueId& input : node.inputs) input = first_equal_constant(input, sweep);
    std::optional<std::string> key = options_.is_random(node) ? std::nullopt : key_of(node);
    if (!key) return false;

    // A node that is not dead has an output.
    const ValueId output = *std::max_element(node.outputs.begin(), node.outputs.end());
    ValueId& known = nodes_.try_emplace(std::move(*key), kNoValue).first->second;
    if (!sweep.is_visible(known)) {
      known = output;
      return false;
    }
    Node& first = *sweep.producer(known);
    add_sources(first, node);
    for (std::size_t at = 0; at < node.outputs.size(); ++at)
      sweep.replace(node, node.outputs[at], first.outputs[at]);
    return true;
  }

 private:
  ValueId first_equal_constant(ValueId value, const Sweep& sweep) {
    const Tensor* tensor = sweep.tensor(value);
    if (tensor == nullptr) return value;
    Key key;
    key.add(*tensor);
    std::optional<std::string> bytes = std::move(key).finish();
    if (!bytes) return value;
    return constants_.try_emplace(std::move(*bytes), value).first->second;
  }

  const OptimizeOptions& options_;
  std::unordered_map<std::string, ValueId> constants_;
  std::unordered_map<std::string, ValueId> nodes_;  // Each by one of its outputs.
};

}  // namespace

Sweep::Pass merge_duplicates(const OptimizeOptions& options) { return Merger(options); }

}  // namespace winnow
