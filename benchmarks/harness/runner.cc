#include "benchmarks/harness/runner.h"

#include <stdexcept>

#include "benchmarks/harness/card.h"

namespace winnow::benchmarks {
namespace {

Session load(const Workload& workload, SessionOptions options) {
  options.tuning.insert(workload.tuning.begin(), workload.tuning.end());
  return Session::from_bytes(workload.model, options);
}

}  // namespace

Runner::Runner(Workload& workload, SessionOptions options)
    : workload_(workload), session_(load(workload, std::move(options))) {
  if (!session_.uses_gpu()) return;
  for (const auto& [name, value] : workload.inputs) {
    const Tensor& tensor = value.tensor();
    const std::shared_ptr<void> memory = card::allocate(tensor.bytes());
    feeds_.push_back({name, CudaTensor{tensor.type(), tensor.extents(), memory.get(), memory}});
  }
  upload();

  // A first run tells the capacity of each output.
  const PendingRun first = session_.enqueue(feeds_);
  for (const PortInfo& port : session_.outputs()) {
    const CudaTensor& output = first.outputs()[output_memory_.size()].tensor;
    const std::int64_t bytes = element_count(output.extents) * dtype_size(output.type);
    output_memory_.push_back(workload.in_place_bytes > 0
                                 ? std::get<CudaTensor>(feeds_[0].value).owner
                                 : card::allocate(bytes));
    enqueue_options_.outputs.push_back({port.name, output_memory_.back().get(), bytes});
  }
  first.wait();
}

void Runner::upload() {
  for (std::size_t at = 0; at < feeds_.size(); ++at) {
    const Tensor& tensor = workload_.inputs[at].value.tensor();
    card::copy(std::get<CudaTensor>(feeds_[at].value).data, tensor.data(), tensor.bytes());
  }
}

// The last run's results go first, so that this run gets their memory and context.
void Runner::run() {
  pending_.reset();
  host_outputs_.clear();
  if (session_.uses_gpu()) {
    pending_ = session_.enqueue(feeds_, enqueue_options_);
  } else {
    host_outputs_ = session_.run(workload_.inputs);
  }
}

void Runner::check() {
  constexpr int kRunsUntilGraph = 3;
  for (int runs = 0; runs < kRunsUntilGraph; ++runs) {
    if (workload_.in_place_bytes > 0) upload();
    run();
    if (pending_) pending_->wait();
  }
  const std::vector<Tensor> actual = outputs();
  for (std::size_t at = 0; at < actual.size(); ++at)
    if (const auto how = mismatch(actual[at], workload_.expected()[at], workload_.tolerance))
      throw std::runtime_error("output '" + session_.outputs()[at].name + "' differs: " + *how);
}

std::vector<Tensor> Runner::outputs() const {
  if (pending_) return pending_->download();
  std::vector<Tensor> tensors;
  for (const Value& output : host_outputs_) tensors.push_back(output.tensor());
  return tensors;
}

}  // namespace winnow::benchmarks
