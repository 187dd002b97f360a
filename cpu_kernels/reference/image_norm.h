// Normalisations of images and vectors, on float or double.
#pragma once

#include "core/plans/group_norm.h"
#include "core/plans/images.h"
#include "core/thread_pool.h"

namespace winnow {

// One element for each channel.
struct ChannelStatistics {
  Tensor mean;
  Tensor variance;
};

struct ChannelAffine {
  Tensor scale;
  Tensor bias;
};

// Over all images and positions.
void measure_channels(const Images& images, const Tensor& x, ChannelStatistics& statistics);

// y = (x - mean) / sqrt(variance + epsilon) * scale + bias
void normalize_channels(const Images& images, const Tensor& x, const ChannelStatistics& statistics,
                        const ChannelAffine& affine, float epsilon, Tensor& y);

// The same, with the statistics of each group of channels in each image.
void normalize_groups(const GroupNormPlan& plan, const Tensor& x, const ChannelAffine& affine,
                      Tensor& y, ThreadPool& threads);

// result = running * momentum + current * (1 - momentum)
void blend(const Tensor& running, const Tensor& current, float momentum, Tensor& result);

void lrn_reference(const LrnPlan& plan, const Tensor& x, Tensor& y);

// Divides the channels at each position by their L1 or L2 norm. Zeros stay zeros.
void normalize_vectors(const Images& images, int order, const Tensor& x, Tensor& y);

}  // namespace winnow
