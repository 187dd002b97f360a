#include "python/bindings/runtime.h"
#include "winnow/error.h"

namespace winnow::python {
namespace {

[[noreturn]] void refuse() { throw DeviceError("winnow was built without CUDA"); }

}  // namespace

void order_streams(int, CudaStream, CudaStream) { refuse(); }
void wait_for_stream(int, CudaStream) { refuse(); }
bool is_capturing(int, CudaStream) { refuse(); }
std::optional<std::uint64_t> stream_id(int, CudaStream) { refuse(); }
Event record_event(int, CudaStream) { refuse(); }
bool has_happened(int, const Event&) { refuse(); }
void copy_on_device(int, void*, const void*, std::int64_t, CudaStream) { refuse(); }
CudaTensor upload(int, const Tensor&) { refuse(); }
Tensor download(int, const CudaTensor&, CudaStream) { refuse(); }

}  // namespace winnow::python
