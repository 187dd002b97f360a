// A blocked matrix product. Each result sums its terms in an order that only the shapes decide.
#include "cpu_kernels/product.h"

#include <algorithm>

#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/tuned/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kTileRows = 6;      // By two vectors: as many sums as AVX2's registers hold.
constexpr int64_t kPanelDepth = 256;  // A panel of `b` stays in the first cache,
constexpr int64_t kBlockRows = 192;   // and a block of `a` in the second.
constexpr int64_t kTermsPerTask = 1 << 16;
constexpr int64_t kMaxStreamingRows = 3;

template <typename T>
struct Kernel {
  using Tag = hn::CappedTag<T, 64 / sizeof(T)>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t kMaxWidth = 2 * hn::MaxLanes(Tag());

  struct Panel {
    int64_t first_term;
    int64_t depth;
    int64_t first_column;
    int64_t columns;
    HWY_ALIGN T values[kPanelDepth * kMaxWidth];
  };

  static int64_t lanes() { return static_cast<int64_t>(hn::Lanes(Tag())); }

  static const T* at(const MatrixRef& matrix, int64_t row, int64_t column) {
    return static_cast<const T*>(matrix.data) + row * matrix.row_stride +
           column * matrix.column_stride;
  }

  // Packs columns that are stored as rows, in squares of four. Gives how many terms it has done.
  static int64_t pack_squares(const MatrixRef& b, Panel& panel) {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (std::is_same_v<T, float>) {
      if (b.row_stride != 1 || panel.columns != kMaxWidth) return 0;
      const hn::Full128<T> d;
      const int64_t depth = panel.depth / 4 * 4, stride = b.column_stride;
      for (int64_t j = 0; j < kMaxWidth; j += 4) {
        const T* from = at(b, panel.first_term, panel.first_column + j);
        for (int64_t k = 0; k < depth; k += 4) {
          const auto load = [&](int i) HWY_ATTR { return hn::LoadU(d, from + i * stride + k); };
          const auto store = [&](int i, auto even, auto odd) HWY_ATTR {
            T* to = panel.values + (k + i) * kMaxWidth + j;
            hn::Store(hn::InterleaveLower(d, even, odd), d, to);
            hn::Store(hn::InterleaveUpper(d, even, odd), d, to + kMaxWidth);
          };
          // A cache line of the next panel, for each line's worth of this one.
          prefetch(from + k / 4 % 4 * stride + k, kMaxWidth * stride * sizeof(T));
          const auto c0 = load(0), c1 = load(1), c2 = load(2), c3 = load(3);
          store(0, hn::InterleaveLower(d, c0, c2), hn::InterleaveLower(d, c1, c3));
          store(2, hn::InterleaveUpper(d, c0, c2), hn::InterleaveUpper(d, c1, c3));
        }
      }
      return depth;
    }
#endif
    return 0;
  }

  static void pack(const MatrixRef& b, Panel& panel) {
    for (int64_t k = pack_squares(b, panel); k < panel.depth; ++k) {
      const T* from = at(b, panel.first_term + k, panel.first_column);
      T* to = panel.values + k * kMaxWidth;
      if (b.column_stride == 1 && panel.columns == kMaxWidth) {
        std::copy_n(from, kMaxWidth, to);
      } else {
        std::fill_n(to, kMaxWidth, T{0});
        for (int64_t j = 0; j < panel.columns; ++j) to[j] = from[j * b.column_stride];
      }
    }
  }

  static HWY_INLINE void add_term(T factor, Vector left, Vector right, Vector& left_sum,
                                  Vector& right_sum) {
    const Vector factors = hn::Set(Tag(), factor);
    left_sum = hn::MulAdd(factors, left, left_sum);
    right_sum = hn::MulAdd(factors, right, right_sum);
  }

  static HWY_INLINE void store_row(const Product& product, const Panel& panel, int64_t row,
                                   Vector left, Vector right) {
    if (row >= product.rows) return;
    const Tag tag;
    T* y = static_cast<T*>(product.y) + row * product.y_row_stride + panel.first_column;
    const auto store = [&](Vector sum, T* to, int64_t count) HWY_ATTR {
      if (panel.first_term > 0) sum = hn::Add(sum, hn::LoadN(tag, to, count));
      hn::StoreN(sum, tag, to, count);
    };
    store(left, y, panel.columns);
    if (panel.columns > lanes()) store(right, y + lanes(), panel.columns - lanes());
  }

  // A whole tile needs no masks, which are slow on some processors.
  template <typename... Vectors>
  static HWY_INLINE void store_tile(const Product& product, const Panel& panel, int64_t row,
                                    Vectors... sums) {
    const Tag tag;
    const int64_t stride = product.y_row_stride;
    const bool adds = panel.first_term > 0;
    T* const y = static_cast<T*>(product.y) + row * stride + panel.first_column;
    const auto store = [&](int64_t index, Vector sum) HWY_ATTR {
      T* to = y + index / 2 * stride + index % 2 * lanes();
      hn::StoreU(adds ? hn::Add(sum, hn::LoadU(tag, to)) : sum, tag, to);
    };
    int64_t index = 0;
    (store(index++, sums), ...);
  }

  // The sums have names because vectors of some targets cannot be kept in arrays.
  static void multiply_tile(const Product& product, const Panel& panel, int64_t row) {
    const Tag tag;
    const T* a[kTileRows];
    for (int64_t i = 0; i < kTileRows; ++i)
      a[i] = at(product.a, std::min(row + i, product.rows - 1), panel.first_term);
    Vector l0 = hn::Zero(tag), l1 = l0, l2 = l0, l3 = l0, l4 = l0, l5 = l0;
    Vector r0 = l0, r1 = l0, r2 = l0, r3 = l0, r4 = l0, r5 = l0;
    for (int64_t k = 0, term = 0; k < panel.depth; ++k, term += product.a.column_stride) {
      const Vector left = hn::Load(tag, panel.values + k * kMaxWidth);
      const Vector right = hn::Load(tag, panel.values + k * kMaxWidth + lanes());
      add_term(a[0][term], left, right, l0, r0);
      add_term(a[1][term], left, right, l1, r1);
      add_term(a[2][term], left, right, l2, r2);
      add_term(a[3][term], left, right, l3, r3);
      add_term(a[4][term], left, right, l4, r4);
      add_term(a[5][term], left, right, l5, r5);
    }
    if (row + kTileRows <= product.rows && panel.columns == 2 * lanes())
      return store_tile(product, panel, row, l0, r0, l1, r1, l2, r2, l3, r3, l4, r4, l5, r5);
    store_row(product, panel, row, l0, r0);
    store_row(product, panel, row + 1, l1, r1);
    store_row(product, panel, row + 2, l2, r2);
    store_row(product, panel, row + 3, l3, r3);
    store_row(product, panel, row + 4, l4, r4);
    store_row(product, panel, row + 5, l5, r5);
  }

  static void multiply_block(const Product& product, int64_t first_row, int64_t first_column) {
    Panel panel;
    panel.first_column = first_column;
    panel.columns = std::min(2 * lanes(), product.columns - first_column);
    const int64_t end_row = std::min(first_row + kBlockRows, product.rows);
    for (panel.first_term = 0; panel.first_term < product.depth; panel.first_term += kPanelDepth) {
      panel.depth = std::min(kPanelDepth, product.depth - panel.first_term);
      pack(product.b, panel);
      for (int64_t row = first_row; row < end_row; row += kTileRows)
        multiply_tile(product, panel, row);
    }
  }

  // The results of one row in four columns, which lie `gap` apart.
  static HWY_INLINE void dots(const Product& product, int64_t row, int64_t column, int64_t gap) {
    const Tag tag;
    const int64_t count = product.depth, b_gap = gap * product.b.column_stride;
    const T *a = at(product.a, row, 0), *b = at(product.b, 0, column);
    Vector e0 = hn::Zero(tag), e1 = e0, e2 = e0, e3 = e0, o0 = e0, o1 = e0, o2 = e0, o3 = e0;
    const auto add = [&](const auto& load, Vector& s0, Vector& s1, Vector& s2, Vector& s3)
                         HWY_ATTR {
                           const Vector factors = load(a);
                           s0 = hn::MulAdd(factors, load(b), s0);
                           s1 = hn::MulAdd(factors, load(b + b_gap), s1);
                           s2 = hn::MulAdd(factors, load(b + 2 * b_gap), s2);
                           s3 = hn::MulAdd(factors, load(b + 3 * b_gap), s3);
                         };

    // Even and odd vectors have sums of their own.
    int64_t i = 0;
    for (; i + 2 * lanes() <= count; i += 2 * lanes()) {
      add([&](const T* x) HWY_ATTR { return hn::LoadU(tag, x + i); }, e0, e1, e2, e3);
      add([&](const T* x) HWY_ATTR { return hn::LoadU(tag, x + i + lanes()); }, o0, o1, o2, o3);
    }
    for (; i < count; i += lanes())
      add([&](const T* x) HWY_ATTR { return hn::LoadN(tag, x + i, count - i); }, e0, e1, e2, e3);
    T* y = static_cast<T*>(product.y) + row * product.y_row_stride + column;
    y[0] = hn::ReduceSum(tag, hn::Add(e0, o0));
    y[gap] = hn::ReduceSum(tag, hn::Add(e1, o1));
    y[2 * gap] = hn::ReduceSum(tag, hn::Add(e2, o2));
    y[3 * gap] = hn::ReduceSum(tag, hn::Add(e3, o3));
  }

  // One core reads memory faster from four places at once. The columns left over have no gap.
  static void multiply_by_dots(const Product& product, int64_t begin, int64_t end) {
    const int64_t gap = (end - begin) / 4;
    for (int64_t column = begin; column < begin + gap; ++column)
      for (int64_t row = 0; row < product.rows; ++row) dots(product, row, column, gap);
    for (int64_t column = begin + 4 * gap; column < end; ++column)
      for (int64_t row = 0; row < product.rows; ++row) dots(product, row, column, 0);
  }

  // Adds kTerms rows of `b`, each times its factor from `a`, to `count` sums.
  template <int kTerms>
  static HWY_INLINE void add_rows(const T* a, int64_t a_stride, const T* b, int64_t b_stride,
                                  int64_t count, T* HWY_RESTRICT sums) {
    const Tag tag;
    const int64_t lead = kTerms * b_stride * sizeof(T);
    const auto add = [&](int64_t at, const auto& load) HWY_ATTR {
      Vector sum = load(sums + at);
      HWY_UNROLL(8)
      for (int k = 0; k < kTerms; ++k) {
        prefetch(b + k * b_stride + at, lead);
        sum = hn::MulAdd(hn::Set(tag, a[k * a_stride]), load(b + k * b_stride + at), sum);
      }
      return sum;
    };
    int64_t at = 0;
    for (; at + lanes() <= count; at += lanes())
      hn::StoreU(add(at, [&](const T* x) HWY_ATTR { return hn::LoadU(tag, x); }), tag, sums + at);
    if (at < count)
      hn::StoreN(add(at, [&](const T* x) HWY_ATTR { return hn::LoadN(tag, x, count - at); }), tag,
                 sums + at, count - at);
  }

  static void stream_rows(const Product& product) {
    constexpr int kTerms = 8;
    const auto sums = [&](int64_t row) {
      return static_cast<T*>(product.y) + row * product.y_row_stride;
    };
    for (int64_t row = 0; row < product.rows; ++row) std::fill_n(sums(row), product.columns, T{0});
    const MatrixRef &a = product.a, &b = product.b;
    int64_t k = 0;
    for (; k + kTerms <= product.depth; k += kTerms)
      for (int64_t row = 0; row < product.rows; ++row)
        add_rows<kTerms>(at(a, row, k), a.column_stride, at(b, k, 0), b.row_stride, product.columns,
                         sums(row));
    for (; k < product.depth; ++k)
      for (int64_t row = 0; row < product.rows; ++row)
        add_rows<1>(at(a, row, k), 0, at(b, k, 0), b.row_stride, product.columns, sums(row));
  }

  // Reads `b` once, in the order in which it is stored. Threads share out slabs of its rows where
  // it is too narrow to cut into bands of columns.
  static void multiply_by_streaming(const Product& product, CpuContext& context) {
    constexpr int64_t kBandColumns = 4096, kEnoughTasks = 16;
    const int64_t bands = ceil_div(product.columns, kBandColumns);
    const int64_t wanted = std::min(product.depth * product.columns / kTermsPerTask, kEnoughTasks);
    if (wanted <= 1) return stream_rows(product);
    const int64_t slab_depth = round_up(ceil_div(product.depth, ceil_div(wanted, bands)), 8);
    const int64_t slabs = ceil_div(product.depth, slab_depth);
    const int64_t results = product.rows * product.columns;
    Scratch<T> partial(context, (slabs - 1) * results);
    context.threads().parallel_for(slabs * bands, 1, [&](int64_t task, int64_t end) {
      for (; task < end; ++task) {
        const int64_t slab = task / bands, k = slab * slab_depth;
        const int64_t column = task % bands * kBandColumns;
        Product part = product;
        part.depth = std::min(slab_depth, product.depth - k);
        part.columns = std::min(kBandColumns, product.columns - column);
        part.a.data = at(product.a, 0, k);
        part.b.data = at(product.b, k, column);
        part.y = (slab == 0 ? static_cast<T*>(product.y) : &partial[(slab - 1) * results]) + column;
        if (slab > 0) part.y_row_stride = product.columns;
        stream_rows(part);
      }
    });
    const T one = 1;
    for (int64_t row = 0; row < (slabs - 1) * product.rows; ++row)
      add_rows<1>(&one, 0, &partial[row * product.columns], 0, product.columns,
                  static_cast<T*>(product.y) + row % product.rows * product.y_row_stride);
  }

  static void multiply(const Product& product, CpuContext& context) {
    ThreadPool& threads = context.threads();
    // Too few rows do not repay the packing.
    if (product.rows < kTileRows && product.a.column_stride == 1 && product.b.row_stride == 1) {
      const int64_t grain = kTermsPerTask / product.depth;
      return threads.parallel_for(product.columns, grain, [&](int64_t begin, int64_t end) {
        multiply_by_dots(product, begin, end);
      });
    }
    if (product.rows <= kMaxStreamingRows && product.b.column_stride == 1)
      return multiply_by_streaming(product, context);
    const int64_t width = 2 * lanes();
    const int64_t panels = ceil_div(product.columns, width);
    const int64_t blocks = ceil_div(product.rows, kBlockRows) * panels;
    const int64_t grain = kTermsPerTask / product.depth / std::min(product.rows, kBlockRows);
    threads.parallel_for(blocks, grain, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block)
        multiply_block(product, block / panels * kBlockRows, block % panels * width);
    });
  }
};

void multiply_floats(const Product& product, CpuContext& context) {
  if (product.type == DType::kFloat32) return Kernel<float>::multiply(product, context);
  Kernel<double>::multiply(product, context);
}

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(multiply_floats);

void multiply_tuned(const Product& product, CpuContext& context) {
  if (product.rows == 0 || product.columns == 0) return;
  if (product.depth == 0 || !is_one_of(WideFloatTypes{}, product.type))
    return multiply_reference(product, context);
  HWY_DYNAMIC_DISPATCH(multiply_floats)(product, context);
}

}  // namespace winnow
#endif
