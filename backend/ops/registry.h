#pragma once

#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "backend/ops/op.h"
#include "winnow/custom_op.h"

namespace winnow {

// The rule table: from domain, op and opset to a definition.
class Registry final : public OpTable {
 public:
  // Every op that winnow defines.
  static const Registry& builtin();

  void add(const OpDef& definition) override;

  // `op` must outlive the registry. Throws InvalidArgument if it is incomplete, or not new.
  void add(const CustomOp& op);

  // Null for a built-in op.
  const CustomOp* custom(const OpDef& definition) const;

  std::span<const OpDef> definitions(std::string_view domain, std::string_view op) const;
  std::vector<OpDef> all() const;

  // Throws InvalidModel where there is none.
  const OpDef& resolve(const Node& node) const;

 private:
  std::map<std::pair<std::string_view, std::string_view>, std::vector<OpDef>> definitions_;
  std::vector<const CustomOp*> custom_ops_;
};

}  // namespace winnow
