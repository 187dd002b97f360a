#include "integrations/triton/instance.h"

#include <chrono>

#include "integrations/triton/batch.h"

namespace winnow::triton {
namespace {

uint64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

bool can_stay_on_gpu(const winnow_port* output) {
  return output->kind == WINNOW_TENSOR && output->dtype != WINNOW_STRING && !output->optional;
}

}  // namespace

Instance::Instance(TRITONBACKEND_ModelInstance* handle, const winnow_session* session,
                   bool is_batched)
    : handle_(handle),
      session_(session),
      is_batched_(is_batched),
      ports_(session),
      gpu_(std::ranges::all_of(ports_.outputs, can_stay_on_gpu)
               ? winnow_session_device_index(session)
               : kHost) {}

void Instance::execute(std::span<TRITONBACKEND_Request* const> handles) {
  std::vector<Request> requests(handles.begin(), handles.end());
  std::vector<Request*> readable;
  readable.reserve(requests.size());
  for (Request& request : requests) {
    const OwnedStatus error{guarded([&] { request.read(ports_, is_batched_, copier_); })};
    if (!error) readable.push_back(&request);
    if (const uint64_t time = now(); error) answer(request, error, {time, time, time, time});
  }

  // Each round takes the first request that is left, and those that can join it.
  for (auto first = readable.begin(); first != readable.end();) {
    const auto last = std::stable_partition(first + 1, readable.end(), [&](const Request* other) {
      return (*first)->can_join(*other);
    });
    serve({first, last});
    first = last;
  }
}

// A joined run that fails is halved, until the request at fault is alone.
void Instance::serve(std::span<Request*> requests) noexcept {
  Times times{.start = now()};
  const OwnedStatus error{guarded([&] { run_and_answer(requests, times); })};
  if (!error) return;
  log_failure(guarded([&] { copier_.finish(); }));  // Copies may still read the inputs.
  if (requests.size() > 1) {
    serve(requests.first(requests.size() / 2));
    return serve(requests.subspan(requests.size() / 2));
  }
  times.run_start = times.run_end = times.end = now();
  answer(*requests[0], error, times);
}

// It throws only before it has added an output to any response.
void Instance::run_and_answer(std::span<Request*> requests, Times& times) {
  const bool stays_on_gpu = gpu_ != kHost && std::ranges::any_of(requests, [&](Request* request) {
                              return request->has_tensor_on_gpu(gpu_);
                            });
  Batch batch(requests, stays_on_gpu ? gpu_ : kHost, copier_);
  std::vector<OwnedStatus> errors(requests.size());
  times.run_start = now();
  batch.run(session_);
  times.run_end = now();

  int64_t first_row = 0;
  for (size_t i = 0; i < requests.size(); ++i) {
    errors[i].reset(guarded([&] { batch.deliver(*requests[i], first_row); }));
    first_row += requests[i]->rows();
  }
  const OwnedStatus copy_error{guarded([&] { copier_.finish(); })};
  times.end = now();
  log_failure(TRITONBACKEND_ModelInstanceReportBatchStatistics(
      handle_, batch.rows(), times.start, times.run_start, times.run_end, times.end));
  for (size_t i = 0; i < requests.size(); ++i)
    answer(*requests[i], errors[i] ? errors[i] : copy_error, times);
}

// The statistics go first, so that they count a request by the time its client has the answer.
void Instance::answer(Request& request, const OwnedStatus& error, const Times& times) noexcept {
  log_failure(TRITONBACKEND_ModelInstanceReportStatistics(
      handle_, request.handle(), !error, times.start, times.run_start, times.run_end, times.end));
  request.answer(error.get());
}

}  // namespace winnow::triton
