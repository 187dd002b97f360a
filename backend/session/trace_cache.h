#pragma once

#include <atomic>

#include "backend/session/lru_cache.h"
#include "backend/session/request.h"
#include "backend/trace/shape_program.h"

namespace winnow {

// A small input that the host needs, such as K. A larger one is checked by a guard instead.
bool is_keyed(const Program& program, const Request& request, std::size_t input);

// Each of these replaces `key`.

// For requests that differ only in their lengths and keyed values.
void write_class_key(const Program& program, const Request& request, std::string& key);

// For requests that one trace serves.
void write_trace_key(const Program& program, const Request& request, std::string& key);

// For runs that leave `trace` at the guard that is its `step`, having found `found` instead.
void write_exit_key(const Trace& trace, std::size_t step, const Guard& found, std::string& key);

// A session's most recent traces and shape programs. Thread-safe.
class TraceCache {
 public:
  using ShapePrograms = std::vector<std::shared_ptr<const ShapeProgram>>;

  // What it keeps counts against the session's `host_limit`, of which it takes only a part.
  explicit TraceCache(int64_t host_limit);

  std::shared_ptr<const Trace> find_trace(std::string_view key) { return traces_.find(key); }
  void add_trace(std::string key, std::vector<TraceStep> steps);

  // Those of a class, the newest first. May be null.
  std::shared_ptr<const ShapePrograms> find_programs(std::string_view key) {
    return programs_.find(key);
  }
  void add_program(std::string key, std::shared_ptr<const ShapeProgram> program);

  void clear();

 private:
  std::atomic<uint64_t> next_id_ = 0;
  LruCache<Trace> traces_;
  LruCache<ShapePrograms> programs_;
};

}  // namespace winnow
