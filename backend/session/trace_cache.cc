#include "backend/session/trace_cache.h"

#include <algorithm>

#include "core/overloaded.h"

namespace winnow {
namespace {

constexpr int64_t kMaxKeyedBytes = 512;

constexpr std::size_t kMaxTraces = 256;
constexpr std::size_t kMaxClasses = 32;
constexpr std::size_t kMaxProgramsInClass = 8;

// A trace that has gone costs only a run of its shape program.
constexpr int64_t kMaxTraceBytes = 32 << 20;
constexpr int64_t kMaxProgramBytes = 128 << 20;
constexpr int64_t kSharesOfHostLimit = 8;

// About what a step or a launch takes, beside any tensors.
constexpr int64_t kBytesPerRecord = 512;

template <typename T>
void append(std::string& key, const T& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void append_outline(std::string& key, const Value& value, bool with_extents) {
  key += static_cast<char>(value.kind());
  if (value.kind() != ValueKind::kTensor) return;
  const Tensor& tensor = value.tensor();
  append(key, tensor.type());
  append(key, tensor.rank());
  if (with_extents)
    for (const int64_t length : tensor.extents()) append(key, length);
}

void append_elements(std::string& key, const Tensor& tensor) {
  if (tensor.size() > 0) key.append(static_cast<const char*>(tensor.data()), tensor.bytes());
}

void write_request_key(const Program& program, const Request& request, bool with_lengths,
                       std::string& key) {
  key = {'r', request.by_size, request.may_block, request.delivers};
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    const Value& value = *request.inputs[i];
    const bool keyed = is_keyed(program, request, i);
    append_outline(key, value, with_lengths);
    key +=
        static_cast<char>(request.is_on_device(i) ? alignment_of(value.tensor().data()) : -keyed);
    if (keyed && with_lengths) append_elements(key, value.tensor());
  }
  for (const Destination& destination : request.destinations) append(key, destination);
}

int64_t bytes_of(const Value& value) {
  return value.kind() == ValueKind::kTensor && value.tensor().data() != nullptr
             ? value.tensor().bytes()
             : 0;
}

int64_t bytes_of(const TraceStep& step) {
  int64_t bytes = kBytesPerRecord;
  std::visit(Overloaded{[&](const CpuStep& work) { bytes += work.folded_bytes; },
                        [&](const Finish& finish) { bytes += finish.folded_bytes; },
                        [&](const Guard& guard) {
                          for (const Value& value : guard.expected) bytes += bytes_of(value);
                        },
                        [&](const std::shared_ptr<const GpuStep>& work) {
                          bytes += work->schedule->constant_bytes +
                                   std::ssize(work->schedule->segment.buffers) *
                                       int64_t{sizeof(BufferSpec)} +
                                   work->schedule->launch_count * kBytesPerRecord;
                        },
                        [](const Release&) {}},
             step);
  return bytes;
}

int64_t budget(int64_t most, int64_t host_limit) {
  return host_limit > 0 ? std::min(most, host_limit / kSharesOfHostLimit) : most;
}

}  // namespace

bool is_keyed(const Program& program, const Request& request, std::size_t input) {
  const Value& value = *request.inputs[input];
  return program.partition().host_inputs[input] && !request.is_on_device(input) &&
         value.kind() == ValueKind::kTensor && value.tensor().type() != DType::kString &&
         value.tensor().bytes() <= kMaxKeyedBytes;
}

void write_class_key(const Program& program, const Request& request, std::string& key) {
  write_request_key(program, request, false, key);
}

void write_trace_key(const Program& program, const Request& request, std::string& key) {
  write_request_key(program, request, true, key);
}

void write_exit_key(const Trace& trace, std::size_t step, const Guard& found, std::string& key) {
  key = "x";
  append(key, trace.id);
  append(key, step);
  for (const Value& value : found.expected) {
    append_outline(key, value, true);
    if (found.kind != Guard::Kind::kOutlines) append_elements(key, value.tensor());
  }
}

TraceCache::TraceCache(int64_t host_limit)
    : traces_(kMaxTraces, budget(kMaxTraceBytes, host_limit)),
      programs_(kMaxClasses, budget(kMaxProgramBytes, host_limit)) {}

void TraceCache::add_trace(std::string key, std::vector<TraceStep> steps) {
  int64_t bytes = 0;
  for (const TraceStep& step : steps) bytes += bytes_of(step);
  traces_.insert(std::move(key), std::make_shared<Trace>(Trace{next_id_++, std::move(steps)}),
                 bytes);
}

void TraceCache::add_program(std::string key, std::shared_ptr<const ShapeProgram> program) {
  const auto programs = std::make_shared<ShapePrograms>(1, std::move(program));
  if (const std::shared_ptr<const ShapePrograms> older = programs_.find(key))
    programs->insert(programs->end(), older->begin(), older->end());
  int64_t bytes = 0;
  std::size_t kept = 0;
  while (kept < std::min(programs->size(), kMaxProgramsInClass) &&
         (kept == 0 || bytes + (*programs)[kept]->bytes <= programs_.max_bytes() / 2))
    bytes += (*programs)[kept++]->bytes;
  programs->resize(kept);
  programs_.insert(std::move(key), programs, bytes);
}

void TraceCache::clear() {
  traces_.clear();
  programs_.clear();
}

}  // namespace winnow
