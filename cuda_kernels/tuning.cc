#include "cuda_kernels/tuning.h"

namespace winnow {
namespace {

// An entry that multiplies a size must not make it overflow.
constexpr std::int64_t kMostFactor = 1 << 20;

constexpr TuningEntry kTable[] = {
    // Every kernel.
    {"max_32_bit_span", (1L << 31) - 1, "The largest offset for which kernels use 32 bits", 0,
     (1L << 31) - 1},

    // Gathers and scatters.
    {"index_blocks_per_multiprocessor", 32, "The most blocks in a grid; they loop over the rest", 1,
     kMostFactor},
    {"index_min_wide_row_bytes", 128, "From this width on, a warp reads each row's index once"},
    {"gather_max_staged_bytes", 64 << 10, "The longest line that is staged in shared memory"},
    {"gather_min_staged_picks", 2048, "The fewest elements that a block picks from a staged line"},
    {"gather_min_staged_blocks", 128, "Staging must give at least this many blocks"},
    {"scatter_max_owned_updates", 4096,
     "The most updates for the one-launch scatter, in which each block reads every index"},
    {"scatter_max_owned_ordered_updates", 16384, "The same, where the alternative is a sort"},
    {"scatter_max_owned_copy_bytes", 8 << 20, "The most data that this scatter also copies"},
    {"scatter_max_summed_bytes", 176 << 10,
     "The most data that one block of an ordered scatter-add of narrow rows keeps on chip"},
    {"scatter_max_bucketed_updates", 1 << 20,
     "The most updates of narrow rows that are sorted on chip, a hash bucket for each block"},
    {"scatter_max_tile_rows", 48 << 10, "The most rows whose winners one block keeps on chip"},
    {"scatter_max_tile_scan", 32 << 10, "The most indices that any such block may read"},
    {"scatter_tile_scan_ratio", 4, "Or it may read this many for each row that it keeps", 0,
     kMostFactor},

    // Slices and other layout changes.
    {"layout_max_blocks", 4096, "The most blocks of a layout kernel; beyond that, blocks loop", 1},
    {"slice_min_shifted_row_bytes", 256,
     "Shorter misaligned or reversed rows are read unit by unit, not as shifted vectors"},
    {"slice_max_strided_step_bytes", 31,
     "Up to this step, neighbouring lanes read neighbouring units, which share sectors"},
    {"transpose_min_tiled_extent", 16,
     "A transpose goes through shared memory if both axes are at least this long"},

    // TopK and NonMaxSuppression.
    {"topk_max_warp_k", 16, "Up to this k, a row of up to 256 stays in a warp's registers"},
    {"topk_max_block_k", 2048, "Up to this k, blocks stream rows in one launch; beyond, they sort"},
    {"topk_block_threads", 512, "The most threads of a TopK block", 32},
    {"topk_busy_blocks", 264, "Rows are split until this many blocks work"},
    {"topk_max_unselected_length", 32 << 10, "A row up to this length is sorted whole"},
    {"topk_min_transposed_elements", 1 << 17,
     "From this size on, TopK along an inner axis transposes its input first"},
    {"select_run_length", 2048, "How many entries one block sorts for TopK or NMS", 1, 2048},
    {"select_merge_ways", 16, "The most sorted runs that are merged at once", 2, 32},
    {"nms_min_round", 256, "A block selects this many candidates first, or twice the limit"},
    {"nms_max_chained_lists", 16, "With more batches times classes, each list gets one block"},
    {"nms_min_chained_boxes", 768, "So it does with fewer boxes than this"},
    {"nms_min_chained_limit", 128, "And with a lower limit than this"},
    {"nms_max_unchained_boxes", 1 << 18, "Unless it has more boxes than this"},
    {"nms_max_unchained_limit", 16 << 10,
     "With a higher limit and no score threshold, any number of lists is chained"},
    {"nms_min_pruned_boxes", 4096,
     "Chained lists are first pruned by position, from this limit and this many candidates on"},
    {"nms_tile_boxes", 384, "About how many candidates share a tile in that pruning", 1, 2048},

    // The sampler.
    {"sample_busy_blocks", 264, "Rows are split until this many blocks weigh tokens"},
    {"sample_max_lone_k", 128,
     "But up to this k one block draws, in the first launch if k is constant"},
    {"sample_max_sorted", 1024, "More tokens around a cut are split again, and not sorted", 1,
     1024},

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
    {"attention_max_chunked_queries", 4,
     "Up to this many queries, attention reads its cache in place; beyond, it calls cuBLAS"},
    {"attention_max_score_bytes", 256 << 20,
     "Attention by cuBLAS takes as many heads at a time as have so many scores, or one"},
    {"matmul_tf32", 0, "1 lets cuBLAS round float operands to TF32, for tensor cores", 0, 1},
    {"matmul_max_workspace_bytes", 32 << 20, "The most scratch that one cuBLAS call gets"},
    {"matmul_topk_tile_bytes", 256 << 20,
     "The most scores that a MatMul before TopK holds at once"},
    {"matmul_max_padded_terms", 1L << 34,
     "Rows of device-side count are padded up to this many multiplications, and else read back"},
    {"quantized_max_few_rows", 16,
     "A quantised product of up to this many rows reads its weights once for every four"},
    {"quantized_max_rescanned", 16 << 10,
     "DynamicQuantizeLinear of up to this many elements is one launch, whose blocks each read all"},

    // Convolutions.
    {"conv_tf32", 0, "1 lets cuDNN round float operands to TF32, for tensor cores", 0, 1},
    {"conv_max_workspace_bytes", 256 << 20,
     "An algorithm of cuDNN's that needs more scratch than this is taken only if no other serves"},
    {"conv_max_padded_terms", 1L << 34,
     "A batch of device-side size is padded up to this many multiplications, and else read back"},

    // The executor.
    {"max_packed_download_bytes", 256 << 10,
     "Outputs of device-side size with more capacity than this send only their actual bytes"},
    {"max_capacity_bytes", 256 << 20,
     "A buffer with more capacity than this is sized by reading its counts back"},
    {"staging_piece_bytes", 256 << 10,
     "Large tensors on the host are staged in pieces of at least this size", 1},
    {"max_host_bytes", 16 << 10, "The largest tensor that is computed on the host while tracing",
     -1},
    {"fusion_large_elements", 1 << 18,
     "From this size on, a lone op, a gather or a transpose keeps its own tuned kernel"},
    {"fusion_max_serial_reads", 8,
     "TopK or NMS with few blocks computes its input only if a thread takes at most this many"},
    {"fusion_max_tail_work", 40,
     "The most primitives, for each thread, that the last block of TopK or NMS takes on in a "
     "stage"},
    {"auto_min_elements", 1 << 15,
     "With device `auto`, a region whose inputs have fewer elements stays on the CPU"},
};

}  // namespace

std::span<const TuningEntry> tuning_table() { return kTable; }

}  // namespace winnow
