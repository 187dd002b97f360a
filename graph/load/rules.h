// The one table that rewrites old spellings of ops to the newest, so that kernels know one form.
#pragma once

#include <climits>
#include <span>
#include <string_view>

#include "graph/edit.h"

namespace winnow {

inline constexpr int kAlways = INT_MAX;

struct Rule {
  std::string_view op;
  int before;  // It applies at opsets below this.

  // Edits the node in place. What it adds to the builder runs first.
  void (*rewrite)(Node&, Builder&);

  std::string_view domain;

  // Exporters wrote the op before ONNX had it. Other rules for ONNX's ops trust a schema's check.
  bool predates_schema = false;

  // Where the op is an old name of this one.
  std::string_view renames_to;
};

// Null where the node is in its newest spelling.
const Rule* find_rule(const Node& node);

std::span<const Rule> all_rules();

}  // namespace winnow
