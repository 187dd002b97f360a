#pragma once

#include "backend/session/request.h"

namespace winnow {

// The host values of a run on the GPU. Its inputs are the first, and stay where the caller has
// them.
class Registers {
 public:
  // Forgets the last run's values, and keeps their room.
  void start(const Request& request);
  void clear() { values_.clear(); }

  bool has(int number) const;
  const Value& operator[](int number) const;
  void set(int number, Value value);
  void release(int number);

  void run(const CpuStep& step, const CpuResources& cpu);

 private:
  std::span<const Value* const> inputs_;
  std::vector<std::optional<Value>> values_;
  std::vector<const Value*> arguments_;
  std::vector<Value> results_;
};

}  // namespace winnow
