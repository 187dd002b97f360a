#include "backend/session/gpu_executor.h"

#include <algorithm>
#include <limits>

#include "backend/runtime/compile.h"
#include "backend/trace/tracer.h"

namespace winnow {
namespace {

// The constants that GPU nodes read, with their memory if there is a GPU to upload them to.
Weights upload_weights(const Program& program, Gpu* gpu) {
  Weights weights;
  std::vector<Tensor> tensors;
  for (const GpuRegion& region : program.partition().regions) {
    for (const ValueId id : region.inputs) {
      if (program.constant(id) == nullptr) continue;
      const Tensor& tensor = program.constant(id)->tensor();
      if (weights.try_emplace({tensor.data(), tensor.bytes()}).second) tensors.push_back(tensor);
    }
  }
  if (gpu == nullptr) return weights;
  const std::vector<DeviceMemory> uploaded = gpu->upload(tensors);
  for (std::size_t i = 0; i < tensors.size(); ++i)
    weights[{tensors[i].data(), tensors[i].bytes()}] = uploaded[i];
  return weights;
}

// What the weights leave of the device's memory.
int64_t spare_bytes(const Weights& weights, const Limits& limits, const Gpu* gpu) {
  int64_t spare = gpu != nullptr ? gpu->memory_limit() : limits.device_bytes;
  if (spare <= 0) return std::numeric_limits<int64_t>::max();
  for (const auto& [place, memory] : weights) spare -= place.second;
  return std::max<int64_t>(spare, 0);
}

std::map<std::string, int64_t> tuning_overrides(const SessionOptions& options) {
  std::map<std::string, int64_t> overrides = options.tuning;
  if (options.tf32) overrides.insert({{"conv_tf32", 1}, {"matmul_tf32", 1}});
  return overrides;
}

LaunchLimits launch_limits(const Gpu* gpu, const TuningValues& tuning) {
  if (gpu == nullptr) return {DeviceTraits{}, tuning};
  return {gpu->traits(), tuning, gpu->memory_limit(), gpu->advisors()};
}

}  // namespace

GpuExecutor::GpuExecutor(const Program& program, const SessionOptions& options, Gpu* gpu)
    : program_(program),
      options_(options),
      weights_(upload_weights(program, gpu)),
      tuning_(tuning_overrides(options), spare_bytes(weights_, options.limits, gpu)),
      limits_(launch_limits(gpu, tuning_)),
      compile_(compile_for(options, gpu)),
      cache_(options.limits.host_bytes) {}

void GpuExecutor::run(Request& request, TracePath& path, Runner& runner) {
  request.cpu.check_cancelled();
  if (request.observer != nullptr) {
    TraceWriter writer(runner);
    trace(request, facts_of_inputs(request), compile_, writer);
    return;
  }
  request.stats.replayed = true;
  write_trace_key(program_, request, path.key);
  std::exception_ptr failure;
  if (replay(path, runner, failure)) return;

  TraceWriter writer(runner);
  for (const auto& [trace, steps] : path.stretches)
    writer.skip(std::span(trace->steps).first(steps));
  if (failure) writer.fail(failure);
  const std::vector<Facts> inputs = facts_of_inputs(request);
  std::string class_key;
  write_class_key(program_, request, class_key);
  if (!run_shape_programs(class_key, inputs, request, writer)) {
    request.stats.replayed = false;
    if (std::shared_ptr<const ShapeProgram> program = trace(request, inputs, compile_, writer))
      cache_.add_program(std::move(class_key), std::move(program));
    if (options_.log)
      options_.log(LogLevel::kDebug,
                   fmt::format("traced a run of {} launches", request.stats.launches));
  }
  if (std::optional<std::vector<TraceStep>> steps = writer.take_steps())
    cache_.add_trace(path.key, std::move(*steps));
}

// Says whether cached traces took the run to its end.
bool GpuExecutor::replay(TracePath& path, Runner& runner, std::exception_ptr& failure) {
  path.stretches.clear();
  while (std::shared_ptr<const Trace> found = cache_.find_trace(path.key)) {
    auto& [trace, done] = path.stretches.emplace_back(TracePath::Stretch{std::move(found), 0});
    for (; done < trace->steps.size(); ++done) {
      const TraceStep& step = trace->steps[done];
      const auto* guard = std::get_if<Guard>(&step);
      if (guard != nullptr && !holds(*guard, runner)) {
        write_exit_key(*trace, done, observe(guard->kind, guard->items, runner), path.key);
        break;
      }
      try {
        run_step(step, runner);
      } catch (const InvalidArgument&) {
        if (!overtakes_checks(step)) throw;
        failure = std::current_exception();
        return false;
      }
    }
    if (done == trace->steps.size()) return true;
  }
  return false;
}

bool GpuExecutor::run_shape_programs(std::string_view class_key, std::span<const Facts> inputs,
                                     const Request& request, TraceWriter& writer) {
  const std::shared_ptr<const TraceCache::ShapePrograms> programs = cache_.find_programs(class_key);
  return programs && std::ranges::any_of(*programs, [&](const auto& program) {
           writer.rewind(false);
           return !writer.has_failed() && program->run(inputs, limits_, request.cpu, writer);
         });
}

std::shared_ptr<const ShapeProgram> GpuExecutor::trace(const Request& request,
                                                       std::span<const Facts> inputs,
                                                       const CompileKernels& compile,
                                                       TraceWriter& writer) const {
  writer.rewind(true);
  TraceRequest traced{.cpu = request.cpu,
                      .inputs = inputs,
                      .on_device = request.on_device,
                      .may_block = request.may_block,
                      .by_size = request.by_size,
                      .observer = request.observer};
  if (request.delivers) traced.destinations = request.destinations;
  return trace_run({program_, weights_, {limits_, compile, options_.separate_buffers}}, traced,
                   writer);
}

void GpuExecutor::describe(const Request& request, Runner& runner) const {
  TraceWriter writer(runner);
  trace(request, facts_of_inputs(request), compile_for(options_, nullptr), writer);
}

std::vector<Facts> GpuExecutor::facts_of_inputs(const Request& request) const {
  std::vector<Facts> inputs;
  for (const Value* value : request.inputs) {
    const std::size_t i = inputs.size();
    Facts& facts = inputs.emplace_back(
        facts_about(*value, is_keyed(program_, request, i) ? Origin::kKeyedInput : Origin::kData));
    if (request.is_on_device(i)) facts.alignment = alignment_of(value->tensor().data());
  }
  return inputs;
}

}  // namespace winnow
