// Products with block-quantised weights, a strip of columns at a time. The weights are never whole
// in float: a few rows meet the codes in registers, and more meet a dequantised strip.
#include "cpu_kernels/product.h"
#include "cpu_kernels/quantized_products.h"
#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/vnni_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/block_product.cc"
#include <hwy/foreach_target.h>

#include "cpu_kernels/tuned/panel_strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

constexpr int64_t kMinDequantizedRows = 4;
constexpr int kByteTileRows = HWY_REGISTERS >= 32 ? 4 : 3;

// The weights of a strip, and its results.
class WeightStrip {
 public:
  HWY_INLINE WeightStrip(const BlockProduct& product, int64_t column)
      : product_(product),
        column_(column),
        block_words_(product.plan.block / product.plan.fields()),
        words_(product.plan.words()),
        blocks_(product.plan.blocks()),
        codes_(reinterpret_cast<const int32_t*>(product.codes), column, product.plan.columns,
               product.plan.steps),
        scales_(product.scales, column, product.plan.columns, blocks_) {}

  int64_t blocks() const { return blocks_; }
  int64_t words() const { return words_; }
  int64_t first_word(int64_t block) const { return std::min(block * block_words_, words_); }

  HWY_INLINE Ints codes(int v, int64_t word) const { return codes_.load_ahead(IntTag(), v, word); }
  HWY_INLINE Reals scales(int v, int64_t block) const {
    return scales_.load_ahead(RealTag(), v, block);
  }

  HWY_INLINE Reals zeros(int v, int64_t block) const {
    using enum BlockProductPlan::Zeros;
    if (product_.plan.zeros == kMiddle) return hn::Set(RealTag(), product_.plan.middle());
    const int64_t at = scales_.at(v, block) - product_.scales;
    if (product_.plan.zeros == kReals)
      return hn::LoadU(RealTag(), static_cast<const float*>(product_.zeros) + at);
    const auto bytes =
        hn::LoadU(hn::Rebind<uint8_t, IntTag>(), static_cast<const uint8_t*>(product_.zeros) + at);
    return hn::ConvertTo(RealTag(), hn::PromoteTo(IntTag(), bytes));
  }

  int64_t columns() const {
    return std::min<int64_t>(kStripColumns, product_.plan.columns - column_);
  }
  float* results(int64_t row) const { return product_.y + row * product_.plan.columns + column_; }

  // Adds the bias.
  HWY_NOINLINE void store(int64_t row, const float* sums) const {
    const RealTag d;
    for (int64_t at = 0; at < columns(); at += kLanes) {
      Reals y = hn::LoadN(d, sums + at, columns() - at);
      if (product_.bias != nullptr)
        y = hn::Add(y, hn::LoadN(d, product_.bias + column_ + at, columns() - at));
      hn::StoreN(y, d, results(row) + at, columns() - at);
    }
  }

 private:
  const BlockProduct& product_;
  int64_t column_;
  int64_t block_words_;
  int64_t words_;
  int64_t blocks_;
  StripCells<int32_t> codes_;
  StripCells<float> scales_;
};

// Takes the lowest code out of each word, less its zero point.
HWY_INLINE Reals take_centred(Ints& codes, int bits, Reals zeros) {
  const Ints code = hn::And(codes, hn::Set(IntTag(), (1 << bits) - 1));
  codes = hn::ShiftRightSame(codes, bits);
  return hn::Sub(hn::ConvertTo(RealTag(), code), zeros);
}

// `a` is padded to whole words.
template <int kBits>
void multiply_row(const WeightStrip& strip, const float* a, int64_t row) {
  constexpr int kFields = kWordBits / kBits;
  const RealTag d;
  HWY_ALIGN float totals[kStripColumns] = {};
  for (int64_t block = 0; block < strip.blocks(); ++block) {
    Reals sums[kStripVectors], zeros[kStripVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kStripVectors; ++v) {
      sums[v] = hn::Zero(d);
      zeros[v] = strip.zeros(v, block);
    }
    for (int64_t word = strip.first_word(block); word < strip.first_word(block + 1); ++word) {
      Ints codes[kStripVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kStripVectors; ++v) codes[v] = strip.codes(v, word);
      HWY_UNROLL(4)
      for (int field = 0; field < kFields; ++field) {
        const Reals factor = hn::Set(d, a[word * kFields + field]);
        HWY_UNROLL(4)
        for (int v = 0; v < kStripVectors; ++v)
          sums[v] = hn::MulAdd(take_centred(codes[v], kBits, zeros[v]), factor, sums[v]);
      }
    }
    HWY_UNROLL(4)
    for (int v = 0; v < kStripVectors; ++v) {
      float* total = totals + v * kLanes;
      hn::Store(hn::MulAdd(sums[v], strip.scales(v, block), hn::Load(d, total)), d, total);
    }
  }
  strip.store(row, totals);
}

// Into [words * fields, kStripColumns].
void dequantize(const WeightStrip& strip, int bits, float* weights) {
  const int fields = kWordBits / bits;
  for (int64_t block = 0; block < strip.blocks(); ++block) {
    for (int v = 0; v < kStripVectors; ++v) {
      const Reals zeros = strip.zeros(v, block), scales = strip.scales(v, block);
      for (int64_t word = strip.first_word(block); word < strip.first_word(block + 1); ++word) {
        Ints codes = strip.codes(v, word);
        for (int64_t k = word * fields; k < (word + 1) * fields; ++k)
          hn::StoreU(hn::Mul(take_centred(codes, bits, zeros), scales), RealTag(),
                     weights + k * kStripColumns + v * kLanes);
      }
    }
  }
}

// The rows of `a`, rounded to signed bytes block by block.
class RoundedRows {
 public:
  RoundedRows(const BlockProduct& product, CpuContext& context)
      : product_(product),
        blocks_(product.plan.blocks()),
        bytes_(context, product.plan.rows.value() * blocks_ * product.plan.block),
        terms_(context, product.plan.rows.value() * blocks_) {
    context.threads().parallel_for(product.plan.rows.value() * blocks_,
                                   grain_for(2 * sizeof(float) * product.plan.block),
                                   [&](int64_t begin, int64_t end) { round_blocks(begin, end); });
  }

  // Rows past the last repeat it.
  template <int kBits, int kRows>
  HWY_NOINLINE void multiply(const WeightStrip& strip, int64_t first_row) {
    const RealTag d;
    const int64_t count = std::min<int64_t>(kRows, product_.plan.rows.value() - first_row);
    const uint8_t* a[kRows];
    const BlockTerms* terms[kRows];
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) {
      const int64_t first_block = (first_row + std::min<int64_t>(r, count - 1)) * blocks_;
      a[r] = bytes_.data() + first_block * product_.plan.block;
      terms[r] = terms_.data() + first_block;
    }
    HWY_ALIGN float totals[kRows][kStripColumns] = {};
    for (int64_t block = 0; block < blocks_; ++block) {
      Ints sums[kRows][kStripVectors];
      HWY_UNROLL(16)
      for (int i = 0; i < kRows * kStripVectors; ++i)
        sums[i / kStripVectors][i % kStripVectors] = hn::Zero(IntTag());
      for (int64_t word = strip.first_word(block); word < strip.first_word(block + 1); ++word) {
        HWY_UNROLL(4)
        for (int v = 0; v < kStripVectors; ++v) {
          const Ints codes = strip.codes(v, word);
          HWY_UNROLL(4)
          for (int r = 0; r < kRows; ++r)
            sums[r][v] = add_word<kBits>(codes, a[r] + word * (kWordBits / kBits), sums[r][v]);
        }
      }
      HWY_UNROLL(4)
      for (int v = 0; v < kStripVectors; ++v) {
        const Reals zeros = strip.zeros(v, block), scales = strip.scales(v, block);
        HWY_UNROLL(4)
        for (int r = 0; r < kRows; ++r) {
          const auto [scale, sum] = terms[r][block];
          const Reals centred = hn::NegMulAdd(zeros, hn::Set(d, sum), hn::ConvertTo(d, sums[r][v]));
          float* total = totals[r] + v * kLanes;
          hn::Store(hn::MulAdd(centred, hn::Mul(scales, hn::Set(d, scale)), hn::Load(d, total)), d,
                    total);
        }
      }
    }
    for (int r = 0; r < count; ++r) strip.store(first_row + r, totals[r]);
  }

 private:
  struct BlockTerms {
    float scale;
    float sum;  // Of its bytes, or NaN if the block has a value that is not finite.
  };

  // For 4 bits, the four bytes that meet a word's low nibbles come before the other four.
  template <int kBits>
  static HWY_INLINE Ints add_word(Ints codes, const uint8_t* a, Ints sums) {
    if constexpr (kBits == 8) return add_byte_products(codes, repeated_word(a), sums);
    const Ints mask = hn::Set(IntTag(), 0x0f0f0f0f);
    const Ints low = hn::And(codes, mask), high = hn::And(hn::ShiftRight<4>(codes), mask);
    const Ints even = repeated_word(a), odd = repeated_word(a + kWordBytes);
    // Nibbles are too small to saturate 16 bits.
    if constexpr (kPrefersPairs)
      return add_pairs(hn::Add(pair_sums(low, even), pair_sums(high, odd)), sums);
    return add_byte_products(high, odd, add_byte_products(low, even, sums));
  }

  void round_blocks(int64_t begin, int64_t end) {
    const RealTag d;
    const hn::Rebind<int8_t, IntTag> narrow;
    const hn::Full128<uint8_t> sixteen;
    constexpr uint8_t kEvenFirst[] = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
    const BlockProductPlan& plan = product_.plan;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = i % blocks_ * plan.block;
      const float* a = product_.a + i / blocks_ * plan.depth + first;
      const auto load = [&](int64_t k) HWY_ATTR {
        return hn::LoadN(d, a + k, std::max<int64_t>(plan.depth - first - k, 0));
      };
      Reals most = hn::Zero(d), sums = most;
      for (int64_t k = 0; k < plan.block; k += kLanes) most = hn::Max(most, hn::Abs(load(k)));
      const ByteRounding rounding(hn::ReduceMax(d, most));
      uint8_t* bytes = bytes_.data() + i * plan.block;
      for (int64_t k = 0; k < plan.block; k += kLanes) {
        const Reals codes = hn::Round(hn::Mul(load(k), hn::Set(d, rounding.inverse)));
        sums = hn::Add(sums, codes);
        hn::StoreU(hn::DemoteTo(narrow, hn::ConvertTo(IntTag(), codes)), narrow,
                   reinterpret_cast<int8_t*>(bytes + k));
      }
      terms_[i] = {rounding.scale, hn::ReduceSum(d, sums)};
      for (int64_t k = 0; plan.bits == 4 && k < plan.block; k += sizeof(kEvenFirst))
        hn::StoreU(
            hn::TableLookupBytes(hn::LoadU(sixteen, bytes + k), hn::LoadU(sixteen, kEvenFirst)),
            sixteen, bytes + k);
    }
  }

  const BlockProduct& product_;
  int64_t blocks_;
  Scratch<uint8_t> bytes_;
  Scratch<BlockTerms> terms_;
};

// Calls `body(begin, end)` on ranges of columns that start at a strip.
void share_columns(const BlockProductPlan& plan, ThreadPool& threads,
                   FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t strips = grain_for(plan.depth * kStripColumns * plan.rows.value());
  threads.parallel_for(plan.columns, strips * kStripColumns, body);
}

void multiply_rounded(const BlockProduct& product, CpuContext& context) {
  const int64_t rows = product.plan.rows.value();
  const bool has_nibbles = product.plan.bits == 4;
  RoundedRows a(product, context);
  share_columns(product.plan, context.threads(), [&](int64_t column, int64_t end) HWY_ATTR {
    for (; column < end; column += kStripColumns) {
      const WeightStrip strip(product, column);
      int64_t row = 0;
      for (; row + 1 < rows; row += kByteTileRows)
        has_nibbles ? a.multiply<4, kByteTileRows>(strip, row)
                    : a.multiply<8, kByteTileRows>(strip, row);
      if (row < rows) has_nibbles ? a.multiply<4, 1>(strip, row) : a.multiply<8, 1>(strip, row);
    }
  });
}

void multiply_few_rows(const BlockProduct& product, CpuContext& context) {
  const BlockProductPlan& plan = product.plan;
  const int64_t rows = plan.rows.value(), padded = plan.words() * plan.fields();
  Scratch<float> a(context, rows * padded);
  for (int64_t row = 0; row < rows; ++row)
    std::fill(std::copy_n(product.a + row * plan.depth, plan.depth, a.data() + row * padded),
              a.data() + (row + 1) * padded, 0.0F);
  const auto multiply = plan.bits == 2   ? multiply_row<2>
                        : plan.bits == 4 ? multiply_row<4>
                                         : multiply_row<8>;
  share_columns(plan, context.threads(), [&](int64_t column, int64_t end) HWY_ATTR {
    for (; column < end; column += kStripColumns)
      for (int64_t row = 0; row < rows; ++row)
        multiply(WeightStrip(product, column), a.data() + row * padded, row);
  });
}

void multiply_dequantized(const BlockProduct& product, CpuContext& context) {
  const BlockProductPlan& plan = product.plan;
  const int64_t rows = plan.rows.value();
  share_columns(plan, context.threads(), [&](int64_t column, int64_t end) HWY_ATTR {
    Scratch<float> weights(context, plan.words() * plan.fields() * kStripColumns);
    for (; column < end; column += kStripColumns) {
      const WeightStrip strip(product, column);
      dequantize(strip, plan.bits, weights.data());
      multiply_tuned({.type = DType::kFloat32,
                      .rows = rows,
                      .depth = plan.depth,
                      .columns = strip.columns(),
                      .a = {product.a, plan.depth, 1},
                      .b = {weights.data(), kStripColumns, 1},
                      .y = strip.results(0),
                      .y_row_stride = plan.columns},
                     context);
      for (int64_t row = 0; product.bias != nullptr && row < rows; ++row)
        strip.store(row, strip.results(row));
    }
  });
}

void multiply_blocks(const BlockProduct& product, CpuContext& context) {
  if (product.plan.rounds_a) return multiply_rounded(product, context);
  if (product.plan.rows.value() < kMinDequantizedRows) return multiply_few_rows(product, context);
  multiply_dequantized(product, context);
}

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(multiply_blocks);

void block_product_tuned(const BlockProduct& product, CpuContext& context) {
  HWY_DYNAMIC_DISPATCH(multiply_blocks)(product, context);
}

}  // namespace winnow
#endif
