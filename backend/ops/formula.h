// An elementwise node as a short list of scalar ops, which either device then runs.
#pragma once

#include <initializer_list>
#include <vector>

#include "backend/ops/op.h"
#include "core/plans/elementwise.h"

namespace winnow {

// A tensor in a formula.
struct Term {
  enum class Source : uint8_t { kInput, kLiteral, kStep };

  DType type;
  Shape shape;  // May be changed to any other with as many elements.
  Source source;
  int index;
};

// Bool, the eight integers and the four usual floats: what scalar ops compute on.
bool is_scalar_type(DType type);

// Each term is an operand at most once, and the last step is the node's output.
class Formula {
 public:
  explicit Formula(const OpCall& call) : call_(call) {}

  const OpCall& call() const { return call_; }
  const Node& node() const { return call_.node(); }

  Term input(int i) const;
  Term literal(DType type, double value);

  // Broadcasts the operands. The first form gives the type of the last operand.
  Term apply(ScalarOp op, std::initializer_list<Term> operands, ScalarParams params = {});
  Term apply(ScalarOp op, DType type, std::initializer_list<Term> operands,
             ScalarParams params = {});

  // Adds no step if the term has that type.
  Term cast(const Term& term, DType type);

  // Make `result`, the last step or else input 0, the node's first output.
  void run(CpuCall& call, const Term& result) const;
  void run(CudaCall& call, const Term& result) const;

 private:
  struct Step {
    ElementwisePlan plan;
    std::vector<Term> operands;
  };

  const OpCall& call_;
  std::vector<Tensor> literals_;
  std::vector<Step> steps_;
};

template <Term (*kBuild)(Formula&), typename Call>
void run_formula(Call& call) {
  Formula formula(call);
  formula.run(call, kBuild(formula));
}

// The definition of an op whose output `kBuild` describes, with the rest of `traits`.
template <Term (*kBuild)(Formula&)>
constexpr OpDef formula_op(std::string_view op, OpDef traits = {}) {
  traits.op = op;
  traits.cpu = run_formula<kBuild, CpuCall>;
  traits.cuda = on_cuda(run_formula<kBuild, CudaCall>);
  traits.cuda_takes = is_scalar_type;
  traits.channels_last = ChannelsLast::kElementwise;
  return traits;
}

}  // namespace winnow
