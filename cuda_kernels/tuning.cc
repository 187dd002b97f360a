#include "cuda_kernels/tuning.h"

namespace winnow {
namespace {

constexpr TuningEntry kTable[] = {
    // Every kernel.
    {"max_32_bit_span", (1L << 31) - 1, "The largest offset for which kernels use 32 bits"},

    // Gathers and scatters.

    // Slices and other layout changes.

    // TopK and NonMaxSuppression.

    // Elementwise ops.

    // Scans, reductions and matrix products.

    // The executor.
    {"max_packed_download_bytes", 256 << 10,
     "Outputs of device-side size with more capacity than this send only their actual bytes"},
    {"auto_min_elements", 1 << 15,
     "With device `auto`, a region whose inputs have fewer elements stays on the CPU"},
};

}  // namespace

std::span<const TuningEntry> tuning_table() { return kTable; }

}  // namespace winnow
