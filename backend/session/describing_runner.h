#pragma once

#include "backend/session/registers.h"
#include "backend/trace/runner.h"

namespace winnow {

// Lists a trace's segments in a plan, and launches nothing. The CPU's results stand in for the
// GPU's.
class DescribingRunner final : public Runner {
 public:
  DescribingRunner(const Request& request, Plan& plan);

  void run(const CpuStep& step) override;
  void run(const std::shared_ptr<const GpuStep>& step) override;
  void run(const Release& step) override;
  void run(const Finish& step) override;

  const Value& value(int host_register) const override;
  int64_t count(int slot) const override;
  void set_value(int host_register, Value value) override;

  bool wants_stand_ins() const override { return true; }
  void compute_stand_ins(const CpuStep& step, std::span<const Facts> results) override;
  bool can_read_back(int host_register) const override { return registers_.has(host_register); }

  // Whether the error that it threw was for want of a stand-in.
  bool lacked_stand_in() const { return lacked_stand_in_; }

 private:
  [[noreturn]] void give_up() const;
  bool has_inputs(const CpuStep& step) const;

  const Request& request_;
  Plan& plan_;
  Registers registers_;
  std::map<int, int64_t> pending_counts_;  // By slot, for the segment that is being traced.
  std::map<int, int64_t> counts_;
  mutable bool is_one_segment_ = true;  // With no CPU step and no guard.
  mutable bool lacked_stand_in_ = false;
};

}  // namespace winnow
