// Each takes float, float16 or bfloat16.
#pragma once

#include "core/plans/attention.h"
#include "core/plans/matmul.h"
#include "cuda_kernels/launch.h"

namespace winnow {

struct AttentionBuffers {
  DeviceRef queries;
  DeviceRef keys;
  DeviceRef values;
  DeviceRef bias;  // This and the next four are the ScoreInputs.
  DeviceRef mask;
  DeviceRef starts;
  DeviceRef lengths;
  DeviceRef sinks;
  DeviceRef y;
  DeviceRef shown;
};

// Queries times so many heads of keys, as cuBLAS computes it for all but a few rows.
MatMulPlan score_product(const AttentionPlan& plan, int64_t key_heads);

void launch_attention(const AttentionPlan& plan, DType type, const AttentionBuffers& buffers,
                      Recorder& recorder);

void launch_cache_copy(const CacheCopyPlan& plan, DeviceRef from, DeviceRef kept, DeviceRef to,
                       Recorder& recorder);

void launch_rotary(const RotaryPlan& plan, DType type, DeviceRef x, DeviceRef positions,
                   DeviceRef cos, DeviceRef sin, DeviceRef y, Recorder& recorder);

}  // namespace winnow
