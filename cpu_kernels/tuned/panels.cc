#include <hwy/highway.h>

#include <array>
#include <cstring>

#include "cpu_kernels/quantized_products.h"
#include "cpu_kernels/tuned/grain.h"

namespace winnow {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kStepBytes = int64_t{kPanelColumns} * kWordBytes;

// A whole panel of an integer product, from bytes that are stored by rows.
void interleave_rows(const PanelPlan& plan, const uint8_t* from, uint8_t* to) {
  const hn::Full128<uint8_t> d;
  const hn::Repartition<int32_t, decltype(d)> d32;
  const hn::RebindToSigned<decltype(d)> signed_bytes;
  const auto row = [&](int64_t k) {
    if (k >= plan.depth) return hn::Zero(d);
    return hn::Add(hn::LoadU(d, from + k * plan.columns), hn::Set(d, plan.offset));
  };
  alignas(kStepBytes) std::array<int32_t, kPanelColumns> sums{};
  for (int64_t k = 0; k < plan.depth; k += kWordBytes, to += kStepBytes) {
    hn::StoreInterleaved4(row(k), row(k + 1), row(k + 2), row(k + 3), d, to);
    for (std::size_t column = 0; column < kPanelColumns; column += hn::Lanes(d32)) {
      const auto codes = hn::BitCast(signed_bytes, hn::LoadU(d, to + column * kWordBytes));
      hn::Store(hn::Add(hn::Load(d32, &sums[column]), hn::SumsOf4(codes)), d32, &sums[column]);
    }
  }
  std::memcpy(to, sums.data(), kStepBytes);
}

// A whole panel whose cells are ready, one column after another.
void interleave_words(const uint8_t* from, int64_t steps, uint8_t* to) {
  for (int64_t step = 0; step < steps; ++step)
    for (int64_t column = 0; column < kPanelColumns; ++column, to += kWordBytes)
      std::memcpy(to, from + (column * steps + step) * kWordBytes, kWordBytes);
}

void pack_panel(const PanelPlan& plan, const uint8_t* from, int64_t matrix, int64_t first,
                uint8_t* to) {
  const int64_t steps = plan.steps(), column_bytes = plan.depth * plan.element_bytes;
  if (first + kPanelColumns <= plan.columns && plan.cell_bytes() == kWordBytes) {
    const uint8_t* source = from + matrix * plan.columns * column_bytes;
    uint8_t* panel = to + matrix * plan.matrix_bytes() + first * steps * kWordBytes;
    if (!plan.transposed && plan.with_sums) return interleave_rows(plan, source + first, panel);
    if (plan.transposed && plan.offset == 0 && !plan.with_sums &&
        plan.fields * plan.element_bytes == kWordBytes && column_bytes == steps * kWordBytes)
      return interleave_words(source + first * column_bytes, steps, panel);
  }
  for (int64_t column = first; column < first + kPanelColumns; ++column)
    pack_column(plan, from, matrix, column, to);
}

}  // namespace

void pack_panels_tuned(const PanelPlan& plan, const void* from, void* to, ThreadPool& threads) {
  const int64_t panels = plan.padded_columns() / kPanelColumns;
  threads.parallel_for(plan.matrices * panels, grain_for(plan.depth * kPanelColumns),
                       [&](int64_t begin, int64_t end) {
                         for (int64_t i = begin; i < end; ++i)
                           pack_panel(plan, static_cast<const uint8_t*>(from), i / panels,
                                      i % panels * kPanelColumns, static_cast<uint8_t*>(to));
                       });
}

}  // namespace winnow
