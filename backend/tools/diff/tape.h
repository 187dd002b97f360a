// The reference run, with every value that it computed.
#pragma once

#include <unordered_map>

#include "backend/session/request.h"
#include "backend/tools/diff/contract.h"

namespace winnow::diff {

// Why a value may rightly differ from the reference's.
struct Noise {
  Rounding rounding = Rounding::kNone;
  bool random = false;

  void add(Noise other) {
    rounding = std::max(rounding, other.rounding);
    random |= other.random;
  }
};

// One visit to a node. A value that is left out is kNone.
struct Execution {
  std::vector<Value> inputs;  // And then its captures.
  std::vector<Value> outputs;
  Noise own;
  Noise total;  // With what its inputs carry.
};

struct Tape {
  std::unordered_map<const Step*, std::vector<Execution>> executions;
  std::vector<Value> outputs;
  std::vector<Noise> output_noise;

  // Null where the step ran less often.
  const Execution* find(const Step& step, int64_t execution) const;
};

// `tf32` says that the other side may round the operands of its heavy ops so.
Tape record_reference(const Program& program, const Request& request, bool tf32);

// `native` tells each value's own type, for the ops that have no kernel for double.
Tape record_in_fp64(const Program& program, const Request& request, const Tape& native);

// One node in double precision, on inputs of its own types.
std::vector<Value> call_in_fp64(const Step& step, std::span<const Value> inputs,
                                const CpuResources& cpu);

// The values in these slots, which must be on the host.
std::vector<Value> values_in(std::span<const ValueId> ids, Interpreter& interpreter);

}  // namespace winnow::diff
