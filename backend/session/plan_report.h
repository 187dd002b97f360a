#pragma once

#include <unordered_map>

#include "backend/executor/interpreter.h"

namespace winnow {

// Lists a program's nodes in a plan as the partitioner placed them, and corrects each as it runs.
class PlanReport final : public StepObserver {
 public:
  PlanReport(const Program& program, bool on_gpu, Plan& plan);

  void ran(const Step& step, Place place, std::string_view reason) override;

 private:
  void list(const Program& program, const Block& block, bool on_gpu, int depth);

  Plan& plan_;
  std::unordered_map<const Step*, std::size_t> rows_;
};

}  // namespace winnow
