// Writes the code that computes one element of a primitive's output, from its row-major position.
// An input is loaded from memory, or computed in turn; so a reshape costs nothing.
#pragma once

#include <span>

#include "cuda_kernels/fusion/fused_kernel.h"
#include "cuda_kernels/fusion/kernel_text.h"

namespace winnow {

class ElementWriter {
 public:
  ElementWriter(std::span<const FusedNode> nodes, KernelText& text)
      : nodes_(nodes), text_(text), step_arguments_(nodes.size(), -1) {}

  // These give the element's bits. A bad index or divisor gives zero, and records nothing.
  Expression output(int node, const Expression& position);
  Expression input(int node, int k, const Expression& position);

  // Records a fault at one position of an elementwise op's output, or in one of a gather's tuples.
  void check_divisor(int node, const ElementwisePlan& plan, const Expression& position);
  void check_tuple(int node, const IndexPlan& plan, const Expression& tuple);

  // The node's Run, through which it records faults.
  Expression run(int node);
  const std::vector<int32_t>& step_arguments() const { return step_arguments_; }

 private:
  Expression compute(int node, const ElementwisePlan& plan, const Expression& position);
  Expression compute(int node, const StridedView& view, const Expression& position);
  Expression compute(int node, const IndexPlan& plan, const Expression& position);
  Expression compute(int node, const ConcatPlan& plan, const Expression& position);
  Expression compute(int node, const PadPlan& plan, const Expression& position);
  Expression compute(int node, const FillPlan& plan, const Expression& position);
  Expression compute(int node, const RangePlan& plan, const Expression& position);
  Expression compute(int node, const SizesPlan& plan, const Expression& position);

  std::vector<Expression> coordinates(int node, const Shape& extents, const Expression& position);
  Expression operand(int node, const ElementwisePlan& plan, int k, const Expression& position);
  Expression index(int node, const IndexPlan& plan, const Expression& tuple, std::size_t axis);
  Expression input_if(int node, int k, const Expression& condition, const Expression& position,
                      const Expression& otherwise);
  std::string_view word(int node) const;

  std::span<const FusedNode> nodes_;
  KernelText& text_;
  std::vector<int32_t> step_arguments_;
};

}  // namespace winnow
