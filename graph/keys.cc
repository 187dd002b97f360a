#include "graph/keys.h"

#include <algorithm>

#include "graph/load/schema.h"

namespace winnow {
namespace {

constexpr int64_t kLargestKeyedBytes = 4096;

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
    if (tensor.type() == DType::kString || tensor.bytes() > kLargestKeyedBytes) return give_up();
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

}  // namespace

std::optional<std::string> operation_key(const Node& node) {
  Key key;
  key.add(node.domain);
  key.add(node.op);
  const auto schema = Schema::find(node.domain, node.op, node.opset);
  key.add(int64_t{schema ? schema->since() : node.opset});
  key.add(std::ssize(node.inputs));
  key.add(std::ssize(node.outputs));
  for (const ValueId output : node.outputs) key.add(int64_t{output == kNoValue});

  key.add(std::ssize(node.attributes));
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

std::optional<std::string> tensor_key(const Tensor& tensor) {
  Key key;
  key.add(tensor);
  return std::move(key).finish();
}

}  // namespace winnow
