#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "winnow/session.h"

namespace winnow {

struct DrawOptions {
  std::uint64_t seed = 0;

  // By input, and so for each axis of the same name. Other free axes have length 1, or more if the
  // model refuses that.
  std::map<std::string, Extents> shapes;

  // The least and greatest value, by input; the name "" serves all floats. They default to (0, 1).
  std::map<std::string, std::pair<double, double>> ranges;

  // Inputs to imitate. They give shapes and ranges, and those that look like parameters (a K, a
  // threshold, offsets) are kept as they are.
  std::vector<NamedValue> like;

  RunOptions run;
};

// A seeded value for each required input. Indices are in range: to learn their bounds, the model
// is run on the CPU as far as the last node that uses them.
WINNOW_API std::vector<NamedValue> random_inputs(const Session& session,
                                                 const DrawOptions& options = {});

}  // namespace winnow
