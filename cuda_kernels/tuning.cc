#include "cuda_kernels/tuning.h"

namespace winnow {
namespace {

constexpr TuningEntry kTable[] = {
    // Every kernel.
    {"max_32_bit_span", (1L << 31) - 1, "The largest offset for which kernels use 32 bits"},

    // Gathers and scatters.

    // Slices and other layout changes.
    {"layout_max_blocks", 4096, "The most blocks of a layout kernel; beyond that, blocks loop"},
    {"slice_min_shifted_row_bytes", 256,
     "Shorter misaligned or reversed rows are read unit by unit, not as shifted vectors"},
    {"transpose_min_tiled_extent", 16,
     "A transpose goes through shared memory if both axes are at least this long"},

    // TopK and NonMaxSuppression.

    // Elementwise ops.
    {"elementwise_min_threads", 1 << 17,
     "Threads take longer runs, and so reread a broadcast operand less, while this many remain"},

    // Scans, reductions and matrix products.
    {"nonzero_one_block_elements", 1 << 16, "NonZero of up to this many elements is one launch"},
    {"reduce_min_segment_per_thread", 32,
     "A line is split over blocks only if each thread still gets this many of its elements"},
    {"reduce_busy_threads", 1 << 18, "Lines are split over blocks until this many threads work"},
    {"cumsum_short_row", 8192, "CumSum never splits a row of up to this length over blocks"},
    {"cumsum_many_rows", 512, "Nor does it split rows when there are at least this many"},
    {"cumsum_short_column", 64, "One thread sums a column of up to this length"},
    {"cumsum_many_columns_bytes", 512 << 10,
     "One thread sums each column when one element of every column makes this many bytes"},
    {"cumsum_two_pass_min_totals", 512,
     "From this many tile totals, zeroing them for a single pass costs a launch of its own"},
    {"cumsum_two_pass_max_bytes", 8 << 20,
     "An input up to this size is then read twice instead, the second time from the cache"},

    // The executor.
    {"max_packed_download_bytes", 256 << 10,
     "Outputs of device-side size with more capacity than this send only their actual bytes"},
    {"max_capacity_bytes", 256 << 20,
     "A buffer with more capacity than this is sized by reading its counts back"},
    {"max_host_bytes", 16 << 10, "The largest tensor that is computed on the host while planning"},
    {"auto_min_elements", 1 << 15,
     "With device `auto`, a region whose inputs have fewer elements stays on the CPU"},
};

}  // namespace

std::span<const TuningEntry> tuning_table() { return kTable; }

}  // namespace winnow
