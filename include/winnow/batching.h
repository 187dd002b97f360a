// For servers that join several requests into one run.
#pragma once

#include <optional>

#include "winnow/session.h"

namespace winnow {

struct Batching {
  // Why the proof fails, with the node at which it ends unless that is at an input or output.
  std::optional<InvalidModel> obstacle;

  // Whether the graph proves that requests can be joined along the first axis of every input, and
  // every output be cut along its own, with no request's values reaching another's answer.
  bool rows_are_independent() const { return !obstacle; }
};

// The proof holds for requests that agree in their other lengths, have no empty axis, give the axes
// of one name and all first axes one length, and feed no initializer. If a joined run fails, run
// its requests apart. Rounding in a matrix product may still follow the number of rows.
//
// It may cost about as much as one run on the CPU, so call it once.
WINNOW_API Batching analyze_batching(const Session& session);

}  // namespace winnow
