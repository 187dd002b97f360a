#pragma once

#include "core/dim.h"

namespace winnow {

// GroupNormalization, or with a group for each channel InstanceNormalization.
struct GroupNormPlan {
  Dim images;
  Dim positions;
  int64_t channels;
  int64_t group_size;          // In channels.
  int64_t channels_per_scale;  // And per bias: 1, or in old models the group's size.
  float epsilon;
  int32_t channels_last;
};

}  // namespace winnow
