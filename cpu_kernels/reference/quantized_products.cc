#include "cpu_kernels/quantized_products.h"

#include <cmath>

namespace winnow {
namespace {

void round_to_bytes(std::span<float> block) {
  float most = 0;
  for (const float x : block) most = std::fmax(most, std::abs(x));
  const ByteRounding rounding(most);
  for (float& x : block) x = std::rint(x * rounding.inverse) * rounding.scale;
}

float weight(const BlockProduct& product, int64_t k, int64_t column) {
  const BlockProductPlan& plan = product.plan;
  const uint32_t word = product.codes[cell_index(column, k / plan.fields(), plan.steps)];
  const uint32_t code = word >> (k % plan.fields() * plan.bits) & ((1U << plan.bits) - 1);
  const int64_t at = cell_index(column, k / plan.block, plan.blocks());
  float zero = plan.middle();
  if (plan.zeros == BlockProductPlan::Zeros::kBytes)
    zero = static_cast<const uint8_t*>(product.zeros)[at];
  if (plan.zeros == BlockProductPlan::Zeros::kReals)
    zero = static_cast<const float*>(product.zeros)[at];
  return (static_cast<float>(code) - zero) * product.scales[at];
}

}  // namespace

void pack_panels_reference(const PanelPlan& plan, const void* from, void* to) {
  for (int64_t matrix = 0; matrix < plan.matrices; ++matrix)
    for (int64_t column = 0; column < plan.padded_columns(); ++column)
      pack_column(plan, static_cast<const uint8_t*>(from), matrix, column,
                  static_cast<uint8_t*>(to));
}

void integer_product_reference(const IntegerProduct& product) {
  const auto& [plan, in, y, a_matrix, b_matrix] = product;
  const int64_t rows = plan.rows.value();
  const int32_t* b = in.b + b_matrix * plan.matrix_words();
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t a_row = a_matrix * rows + row;
    const int32_t a_zero = signed_zero(in.a_zero, plan.a_zeros, a_row, plan.a_signed);
    for (int64_t column = 0; column < plan.columns; ++column) {
      const int32_t b_zero =
          signed_zero(in.b_zero, plan.b_zeros, b_matrix * plan.columns + column, plan.b_signed);
      uint32_t sum = 0;
      for (int64_t k = 0; k < plan.depth; ++k) {
        const int32_t word = b[cell_index(column, k / kWordBytes, plan.words() + 1)];
        sum += (as_signed(in.a[a_row * plan.depth + k], plan.a_signed) - a_zero) *
               (static_cast<int8_t>(word >> (k % kWordBytes * 8)) - b_zero);
      }
      static_cast<uint32_t*>(y)[row * plan.columns + column] = finish_sum(plan, in, column, sum);
    }
  }
}

void block_product_reference(const BlockProduct& product, CpuContext& context) {
  const BlockProductPlan& plan = product.plan;
  Scratch<float> a(context, plan.depth);
  for (int64_t row = 0; row < plan.rows.value(); ++row) {
    std::copy_n(product.a + row * plan.depth, plan.depth, a.data());
    for (int64_t k = 0; plan.rounds_a && k < plan.depth; k += plan.block)
      round_to_bytes(a.span().subspan(k, std::min(plan.block, plan.depth - k)));
    for (int64_t column = 0; column < plan.columns; ++column) {
      double sum = product.bias != nullptr ? product.bias[column] : 0;
      for (int64_t k = 0; k < plan.depth; ++k) sum += double{a[k]} * weight(product, k, column);
      product.y[row * plan.columns + column] = static_cast<float>(sum);
    }
  }
}

}  // namespace winnow
