// Size arithmetic and the thread pool.
#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <limits>
#include <numeric>
#include <random>

#include "core/shape.h"
#include "core/thread_pool.h"
#include "winnow/error.h"

namespace winnow {
namespace {

constexpr int64_t kCapacity = 9;

// A Dim beside the integer that it must give for each count.
struct Checked {
  Dim dim;
  std::vector<int64_t> values;
};

Checked the_count() {
  Checked count{counted_dim(0, kCapacity), std::vector<int64_t>(kCapacity + 1)};
  std::iota(count.values.begin(), count.values.end(), 0);
  return count;
}

struct Operation {
  const char* name;
  Dim (*on_dims)(const Dim&, const Dim&);
  int64_t (*on_integers)(int64_t, int64_t);
};

#define WINNOW_OPERATION(expression)                                          \
  {#expression, [](const Dim& a, const Dim& b) -> Dim { return expression; }, \
   [](int64_t a, int64_t b) -> int64_t {                                      \
     using std::min, std::max;                                                \
     return expression;                                                       \
   }}

const Operation kOperations[] = {WINNOW_OPERATION(a + b),     WINNOW_OPERATION(a - b),
                                 WINNOW_OPERATION(a* b),      WINNOW_OPERATION(b == 0 ? a : a / b),
                                 WINNOW_OPERATION(min(a, b)), WINNOW_OPERATION(max(a, b)),
                                 WINNOW_OPERATION(a < b),     WINNOW_OPERATION(a == b)};

TEST(Dim, ArithmeticIsRightForEveryCountOrGivesUp) {
  std::mt19937 random(1);
  int64_t expressed = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<Checked> pool = {the_count()};
    for (int i = 0; i < 3; ++i) {
      const int64_t value = static_cast<int64_t>(random() % 15) - 5;
      pool.push_back({value, std::vector<int64_t>(kCapacity + 1, value)});
    }
    for (int step = 0; step < 6; ++step) {
      const Operation& operation = kOperations[random() % std::size(kOperations)];
      const Checked a = pool[pool.size() - 1 - random() % 4], b = pool[random() % pool.size()];
      Checked result;
      try {
        result.dim = operation.on_dims(a.dim, b.dim);
      } catch (const SizeOnDevice&) {
        continue;
      }
      for (int64_t count = 0; count <= kCapacity; ++count) {
        result.values.push_back(operation.on_integers(a.values[count], b.values[count]));
        ASSERT_EQ(result.dim.evaluate(&count), result.values.back())
            << operation.name << " in trial " << trial << ", at count " << count;
        ASSERT_LE(result.values.back(), result.dim.capacity());
      }
      expressed += !result.dim.is_known();
      pool.push_back(result);
    }
  }
  EXPECT_GT(expressed, 1000);
}

TEST(Dim, KeepsTheFormsThatExportsWrite) {
  const Dim count = counted_dim(0, 1000);
  EXPECT_EQ(min(count, 100).capacity(), 100);
  EXPECT_EQ((count * 4 + 1).capacity(), 4001);
  EXPECT_EQ(max(100 - count, 0).at(30), 70);
  EXPECT_TRUE(provably_equal(count * 4 / 4, count));
  EXPECT_FALSE(provably_equal(count, counted_dim(1, 1000)));
  EXPECT_THROW(count + counted_dim(1, 1000), SizeOnDevice);
  EXPECT_THROW(count.value(), SizeOnDevice);
}

TEST(Dim, OverflowIsAnError) {
  EXPECT_THROW(Dim(std::numeric_limits<int64_t>::max()) + 1, LimitExceeded);
  EXPECT_THROW(capacity({1L << 40, 1L << 40}), LimitExceeded);
}

TEST(ThreadPool, VisitsEachPositionOnce) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    std::vector<std::atomic<int>> visits(1003);
    pool.parallel_for(std::ssize(visits), 7, [&](int64_t begin, int64_t end) {
      EXPECT_EQ(begin % 7, 0);
      pool.parallel_for(end - begin, 1, [&](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i) ++visits[begin + i];
      });
    });
    EXPECT_EQ(std::count(visits.begin(), visits.end(), 1), std::ssize(visits));
  }
}

TEST(ThreadPool, ThrowsWhatASerialLoopWould) {
  ThreadPool pool(4);
  for (int repeat = 0; repeat < 20; ++repeat) {
    try {
      pool.parallel_for(1000, 1, [](int64_t begin, int64_t end) {
        if (end > 300) throw InvalidArgument("bad", std::max<int64_t>(begin, 300));
      });
      FAIL() << "nothing was thrown";
    } catch (const InvalidArgument& error) {
      EXPECT_EQ(error.value(), 300);
    }
  }
}

}  // namespace
}  // namespace winnow
