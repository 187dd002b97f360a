// Multiplies the bytes as they are, and corrects for the zero points afterwards:
//   sum((a - a_zero) * (b - b_zero)) = sum(a * b) - a_zero * sum(b) - b_zero * sum(a - a_zero)
#include <optional>

#include "cpu_kernels/quantized_products.h"
#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/vnni_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/integer_product.cc"
#include <hwy/foreach_target.h>

#include "cpu_kernels/tuned/panel_strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

// Without VNNI, x86 multiplies bytes only with saturation, or as pairs of 16-bit numbers. Enough
// rows repay widening both operands beforehand: first the even bytes of all words, then the odd.
constexpr bool kHasByteProducts = !HWY_ARCH_X86 || HWY_TARGET == HWY_AVX3_DL;
constexpr int64_t kMinWidenedRows = 5;

constexpr int kTileRows = HWY_ARCH_X86 ? 6 : 4;  // As many as the registers hold.
constexpr int64_t kBlockRows = 192;              // They stay in the second cache.

using PairTag = hn::Repartition<int16_t, IntTag>;

// Masked stores are slow on some processors.
HWY_INLINE void store_some(Ints cells, int32_t* to, int64_t most) {
  most >= kLanes ? hn::StoreU(cells, IntTag(), to) : hn::StoreN(cells, IntTag(), to, most);
}

// What a row adds to the corrections, as unsigned bytes.
struct RowTerms {
  int32_t zero;
  int32_t centred_sum;
};

class Multiplier {
 public:
  Multiplier(const IntegerProduct& product, CpuContext& context)
      : product_(product),
        plan_(product.plan),
        rows_(plan_.rows.value()),
        words_(plan_.words()),
        widens_(!kHasByteProducts && rows_ >= kMinWidenedRows),
        steps_(widens_ ? 2 * words_ : words_),
        a_(context, rows_ * steps_),
        terms_(context, rows_) {}

  void run(CpuContext& context) {
    ThreadPool& threads = context.threads();
    threads.parallel_for(rows_, grain_for(plan_.depth), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) prepare_row(row);
    });
    const int64_t strips = ceil_div(plan_.columns, kStripColumns);
    const int64_t grain =
        grain_for(plan_.depth * kStripColumns * ceil_div(std::min(rows_, kBlockRows), kTileRows));
    threads.parallel_for(ceil_div(rows_, kBlockRows) * strips, grain, [&](int64_t i, int64_t end) {
      std::optional<Scratch<int32_t>> widened;
      if (widens_) widened.emplace(context, steps_ * kStripColumns);
      for (; i < end; ++i)
        multiply_block(i / strips * kBlockRows, i % strips * kStripColumns,
                       widened ? widened->data() : nullptr);
    });
  }

 private:
  // Copies a row as unsigned bytes, padded to whole words.
  void prepare_row(int64_t row) {
    const hn::Repartition<uint8_t, IntTag> bytes;
    const hn::Repartition<uint64_t, IntTag> wide;
    const int64_t source_row = product_.a_matrix * rows_ + row;
    const uint8_t* from = product_.in.a + source_row * plan_.depth;
    int32_t* to = a_.data() + row * steps_;
    const auto flip = hn::Set(bytes, plan_.a_signed ? kSignOffset : 0);
    auto sums = hn::Zero(wide);
    for (int64_t k = 0; k < plan_.depth; k += hn::Lanes(bytes)) {
      const auto codes = hn::Xor(k + kLanes * kWordBytes <= plan_.depth
                                     ? hn::LoadU(bytes, from + k)
                                     : hn::LoadNOr(flip, bytes, from + k, plan_.depth - k),
                                 flip);
      const int64_t word = k / kWordBytes;
      Ints cells = hn::BitCast(IntTag(), codes);
      if (widens_) {
        const Ints even = hn::Set(IntTag(), 0x00ff00ff);
        store_some(hn::And(hn::ShiftRight<8>(cells), even), to + words_ + word, words_ - word);
        cells = hn::And(cells, even);
      }
      store_some(cells, to + word, words_ - word);
      sums = hn::Add(sums, hn::SumsOf8(codes));
    }
    const int32_t zero =
        signed_zero(product_.in.a_zero, plan_.a_zeros, source_row, plan_.a_signed) + kSignOffset;
    terms_[row] = {zero, static_cast<int32_t>(hn::ReduceSum(wide, sums) - plan_.depth * zero)};
  }

  // What the columns of a strip add to the corrections and the scaling.
  struct ColumnTerms {
    Ints sums[kStripVectors];
    Ints zeros[kStripVectors];
    Reals scales[kStripVectors];
    Reals biases[kStripVectors];
  };

  Ints zeros_from(int64_t column) const {
    const IntegerOperands& in = product_.in;
    if (plan_.b_zeros <= 1)
      return hn::Set(IntTag(), signed_zero(in.b_zero, plan_.b_zeros, 0, plan_.b_signed));
    const hn::Rebind<int8_t, IntTag> bytes;
    const int64_t first = (product_.b_matrix * plan_.columns + column) % plan_.b_zeros;
    const auto zeros = hn::LoadN(bytes, reinterpret_cast<const int8_t*>(in.b_zero) + first,
                                 plan_.columns - column);
    return hn::PromoteTo(IntTag(), hn::Xor(zeros, hn::Set(bytes, plan_.b_signed ? 0 : INT8_MIN)));
  }

  void find_column_terms(const StripCells<int32_t>& b, int64_t column, ColumnTerms& terms) const {
    const RealTag d;
    const IntegerOperands& in = product_.in;
    for (int v = 0; v < kStripVectors && column < plan_.columns; ++v, column += kLanes) {
      const int64_t left = plan_.columns - column;
      terms.sums[v] = b.load_ahead(IntTag(), v, words_);
      terms.zeros[v] = zeros_from(column);
      if (plan_.b_scales == 0) continue;
      terms.scales[v] = hn::Mul(
          hn::Set(d, in.a_scale != nullptr ? *in.a_scale : 1),
          plan_.b_scales > 1 ? hn::LoadN(d, in.b_scale + column, left) : hn::Set(d, *in.b_scale));
      terms.biases[v] =
          in.bias != nullptr ? hn::LoadN(d, in.bias + column, left) : hn::Set(d, -0.0F);
    }
  }

  void widen(const StripCells<int32_t>& b, int32_t* to) const {
    for (int64_t word = 0; word < words_; ++word) {
      HWY_UNROLL(4)
      for (int v = 0; v < kStripVectors; ++v, to += kLanes) {
        const auto pairs = hn::BitCast(PairTag(), b.load_ahead(IntTag(), v, word));
        const auto even = hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs)),
                   odd = hn::ShiftRight<8>(pairs);
        hn::StoreU(hn::BitCast(IntTag(), even), IntTag(), to);
        hn::StoreU(hn::BitCast(IntTag(), odd), IntTag(), to + words_ * kStripColumns);
      }
    }
  }

  static HWY_INLINE Ints load(const StripCells<int32_t>& b, int v, int64_t step) {
    return b.load_ahead(IntTag(), v, step);
  }
  static HWY_INLINE Ints load(const int32_t* widened, int v, int64_t step) {
    return hn::LoadU(IntTag(), widened + step * kStripColumns + v * kLanes);
  }

  // Rows past the last repeat it.
  template <int kRows, typename Strip>
  HWY_NOINLINE void sum_tile(const Strip b, int64_t first_row, Ints* results) {
    const int32_t* a[kRows];
    Ints sums[kRows][kStripVectors];
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      a[r] = a_.data() + std::min(first_row + r, rows_ - 1) * steps_;
      HWY_UNROLL(4)
      for (int v = 0; v < kStripVectors; ++v) sums[r][v] = hn::Zero(IntTag());
    }
    for (int64_t step = 0, steps = steps_; step < steps; ++step) {
      Ints codes[kStripVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kStripVectors; ++v) codes[v] = load(b, v, step);
      HWY_UNROLL(6)
      for (int r = 0; r < kRows; ++r) {
        const Ints factors = hn::Set(IntTag(), a[r][step]);
        HWY_UNROLL(4)
        for (int v = 0; v < kStripVectors; ++v) {
          if constexpr (std::is_pointer_v<Strip>) {
            sums[r][v] = hn::Add(sums[r][v],
                                 hn::WidenMulPairwiseAdd(IntTag(), hn::BitCast(PairTag(), factors),
                                                         hn::BitCast(PairTag(), codes[v])));
          } else {
            sums[r][v] = add_byte_products(factors, codes[v], sums[r][v]);
          }
        }
      }
    }
    HWY_UNROLL(24)
    for (int i = 0; i < kRows * kStripVectors; ++i)
      results[i] = sums[i / kStripVectors][i % kStripVectors];
  }

  HWY_INLINE void store_row(int64_t row, int64_t column, const Ints* sums,
                            const ColumnTerms& terms) {
    const IntTag d;
    const Ints zero = hn::Set(d, terms_[row].zero), row_sum = hn::Set(d, terms_[row].centred_sum);
    const int64_t columns = plan_.columns;
    const bool scales = plan_.b_scales > 0;
    int32_t* y = static_cast<int32_t*>(product_.y) + row * columns;
    for (int v = 0; v < kStripVectors && column < columns; ++v, column += kLanes) {
      Ints result =
          hn::NegMulAdd(row_sum, terms.zeros[v], hn::NegMulAdd(zero, terms.sums[v], sums[v]));
      if (scales) {
        const Reals real =
            hn::Add(hn::Mul(hn::ConvertTo(RealTag(), result), terms.scales[v]), terms.biases[v]);
        result = hn::IfThenElse(hn::RebindMask(d, hn::IsNaN(real)), hn::Set(d, INT32_MAX),
                                hn::BitCast(d, real));
      }
      store_some(result, y + column, columns - column);
    }
  }

  void multiply_block(int64_t first_row, int64_t column, int32_t* widened) {
    const StripCells<int32_t> b(product_.in.b + product_.b_matrix * plan_.matrix_words(), column,
                                plan_.columns, words_ + 1);
    ColumnTerms terms{};
    find_column_terms(b, column, terms);
    if (kHasByteProducts || !widens_) return multiply_rows(b, first_row, column, terms);
    widen(b, widened);
    multiply_rows<const int32_t*>(widened, first_row, column, terms);
  }

  template <typename Strip>
  void multiply_rows(const Strip& b, int64_t first_row, int64_t column, const ColumnTerms& terms) {
    const int64_t end = std::min(first_row + kBlockRows, rows_);
    for (int64_t row = first_row; row < end; row += kTileRows) {
      Ints sums[kTileRows * kStripVectors];
      const int64_t count = std::min<int64_t>(kTileRows, end - row);
      count == 1   ? sum_tile<1>(b, row, sums)
      : count == 2 ? sum_tile<2>(b, row, sums)
      : count <= 4 ? sum_tile<4>(b, row, sums)
                   : sum_tile<kTileRows>(b, row, sums);
      for (int64_t r = 0; r < count; ++r)
        store_row(row + r, column, sums + r * kStripVectors, terms);
    }
  }

  const IntegerProduct& product_;
  const IntegerProductPlan& plan_;
  int64_t rows_;
  int64_t words_;
  bool widens_;
  int64_t steps_;  // The cells of a row of `a_`.
  Scratch<int32_t> a_;
  Scratch<RowTerms> terms_;
};

void multiply_integers(const IntegerProduct& product, CpuContext& context) {
  Multiplier(product, context).run(context);
}

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(multiply_integers);

void integer_product_tuned(const IntegerProduct& product, CpuContext& context) {
  HWY_DYNAMIC_DISPATCH(multiply_integers)(product, context);
}

}  // namespace winnow
#endif
