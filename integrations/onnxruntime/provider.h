#pragma once

#include "integrations/onnxruntime/api.h"
#include "winnow/session.h"

namespace winnow::ort {

// winnow's part in one of ONNX Runtime's sessions.
class Provider : public OrtEp {
 public:
  // `gpu` is -1 for the CPU.
  Provider(int gpu, const OrtSessionOptions* settings, const OrtLogger* logger);

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) const;

  SessionOptions options_;
  Ort::KernelRegistry kernels_{nullptr};
};

}  // namespace winnow::ort
