// Stands in for the files onednn_*.cc in a build without oneDNN.
#include "cpu_kernels/tuned/onednn.h"

namespace winnow {

class OneDnnCache {};

std::shared_ptr<OneDnnCache> make_onednn_cache(bool) { return std::make_shared<OneDnnCache>(); }

bool onednn_pool(const PoolPlan&, const Tensor&, Tensor&, OneDnnCache&, CpuContext&) {
  return false;
}

bool onednn_lrn(const LrnPlan&, const Tensor&, Tensor&, OneDnnCache&, CpuContext&) { return false; }

bool onednn_matmul(const MatMulPlan&, const Tensor&, const Tensor&, Tensor&, OneDnnCache&,
                   CpuContext&) {
  return false;
}

}  // namespace winnow
