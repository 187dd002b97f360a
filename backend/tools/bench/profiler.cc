#include "backend/tools/bench/profiler.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace winnow {
namespace {

// Several times what the host needs to enqueue a launch and its event.
constexpr std::chrono::microseconds kHoldPerLaunch(20);

// For the transfers and their events.
constexpr int kExtraLaunches = 8;

}  // namespace

void Profiler::start() {
  profile_ = {};
  not_enqueuing_ = 0;
  origin_ = std::chrono::steady_clock::now();
}

Profile Profiler::stop() {
  profile_.trace.push_back({"run", "", Place::kHost, 0, now()});
  return std::move(profile_);
}

double Profiler::now() const {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - origin_)
      .count();
}

bool Profiler::takes_over(const Step& /*step*/, Interpreter& /*interpreter*/) {
  cpu_began();
  return false;
}

void Profiler::ran(const Step& step, Place place, std::string_view /*reason*/) {
  if (place == Place::kCpu) cpu_ended({step.node->name.c_str(), step.node->op.c_str()});
}

void Profiler::cpu_ended(NodeName node) {
  const double time = now() - step_start_;
  not_enqueuing_ += time;
  if (grain_ == Grain::kLaunches) add_call({node}, nullptr, step_start_, time);
}

void Profiler::began(CudaStream stream, const Segment& segment) {
  segment_ = &segment;
  launches_left_ = 0;
  for (const Task& task : segment.tasks) launches_left_ += std::ssize(task.launches);
  if (wants_detail()) StreamClock::hold(stream, kHoldPerLaunch * (launches_left_ + kExtraLaunches));
  clock_.mark(stream);
}

void Profiler::uploaded(CudaStream stream) { clock_.mark(stream); }

void Profiler::launched(CudaStream stream) {
  if (--launches_left_ == 0 || grain_ == Grain::kLaunches) clock_.mark(stream);
}

void Profiler::ended(CudaStream stream) {
  clock_.mark(stream);
  enqueued_ = now();
}

void Profiler::waited() {
  if (segment_ == nullptr) return;
  const double finish = now();
  const std::vector<double> marks = clock_.take();
  GpuTimes& gpu = profile_.gpu ? *profile_.gpu : profile_.gpu.emplace();
  gpu.enqueue = enqueued_ - not_enqueuing_;
  gpu.total += marks.back();
  if (wants_detail()) {
    const double computed = marks[marks.size() - 2];
    gpu.upload += marks[1];
    gpu.compute += computed - marks[1];
    gpu.download += marks.back() - computed;
  }
  if (grain_ == Grain::kLaunches) {
    // The two clocks share no origin, so the segment is drawn as ending with the wait.
    add_launches(marks, std::max(0.0, finish - marks.back()));
    profile_.trace.push_back({"wait", "", Place::kHost, enqueued_, finish - enqueued_});
  }
  segment_ = nullptr;
  not_enqueuing_ += now() - enqueued_;
}

void Profiler::add_launches(std::span<const double> marks, double origin) {
  profile_.trace.push_back({"upload", "", Place::kCuda, origin, marks[1]});
  std::size_t at = 1;
  for (const Task& task : segment_->tasks) {
    std::vector<NodeName> steps;
    for (const int step : task.steps) steps.push_back(segment_->steps[step]);
    for (const Launch& launch : task.launches) {
      add_call(steps, launch.name, origin + marks[at], marks[at + 1] - marks[at]);
      ++at;
    }
  }
  profile_.trace.push_back(
      {"download", "", Place::kCuda, origin + marks[at], marks.back() - marks[at]});
}

void Profiler::add_call(const std::vector<NodeName>& steps, const char* kernel, double start,
                        double time) {
  const Place place = kernel != nullptr ? Place::kCuda : Place::kCpu;
  const auto [found, is_new] = profile_.rows.emplace(steps, profile_.nodes.size());
  if (is_new) {
    NodeTime& added = profile_.nodes.emplace_back(NodeTime{.place = place});
    for (const NodeName& step : steps) {
      added.nodes.emplace_back(step.name);
      added.ops.emplace_back(step.op);
    }
  }
  NodeTime& row = profile_.nodes[found->second];
  if (kernel != nullptr && std::ranges::count(row.kernels, kernel) == 0)
    row.kernels.emplace_back(kernel);
  ++row.calls;
  row.time += time;
  const std::string detail = kernel != nullptr ? kernel : row.ops.front();
  profile_.trace.push_back({steps.empty() ? detail : fmt::format("{}", fmt::join(row.nodes, ", ")),
                            detail, place, start, time});
}

}  // namespace winnow
