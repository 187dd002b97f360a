#include "winnow/session.h"

#include "backend/session/engine.h"
#include "backend/session/enqueue.h"
#include "backend/session/initializer_feeds.h"
#include "backend/session/out_of_memory.h"

namespace winnow {

Session::Session(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}

Session::Session(const std::string& path, const SessionOptions& options) {
  with_typed_errors([&] {
    FoldedInputs folded;
    engine_ = std::make_shared<Engine>(
        [&](const LoadOptions& load) { return load_model_file(path, load, folded); }, options);
    initializer_feeds_ = std::make_shared<InitializerFeeds>(std::move(folded), engine_);
  });
}

Session Session::from_bytes(std::string_view model, const SessionOptions& options,
                            const std::string& folder) {
  return with_typed_errors([&] {
    FoldedInputs folded;
    Session session(std::make_shared<Engine>(
        [&](const LoadOptions& load) { return load_model_bytes(model, folder, load, folded); },
        options));
    session.initializer_feeds_ =
        std::make_shared<InitializerFeeds>(std::move(folded), session.engine_);
    return session;
  });
}

const std::shared_ptr<Engine>& engine_of(const Session& session) { return session.engine_; }

const std::vector<PortInfo>& Session::inputs() const { return engine_->inputs(); }
const std::vector<PortInfo>& Session::outputs() const { return engine_->outputs(); }
const std::vector<PortInfo>& Session::initializer_inputs() const {
  return initializer_feeds_->ports();
}
int Session::device_index() const { return uses_gpu() ? engine_->gpu()->index() : -1; }
bool Session::uses_gpu() const { return engine_->gpu() != nullptr; }
std::string Session::device_name() const { return uses_gpu() ? engine_->gpu()->name() : "CPU"; }

std::vector<Value> Session::run(const std::vector<NamedValue>& inputs,
                                const RunOptions& options) const {
  return with_typed_errors([&] {
    // Most models have no such inputs, and threads would contend for the engine's reference count.
    if (initializer_feeds_->ports().empty()) return engine_->run(inputs, options);
    const auto engine = initializer_feeds_->engine_for(inputs, &NamedValue::name);
    return engine->run(inputs, options);
  });
}

PendingRun Session::enqueue(const std::vector<Feed>& inputs, const EnqueueOptions& options) const {
  return with_typed_errors([&] {
    const auto engine = initializer_feeds_->engine_for(inputs, &Feed::name);
    return winnow::enqueue(engine, inputs, options);
  });
}

void Session::warm_up(const std::map<std::string, Extents>& shapes, int concurrency,
                      const std::vector<NamedValue>& values) const {
  with_typed_errors([&] {
    std::vector<std::string> names;
    for (const auto& [name, extents] : shapes) names.push_back(name);
    for (const NamedValue& value : values) names.push_back(value.name);
    const auto engine = initializer_feeds_->engine_for(names, std::identity{});
    engine->warm_up(shapes, concurrency, values);
  });
}

Plan Session::plan(const std::vector<NamedValue>& inputs, const std::string& device) const {
  return with_typed_errors([&] {
    const auto engine = initializer_feeds_->engine_for(inputs, &NamedValue::name);
    return engine->plan(inputs, device);
  });
}

MemoryStats Session::memory() const {
  return with_typed_errors([&] { return engine_->memory(); });
}

std::int64_t Session::unseen_errors() const {
  return with_typed_errors([&] {
    // They share one count.
    for (const auto& engine : initializer_feeds_->further_engines()) engine->unseen_errors();
    return engine_->unseen_errors();
  });
}

void Session::trim() const {
  initializer_feeds_->forget_engines();
  engine_->trim();
}

GpuPool::GpuPool(int device, int64_t limit_bytes)
    : gpu_(with_typed_errors([&] { return Gpu::open(device, limit_bytes); })) {}
PoolStats GpuPool::stats() const { return gpu_->memory(); }
void GpuPool::trim() const { gpu_->trim(); }

std::string_view version() { return WINNOW_VERSION; }

}  // namespace winnow
