#include "cuda_kernels/fusion/element_writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "core/plans/scalar_signature.h"

namespace winnow {
namespace {

constexpr const char* kOffset = "uint32_t";

}  // namespace

std::string_view ElementWriter::word(int node) const {
  return word_type(dtype_size(nodes_[node].form->type));
}

Expression ElementWriter::run(int node) {
  const Expression step = text_.integer({node, "step"}, nodes_[node].step);
  if (step_arguments_[node] < 0) step_arguments_[node] = text_.launch().argument_offsets.back();
  return fmt::format("Run{{state, {}}}", step);
}

Expression ElementWriter::output(int node, const Expression& position) {
  std::string memo = std::to_string(node) + " at " + position;
  if (const Expression* known = text_.recall(memo)) return *known;
  const Expression value = std::visit(
      [&](const auto& plan) -> Expression {
        if constexpr (requires { this->compute(node, plan, position); }) {
          return compute(node, plan, position);
        } else {
          throw std::logic_error("a line op or selection is never computed element by element");
        }
      },
      nodes_[node].form->plan);
  text_.remember(std::move(memo), value);
  return value;
}

Expression ElementWriter::input(int node, int k, const Expression& position) {
  const FusedNode& consumer = nodes_[node];
  const DeviceRef& ref = consumer.form->inputs[k];
  const int bytes = consumer.facts->inputs[k].element_bytes;
  if (consumer.producers[k] < 0)
    return text_.let(word_type(bytes),
                     fmt::format("{}[{}]", text_.pointer(ref, bytes, false), position));
  if (ref.offset == 0) return output(consumer.producers[k], position);
  const Expression first = text_.offset({node, "view", std::size_t(k)}, ref.offset / bytes);
  return output(consumer.producers[k], text_.let(kOffset, position + " + " + first));
}

Expression ElementWriter::input_if(int node, int k, const Expression& condition,
                                   const Expression& position, const Expression& otherwise) {
  const Expression value = text_.variable(word(node), otherwise);
  text_.open(fmt::format("if ({})", condition));
  text_.line("{} = {};", value, input(node, k, text_.let(kOffset, position)));
  text_.close();
  return value;
}

// The outermost axis needs no division, and it is the one whose length is most often a count.
std::vector<Expression> ElementWriter::coordinates(int node, const Shape& extents,
                                                   const Expression& position) {
  std::vector<Expression> result(extents.size());
  Expression rest = position;
  for (std::size_t axis = extents.size(); axis-- > 1;) {
    const auto [quotient, remainder] = text_.divide(rest, {node, "extent", axis}, extents[axis]);
    result[axis] = remainder;
    rest = quotient;
  }
  if (!result.empty()) result[0] = rest;
  return result;
}

Expression ElementWriter::operand(int node, const ElementwisePlan& plan, int k,
                                  const Expression& position) {
  std::vector<BroadcastAxis> axes = merged_axes(plan);
  std::reverse(axes.begin(), axes.end());
  const auto moves = [k](const BroadcastAxis& axis) { return axis.moves(k); };
  if (std::all_of(axes.begin(), axes.end(), moves)) return input(node, k, position);
  if (std::none_of(axes.begin(), axes.end(), moves)) return input(node, k, "0u");

  Shape extents;
  for (const BroadcastAxis& axis : axes) extents.push_back(axis.length);
  const std::vector<Expression> at = coordinates(node, extents, position);
  Expression offset;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (!axes[axis].moves(k)) continue;
    offset = offset.empty()
                 ? at[axis]
                 : fmt::format("({}) * {} + {}", offset,
                               text_.offset({node, "extent", axis}, extents[axis]), at[axis]);
  }
  return input(node, k, text_.let(kOffset, offset));
}

Expression ElementWriter::compute(int node, const ElementwisePlan& plan,
                                  const Expression& position) {
  const ScalarSignature signature = signature_of(plan);
  std::vector<Expression> arguments = {"ScalarParams{}"};
  if (signature.arity() == 1)
    arguments[0] =
        text_.parameter({node, "params"}, "ScalarParams", &plan.params, sizeof(plan.params));
  for (int k = 0; k < signature.arity(); ++k)
    arguments.push_back(fmt::format("bits_as<{}>({})", type_name(signature.operands[k]),
                                    operand(node, plan, k, position)));
  return text_.let(word(node),
                   fmt::format("bits_as<{}>(scalar::apply<ScalarOp({}), {}>({}))", word(node),
                               static_cast<int>(signature.op), type_name(signature.result),
                               fmt::join(arguments, ", ")));
}

void ElementWriter::check_divisor(int node, const ElementwisePlan& plan,
                                  const Expression& position) {
  const Expression divisor = operand(node, plan, 1, position);
  text_.line("if ({} == 0) {}.fail(FaultKind::kDivisionByZero, {}, 0, 0);", divisor, run(node),
             position);
}

Expression ElementWriter::compute(int node, const StridedView& unmerged,
                                  const Expression& position) {
  const StridedView view = merged(unmerged);
  const std::vector<Expression> at = coordinates(node, view.extents, position);
  Expression offset = text_.offset({node, "offset"}, view.offset);
  for (std::size_t axis = 0; axis < at.size(); ++axis)
    offset += fmt::format(" + {} * {}", at[axis],
                          text_.offset({node, "stride", axis}, view.strides[axis]));
  return input(node, 0, text_.let(kOffset, offset));
}

Expression ElementWriter::index(int node, const IndexPlan& plan, const Expression& tuple,
                                std::size_t axis) {
  const Expression at =
      text_.let(kOffset, fmt::format("{} * {}u + {}u", tuple, plan.indexed.size(), axis));
  return text_.let("int64_t",
                   fmt::format("{}({})", type_name(plan.index_type), input(node, 1, at)));
}

Expression ElementWriter::compute(int node, const IndexPlan& plan, const Expression& position) {
  const auto [item, column] = provably_equal(plan.row_elements, 1)
                                  ? KernelText::Split{position, "0u"}
                                  : text_.divide(position, {node, "row"}, plan.row_elements);
  Shape extents;
  for (const IndexPlan::Axis& axis : plan.positions) extents.push_back(axis.extent);
  const std::vector<Expression> at = coordinates(node, extents, item);
  Expression row = "0u", valid = "true";
  for (std::size_t axis = 0; axis < at.size(); ++axis)
    row += fmt::format(" + {} * {}", at[axis],
                       text_.offset({node, "stride", axis}, plan.positions[axis].stride));

  const Expression tuple = provably_equal(plan.items, plan.tuples)
                               ? item
                               : text_.divide(item, {node, "tuples"}, plan.tuples).remainder;
  for (std::size_t axis = 0; axis < plan.indexed.size(); ++axis) {
    const Expression length = text_.integer({node, "length", axis}, plan.indexed[axis].extent);
    const Expression wrapped = text_.let(
        "int64_t", fmt::format("wrap_index({}, {})", index(node, plan, tuple, axis), length));
    valid += fmt::format(" && in_range({}, {})", wrapped, length);
    row += fmt::format(" + uint32_t({}) * {}", wrapped,
                       text_.offset({node, "pitch", axis}, plan.indexed[axis].stride));
  }
  const Expression width = text_.offset({node, "row"}, plan.row_elements);
  return input_if(node, 0, valid, fmt::format("({}) * {} + {}", row, width, column), "0");
}

void ElementWriter::check_tuple(int node, const IndexPlan& plan, const Expression& tuple) {
  for (std::size_t axis = 0; axis < plan.indexed.size(); ++axis) {
    const Expression value = index(node, plan, tuple, axis);
    const Expression length = text_.integer({node, "length", axis}, plan.indexed[axis].extent);
    text_.line("{}.checked_index({}, {}, int64_t({}) * {} + {});", run(node), value, length, tuple,
               plan.indexed.size(), axis);
  }
}

Expression ElementWriter::compute(int node, const ConcatPlan& plan, const Expression& position) {
  const std::vector<Expression> at =
      coordinates(node, {plan.outer, plan.length, plan.inner}, position);
  const Expression inner = text_.offset({node, "inner"}, plan.inner);
  Expression value = "0", along = at[1];
  for (int k = 0; k < std::ssize(plan.lengths); ++k) {
    // Before this input's turn the difference wraps around, and so is out of range too.
    const Expression length = text_.offset({node, "length", std::size_t(k)}, plan.lengths[k]);
    value = input_if(node, k, along + " < " + length,
                     fmt::format("({} * {} + {}) * {} + {}", at[0], length, along, inner, at[2]),
                     value);
    if (k + 1 < std::ssize(plan.lengths)) along = text_.let(kOffset, along + " - " + length);
  }
  return value;
}

Expression ElementWriter::compute(int node, const PadPlan& plan, const Expression& position) {
  const std::vector<Expression> at = coordinates(node, plan.extents, position);
  Expression offset = text_.offset({node, "offset"}, plan.kept.offset), inside = "true";
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    const Expression before = text_.integer({node, "before", axis}, plan.before[axis]);
    const Expression kept = text_.integer({node, "kept", axis}, plan.kept.extents[axis]);
    const Expression source =
        text_.let("int64_t", fmt::format("pad_source(PadMode({}), {} - {}, {})",
                                         static_cast<int>(plan.mode), at[axis], before, kept));
    inside += fmt::format(" && {} >= 0", source);
    offset += fmt::format(" + uint32_t({}) * {}", source,
                          text_.offset({node, "stride", axis}, plan.kept.strides[axis]));
  }
  const Expression constant = nodes_[node].form->inputs[1] ? input(node, 1, "0u") : "0";
  return input_if(node, 0, inside, offset, constant);
}

Expression ElementWriter::compute(int node, const FillPlan& plan, const Expression& /*position*/) {
  return text_.parameter({node, "value"}, word(node), plan.value.data(), plan.value.bytes());
}

Expression ElementWriter::compute(int node, const RangePlan& plan, const Expression& position) {
  const Expression start = text_.integer({node, "start"}, plan.integer_start);
  const Expression step = text_.integer({node, "delta"}, plan.integer_step);
  return text_.let(word(node), fmt::format("{} + uint64_t({}) * {}", start, position, step));
}

Expression ElementWriter::compute(int node, const SizesPlan& plan, const Expression& position) {
  Expression choice;
  for (std::size_t i = 0; i < plan.values.size(); ++i)
    choice += fmt::format("{} == {}u ? {} : ", position, i,
                          text_.integer({node, "value", i}, plan.values[i]));
  return text_.let(word(node), choice + "0");
}

}  // namespace winnow
