#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/errors.h"
#include "graph/ir.h"

namespace winnow {

// The ops of a model that winnow lacks, gathered so that one refusal names them all.
class MissingOps {
 public:
  bool empty() const { return nodes_.empty(); }

  void add(const Node& node, std::string_view domain, const std::string& reason) {
    if (empty()) {
      first_ = node;
      reason_ = reason;
    }
    ++nodes_[fmt::format("'{}' of '{}' at opset {}", node.op, domain, node.opset)];
  }

  // It blames the first node.
  InvalidModel refusal() const {
    std::string message = reason_;
    if (nodes_.size() > 1) {
      message += fmt::format(". In all, {} ops are missing:", nodes_.size());
      for (const auto& [op, count] : nodes_)
        message += fmt::format(" {} ({} node{}),", op, count, count == 1 ? "" : "s");
      message.pop_back();
    }
    InvalidModel failure(message);
    failure.blame(first_.name, first_.op);
    return failure;
  }

 private:
  Node first_;
  std::string reason_;
  std::map<std::string, int64_t> nodes_;  // How many there are of each op.
};

}  // namespace winnow
