#include "cpu_kernels/reference/random.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "core/dispatch.h"
#include "core/fault.h"
#include "core/fork_safe.h"
#include "cpu_kernels/reference/cast.h"

namespace winnow {
namespace {

double read_real(const Tensor& from, int64_t at) {
  double value = 0;
  read_reals(from, at, {&value, 1});
  return value;
}

void write_real(double value, Tensor& to, int64_t at) { write_reals({&value, 1}, to, at); }

// Turns log-probabilities into running totals of weights.
void accumulate_weights(std::span<double> row) {
  double top = -HUGE_VAL, total = 0;
  for (const double logit : row) top = std::max(top, logit);
  for (double& entry : row) entry = total += class_weight(entry, top);
}

// The standard library's distributions differ between implementations; its engines do not.
class Generator {
 public:
  // A forked child goes on with a seeded stream, but must not repeat its parent's unseeded one.
  void start_once(std::optional<uint32_t> seed) {
    if (started_in_ != 0 && (seed || started_in_ == ::getpid())) return;
    if (seed) {
      words_.seed(*seed);
    } else {
      std::random_device entropy;
      std::seed_seq sequence{entropy(), entropy(), entropy(), entropy()};
      words_.seed(sequence);
    }
    started_in_ = ::getpid();
  }

  double uniform() {
    const uint32_t first = words_();
    return unit_uniform(first, words_());
  }

 private:
  std::mt19937 words_;
  pid_t started_in_ = 0;
};

}  // namespace

struct RandomStream::State {
  ForkSafe<Generator>::Access lock() {
    auto locked = generator.lock();
    locked->start_once(seed);
    return locked;
  }

  std::optional<uint32_t> seed;
  ForkSafe<Generator> generator;
};

RandomStream::RandomStream(std::optional<uint32_t> seed) : state_(std::make_unique<State>(seed)) {}

RandomStream::~RandomStream() = default;

void RandomStream::fill(const Distribution& distribution, Tensor& y) {
  const auto generator = state_->lock();
  dispatch(FloatTypes{}, y.type(), [&]<typename T>() {
    for (T& value : y.mutable_values<T>()) {
      const double draw = generator->uniform();
      value = distribution.value<T>(draw, distribution.draws() > 1 ? generator->uniform() : 0);
    }
  });
}

void RandomStream::drop_out(const Tensor& x, double ratio, Tensor& y, std::span<bool> kept) {
  const auto generator = state_->lock();
  for (int64_t at = 0; at < x.size(); ++at) {
    kept[at] = generator->uniform() >= ratio;
    write_real(kept[at] ? read_real(x, at) / (1 - ratio) : 0, y, at);
  }
}

void RandomStream::draw_classes(const Tensor& logits, Tensor& samples, CpuContext& context) {
  if (samples.size() == 0) return;
  const int64_t rows = logits.extents()[0], classes = logits.extents()[1];
  const int64_t draws = samples.extents()[1];
  Scratch<double> scratch(context, classes);
  const std::span<double> totals = scratch.span();
  const auto generator = state_->lock();
  for (int64_t row = 0; row < rows; ++row) {
    read_reals(logits, row * classes, totals);
    accumulate_weights(totals);
    if (totals.empty() || totals.back() == 0)
      throw_fault({FaultKind::kNoPossibleClass, row, row, 0});
    for (int64_t draw = 0; draw < draws; ++draw) {
      const double point = generator->uniform() * totals.back();
      const auto chosen = std::upper_bound(totals.begin(), totals.end() - 1, point);
      write_real(static_cast<double>(chosen - totals.begin()), samples, row * draws + draw);
    }
  }
}

}  // namespace winnow
