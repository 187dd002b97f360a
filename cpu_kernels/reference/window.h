#pragma once

#include <span>
#include <vector>

#include "core/function_ref.h"
#include "core/plans/images.h"

namespace winnow {

// A kernel element and the image position under it. Both are row-major offsets.
struct Tap {
  int64_t kernel;
  int64_t position;
};

// Visits the window's places in [begin, end), each with its taps that miss the padding.
void for_each_place(const Window& window, int64_t begin, int64_t end,
                    FunctionRef<void(int64_t place, std::span<const Tap> taps)> visit);

// How many taps at this place fall on the image or on its padding.
double padded_tap_count(const Window& window, int64_t place);

}  // namespace winnow
