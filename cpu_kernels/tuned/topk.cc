// A row streams past a running bound, a vector at a time. Where rows are short or are columns, and
// k is small, each lane takes a row of its own instead. Rows in between are bounded in one step.
#include "cpu_kernels/tuned/topk.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/prefetch.h"
#include "cpu_kernels/tuned/sort.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/topk.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include "cpu_kernels/tuned/entries-inl.h"
#include "cpu_kernels/tuned/screen-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

constexpr int64_t kMaxLaneK = 16;
constexpr int64_t kMaxLaneLength = 256;
constexpr int64_t kMaxShortRow = 2048;

// A thread's part of a shared row has at least this many elements, and as many for each of k.
constexpr int64_t kMinPartLength = 1 << 15;
constexpr int64_t kMinPartPerK = 8;

// Finds the k best of elements that come in index order. Those that beat the bound queue up, and
// whenever the queue fills, a selection cuts it to k and tightens the bound.
template <typename Bits>
class Selector {
 public:
  using Maker = KeyMaker<Bits>;
  using Entry = typename Maker::Entry;

  Selector(const Maker& maker, int64_t k, int64_t length, CpuContext& context)
      : maker_(maker),
        k_(k),
        storage_(context,
                 std::min(capacity_for(k), length) + Screen<Bits>::kMaxBlock + Maker::kMaxLanes),
        queue_(storage_.data()) {}

  // The best of elements [begin, end) of a row, in no order.
  std::span<Entry> select(const Bits* row, int64_t stride, int64_t begin, int64_t end) {
    row_ = row;
    stride_ = stride;
    size_ = 0;
    if (stride == 1 && bound_by_sample(begin, end)) offer_range(begin, end);
    if (size_ < k_) {
      restart(k_);
      offer_range(begin, end);
    }
    if (size_ > k_) thin_out();
    return {queue_, static_cast<size_t>(size_)};
  }

 private:
  static constexpr int64_t kGathered = 1024;

  static int64_t capacity_for(int64_t kept) {
    constexpr int64_t kMinSpare = 32;
    return kept + std::max(kept, kMinSpare);
  }

  void restart(int64_t kept) {
    kept_ = kept;
    size_ = 0;
    is_bounded_ = false;
  }

  // Guesses a bound that a few more than k elements beat, as Floyd and Rivest's selection does.
  // False where the sample would cost more than it saves.
  bool bound_by_sample(int64_t begin, int64_t end) {
    const int64_t length = end - begin, lanes = Maker::lanes();
    const int64_t expected = std::max<int64_t>(24, k_ / 32);  // Of the k best, in the sample.
    const int64_t step = lanes * k_ / expected;
    if (k_ < 4 * expected || length < 8 * k_ || length / step * lanes > 32 * k_) return false;
    restart(expected + 3 * static_cast<int64_t>(std::sqrt(expected)));
    for (int64_t at = begin; at + lanes <= end; at += step) {
      enqueue(maker_.load(row_ + at), lanes, at);
      if (size_ >= capacity_for(kept_)) thin_out();
    }
    thin_out();
    kept_ = k_;
    size_ = 0;
    return true;
  }

  void offer_range(int64_t begin, int64_t end) {
    if (stride_ == 1) return offer(row_ + begin, begin, end - begin);
    std::array<Bits, kGathered> gathered;
    const Bits* const row = row_;
    const int64_t stride = stride_;
    for (int64_t first = begin; first < end; first += kGathered) {
      const int64_t count = std::min(end - first, kGathered);
      HWY_UNROLL(8)
      for (int64_t i = 0; i < count; ++i) gathered[i] = row[(first + i) * stride];
      offer(gathered.data(), first, count);
    }
  }

  void offer(const Bits* x, int64_t first, int64_t count) {
    const Maker maker = maker_;
    const int64_t lanes = Maker::lanes(), block = Screen<Bits>::block();
    const int64_t capacity = capacity_for(kept_);
    for (int64_t at = 0; at < count;) {
      // Nearly all of a long row's time goes here.
      if (is_bounded_) at = screen_.skip_losers(x, at, count);
      const int64_t end = std::min(at + block, count);
      for (; at + lanes <= end; at += lanes) enqueue(maker.load(x + at), lanes, first + at);
      if (at < end) enqueue(maker.load(x + at, end - at), end - at, first + at);
      at = end;
      if (size_ >= capacity) thin_out();
    }
  }

  HWY_INLINE void enqueue(typename Maker::Keys keys, int64_t used, int64_t first) {
    const typename Maker::Tag d;
    auto chosen = hn::FirstN(d, used);
    // An equal key loses, since its index is higher.
    if (is_bounded_) chosen = hn::And(chosen, hn::Lt(keys, hn::Set(d, bound_)));
    size_ += Maker::append(keys, chosen, first, queue_ + size_);
  }

  void thin_out() {
    move_least_to_front(std::span(queue_, size_), kept_);
    size_ = kept_;
    const Entry worst = queue_[kept_ - 1];
    bound_ = worst >> Maker::kKeyBits;
    screen_ = {maker_.order(), row_[static_cast<typename Maker::Key>(worst) * stride_]};
    is_bounded_ = true;
  }

  Maker maker_;
  int64_t k_;
  Scratch<Entry> storage_;
  Entry* queue_;
  const Bits* row_ = nullptr;
  int64_t stride_ = 1;
  int64_t kept_ = 0;  // By thin_out: k, or fewer for a sample.
  int64_t size_ = 0;
  bool is_bounded_ = false;
  typename Maker::Key bound_ = 0;
  Screen<Bits> screen_;
};

template <typename Bits>
class TopK {
 public:
  TopK(const TopKPlan& plan, const Tensor& x, Tensor& values, Tensor& indices)
      : maker_(plan.type, plan.largest),
        length_(plan.length.value()),
        inner_(plan.inner.value()),
        rows_(plan.outer.value() * inner_),
        k_(plan.k.value()),
        x_(static_cast<const Bits*>(x.data())),
        values_(static_cast<Bits*>(values.mutable_data())),
        indices_(indices.mutable_values<int64_t>().data()) {}

  void run(CpuContext& context) const {
    ThreadPool& threads = context.threads();
    const int64_t lanes = Maker::lanes();
    // Ordering an element costs about as much as copying this many bytes.
    constexpr int64_t kCost = 8;
    const int64_t grain = grain_for((length_ + kMinPartPerK * k_) * kCost);
    if (k_ == 1 && inner_ == 1 && length_ >= lanes && length_ < kMinPartLength) {
      return threads.parallel_for(rows_, grain, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row)
          write(row, [index = best_index(x_ + row * length_)](int64_t) { return index; });
      });
    }
    if (k_ <= lanes && inner_ == 1 && length_ >= 4 * lanes && length_ <= kMaxShortRow) {
      return threads.parallel_for(rows_, grain, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) select_in_short_row(row);
      });
    }
    if (k_ <= kMaxLaneK && (inner_ >= lanes || (length_ <= kMaxLaneLength && 2 * rows_ >= lanes))) {
      return threads.parallel_for(rows_, round_up(grain, lanes), [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; row += lanes)
          select_in_lanes(row, std::min(end - row, lanes));
      });
    }
    const int64_t parts =
        std::min(threads.size() / rows_, length_ / std::max(kMinPartLength, kMinPartPerK * k_));
    if (parts > 1) return share_rows(parts, context);
    threads.parallel_for(rows_, grain, [&](int64_t begin, int64_t end) {
      Selector<Bits> selector(maker_, k_, length_, context);
      for (int64_t row = begin; row < end; ++row)
        write(row, selector.select(x_ + start(row, length_), inner_, 0, length_));
    });
  }

 private:
  using Maker = KeyMaker<Bits>;
  using Key = typename Maker::Key;
  using Entry = typename Maker::Entry;

  // Where a row starts in a tensor whose axis has `length` elements.
  int64_t start(int64_t row, int64_t length) const {
    const int64_t column = inner_ == 1 ? 0 : row % inner_;
    return (row - column) * length + column;
  }

  // Values come from the input, since a key keeps neither a zero's sign nor a NaN's payload.
  template <typename IndexAt>
  HWY_INLINE void write(int64_t row, const IndexAt& index_at) const {
    const int64_t inner = inner_, k = k_, first = start(row, k);
    const Bits* x = x_ + start(row, length_);
    for (int64_t rank = 0; rank < k; ++rank) {
      const int64_t index = index_at(rank);
      indices_[first + rank * inner] = index;
      values_[first + rank * inner] = x[index * inner];
    }
  }

  void write(int64_t row, std::span<Entry> best) const {
    sort_ascending(best);
    write(row, [&](int64_t rank) { return static_cast<Key>(best[rank]); });
  }

  void share_rows(int64_t parts, CpuContext& context) const {
    Scratch<Entry> finalists(context, rows_ * parts * k_);
    context.threads().parallel_for(rows_ * parts, 1, [&](int64_t begin, int64_t end) {
      Selector<Bits> selector(maker_, k_, length_, context);
      for (int64_t i = begin; i < end; ++i) {
        const int64_t part = i % parts;
        const std::span<Entry> best =
            selector.select(x_ + start(i / parts, length_), inner_, part * length_ / parts,
                            (part + 1) * length_ / parts);
        std::copy(best.begin(), best.end(), &finalists[i * k_]);
      }
    });
    for (int64_t row = 0; row < rows_; ++row) {
      const std::span<Entry> all = finalists.span().subspan(row * parts * k_, parts * k_);
      move_least_to_front(all, k_);
      write(row, all.first(k_));
    }
  }

  // The row has at least a vector of elements. Its last vector may overlap the one before.
  Key best_index(const Bits* x) const {
    const typename Maker::Tag d;
    const Maker maker = maker_;
    const int64_t lanes = Maker::lanes(), last = length_ - lanes;
    auto best = maker.load(x), firsts = hn::Zero(d);
    for (int64_t at = 0; at < last;) {
      at = std::min(at + lanes, last);
      prefetch(x + at);
      const auto keys = maker.load(x + at);
      firsts = hn::IfThenElse(hn::Lt(keys, best), hn::Set(d, at), firsts);
      best = hn::Min(best, keys);
    }
    return hn::ReduceMin(d, hn::IfThenElse(hn::Eq(best, hn::MinOfLanes(d, best)),
                                           hn::Add(firsts, hn::Iota(d, 0)), hn::Set(d, length_)));
  }

  // Each lane's best is another element, so the k-th best of those bounds the row's k-th best.
  // Few elements pass that bound, and they are ranked by counting.
  void select_in_short_row(int64_t row) const {
    const typename Maker::Tag d;
    const Maker maker = maker_;
    const int64_t lanes = Maker::lanes(), length = length_, whole = length - length % lanes;
    const Bits* x = x_ + row * length;
    HWY_ALIGN Key keys[kMaxShortRow + Maker::kMaxLanes], indices[kMaxShortRow + Maker::kMaxLanes];

    auto bests = hn::Set(d, ~Key{0});
    for (int64_t at = 0; at < whole; at += lanes) {
      prefetch(x + at);
      const auto loaded = maker.load(x + at);
      hn::Store(loaded, d, keys + at);
      bests = hn::Min(bests, loaded);
    }
    hn::Store(maker.load(x + whole, length - whole), d, keys + whole);

    hn::Store(bests, d, indices);
    auto better = hn::Zero(d);
    for (int64_t lane = 0; lane < lanes; ++lane)
      better = hn::Sub(better, hn::VecFromMask(d, hn::Lt(hn::Set(d, indices[lane]), bests)));
    const auto bound = hn::MaxOfLanes(d, hn::IfThenElseZero(hn::Lt(better, hn::Set(d, k_)), bests));

    int64_t count = 0;
    for (int64_t at = 0; at < length; at += lanes) {
      const auto loaded = hn::Load(d, keys + at);
      const auto passes = hn::And(hn::Le(loaded, bound), hn::FirstN(d, length - at));
      hn::StoreU(hn::Compress(hn::Iota(d, at), passes), d, indices + count);
      count += hn::CountTrue(d, passes);
    }
    rank_and_write(row, keys, std::span(indices, count));
  }

  // `candidates` are indices in rising order, of which the best k are the row's.
  HWY_INLINE void rank_and_write(int64_t row, const Key* keys,
                                 std::span<const Key> candidates) const {
    constexpr int64_t kMostCounted = 48;
    const int64_t count = std::ssize(candidates);
    if (count > kMostCounted) {
      Entry entries[kMaxShortRow];
      for (int64_t i = 0; i < count; ++i)
        entries[i] = Entry{keys[candidates[i]]} << Maker::kKeyBits | candidates[i];
      move_least_to_front(std::span(entries, count), k_);
      return write(row, std::span(entries, k_));
    }
    const typename Maker::Tag d;
    HWY_ALIGN Key own[kMostCounted], ranks[kMostCounted];
    Key in_order[kMostCounted];
    for (int64_t i = 0; i < count; ++i) own[i] = keys[candidates[i]];
    for (int64_t first = 0; first < count; first += Maker::lanes()) {
      const auto mine = hn::LoadN(d, own + first, count - first), places = hn::Iota(d, first);
      auto rank = hn::Zero(d);
      for (int64_t i = 0; i < count; ++i) {
        const auto other = hn::Set(d, own[i]);
        const auto wins_tie = hn::And(hn::Eq(other, mine), hn::Lt(hn::Set(d, i), places));
        rank = hn::Sub(rank, hn::VecFromMask(d, hn::Or(hn::Lt(other, mine), wins_tie)));
      }
      hn::Store(rank, d, ranks + first);
    }
    for (int64_t i = 0; i < count; ++i) in_order[ranks[i]] = candidates[i];
    write(row, [&](int64_t rank) { return in_order[rank]; });
  }

  // Each lane's best so far, in order.
  struct Ranking {
    HWY_ALIGN Key keys[kMaxLaneK][Maker::kMaxLanes];
    HWY_ALIGN Key indices[kMaxLaneK][Maker::kMaxLanes];

    HWY_INLINE void insert(typename Maker::Keys key, int64_t index, int64_t k) {
      const typename Maker::Tag d;
      // Earlier in the row, some lane gains too often for the branch to pay.
      if (index >= 4 * Maker::lanes() * k && hn::AllFalse(d, hn::Lt(key, hn::Load(d, keys[k - 1]))))
        return;
      auto moved_key = key, moved_index = hn::Set(d, index);
      for (int64_t rank = 0; rank < std::min(index, k); ++rank) {
        const auto held_key = hn::Load(d, keys[rank]), held_index = hn::Load(d, indices[rank]);
        const auto yields = hn::Lt(key, held_key);
        hn::Store(hn::IfThenElse(yields, moved_key, held_key), d, keys[rank]);
        hn::Store(hn::IfThenElse(yields, moved_index, held_index), d, indices[rank]);
        moved_key = hn::IfThenElse(yields, held_key, moved_key);
        moved_index = hn::IfThenElse(yields, held_index, moved_index);
      }
      if (index >= k) return;
      hn::Store(moved_key, d, keys[index]);
      hn::Store(moved_index, d, indices[index]);
    }
  };

  void select_in_lanes(int64_t first_row, int64_t rows) const {
    const Maker maker = maker_;
    const int64_t length = length_, inner = inner_, k = k_, lanes = Maker::lanes();
    Ranking ranking;
    if (first_row % inner + rows <= inner) {
      const Bits* x = x_ + start(first_row, length);
      for (int64_t i = 0; i < length; ++i) {
        prefetch(x + i * inner, 2 * kCacheLineBytes);  // For the columns that come next.
        ranking.insert(maker.load(x + i * inner, rows), i, k);
      }
    } else {
      constexpr int64_t kSteps = 64;
      Bits transposed[kSteps][Maker::kMaxLanes];
      for (int64_t first = 0; first < length; first += kSteps) {
        const int64_t steps = std::min(length - first, kSteps);
        for (int64_t lane = 0; lane < lanes; ++lane) {
          const Bits* x = x_ + start(first_row + std::min(lane, rows - 1), length) + first * inner;
          HWY_UNROLL(4)
          for (int64_t i = 0; i < steps; ++i) transposed[i][lane] = x[i * inner];
        }
        for (int64_t i = 0; i < steps; ++i) ranking.insert(maker.load(transposed[i]), first + i, k);
      }
    }
    for (int64_t lane = 0; lane < rows; ++lane)
      write(first_row + lane, [&](int64_t rank) { return ranking.indices[rank][lane]; });
  }

  Maker maker_;
  int64_t length_;
  int64_t inner_;
  int64_t rows_;
  int64_t k_;
  const Bits* x_;
  Bits* values_;
  int64_t* indices_;
};

}  // namespace

void topk(const TopKPlan& plan, const Tensor& x, Tensor& values, Tensor& indices,
          CpuContext& context) {
  switch (dtype_size(plan.type)) {
    case sizeof(uint8_t):
      return TopK<uint8_t>(plan, x, values, indices).run(context);
    case sizeof(uint16_t):
      return TopK<uint16_t>(plan, x, values, indices).run(context);
    case sizeof(uint32_t):
      return TopK<uint32_t>(plan, x, values, indices).run(context);
    default:
      return TopK<uint64_t>(plan, x, values, indices).run(context);
  }
}

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(topk);

void topk_tuned(const TopKPlan& plan, const Tensor& x, Tensor& values, Tensor& indices,
                CpuContext& context) {
  HWY_DYNAMIC_DISPATCH(topk)(plan, x, values, indices, context);
}

}  // namespace winnow
#endif
