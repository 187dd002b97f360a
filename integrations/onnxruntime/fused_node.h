#pragma once

#include <mutex>
#include <optional>

#include "integrations/onnxruntime/graph_reader.h"
#include "winnow/session.h"

namespace winnow::ort {

// A region as one of ONNX Runtime's nodes. Any number of threads may run it at once.
class FusedNode : public OrtNodeComputeInfo {
 public:
  FusedNode(const RegionModel& model, const SessionOptions& options);

 private:
  // The output shapes that follow from these input shapes, whatever the elements are.
  struct KnownShapes {
    std::vector<Extents> inputs;
    std::vector<std::optional<Extents>> outputs;
  };

  void run_on_cpu(const Ort::KernelContext& context) const;
  void run_on_gpu(const Ort::KernelContext& context);
  std::vector<std::optional<Extents>> known_outputs(const std::vector<Extents>& inputs);

  Session session_;
  std::vector<std::size_t> inputs_;
  std::mutex mutex_;
  KnownShapes last_run_;
};

}  // namespace winnow::ort
