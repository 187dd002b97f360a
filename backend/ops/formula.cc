#include "backend/ops/formula.h"

#include "core/dispatch.h"
#include "cpu_kernels/reference/cast.h"
#include "cpu_kernels/reference/elementwise.h"
#include "cpu_kernels/tuned/elementwise.h"

namespace winnow {
namespace {

// Whether a step's result may take the place of this operand.
bool can_hold_result(const CpuCall& call, const Term& term, const Tensor& tensor,
                     const ElementwisePlan& plan) {
  const bool is_dead = term.source == Term::Source::kInput ? call.may_overwrite(term.index)
                                                           : term.source == Term::Source::kStep;
  return is_dead && tensor.type() == plan.type && tensor.size() == capacity(plan.shape);
}

}  // namespace

bool is_scalar_type(DType type) { return is_one_of(NumberAndBoolTypes{}, type); }

Term Formula::input(int i) const {
  return {call_.type(i), call_.shape(i), Term::Source::kInput, i};
}

Term Formula::literal(DType type, double value) {
  Tensor& tensor = literals_.emplace_back(type, Extents{});
  dispatch(NumberTypes{}, type, [&]<typename T>() {
    tensor.mutable_values<T>()[0] = scalar::apply<ScalarOp::kCast, T>({}, value);
  });
  return {type, {}, Term::Source::kLiteral, static_cast<int>(literals_.size()) - 1};
}

Term Formula::apply(ScalarOp op, std::initializer_list<Term> operands, ScalarParams params) {
  return apply(op, std::rbegin(operands)->type, operands, params);
}

Term Formula::apply(ScalarOp op, DType type, std::initializer_list<Term> operands,
                    ScalarParams params) {
  ElementwisePlan plan{op, params, type};
  std::vector<Term> sources;  // Without their shapes, which the plan has.
  sources.reserve(operands.size());
  plan.operands.reserve(operands.size());
  for (const Term& operand : operands) {
    if (!std::ranges::equal(plan.shape, operand.shape, provably_equal))
      plan.shape = broadcast(plan.shape, operand.shape);
    plan.operands.push_back({operand.type, operand.shape});
    sources.push_back({operand.type, {}, operand.source, operand.index});
  }
  Term result{type, plan.shape, Term::Source::kStep, static_cast<int>(steps_.size())};
  steps_.push_back({std::move(plan), std::move(sources)});
  return result;
}

Term Formula::cast(const Term& term, DType type) {
  return term.type == type ? term : apply(ScalarOp::kCast, type, {term});
}

void Formula::run(CpuCall& call, const Term& result) const {
  std::vector<Tensor> results(steps_.size());
  const auto tensor_of = [&](const Term& term) -> const Tensor& {
    if (term.source == Term::Source::kInput) return call.input(term.index);
    return term.source == Term::Source::kStep ? results[term.index] : literals_[term.index];
  };
  for (std::size_t s = 0; s < steps_.size(); ++s) {
    const auto& [plan, terms] = steps_[s];
    const void* addresses[kMaxOperands] = {};
    const Tensor* dead = nullptr;
    for (std::size_t k = 0; k < terms.size(); ++k) {
      const Tensor& tensor = tensor_of(terms[k]);
      addresses[k] = tensor.data();
      // A later step may read the same value as another input.
      const bool is_final = terms[k].source == Term::Source::kStep || s + 1 == steps_.size();
      if (is_final && can_hold_result(call, terms[k], tensor, plan)) dead = &tensor;
    }
    Extents extents = to_extents(plan.shape);
    const bool is_output = result.source == Term::Source::kStep && result.index == s;
    results[s] = dead != nullptr ? dead->view(std::move(extents))
                 : is_output     ? call.output(0, plan.type, std::move(extents))
                                 : call.allocate(plan.type, std::move(extents));
    const std::span<const void* const> operands(addresses, terms.size());
    if (plan.op == ScalarOp::kCast && !is_scalar_type(terms[0].type)) {
      cast_reference(tensor_of(terms[0]), results[s]);
    } else if (call.wants_reference()) {
      elementwise_reference(plan, operands, results[s].mutable_data());
    } else {
      elementwise_tuned(plan, operands, results[s].mutable_data(), call.threads());
    }
    for (const Term& term : terms)
      if (term.source == Term::Source::kStep) results[term.index] = {};
  }
  if (result.source != Term::Source::kStep) return call.set_output(0, tensor_of(result));
  call.set_output(0, std::move(results[result.index]));
}

}  // namespace winnow
