#include <stdexcept>

#include "benchmarks/harness/card.h"

namespace winnow::benchmarks::card {
namespace {

[[noreturn]] void refuse() { throw std::runtime_error("this build has no CUDA"); }

}  // namespace

std::shared_ptr<void> allocate(std::int64_t) { refuse(); }
void copy(void*, const void*, std::int64_t) { refuse(); }
void launch_nothing() { refuse(); }
Stopwatch make_stopwatch(std::int64_t) { refuse(); }

}  // namespace winnow::benchmarks::card
