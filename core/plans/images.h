// Ops that slide a window over a batch of images of any rank.
#pragma once

#include <vector>

#include "core/plans/activation.h"
#include "core/plans/interpolation.h"
#include "winnow/tensor.h"

namespace winnow {

// A tensor of shape [batch, channels, spatial...], or [batch, spatial..., channels].
struct Images {
  int64_t batch;
  int64_t channels;
  Extents spatial;
  int64_t positions;  // The product of `spatial`.
  bool channels_last;

  int64_t channel_stride() const { return channels_last ? 1 : positions; }
  int64_t position_stride() const { return channels_last ? channels : 1; }

  int64_t offset(int64_t image, int64_t channel, int64_t position) const {
    return image * channels * positions + channel * channel_stride() + position * position_stride();
  }

  Extents extents() const {
    Extents all{batch};
    all.insert(all.end(), spatial.begin(), spatial.end());
    all.insert(channels_last ? all.end() : all.begin() + 1, channels);
    return all;
  }
};

// At place `i`, kernel element `k` covers position i * stride + k * dilation - pad_begin.
struct WindowAxis {
  int64_t length = 0;  // Of the image, without padding.
  int64_t places = 0;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;
};

using Window = std::vector<WindowAxis>;

// The weights are [y.channels, x.channels / groups, kernel...] and the window slides over `x`.
// In a transposed convolution, `x` and `y` swap both of those roles.
struct ConvPlan {
  Images x;
  Images y;
  Window window;
  int64_t kernel_size;
  int64_t groups;
  Activation activation;
};

// y = activation(x * weights + bias + residual). The last two may be left undefined.
struct ConvInputs {
  Tensor x;
  Tensor weights;
  Tensor bias;
  Tensor residual;  // Of y's shape.
};

struct PoolPlan {
  enum class Kind : uint8_t { kMax, kAverage, kNorm };

  Kind kind;
  Images x;
  Images y;
  Window window;
  bool counts_padding = false;        // In an average.
  bool column_major_indices = false;  // Of the maxima.
  double order = 2;                   // Of a norm.
};

// The grid has a point for each position of `y`, innermost axis first, scaled to [-1, 1].
struct GridSamplePlan {
  Images x;
  Images y;
  SamplingRule rule;
};

// Local response normalisation, across `size` channels.
struct LrnPlan {
  Images x;
  int64_t size;
  float alpha;
  float beta;
  float bias;
};

}  // namespace winnow
