// Triton's settings for the backend and for a model, which it gives as JSON.
#pragma once

#include <string>

#include "integrations/triton/triton_api.h"
#include "winnow/winnow_c.h"

namespace winnow::triton {

struct BackendSettings {
  winnow_runtime_options runtime{.struct_size = sizeof runtime};
  int default_max_batch_size = 0;
};

BackendSettings read_settings(TRITONBACKEND_Backend* backend);

// As a session's options name it.
std::string device_of(InstanceKind kind, int gpu);

struct ModelSource {
  std::string path;
  std::string first_device;  // Of the model's first instance.
};

ModelSource find_source(TRITONBACKEND_Model* model);

// Fills in from the session what the model's configuration leaves out, unless the server forbids
// that, and checks the rest. Says whether the first axis of its tensors counts a batch's rows.
bool complete_config(TRITONBACKEND_Model* model, const winnow_session* session,
                     int default_max_batch_size);

}  // namespace winnow::triton
