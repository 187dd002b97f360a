#pragma once

#include "backend/trace/call.h"

namespace winnow {

// What a shape program's symbols and calls stand for in one run. Null entries, and missing ones,
// are as they were traced.
struct Valuation {
  std::vector<const Facts*> facts;
  std::vector<const Outcome*> outcomes;

  const Facts* find(const Symbol& symbol) const {
    const auto number = static_cast<std::size_t>(symbol.number);
    return number < facts.size() && facts[number] != nullptr ? facts[number] : symbol.facts.get();
  }

  const Facts& operator[](const Symbol& symbol) const { return *find(symbol); }

  const Outcome& operator[](const Call& call) const {
    const auto number = static_cast<std::size_t>(call.number);
    return number < outcomes.size() && outcomes[number] != nullptr ? *outcomes[number]
                                                                   : *call.outcome;
  }
};

}  // namespace winnow
