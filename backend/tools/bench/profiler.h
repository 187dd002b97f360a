#pragma once

#include <map>

#include "backend/executor/interpreter.h"
#include "backend/runtime/queue_observer.h"
#include "backend/tools/bench/stream_clock.h"
#include "winnow/bench.h"

namespace winnow {

// Where the time of one run went.
struct Profile {
  std::optional<GpuTimes> gpu;
  std::vector<NodeTime> nodes;
  std::map<std::vector<NodeName>, std::size_t> rows;  // Indices into `nodes`.
  std::vector<TraceSpan> trace;
};

class Profiler final : public StepObserver, public QueueObserver {
 public:
  // Each event costs the stream time, so what is coarse is measured without what is fine.
  enum class Grain : uint8_t { kWhole, kPhases, kLaunches };

  explicit Profiler(Grain grain) : grain_(grain) {}

  void start();
  Profile stop();

  bool takes_over(const Step& step, Interpreter& interpreter) override;
  void ran(const Step& step, Place place, std::string_view reason) override;

  bool wants_detail() const override { return grain_ != Grain::kWhole; }
  void began(CudaStream stream, const Segment& segment) override;
  void uploaded(CudaStream stream) override;
  void launched(CudaStream stream) override;
  void ended(CudaStream stream) override;
  void waited() override;
  void cpu_began() override { step_start_ = now(); }
  void cpu_ended(NodeName node) override;

 private:
  double now() const;
  void add_launches(std::span<const double> marks, double origin);
  void add_call(const std::vector<NodeName>& steps, const char* kernel, double start, double time);

  Grain grain_;
  StreamClock clock_;
  std::chrono::steady_clock::time_point origin_;
  Profile profile_;

  const Segment* segment_ = nullptr;  // The one in flight.
  int64_t launches_left_ = 0;
  double step_start_ = 0;
  double enqueued_ = 0;
  double not_enqueuing_ = 0;  // The host's time in waits and CPU nodes.
};

}  // namespace winnow
