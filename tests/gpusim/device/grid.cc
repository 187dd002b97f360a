// Schedules a launch's blocks. They start in ascending order, as look-back scans require. Few are
// resident, which keeps them in cache; more start when those are waiting for another block.
#include "tests/gpusim/device/grid.h"

#include <cfenv>
#include <memory>

#include "tests/gpusim/device/block.h"
#include "tests/gpusim/device/limits.h"
#include "tests/gpusim/report.h"

namespace gpusim {
namespace {

constexpr int kTurnLength = 1024;  // In loop iterations.
constexpr int kTurnLengthHalvings = 11;
constexpr uint64_t kSeededResidentBlocks = 6;
// Polling for this share of the instruction limit, with nothing changing, is a deadlock.
constexpr uint64_t kDeadlockShare = 20;
// A waiting block may look busy, say by counting its attempts.
constexpr uint64_t kPollingRoundsPerNewBlock = 256;

class Scheduler {
 public:
  explicit Scheduler(Grid& grid)
      : grid_(grid),
        capacity_(kMultiprocessors *
                  blocks_per_multiprocessor(grid.launch.block.volume(), grid.shared_bytes())) {}

  void run() {
    for (uint64_t n = 1 + grid_.pick(kSeededResidentBlocks); n > 0; --n) admit_block();
    while (!resident_.empty()) {
      grid_.polled_global = grid_.polled_shared = grid_.progressed = false;
      run_round();
      if (!resident_.empty()) watch_progress();
    }
  }

 private:
  bool blocks_remain() const { return next_block_ < grid_.launch.grid.volume(); }
  uint64_t now() const { return grid_.counters.warp_instructions; }

  bool admit_block() {
    if (!blocks_remain() || resident_.size() >= capacity_) return false;
    resident_.push_back(std::make_unique<Block>(grid_));
    resident_.back()->start(next_block_++);
    return true;
  }

  void run_round() {
    for (std::unique_ptr<Block>& block : resident_) {
      if (grid_.pick(2) != 0) continue;
      block->run_round();
      if (!block->finished()) continue;
      last_block_end_ = now();
      if (blocks_remain()) {
        block->start(next_block_++);
      } else {
        block.reset();
      }
    }
    std::erase(resident_, nullptr);
  }

  void watch_progress() {
    if (grid_.progressed) last_progress_ = now();
    if (grid_.polled_global &&
        (!grid_.progressed || ++polling_rounds_ % kPollingRoundsPerNewBlock == 0)) {
      // Doubling keeps a wait for the whole grid from taking quadratic time.
      for (size_t n = resident_.size(); n > 0 && admit_block(); --n) last_progress_ = now();
    }
    const uint64_t limit = options().max_instructions;
    if ((grid_.polled_global || grid_.polled_shared) &&
        now() - last_progress_ > limit / kDeadlockShare) {
      resident_[0]->fault_where_stuck("deadlock: threads poll memory that nothing changes");
    }
    if (now() - last_block_end_ > limit) {
      resident_[0]->fault_where_stuck(
          format("runaway: no block ended in %lu warp instructions", limit));
    }
  }

  Grid& grid_;
  const uint64_t capacity_;
  std::vector<std::unique_ptr<Block>> resident_;
  uint64_t next_block_ = 0;
  uint64_t last_progress_ = 0;
  uint64_t last_block_end_ = 0;
  uint64_t polling_rounds_ = 0;
};

}  // namespace

Grid::Grid(const Program& program, const Launch& launch)
    : program(program),
      launch(launch),
      checks(options().checks),
      last_allocation(program.code.size()),
      random_state_(options().seed) {
  if (checks && launch.grid.volume() > 1) races.emplace();
}

void Grid::run() {
  std::fenv_t callers;  // It may flush subnormals or round another way.
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  Scheduler(*this).run();
  std::fesetenv(&callers);
  count(counters, program.name);
}

int Grid::turn_length() { return kTurnLength >> pick(kTurnLengthHalvings); }

uint64_t Grid::pick(uint64_t choices) {
  if (random_state_ == 0) return 0;
  // Knuth's 64-bit linear congruential generator; its high bits are the good ones.
  random_state_ = random_state_ * 6364136223846793005 + 1442695040888963407;
  return (random_state_ >> 33) % choices;
}

}  // namespace gpusim
