// Runs each node of a GPU run where it belongs, given the partition and where its inputs are.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/executor/interpreter.h"
#include "backend/trace/tracer.h"

namespace winnow {

class Placer {
 public:
  // With `by_size`, a region goes to the GPU only if one of its inputs is large.
  Placer(Interpreter& interpreter, Tracer& tracer, bool by_size);

  Tracer& tracer() { return tracer_; }
  void run(const Step& step);
  void fetch(std::span<Slot* const> slots, const Step& step, std::string_view reason);

 private:
  using Inputs = std::vector<Slot*>;
  using Outputs = std::vector<Slot>;

  std::optional<Outputs> try_on_host(const Step& step, const Inputs& inputs);
  std::string gpu_refusal_for(const Step& step, const Inputs& inputs);
  bool is_worth_the_gpu(const Step& step, const Inputs& inputs);
  Outputs record(const Step& step, const Inputs& inputs);
  Outputs run_on_cpu(const Step& step, const Inputs& inputs);
  Outputs call_kernel(const Step& step, const Inputs& inputs, int64_t max_allocation);
  void compute_stand_ins(const Step& step, const Inputs& inputs, Outputs& outputs);
  void wait_for(const Step& step, const Inputs& inputs, FunctionRef<bool(int input)> wanted,
                std::string_view reason, std::vector<Wanted> values = {});
  std::vector<Wanted> live_shapes();

  Interpreter& interpreter_;
  Tracer& tracer_;
  bool by_size_;

  enum class Verdict : uint8_t { kOpen, kCpu, kGpu };
  std::vector<Verdict> regions_;
};

}  // namespace winnow
