#include "cli/bench.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cli/counts.h"
#include "cli/inputs.h"
#include "cli/plan.h"
#include "winnow/io.h"

namespace winnow::cli {
namespace {

constexpr std::size_t kListedNodes = 20;
constexpr std::size_t kMaxCellWidth = 40;

// Of the gap between the 10th and 90th percentiles to the median. Rare outliers do not count.
constexpr double kNoisyGap = 0.2;

// One line on a terminal, which it clears at the end.
class ProgressLine {
 public:
  ~ProgressLine() {
    if (shown_ >= 0) std::fputs("\r\033[K", stderr);
  }

  void show(double progress) {
    const int percent = static_cast<int>(100 * progress);
    if (on_terminal_ && std::exchange(shown_, percent) != percent)
      fmt::print(stderr, "\r[{:20}] {}%", std::string(percent / 5, '#'), percent);
  }

 private:
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  int shown_ = -1;
};

void summarize(BenchReport& report) {
  const std::vector<double>& times = report.result.times;
  const auto count = static_cast<double>(times.size());
  const double mean = std::reduce(times.begin(), times.end()) / count;
  const double median = percentile(times, 0.5);
  report.latencies = {{"median", median},
                      {"min", percentile(times, 0)},
                      {"p90", percentile(times, 0.9)},
                      {"p95", percentile(times, 0.95)},
                      {"p99", percentile(times, 0.99)},
                      {"max", percentile(times, 1)},
                      {"mean", mean}};
  report.runs_per_second = 1000 / mean;
  double squares = 0;
  for (const double time : times) squares += (time - mean) * (time - mean);
  report.spread = std::sqrt(squares / count) / mean;

  const double gap = (percentile(times, 0.9) - percentile(times, 0.1)) / median;
  if (gap > kNoisyGap)
    report.warnings.push_back(fmt::format(
        "noisy run: the 10th and 90th percentiles are {:.0f}% of the median apart; stop other "
        "work, fix the clocks, or warm up for longer",
        100 * gap));
  const std::optional<GpuTimes>& gpu = report.result.gpu;
  if (gpu && report.transfers && gpu->upload + gpu->download > gpu->compute)
    report.warnings.emplace_back(
        "transfers take longer than compute; --no-transfers leaves them out");
}

std::string cell(const std::vector<std::string>& words) {
  std::string text = fmt::format("{}", fmt::join(words, ", "));
  return text.size() > kMaxCellWidth ? fmt::format("{:.{}}...", text, kMaxCellWidth - 3) : text;
}

std::string node_table(std::vector<NodeTime> nodes, bool all) {
  double total = 0;
  for (const NodeTime& node : nodes) total += node.time;
  std::ranges::stable_sort(nodes, std::greater(), &NodeTime::time);
  const std::size_t hidden = all ? 0 : nodes.size() - std::min(nodes.size(), kListedNodes);
  nodes.resize(nodes.size() - hidden);

  std::size_t name_width = 4, op_width = 2;
  for (const NodeTime& node : nodes) {
    name_width = std::max(name_width, cell(node.nodes).size());
    op_width = std::max(op_width, cell(node.ops).size());
  }
  std::string text = fmt::format("\n{:>10}  share  calls  place  {:{}}  {:{}}  kernels\n", "ms",
                                 "node", name_width, "op", op_width);
  for (const NodeTime& node : nodes)
    text += fmt::format("{:10.4f}  {:4.0f}%  {:5}  {:5}  {:{}}  {:{}}  {}\n", node.time,
                        total > 0 ? 100 * node.time / total : 0, node.calls, place_name(node.place),
                        cell(node.nodes), name_width, cell(node.ops), op_width,
                        fmt::join(node.kernels, ", "));
  if (hidden > 0) text += fmt::format("{} faster rows; --all-nodes lists them\n", hidden);
  return text;
}

std::string as_text(const BenchReport& report, bool all_nodes) {
  const BenchResult& result = report.result;
  const RunStats& stats = result.stats;
  std::string text = fmt::format("{} on {}\n", report.model, report.device);
  for (const auto& [name, type] : report.inputs)
    text += fmt::format("input       {}: {}\n", name, type);
  text += fmt::format("runs        {}, after {} to warm up\n", result.times.size(), report.warm_up);
  text += fmt::format("each run    {}\n", describe_work(stats));
  if (result.gpu)
    text += fmt::format("mode        transfers {}, CUDA graph {}\n",
                        report.transfers ? "on" : "off", stats.cuda_graph ? "on" : "off");
  std::vector<std::string> latencies;
  for (const auto& [name, time] : report.latencies)
    latencies.push_back(fmt::format("{} {:.4f}", name, time));
  text += fmt::format("latency ms  {}\n", fmt::join(latencies, ", "));
  text += fmt::format("throughput  {:.1f} runs/s, one at a time\n", report.runs_per_second);
  if (result.gpu) {
    const auto& [enqueue, total, upload, compute, download] = *result.gpu;
    text += fmt::format("host ms     enqueue {:.4f}\n", enqueue);
    text += fmt::format(
        "GPU ms      whole run {:.4f}; upload {:.4f}, compute {:.4f}, download {:.4f}\n", total,
        upload, compute, download);
  }
  if (!result.nodes.empty()) text += node_table(result.nodes, all_nodes);
  for (const std::string& warning : report.warnings) text += fmt::format("warning: {}\n", warning);
  return text;
}

BenchResult bench_with_progress(const BenchCommand& command, const LoadedModel& model) {
  ProgressLine line;
  BenchOptions options = command.options;
  options.before_run = [&](double progress, RunOptions& run) {
    line.show(progress);
    run = command.common.run_options();
  };
  return bench(model.session, model.inputs, options);
}

}  // namespace

ExitCode BenchCommand::execute() const {
  const LoadedModel loaded = load_model(model, common);
  say_if_no_gpu(loaded.session, common);
  BenchReport report{.model = model.model,
                     .device = loaded.session.device_name(),
                     .warm_up = options.warm_up,
                     .result = bench_with_progress(*this, loaded)};
  report.transfers = options.transfers && report.result.gpu;
  for (const auto& [name, value] : loaded.inputs) report.inputs.emplace_back(name, describe(value));
  summarize(report);
  fmt::print("{}", json ? bench_as_json(report) : as_text(report, all_nodes));
  std::fflush(stdout);
  if (!trace_file.empty()) write_file(trace_file, as_chrome_trace(report));
  return kDone;
}

}  // namespace winnow::cli
