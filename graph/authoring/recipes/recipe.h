// What the files of recipes share.
#pragma once

#include <set>

#include "graph/authoring/vocabulary.h"
#include "winnow/recipes.h"

namespace winnow::exprs {

// A recipe's arguments by name, defaults included. Each getter throws on one that does not fit.
struct Arguments {
  GraphBuilder graph;
  std::map<std::string, Expr> named;
  Exprs positional;

  bool has(const std::string& name) const { return static_cast<bool>(named.at(name)); }

  // In the graph, with a rank among `ranks` where any is listed.
  Expr tensor(const std::string& name, std::initializer_list<int> ranks = {}) const;
  Expr as(DType type, const std::string& name, std::initializer_list<int> ranks = {}) const;
  Expr indices(const std::string& name, std::initializer_list<int> ranks = {}) const;
  Expr scalar(DType type, const std::string& name) const;

  // The scalar `name` in the type of `like`; where it is absent, zero or the empty string.
  Expr filler(const std::string& name, const Expr& like) const;

  // Constants.
  int64_t integer(const std::string& name, int64_t least = kToStart) const;
  Extents integers(const std::string& name) const { return integers_of(named.at(name), name); }
  bool flag(const std::string& name) const { return integer(name) != 0; }
  std::string choice(const std::string& name, std::initializer_list<std::string_view> among) const;
};

struct Parameter : RecipeParameter {
  Expr default_expr;
};

struct RecipeOutline {
  std::string name;
  std::string summary;
  std::vector<Parameter> parameters;

  // Where one argument changes what other parameters need, this edits them for a call.
  void (*adapt)(RecipeOutline&, const std::set<std::string>& given) = nullptr;
};

struct RecipeDefinition {
  RecipeOutline recipe;
  NamedExprs (*add)(Arguments&);
  bool takes_any_number = false;  // Of positional arguments, which then fill no parameter.
};

using RecipeTable = std::vector<RecipeDefinition>;

Parameter required(const char* name, const char* help, const ValueType& input_type = {});
Parameter option(const char* name, const char* help, const Expr& fallback = {},
                 const ValueType& input_type = {});

RecipeTable detection_recipes();
RecipeTable ranking_recipes();
RecipeTable sample_recipes();
RecipeTable dense_recipes();
RecipeTable ragged_recipes();

// How often each of 0 to `size` - 1 occurs in a vector of int64.
Expr count_occurrences(const Expr& values, const Expr& size);

// The `k` greatest along the last axis, and their positions. Scores that are made in tiles must
// have no other reader, so their caller says how many `rows` they have.
Exprs greatest(const Expr& scores, const Expr& k, const Expr& rows = {});

inline Expr take_along_last(const Expr& x, const Expr& positions) {
  return apply("GatherElements", {x, positions}, {{"axis", -1}});
}

// The positions of a vector's entries in rising order, equal ones in their own.
Expr stable_order(const Expr& keys);

// The inverse of a permutation.
Expr invert(const Expr& order);

enum UniqueOutput : uint8_t { kDistinct, kFirstPositions, kInverse, kCounts, kUniqueOutputs };
Exprs unique(const Expr& vector, bool sorted);

// For indices that must not count from the end: a negative one becomes `bound`, which is then
// refused as out of range.
inline Expr not_negative(const Expr& indices, const Expr& bound) {
  return where(indices < 0, bound, indices);
}

Expr select_rows(const Expr& x, const Expr& is_selected);

// Adds a row that holds one scalar throughout.
Expr append_row(const Expr& x, const Expr& value);

}  // namespace winnow::exprs
