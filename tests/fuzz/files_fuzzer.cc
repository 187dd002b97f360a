// The parsers of data files: .npy, .npz, .pb and images. The first byte chooses one.
#include <cstdlib>

#include "allocator/host_pool.h"
#include "core/elements.h"
#include "cpu_kernels/image/decode.h"
#include "graph/files/numpy.h"
#include "graph/load/onnx/formats.h"
#include "winnow/error.h"

namespace winnow {
namespace {

// seeds.py numbers them the same way.
enum Parser { kNpy, kNpz, kTensor, kSequence, kMap, kOptional, kImage, kParsers };

class SmallContext final : public CpuContext {
 public:
  ThreadPool& threads() override { return threads_; }
  Tensor allocate(DType type, Extents extents) override {
    return memory_.allocate(type, std::move(extents));
  }
  void check_cancelled() override {}

 private:
  ThreadPool threads_{1};
  HostPool memory_{1 << 20};
};

// What was read once is written and read again, and must not change.
void check_npy(const Tensor& tensor) {
  const std::string file = write_npy(tensor);
  if (!identical(read_npy(file), tensor) && tensor.type() != DType::kString) std::abort();
}

void check_proto(std::string_view bytes, const ValueType& type) {
  const std::string file = write_value_proto(read_value_proto(bytes, type, ""), type);
  if (write_value_proto(read_value_proto(file, type, ""), type) != file) std::abort();
}

void parse(int parser, std::span<const uint8_t> file) {
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  if (parser == kNpy) return check_npy(read_npy(bytes));
  if (parser == kNpz) {
    for (const NamedValue& array : read_npz(bytes)) check_npy(array.value.tensor());
  } else if (parser == kImage) {
    SmallContext context;
    decode_image(file, static_cast<PixelFormat>(file.size() % 3), context);
  } else {
    const ValueKind kind = parser == kSequence ? ValueKind::kSequence
                           : parser == kMap    ? ValueKind::kMap
                                               : ValueKind::kTensor;
    check_proto(bytes, {.kind = kind, .optional = parser == kOptional, .element = DType::kFloat32});
  }
}

}  // namespace
}  // namespace winnow

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    if (size > 0) winnow::parse(data[0] % winnow::kParsers, {data + 1, size - 1});
  } catch (const winnow::Error&) {
    // A refusal is a right answer. Any other exception ends the process.
  }
  return 0;
}
