#include "graph/authoring/split.h"

namespace winnow {

SplitModel split_model(const OnnxModel& model, const std::vector<std::string>& at) {
  return split_model(model, at, operators());
}

}  // namespace winnow
