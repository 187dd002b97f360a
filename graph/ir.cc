#include "graph/ir.h"

#include "core/errors.h"

namespace winnow {
namespace {

const Attribute* find(const Node& node, std::string_view name) {
  for (const Attribute& attribute : node.attributes)
    if (attribute.name == name) return &attribute;
  return nullptr;
}

template <typename T>
const T& required(const Node& node, std::string_view name) {
  const Attribute* attribute = find(node, name);
  if (attribute == nullptr) throw error<InvalidModel>("attribute '{}' is missing", name);
  const T* value = std::get_if<T>(&attribute->value);
  if (value == nullptr) throw error<InvalidModel>("attribute '{}' has the wrong type", name);
  return *value;
}

template <typename T>
const std::vector<T>& list_or_empty(const Node& node, std::string_view name) {
  static const std::vector<T> kEmpty;
  return node.has(name) ? required<std::vector<T>>(node, name) : kEmpty;
}

}  // namespace

// Out of line, since they are large and every op would otherwise compile them.
Node::Node() = default;
Node::Node(const Node&) = default;
Node::Node(Node&&) noexcept = default;
Node& Node::operator=(const Node&) = default;
Node& Node::operator=(Node&&) noexcept = default;
Node::~Node() = default;

bool Node::has(std::string_view attribute) const { return find(*this, attribute) != nullptr; }

int64_t Node::integer(std::string_view attribute) const {
  return required<int64_t>(*this, attribute);
}

float Node::real(std::string_view attribute) const { return required<float>(*this, attribute); }

const std::string& Node::text(std::string_view attribute) const {
  return required<std::string>(*this, attribute);
}

const Tensor& Node::tensor(std::string_view attribute) const {
  return required<Tensor>(*this, attribute);
}

const Graph& Node::graph(std::string_view attribute) const {
  return *required<std::shared_ptr<Graph>>(*this, attribute);
}

const ValueType& Node::type(std::string_view attribute) const {
  return required<ValueType>(*this, attribute);
}

int64_t Node::integer(std::string_view attribute, int64_t fallback) const {
  return has(attribute) ? integer(attribute) : fallback;
}

float Node::real(std::string_view attribute, float fallback) const {
  return has(attribute) ? real(attribute) : fallback;
}

std::string_view Node::text(std::string_view attribute, std::string_view fallback) const {
  return has(attribute) ? text(attribute) : fallback;
}

const std::vector<int64_t>& Node::integers(std::string_view attribute) const {
  return list_or_empty<int64_t>(*this, attribute);
}

const std::vector<float>& Node::reals(std::string_view attribute) const {
  return list_or_empty<float>(*this, attribute);
}

const std::vector<std::string>& Node::texts(std::string_view attribute) const {
  return list_or_empty<std::string>(*this, attribute);
}

}  // namespace winnow
