// winnow_benchmarks [--device=cpu|cuda] [--threads=N] [Google Benchmark's options]
#include <benchmark/benchmark.h>

#include <charconv>
#include <iostream>
#include <sstream>

#include "benchmarks/harness/card.h"
#include "benchmarks/harness/runner.h"

namespace winnow::benchmarks {
namespace {

constexpr const char* kTable =
#include "workloads.inc"
    ;

constexpr int kUsageStatus = 2;

// Google Benchmark calls a function several times to settle on a count, so the set-up is kept.
class Bench {
 public:
  explicit Bench(SessionOptions options) : options_(std::move(options)) {}

  bool failed() const { return failed_; }

  void measure(benchmark::State& state, const std::string& spec) {
    try {
      if (spec != prepared_) prepare(spec);
      for (auto _ : state) {
        if (stopwatch_) {
          state.SetIterationTime(stopwatch_(card::Clock::kEvents, [&] { runner_->run(); }));
        } else {
          runner_->run();
        }
      }
      state.SetBytesProcessed(state.iterations() * workload_->compulsory_bytes(bool{stopwatch_}));
    } catch (const std::exception& error) {
      failed_ = true;
      state.SkipWithError(error.what());
    }
  }

 private:
  void prepare(const std::string& spec) {
    runner_.reset();
    workload_.emplace(spec);
    runner_.emplace(*workload_, options_).check();
    if (runner_->session().uses_gpu() && !stopwatch_)
      stopwatch_ = card::make_stopwatch(card::kFlushBytes);
    prepared_ = spec;
  }

  SessionOptions options_;
  std::string prepared_;
  std::optional<Workload> workload_;
  std::optional<Runner> runner_;
  card::Stopwatch stopwatch_;
  bool failed_ = false;
};

void register_table(Bench& bench, bool on_gpu) {
  std::istringstream table(kTable);
  for (std::string line; std::getline(table, line);) {
    std::istringstream columns(line);
    std::string name, spec, cpu_changes;
    char bar = 0;
    if (!(columns >> name >> bar) || name.starts_with('#')) continue;
    std::getline(std::getline(columns, spec, '|'), cpu_changes, '|');
    if (!on_gpu) spec += " " + cpu_changes;
    auto* entry = benchmark::RegisterBenchmark(
        name, [&bench, spec](benchmark::State& state) { bench.measure(state, spec); });
    entry->Unit(benchmark::kMicrosecond);
    // The flush is outside the time, so a count that fills a given time would take far longer.
    constexpr int kGpuIterations = 100;
    on_gpu ? entry->UseManualTime()->Iterations(kGpuIterations) : entry->UseRealTime();
  }
}

bool read_option(std::string_view word, SessionOptions& options) {
  const std::string_view value = word.substr(word.find('=') + 1);
  if (word.starts_with("--device=")) {
    options.device = value;
    return value == "cpu" || value == "cuda";
  }
  return word.starts_with("--threads=") && !value.empty() &&
         std::from_chars(value.begin(), value.end(), options.threads).ptr == value.end();
}

int run(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  SessionOptions options{.device = gpu_count() > 0 ? "cuda" : "cpu"};
  for (const char* word : std::span(argv + 1, argv + argc)) {
    if (read_option(word, options)) continue;
    std::cerr << "winnow_benchmarks: bad option " << word
              << "; it adds --device=cpu|cuda and --threads=N to those of --help\n";
    return kUsageStatus;
  }
  Bench bench(options);
  register_table(bench, options.device == "cuda");
  benchmark::AddCustomContext("device", options.device);
  const std::size_t matched = benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return matched == 0 ? kUsageStatus : bench.failed() ? 1 : 0;
}

}  // namespace
}  // namespace winnow::benchmarks

int main(int argc, char** argv) { return winnow::benchmarks::run(argc, argv); }
