#pragma once

#include "backend/schedule/segment.h"
#include "winnow/cuda.h"

namespace winnow {

// Is told as each part of a segment goes on the stream, so that it can put events in between.
class QueueObserver {
 public:
  // Whether it wants uploaded() and launched(), for which the run must do without a CUDA graph.
  virtual bool wants_detail() const = 0;

  virtual void began(CudaStream stream, const Segment& segment) = 0;
  virtual void uploaded(CudaStream stream) = 0;
  virtual void launched(CudaStream stream) = 0;
  virtual void ended(CudaStream stream) = 0;

  // The segment has finished on the device.
  virtual void waited() = 0;

  // Around each node that runs on the CPU, between segments.
  virtual void cpu_began() = 0;
  virtual void cpu_ended(NodeName node) = 0;

 protected:
  ~QueueObserver() = default;
};

}  // namespace winnow
