#pragma once

#include <cstdint>

namespace winnow {

// How an op takes images whose channel axis is last, as convolutions prefer them.
enum class ChannelsLast : std::uint8_t {
  kNever,
  kElementwise,  // As it is, with all of its inputs in that layout.
  kJoinsOnAxis,  // Likewise, with its `axis` renumbered.
  kCutsOnAxis,   // Its first input, with its `axis` renumbered.
  kListsAxes,    // Its first input, with the order of the axes in `axes`.
  kTakesAxes,    // Its first input, with the axes in its fourth renumbered.
  kReduces,      // Its first input, with the axes in its second renumbered.
  kInternalOp,   // Its first input, as the op of the same name in kInternalDomain.
};

}  // namespace winnow
