#include "integrations/triton/copier.h"
#include "integrations/triton/errors.h"

namespace winnow::triton {
namespace {

[[noreturn]] void refuse() {
  throw Failure("a tensor is on a GPU, but winnow was built without CUDA", ErrorCode::kUnsupported);
}

}  // namespace

void Copier::finish() {}
CUstream_st* Copier::stream(int) { refuse(); }
void Copier::copy_with_gpu(const Piece&, const Piece&) { refuse(); }
std::shared_ptr<std::byte> Copier::allocate(int, size_t) { refuse(); }

}  // namespace winnow::triton
