// A ranking model, with queries whose answers are worked out here by plain loops.
#pragma once

#include <winnow/session.h>

#include <functional>
#include <random>

namespace stress {

extern const char* const kModel;

// Bad queries go through every kind of fault within this many serial numbers.
constexpr int kFaultCycle = 180;

struct Size {
  std::int64_t candidates;
  std::int64_t k;
};

class Query {
 public:
  // A bad query's error holds `serial`, so that no other query's can be taken for it.
  Query(Size size, std::int64_t serial, bool bad);

  const std::vector<winnow::NamedValue>& inputs() const { return inputs_; }

  // Throws std::runtime_error unless `run` gives this query's own answer, or its own error.
  void check(const std::function<std::vector<winnow::Tensor>()>& run) const;

 private:
  void spoil(std::mt19937_64& random);
  void check_answer(const std::vector<winnow::Tensor>& outputs) const;

  std::int64_t serial_;
  std::int64_t k_;
  std::vector<std::int64_t> ids_;
  std::vector<std::int64_t> muted_;
  std::vector<winnow::NamedValue> inputs_;
  std::string complaint_;  // Part of the expected error. Empty for a good query.
  std::string blamed_node_;
};

}  // namespace stress
