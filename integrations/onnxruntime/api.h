// ONNX Runtime's API, and the way back into it.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "winnow/error.h"

namespace winnow::ort {

// The oldest ONNX Runtime that will do is 1.24, whichever headers the plugin is built with.
inline constexpr std::uint32_t kApiVersion = 24;

// Runs `body`, and gives null or what it threw, since no exception may reach ONNX Runtime.
template <typename Body>
OrtStatus* as_status(const Body& body) noexcept {
  const auto status = Ort::GetApi().CreateStatus;
  try {
    body();
    return nullptr;
  } catch (const InvalidArgument& error) {
    return status(ORT_INVALID_ARGUMENT, error.what());
  } catch (const InvalidModel& error) {
    return status(ORT_INVALID_GRAPH, error.what());
  } catch (const Ort::Exception& error) {
    return status(error.GetOrtErrorCode(), error.what());
  } catch (const std::exception& error) {
    return status(ORT_FAIL, error.what());
  }
}

}  // namespace winnow::ort
