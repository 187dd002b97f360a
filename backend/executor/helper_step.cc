#include "backend/executor/helper_step.h"

namespace winnow {

std::shared_ptr<const Step> make_helper_step(const OpDef& definition, int inputs,
                                             std::vector<Attribute> attributes) {
  struct Helper {
    Node node;
    Step step;
  };
  const auto helper = std::make_shared<Helper>();
  helper->node.name = helper->node.op = definition.op;
  helper->node.opset = definition.last_opset;
  // The ids only say that each is present.
  helper->node.inputs.assign(inputs, 0);
  helper->node.outputs = {0};
  helper->node.attributes = std::move(attributes);
  helper->step.node = &helper->node;
  helper->step.definition = &definition;
  return {helper, &helper->step};
}

}  // namespace winnow
