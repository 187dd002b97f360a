#pragma once

#include <span>

#include "integrations/triton/request.h"

namespace winnow::triton {

// Answers the requests that Triton gives one instance of a model. Its calls never overlap.
class Instance {
 public:
  Instance(TRITONBACKEND_ModelInstance* handle, const winnow_session* session, bool is_batched);

  // If it throws, it has answered and released none. Otherwise it has all.
  void execute(std::span<TRITONBACKEND_Request* const> handles);

 private:
  // Triton's clock, in nanoseconds.
  struct Times {
    uint64_t start = 0;
    uint64_t run_start = 0;
    uint64_t run_end = 0;
    uint64_t end = 0;
  };

  void serve(std::span<Request*> requests) noexcept;
  void run_and_answer(std::span<Request*> requests, Times& times);
  void answer(Request& request, const OwnedStatus& error, const Times& times) noexcept;

  TRITONBACKEND_ModelInstance* const handle_;
  const winnow_session* const session_;
  const bool is_batched_;
  const Ports ports_;
  const int gpu_;  // Where a run's tensors can stay, or kHost.
  Copier copier_;
};

}  // namespace winnow::triton
