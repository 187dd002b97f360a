#include "core/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "core/portable.h"

namespace winnow {
namespace {

// Enough ranges that a slow thread does not hold up the rest.
constexpr int64_t kRangesPerThread = 4;

// Nodes follow one another faster than a sleeping thread wakes.
constexpr std::chrono::microseconds kSpinTime{100};

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void await_change(const std::atomic<uint32_t>& word, uint32_t from) {
  const auto until = std::chrono::steady_clock::now() + kSpinTime;
  while (word.load() == from && std::chrono::steady_clock::now() < until) std::this_thread::yield();
  word.wait(from);
}

struct Job {
  FunctionRef<void(int64_t, int64_t)> body;
  int64_t count;
  int64_t range;
  std::atomic<int64_t> next = 0;

  std::mutex failure_mutex;
  std::exception_ptr failure;
  int64_t failure_begin = 0;

  void work() {
    for (int64_t begin = 0; (begin = next.fetch_add(range)) < count;) {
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

}  // namespace

class ThreadPool::Workers {
 public:
  ~Workers() {
    stopping_ = true;
    wake();
    for (std::thread& thread : threads_) thread.join();
  }

  // False where the workers have another job.
  bool try_run(Job& job, int workers) {
    Job* idle = nullptr;
    if (!owner_.compare_exchange_strong(idle, &job)) return false;
    start(workers);
    open_job_ = &job;
    wake();
    job.work();
    open_job_ = nullptr;
    for (uint32_t inside = 0; (inside = inside_.load()) != 0;) await_change(inside_, inside);
    owner_ = nullptr;
    return true;
  }

 private:
  // A thread that the system refuses only makes the job slower.
  void start(int workers) noexcept {
    try {
      while (std::ssize(threads_) < workers) threads_.emplace_back([this] { serve(); });
    } catch (const std::exception&) {
      return;
    }
  }

  void wake() {
    ++generation_;
    generation_.notify_all();
  }

  void serve() {
    for (uint32_t seen = generation_; !stopping_; seen = generation_) {
      ++inside_;
      if (Job* job = open_job_) job->work();
      if (--inside_ == 0) inside_.notify_all();
      await_change(generation_, seen);
    }
  }

  std::vector<std::thread> threads_;
  std::atomic<Job*> owner_ = nullptr;
  std::atomic<Job*> open_job_ = nullptr;
  std::atomic<uint32_t> generation_ = 0;
  std::atomic<uint32_t> inside_ = 0;  // Workers that may hold a pointer to the job.
  std::atomic<bool> stopping_ = false;
};

ThreadPool::ThreadPool(int threads)
    : size_(threads > 0 ? threads : usable_cores()), workers_(std::make_unique<Workers>()) {}

ThreadPool::~ThreadPool() = default;

void ThreadPool::parallel_for(int64_t count, int64_t grain,
                              FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  if (size_ == 1 || count <= grain) return body(0, count);
  Job job{body, count, round_up(ceil_div(count, size_ * kRangesPerThread), grain)};
  if (!workers_->try_run(job, size_ - 1)) return body(0, count);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace winnow
