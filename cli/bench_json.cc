#include <nlohmann/json.hpp>

#include "cli/bench.h"
#include "cli/plan.h"

namespace winnow::cli {
namespace {

using Json = nlohmann::json;

// A model's names need not be valid UTF-8.
std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string bench_as_json(const BenchReport& report) {
  const BenchResult& result = report.result;
  Json json = {{"model", report.model},
               {"device", report.device},
               {"inputs", Json::object()},
               {"runs", result.times.size()},
               {"warmup", report.warm_up},
               {"transfers", report.transfers},
               {"cuda_graph", result.stats.cuda_graph},
               {"gpu_nodes", result.stats.gpu_nodes},
               {"cpu_nodes", result.stats.cpu_nodes},
               {"launches", result.stats.launches},
               {"runs_per_second", report.runs_per_second},
               {"coefficient_of_variation", report.spread},
               {"warnings", report.warnings},
               {"nodes", Json::array()}};
  for (const auto& [name, type] : report.inputs) json["inputs"][name] = type;
  for (const auto& [name, time] : report.latencies) json[std::string(name) + "_ms"] = time;
  if (result.gpu)
    json.update({{"enqueue_ms", result.gpu->enqueue},
                 {"gpu_ms", result.gpu->total},
                 {"upload_ms", result.gpu->upload},
                 {"compute_ms", result.gpu->compute},
                 {"download_ms", result.gpu->download}});
  for (const NodeTime& node : result.nodes)
    json["nodes"].push_back({{"nodes", node.nodes},
                             {"ops", node.ops},
                             {"kernels", node.kernels},
                             {"place", place_name(node.place)},
                             {"calls", node.calls},
                             {"ms", node.time}});
  return dump(json);
}

std::string as_chrome_trace(const BenchReport& report) {
  constexpr int kHostTrack = 0, kGpuTrack = 1;
  constexpr double kMicroseconds = 1000;
  Json events = Json::array();
  const auto name_track = [&](int track, const std::string& name) {
    events.push_back({{"ph", "M"},
                      {"name", "thread_name"},
                      {"pid", 0},
                      {"tid", track},
                      {"args", {{"name", name}}}});
  };
  name_track(kHostTrack, "host");
  if (report.result.gpu) name_track(kGpuTrack, report.device);
  for (const TraceSpan& span : report.result.trace)
    events.push_back({{"ph", "X"},
                      {"name", span.name},
                      {"cat", place_name(span.place)},
                      {"pid", 0},
                      {"tid", span.place == Place::kCuda ? kGpuTrack : kHostTrack},
                      {"ts", span.start * kMicroseconds},
                      {"dur", span.time * kMicroseconds},
                      {"args", {{"detail", span.detail}}}});
  return dump({{"traceEvents", events}});
}

}  // namespace winnow::cli
