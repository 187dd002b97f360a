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

constexpr int kTileRows = HWY_TARGET == HWY_AVX3_DL ? 6 : 4;  // As many as the registers hold.
constexpr int64_t kBlockRows = 192;                           // They stay in the second cache.

constexpr int64_t kVectorBytes = int64_t{kLanes} * kWordBytes;

// A strip as it is stored, with a step for each word.
struct StoredSteps {
  StripCells<int32_t> cells;
  int64_t count;

  HWY_INLINE int64_t word(int64_t step) const { return step; }
  HWY_INLINE Ints codes(int v, int64_t step) const { return cells.load_ahead(IntTag(), v, step); }
  static HWY_INLINE Ints add(Ints a, Ints b, Ints sums) { return add_byte_products(a, b, sums); }
};

// A copy of a strip for pair_sums, which is safe where two neighbouring codes add up to at most 128
// in magnitude. Trained weights mostly do. A word where they do not takes two steps, one for its
// even codes and one for its odd.
struct SafeSteps {
  static constexpr int kWordsPerSplit = 4;
  static constexpr int kSpareSplits = 8;

  int32_t* cells;
  int32_t* words;
  int64_t count = 0;

  // Gives up where too many words do.
  bool fill(const StoredSteps& stored) {
    const PairTag d;
    int64_t step = 0;
    for (int64_t word = 0; word < stored.count; ++word) {
      Ints codes[kStripVectors];
      auto most = hn::Zero(d);
      HWY_UNROLL(4)
      for (int v = 0; v < kStripVectors; ++v) {
        codes[v] = stored.codes(v, word);
        most = hn::Max(most, hn::Abs(pair_sums(hn::Set(IntTag(), 0x01010101), codes[v])));
      }
      // With no branch, which would be hard to predict. The next word may overwrite the second
      // step.
      const int splits = hn::AllFalse(d, hn::Gt(most, hn::Set(d, kSignOffset))) ? 0 : 1;
      const Ints odd = hn::Set(IntTag(), static_cast<int32_t>(splits * 0xff00ff00));
      int32_t* to = cells + step * kStripColumns;
      HWY_UNROLL(4)
      for (int v = 0; v < kStripVectors; ++v, to += kLanes) {
        hn::StoreU(hn::AndNot(odd, codes[v]), IntTag(), to);
        hn::StoreU(hn::And(odd, codes[v]), IntTag(), to + kStripColumns);
      }
      words[step] = words[step + 1] = static_cast<int32_t>(word);
      step += 1 + splits;
      if (step - word > word / kWordsPerSplit + kSpareSplits) return false;
    }
    count = step;
    return true;
  }

  HWY_INLINE int64_t word(int64_t step) const { return words[step]; }
  HWY_INLINE Ints codes(int v, int64_t step) const {
    return hn::LoadU(IntTag(), cells + step * kStripColumns + v * kLanes);
  }
  static HWY_INLINE Ints add(Ints a, Ints b, Ints sums) { return add_pairs(pair_sums(a, b), sums); }
};

// A copy of a strip in 16 bits: the even codes of all words, and then the odd. Each row has its own
// such copy after its bytes.
struct WideSteps {
  int32_t* cells;
  int64_t count;

  HWY_INLINE WideSteps(const StoredSteps& stored, int32_t* to)
      : cells(to), count(2 * stored.count) {
    for (int64_t word = 0; word < stored.count; ++word) {
      HWY_UNROLL(4)
      for (int v = 0; v < kStripVectors; ++v, to += kLanes) {
        const auto pairs = hn::BitCast(PairTag(), stored.codes(v, word));
        hn::StoreU(hn::BitCast(IntTag(), hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs))), IntTag(), to);
        hn::StoreU(hn::BitCast(IntTag(), hn::ShiftRight<8>(pairs)), IntTag(),
                   to + stored.count * kStripColumns);
      }
    }
  }

  HWY_INLINE int64_t word(int64_t step) const { return count / 2 + step; }
  HWY_INLINE Ints codes(int v, int64_t step) const {
    return hn::LoadU(IntTag(), cells + step * kStripColumns + v * kLanes);
  }
  static HWY_INLINE Ints add(Ints a, Ints b, Ints sums) {
    const PairTag d;
    return hn::Add(sums, hn::WidenMulPairwiseAdd(IntTag(), hn::BitCast(d, a), hn::BitCast(d, b)));
  }
};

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
        copies_strips_(kPrefersPairs && rows_ > kTileRows),
        row_bytes_(words_ * kWordBytes * (copies_strips_ ? 3 : 1)),
        a_(context, rows_ * row_bytes_),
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
      std::optional<Scratch<int32_t>> copy;
      if (copies_strips_) copy.emplace(context, 2 * words_ * (kStripColumns + 1));
      for (; i < end; ++i)
        multiply_block(i / strips * kBlockRows, i % strips * kStripColumns,
                       copy ? copy->data() : nullptr);
    });
  }

 private:
  // Copies a row as unsigned bytes, padded to whole words.
  void prepare_row(int64_t row) {
    const hn::Repartition<uint8_t, IntTag> bytes;
    const hn::Repartition<uint64_t, IntTag> wide;
    const int64_t source_row = product_.a_matrix * rows_ + row, padded = words_ * kWordBytes;
    const uint8_t* from = product_.in.a + source_row * plan_.depth;
    uint8_t* to = a_.data() + row * row_bytes_;
    const auto flip = hn::Set(bytes, plan_.a_signed ? kSignOffset : 0);
    auto sums = hn::Zero(wide);
    for (int64_t k = 0; k < plan_.depth; k += kVectorBytes) {
      // Partial loads and stores are slow on some processors.
      const bool is_whole = k + kVectorBytes <= plan_.depth;
      const auto codes =
          hn::Xor(flip, is_whole ? hn::LoadU(bytes, from + k)
                                 : hn::LoadNOr(flip, bytes, from + k, plan_.depth - k));
      const auto store = [&](auto cells, int part) HWY_ATTR {
        uint8_t* at = to + part * padded + k;
        is_whole ? hn::StoreU(hn::BitCast(bytes, cells), bytes, at)
                 : hn::StoreN(hn::BitCast(bytes, cells), bytes, at, padded - k);
      };
      store(codes, 0);
      if (copies_strips_) {
        const auto pairs = hn::BitCast(hn::RebindToUnsigned<PairTag>(), codes);
        store(hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs)), 1);
        store(hn::ShiftRight<8>(pairs), 2);
      }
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

  // Rows past the last repeat it.
  template <int kRows, typename Steps>
  HWY_NOINLINE void sum_tile(const Steps b, int64_t first_row, Ints* results) {
    const uint8_t* a[kRows];
    Ints sums[kRows][kStripVectors];
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      a[r] = a_.data() + std::min(first_row + r, rows_ - 1) * row_bytes_;
      HWY_UNROLL(4)
      for (int v = 0; v < kStripVectors; ++v) sums[r][v] = hn::Zero(IntTag());
    }
    for (int64_t step = 0; step < b.count; ++step) {
      const int64_t word = b.word(step);
      Ints codes[kStripVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kStripVectors; ++v) codes[v] = b.codes(v, step);
      HWY_UNROLL(6)
      for (int r = 0; r < kRows; ++r) {
        const Ints factors = repeated_word(a[r] + word * kWordBytes);
        HWY_UNROLL(4)
        for (int v = 0; v < kStripVectors; ++v)
          sums[r][v] = Steps::add(factors, codes[v], sums[r][v]);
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
      column + kLanes <= columns ? hn::StoreU(result, d, y + column)
                                 : hn::StoreN(result, d, y + column, columns - column);
    }
  }

  void multiply_block(int64_t first_row, int64_t column, int32_t* copy) {
    const StripCells<int32_t> b(product_.in.b + product_.b_matrix * plan_.matrix_words(), column,
                                plan_.columns, words_ + 1);
    ColumnTerms terms{};
    find_column_terms(b, column, terms);
    const StoredSteps stored{b, words_};
    if (!kPrefersPairs || !copies_strips_) return multiply_rows(stored, first_row, column, terms);
    SafeSteps safe{copy, copy + 2 * words_ * kStripColumns};
    safe.fill(stored) ? multiply_rows(safe, first_row, column, terms)
                      : multiply_rows(WideSteps(stored, copy), first_row, column, terms);
  }

  template <typename Steps>
  void multiply_rows(const Steps& b, int64_t first_row, int64_t column, const ColumnTerms& terms) {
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
  bool copies_strips_;
  int64_t row_bytes_;
  Scratch<uint8_t> a_;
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
