#pragma once

#include "backend/session/context_pool.h"

namespace winnow {

// Runs a trace: its CPU steps on this thread, and its segments on the context's queue.
class DeviceRunner final : public Runner {
 public:
  // Writes the bindings of the outputs that a step delivers, and those of their extents.
  using PlaceOutputs = FunctionRef<void(const std::shared_ptr<const GpuStep>&, std::span<void*>)>;

  // The queue's run must have been started. `place_outputs` is for a request that delivers.
  DeviceRunner(Request& request, Context& context, const SessionOptions& options,
               const PlaceOutputs* place_outputs = nullptr);

  // If the run has not finished, puts the caller's state back as it was.
  ~DeviceRunner();

  DeviceRunner(const DeviceRunner&) = delete;
  DeviceRunner& operator=(const DeviceRunner&) = delete;

  void run(const CpuStep& step) override;
  void run(const std::shared_ptr<const GpuStep>& step) override;
  void run(const Release& step) override;
  void run(const Finish& step) override;

  const Value& value(int host_register) const override { return context_.registers[host_register]; }
  int64_t count(int slot) const override { return counts_[slot]; }
  void set_value(int host_register, Value value) override;

  std::vector<Value> take_outputs() { return std::move(outputs_); }

 private:
  void read_back(const GpuStep& step);

  Request& request_;
  Context& context_;
  Queue& queue_;
  const SessionOptions& options_;
  const PlaceOutputs* place_outputs_;
  const int64_t* counts_ = nullptr;  // Of the last segment.
  std::vector<Value> outputs_;
  bool has_finished_ = false;
};

}  // namespace winnow
