#pragma once

#include "core/portable.h"

namespace winnow {

// Fourier transforms of frames. The input is [outer, samples, inner, parts] and the output is
// [outer, frames, bins, inner, parts], where `parts` is 1 for real numbers and 2 for complex ones.
struct FourierPlan {
  int64_t outer = 1;
  int64_t samples = 0;
  int64_t inner = 1;
  int64_t length = 0;  // Of each transform. Its input is cut, or padded with zeros.
  int64_t bins = 0;    // How many of its results are kept.
  int64_t frames = 1;
  int64_t frame_step = 0;
  bool inverse = false;
  bool half_spectrum = false;  // The input is one side of a real signal's spectrum.
};

struct MelPlan {
  int64_t mel_bins;
  int64_t dft_length;
  int64_t sample_rate;
  double lowest_hertz;
  double highest_hertz;

  int64_t spectrum_bins() const { return dft_length / 2 + 1; }
};

}  // namespace winnow
