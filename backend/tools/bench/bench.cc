#include "winnow/bench.h"

#include <algorithm>
#include <cmath>

#include "backend/session/enqueue.h"
#include "backend/tools/bench/profiler.h"

namespace winnow {
namespace {

using Clock = std::chrono::steady_clock;
using Grain = Profiler::Grain;

constexpr int kLeastRuns = 10;
constexpr int kMostProfiledRuns = 15;

// Shares of the progress at which the timed runs start and end.
constexpr double kWarmed = 0.1;
constexpr double kTimed = 0.85;

// Puts on the device each input that the host does not need.
std::vector<Feed> resident_feeds(Engine& engine, const std::vector<NamedValue>& inputs) {
  const RunOptions options;
  const Request request = engine.make_request(inputs, options);
  std::vector<Feed> feeds;
  for (const auto& [name, value] : inputs) {
    const auto position = std::ranges::find(request.inputs, &value) - request.inputs.begin();
    feeds.push_back({name, value});
    if (value.kind() != ValueKind::kTensor || value.tensor().type() == DType::kString ||
        engine.program().partition().host_inputs[position])
      continue;
    const Tensor& tensor = value.tensor();
    const DeviceMemory memory = engine.gpu()->upload({&tensor, 1}).front();
    feeds.back().value = CudaTensor{tensor.type(), tensor.extents(), memory.get(), memory};
  }
  return feeds;
}

class TimedRuns {
 public:
  TimedRuns(const Session& session, const std::vector<NamedValue>& inputs,
            const BenchOptions& options)
      : session_(session), inputs_(inputs), options_(options) {
    if (!options.transfers && session.uses_gpu())
      feeds_ = resident_feeds(*engine_of(session), inputs);
  }

  const RunStats& stats() const { return stats_; }

  double time(double progress) {
    const RunOptions run = next_run(progress);
    const Clock::time_point start = Clock::now();
    if (feeds_) {
      session_.enqueue(*feeds_, {.run = run}).wait();
    } else {
      session_.run(inputs_, run);
    }
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  }

  std::vector<Profile> profile(Grain grain, int runs) {
    const std::shared_ptr<Engine>& engine = engine_of(session_);
    Profiler profiler(grain);
    std::vector<Profile> profiles;
    for (int i = 0; i < runs; ++i) {
      const double done = (static_cast<int>(grain) + static_cast<double>(i) / runs) / 3;
      const RunOptions run = next_run(std::lerp(kTimed, 1.0, done));
      profiler.start();
      if (feeds_) {
        enqueue(engine, *feeds_, {.run = run}, &profiler).wait();
      } else {
        Request request = engine->make_request(inputs_, run);
        if (!session_.uses_gpu()) request.observer = &profiler;
        request.queue_observer = &profiler;
        engine->run(request, *engine->contexts().take());
      }
      profiles.push_back(profiler.stop());
    }
    return profiles;
  }

 private:
  RunOptions next_run(double progress) {
    RunOptions run;
    if (options_.before_run) options_.before_run(progress, run);
    run.stats = &stats_;
    return run;
  }

  const Session& session_;
  const std::vector<NamedValue>& inputs_;
  const BenchOptions& options_;
  std::optional<std::vector<Feed>> feeds_;
  RunStats stats_;
};

std::vector<double> timed_runs(TimedRuns& runner, const BenchOptions& options) {
  std::vector<double> times;
  const Clock::time_point start = Clock::now();
  for (double done = 0; done < 1;) {
    times.push_back(runner.time(std::lerp(kWarmed, kTimed, done)));
    done = static_cast<double>(times.size()) / options.runs.value_or(kLeastRuns);
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    if (!options.runs && options.seconds > 0)
      done = std::min(done, elapsed.count() / options.seconds);
  }
  return times;
}

double median_of(const std::vector<Profile>& profiles, FunctionRef<double(const Profile&)> time) {
  std::vector<double> times;
  for (const Profile& profile : profiles) times.push_back(time(profile));
  return percentile(std::move(times), 0.5);
}

std::optional<GpuTimes> gpu_times(TimedRuns& runner, int runs) {
  const auto median = [](const std::vector<Profile>& profiles, double GpuTimes::* part) {
    return median_of(profiles, [&](const Profile& run) { return run.gpu ? *run.gpu.*part : 0; });
  };
  const std::vector<Profile> whole = runner.profile(Grain::kWhole, runs);
  if (!whole.back().gpu) return std::nullopt;
  const std::vector<Profile> phases = runner.profile(Grain::kPhases, runs);
  return GpuTimes{.enqueue = median(whole, &GpuTimes::enqueue),
                  .total = median(whole, &GpuTimes::total),
                  .upload = median(phases, &GpuTimes::upload),
                  .compute = median(phases, &GpuTimes::compute),
                  .download = median(phases, &GpuTimes::download)};
}

}  // namespace

BenchResult bench(const Session& session, const std::vector<NamedValue>& inputs,
                  const BenchOptions& options) {
  if (options.runs.value_or(1) < 1) throw invalid("{} runs cannot be timed", *options.runs);
  if (!(options.seconds >= 0) || std::isinf(options.seconds))
    throw invalid("{} seconds is no time to run for", options.seconds);
  TimedRuns runner(session, inputs, options);
  for (int i = 0; i < options.warm_up; ++i) runner.time(kWarmed * i / options.warm_up);
  BenchResult result{timed_runs(runner, options)};
  result.stats = runner.stats();

  const int runs = static_cast<int>(std::min<int64_t>(std::ssize(result.times), kMostProfiledRuns));
  if (session.uses_gpu()) result.gpu = gpu_times(runner, runs);
  const std::vector<Profile> profiles = runner.profile(Grain::kLaunches, runs);
  result.nodes = profiles.back().nodes;
  result.trace = profiles.back().trace;
  for (const auto& row : profiles.back().rows)
    result.nodes[row.second].time = median_of(profiles, [&](const Profile& run) {
      return run.rows.contains(row.first) ? run.nodes[run.rows.at(row.first)].time : 0;
    });
  return result;
}

double percentile(std::vector<double> values, double share) {
  if (values.empty() || !(share >= 0 && share <= 1))
    throw invalid("there is no percentile at {} of {} values", share, values.size());
  std::ranges::sort(values);
  const double rank = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(rank);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   rank - std::floor(rank));
}

}  // namespace winnow
