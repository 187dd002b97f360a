#include "workload.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace stress {

const char* const kModel = R"(<ir_version: 10, opset_import: ["": 18]>
  rank (int64[n] ids, int64[2, 1] muted, int64[1] k)
      => (float[?] best, int64[?] places, int64[1, ?] hits, int64[n] sums)
      <int64 zero = {0}, int64 one = {1}, int64 rows = {4096}, int64 step = {7919},
       int64 prime = {4099}, float[2] silence = {-1, -1}, float high = {3000}> {
    row = Range(zero, rows, one)
    spread = Mul(row, step)
    whole = Mod(spread, prime)
    table = Cast<to = 1>(whole)
    [look_up] scores = Gather(table, ids)
    [mute] audible = ScatterND(scores, muted, silence)
    [pick] best, places = TopK(audible, k)
    loud = Greater(audible, high)
    hits = NonZero(loud)
    sums = CumSum(ids, zero)
  })";

namespace {

using std::int64_t;
using winnow::Tensor;

constexpr int64_t kRows = 4096;
constexpr float kHigh = 3000;

float score_of(int64_t id) { return static_cast<float>(id * 7919 % 4099); }

template <typename T>
void expect_equal(const char* name, const Tensor& got, const std::vector<T>& expected) {
  if (!std::ranges::equal(got.values<T>(), expected))
    throw std::runtime_error(std::string("output '") + name + "' is wrong");
}

}  // namespace

Query::Query(Size size, int64_t serial, bool bad)
    : serial_(serial), k_(size.k), ids_(size.candidates), muted_(2) {
  std::mt19937_64 random(serial);
  for (int64_t& id : ids_) id = static_cast<int64_t>(random() % kRows);
  for (int64_t& place : muted_) place = static_cast<int64_t>(random() % ids_.size());
  if (bad) spoil(random);
  inputs_ = {{"ids", Tensor::of({size.candidates}, ids_)},
             {"muted", Tensor::of({std::ssize(muted_), 1}, muted_)},
             {"k", Tensor::of<int64_t>({1}, {k_})}};
}

void Query::spoil(std::mt19937_64& random) {
  const int64_t too_large = 1'000'000 + serial_;
  complaint_ = std::to_string(too_large);
  switch (serial_ % kFaultCycle / (kFaultCycle / 6)) {
    case 0:  // Found while the run is planned.
      k_ = too_large;
      blamed_node_ = "pick";
      break;
    case 1:  // Found before it starts.
      muted_.pop_back();
      complaint_ = "input 'muted'";
      break;
    case 2:
    case 3:
      muted_[1] = too_large;
      blamed_node_ = "mute";
      break;
    default:
      ids_[random() % ids_.size()] = too_large;
      blamed_node_ = "look_up";
  }
}

void Query::check(const std::function<std::vector<Tensor>()>& run) const try {
  try {
    const std::vector<Tensor> outputs = run();
    if (!complaint_.empty()) throw std::runtime_error("it should have been refused");
    check_answer(outputs);
  } catch (const winnow::InvalidArgument& error) {
    if (complaint_.empty() || error.node() != blamed_node_ ||
        std::string_view(error.what()).find(complaint_) == std::string_view::npos)
      throw;
  }
} catch (const std::exception& error) {
  throw std::runtime_error("query " + std::to_string(serial_) + ": " + error.what());
}

void Query::check_answer(const std::vector<Tensor>& outputs) const {
  std::vector<float> scores(ids_.size()), best;
  std::ranges::transform(ids_, scores.begin(), score_of);
  for (const int64_t place : muted_) scores[place] = -1;

  std::vector<int64_t> hits, places, sums(ids_.size());
  for (int64_t place = 0; place < std::ssize(scores); ++place)
    if (scores[place] > kHigh) hits.push_back(place);
  while (std::ssize(best) < k_) {
    const auto first_greatest = std::ranges::max_element(scores);
    places.push_back(first_greatest - scores.begin());
    best.push_back(std::exchange(*first_greatest, -2));
  }
  std::partial_sum(ids_.begin(), ids_.end(), sums.begin());

  expect_equal("best", outputs.at(0), best);
  expect_equal("places", outputs.at(1), places);
  expect_equal("hits", outputs.at(2), hits);
  expect_equal("sums", outputs.at(3), sums);
}

}  // namespace stress
