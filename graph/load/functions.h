#pragma once

#include <map>
#include <span>
#include <string_view>
#include <tuple>

#include "graph/load/source.h"
#include "winnow/limits.h"

namespace winnow {

// The functions that a model defines.
class LocalFunctions {
 public:
  LocalFunctions(std::span<const SourceFunction> functions, const Limits& limits);

  // Null where the node calls none.
  const SourceFunction* find(const SourceNode& node) const;

  // The nodes that a call becomes, found without expanding it. Throws LimitExceeded where they
  // pass the limit, or where calls nest too deeply, as those of a recursive function do.
  std::int64_t expanded_size(const SourceFunction& function, int depth = 1);

 private:
  std::int64_t expanded_size(const SourceGraph& graph, int depth);

  // By domain, name and overload.
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const SourceFunction*>
      functions_;
  std::map<const SourceFunction*, std::int64_t> sizes_;
  Limits limits_;
};

}  // namespace winnow
