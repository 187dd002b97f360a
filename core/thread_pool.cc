#include "core/thread_pool.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "core/machine.h"
#include "core/portable.h"

namespace winnow {
namespace {

// Enough ranges that a slow thread does not hold up the rest.
constexpr int64_t kRangesPerThread = 4;

// Nodes follow one another faster than a sleeping thread wakes.
constexpr std::chrono::microseconds kSpinTime{100};

void await_change(const std::atomic<uint32_t>& word, uint32_t from) {
  const auto until = std::chrono::steady_clock::now() + kSpinTime;
  while (word.load() == from && std::chrono::steady_clock::now() < until) std::this_thread::yield();
  word.wait(from);
}

struct Job {
  FunctionRef<void(int64_t, int64_t)> body;
  int64_t count;
  int64_t range;
  int threads;
  std::span<std::atomic<bool>> taken;  // One for each range.

  std::mutex failure_mutex;
  std::exception_ptr failure;
  int64_t failure_begin = 0;

  // Each thread starts at a share of its own, so that it finds what it touched in the last node or
  // run in its own cache. Then it helps the others.
  void work(int thread) {
    const int64_t ranges = std::ssize(taken), home = ceil_div(ranges * thread, int64_t{threads});
    for (int64_t step = 0; step < ranges; ++step) {
      const int64_t index = (home + step) % ranges, begin = index * range;
      if (taken[index].load() || taken[index].exchange(true)) continue;
      try {
        body(begin, std::min(begin + range, count));
      } catch (...) {
        const std::lock_guard lock(failure_mutex);
        if (failure && failure_begin < begin) continue;
        failure = std::current_exception();
        failure_begin = begin;
      }
    }
  }
};

// The worker threads of one process.
class Crew {
 public:
  explicit Crew(int threads) : taken_(threads * kRangesPerThread) {}

  ~Crew() {
    stopping_ = true;
    wake();
    for (std::thread& thread : threads_) thread.join();
  }

  // A forked child has none of these threads, so it can neither use nor join them.
  bool inherited() const { return process_ != ::getpid(); }

  // False where the workers have another job.
  bool try_run(Job& job) {
    Job* idle = nullptr;
    if (!owner_.compare_exchange_strong(idle, &job)) return false;
    start(job.threads - 1);
    job.taken = std::span(taken_).first(ceil_div(job.count, job.range));
    for (std::atomic<bool>& flag : job.taken) flag.store(false, std::memory_order_relaxed);
    open_job_ = &job;
    wake();
    job.work(0);
    open_job_ = nullptr;
    for (uint32_t inside = 0; (inside = inside_.load()) != 0;) await_change(inside_, inside);
    owner_ = nullptr;
    return true;
  }

 private:
  // A thread that the system refuses only makes the job slower.
  void start(int workers) noexcept {
    try {
      while (std::ssize(threads_) < workers)
        threads_.emplace_back(&Crew::serve, this, static_cast<int>(threads_.size()) + 1);
    } catch (const std::exception&) {
      return;
    }
  }

  void wake() {
    ++generation_;
    generation_.notify_all();
  }

  void serve(int thread) {
    for (uint32_t seen = generation_; !stopping_; seen = generation_) {
      ++inside_;
      if (Job* job = open_job_) job->work(thread);
      if (--inside_ == 0) inside_.notify_all();
      await_change(generation_, seen);
    }
  }

  const pid_t process_ = ::getpid();
  std::vector<std::thread> threads_;
  std::vector<std::atomic<bool>> taken_;
  std::atomic<Job*> owner_ = nullptr;
  std::atomic<Job*> open_job_ = nullptr;
  std::atomic<uint32_t> generation_ = 0;
  std::atomic<uint32_t> inside_ = 0;  // Workers that may hold a pointer to the job.
  std::atomic<bool> stopping_ = false;
};

}  // namespace

class ThreadPool::Workers {
 public:
  explicit Workers(int threads) : crew_(new Crew(threads)) {}
  ~Workers() {
    if (Crew* crew = crew_; !crew->inherited()) delete crew;
  }

  bool try_run(Job& job) {
    Crew* crew = crew_;
    if (crew->inherited()) {
      auto fresh = std::make_unique<Crew>(job.threads);
      if (crew_.compare_exchange_strong(crew, fresh.get())) crew = fresh.release();
    }
    return crew->try_run(job);
  }

 private:
  std::atomic<Crew*> crew_;
};

ThreadPool::ThreadPool(int threads)
    : size_(threads > 0 ? threads : usable_cores()), workers_(std::make_unique<Workers>(size_)) {}

ThreadPool::~ThreadPool() = default;

void ThreadPool::parallel_for(int64_t count, int64_t grain,
                              FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  if (size_ == 1 || count <= grain) return body(0, count);
  Job job{body, count, round_up(ceil_div(count, size_ * kRangesPerThread), grain), size_};
  if (!workers_->try_run(job)) return body(0, count);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace winnow
