// Products with weights in panels, and their packing.
#pragma once

#include "core/cpu_context.h"
#include "core/plans/block_product.h"
#include "core/plans/integer_product.h"

namespace winnow {

void pack_panels_reference(const PanelPlan& plan, const void* from, void* to);
void pack_panels_tuned(const PanelPlan& plan, const void* from, void* to, ThreadPool& threads);

// One product of a batch: matrix `a_matrix` of `in.a` times matrix `b_matrix` of `in.b`.
struct IntegerProduct {
  IntegerProductPlan plan;
  IntegerOperands in;
  void* y;  // Of int32 or float.
  int64_t a_matrix = 0;
  int64_t b_matrix = 0;
};

void integer_product_reference(const IntegerProduct& product);
void integer_product_tuned(const IntegerProduct& product, CpuContext& context);

struct BlockProduct {
  BlockProductPlan plan;
  const float* a;
  const uint32_t* codes;
  const float* scales;
  const void* zeros;  // Bytes or floats, as the plan says.
  const float* bias;  // May be null.
  float* y;
};

void block_product_reference(const BlockProduct& product, CpuContext& context);
void block_product_tuned(const BlockProduct& product, CpuContext& context);

}  // namespace winnow
