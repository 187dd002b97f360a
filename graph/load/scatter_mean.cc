#include "graph/load/scatter_mean.h"

#include <limits>

#include "core/dispatch.h"
#include "core/errors.h"
#include "graph/load/formulas.h"

namespace winnow {
namespace {

using namespace formulas;

constexpr int kFirstOpsetWithMean = 29;

// An element's group is its value in the data, and the updates that address it.
class GroupMeans {
 public:
  GroupMeans(const Node& node, Builder& add, DType wide) : node_(node), add_(add) {
    if (is_op(node, "ScatterElements")) axis_ = {{"axis", node.integer("axis")}};
    values_ = {add.cast(node.inputs[0], wide), add.cast(node.inputs[2], wide)};
    const auto ones_like = [&](ValueId x) {
      return binary(add, "Expand", real(add, 1, wide), add.shape_of(x));
    };
    sizes_.data = sum({ones_like(values_.data), ones_like(values_.updates)});
    sizes_.updates = add.add(axis_.empty() ? "GatherND" : "GatherElements", wide,
                             {sizes_.data, node.inputs[1]}, axis_);
  }

  ValueId of_narrow_floats() { return binary(add_, "Div", sum(values_), sizes_.data); }

  // Where the sum overflows, its terms are divided first.
  ValueId of_doubles() {
    const ValueId mean = of_narrow_floats();
    const ValueId infinity = real(add_, std::numeric_limits<double>::infinity(), DType::kFloat64);
    const ValueId size = add_.add("Abs", DType::kFloat64, {mean});
    return where(add_, compare(add_, "Less", size, infinity), mean,
                 sum(each("Div", values_, sizes_)));
  }

  // Quotients and remainders are summed apart, so that nothing overflows. The result is floored.
  ValueId of_integers() {
    const Members quotients = each("Div", values_, sizes_);
    const ValueId rest = sum(each("Sub", values_, each("Mul", quotients, sizes_)));
    const ValueId whole = binary(add_, "Sub", rest, binary(add_, "Mod", rest, sizes_.data));
    return binary(add_, "Add", sum(quotients), binary(add_, "Div", whole, sizes_.data));
  }

  ValueId is_untouched() {
    return compare(add_, "Equal", sizes_.data, real(add_, 1, add_.element(sizes_.data)));
  }

 private:
  struct Members {
    ValueId data = kNoValue;
    ValueId updates = kNoValue;
  };

  Members each(std::string_view op, Members a, Members b) {
    return {binary(add_, op, a.data, b.data), binary(add_, op, a.updates, b.updates)};
  }

  ValueId sum(Members members) {
    std::vector<Attribute> attributes = axis_;
    attributes.push_back({"reduction", "add"});
    return add_.add(node_.op, add_.element(members.data),
                    {members.data, node_.inputs[1], members.updates}, std::move(attributes));
  }

  const Node& node_;
  Builder& add_;
  std::vector<Attribute> axis_;  // Empty for ScatterND.
  Members values_;
  Members sizes_;  // Of each member's group.
};

}  // namespace

bool is_scatter_mean(const Node& node) {
  return (is_op(node, "ScatterND") || is_op(node, "ScatterElements")) &&
         node.opset >= kFirstOpsetWithMean && node.text("reduction", "none") == "mean";
}

void expand_scatter_mean(const Node& node, Builder& add) {
  const DType type = add.element(node.inputs[0]);
  if (!is_one_of(NumberTypes{}, type))
    throw error<InvalidModel>("reduction 'mean' has no meaning for {}", type);
  const DType wide = is_floating(type)        ? DType::kFloat64
                     : type == DType::kUint64 ? type
                                              : DType::kInt64;
  GroupMeans groups(node, add, wide);
  const ValueId mean = !is_floating(type) ? groups.of_integers()
                       : type == wide     ? groups.of_doubles()
                                          : groups.of_narrow_floats();
  add.define(node.outputs[0], "Where",
             {groups.is_untouched(), node.inputs[0], add.cast(mean, type)});
}

}  // namespace winnow
