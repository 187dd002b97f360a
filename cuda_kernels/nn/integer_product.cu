// Both kernels multiply signed bytes with dp4a, and correct for the zero points afterwards:
//   sum((a - a_zero) * (b - b_zero)) = sum(a * b) - a_zero * sum(b) - b_zero * sum(a - a_zero)
#include "cuda_kernels/nn/integer_product.h"

#include "cuda_kernels/nn/panel_warps.cuh"

namespace winnow {
namespace {

constexpr int kPackThreads = 128;
constexpr int kOnes = 0x01010101;

__global__ void __launch_bounds__(kPackThreads)
    pack_panels(PanelPlan plan, const uint8_t* __restrict__ from, uint8_t* __restrict__ to) {
  const int64_t at = int64_t{blockIdx.x} * kPackThreads + threadIdx.x;
  if (at < plan.matrices * plan.padded_columns())
    pack_column(plan, from, at / plan.padded_columns(), at % plan.padded_columns(), to);
}

struct Job {
  IntegerProductPlan plan;
  int64_t row_groups;  // In each product.
  bool a_has_words;    // Whether each row of `a` is whole, aligned words.
};

// A block's rows of one product.
class RowGroup {
 public:
  __device__ RowGroup(Run run, const Job& job, const IntegerOperands& in,
                      const MatMulPlan::Operands* matrices, int64_t group, int group_rows)
      : job_(job), in_(in) {
    const int64_t product = group / job.row_groups, rows = run.size(job.plan.rows);
    const int64_t first = group % job.row_groups * group_rows;
    const MatMulPlan::Operands own =
        matrices != nullptr ? matrices[product] : MatMulPlan::Operands{};
    count_ = ::min(rows - first, int64_t{group_rows});
    a_row_ = own.a * rows + first;
    y_row_ = product * rows + first;
    b_matrix_ = own.b;
  }

  __device__ bool is_empty() const { return count_ <= 0; }

  // Four signed bytes, and zeros outside the matrix.
  __device__ int a_word(int row, int64_t word) const {
    const int64_t depth = job_.plan.depth, k = word * kWordBytes;
    if (row >= count_ || k >= depth) return 0;
    const uint8_t* bytes = in_.a + (a_row_ + row) * depth + k;
    const uint32_t flip = job_.plan.a_signed ? 0 : kSignOffset;
    if (job_.a_has_words) return *reinterpret_cast<const uint32_t*>(bytes) ^ flip * kOnes;
    uint32_t packed = 0;
#pragma unroll 1
    for (int i = 0; i < kWordBytes && k + i < depth; ++i) packed |= (bytes[i] ^ flip) << 8 * i;
    return packed;
  }

  // The column's cell at step 0.
  __device__ const uint32_t* b_cells(int64_t column) const {
    return reinterpret_cast<const uint32_t*>(in_.b) + b_matrix_ * job_.plan.matrix_words() +
           cell_index(column, 0, job_.plan.words() + 1);
  }

  __device__ void store(int row, int64_t column, uint32_t sum, uint32_t row_sum,
                        uint32_t* y) const {
    const IntegerProductPlan& plan = job_.plan;
    if (row >= count_ || column >= plan.columns) return;
    const uint32_t a_zero = signed_zero(in_.a_zero, plan.a_zeros, a_row_ + row, plan.a_signed);
    const uint32_t b_zero =
        signed_zero(in_.b_zero, plan.b_zeros, b_matrix_ * plan.columns + column, plan.b_signed);
    sum -= a_zero * b_cells(column)[plan.words() * kPanelColumns] +
           b_zero * (row_sum - uint32_t(plan.depth) * a_zero);
    y[(y_row_ + row) * plan.columns + column] = finish_sum(plan, in_, column, sum);
  }

 private:
  const Job& job_;
  IntegerOperands in_;
  int64_t count_;
  int64_t a_row_;
  int64_t y_row_;
  int64_t b_matrix_;
};

template <int kRows>
__global__ void __launch_bounds__(kPanelThreads)
    multiply_few_rows(Run run, Job job, PanelWarps warps, const MatMulPlan::Operands* matrices,
                      const uint8_t* a, const int32_t* b, const uint8_t* a_zero,
                      const uint8_t* b_zero, const float* a_scale, const float* b_scale,
                      const float* bias, uint32_t* y) {
  const RowGroup rows(run, job, {a, b, a_zero, b_zero, a_scale, b_scale, bias}, matrices,
                      warps.group(), kRows);
  if (rows.is_empty()) return;

  // In a round, each lane reads one word of each row, and hands it to the lanes that need it.
  uint32_t sums[kRows][kLaneColumns] = {};
  int own_row_sums[kRows] = {};
  const int64_t words = warps.warp_has_panel() ? job.plan.words() : 0;
  const uint32_t* cells = rows.b_cells(warps.lane_column());
#pragma unroll 1
  for (int64_t first = warps.first_round_word(); first < words; first += warps.round_stride()) {
    uint32_t codes[kLaneWords][kLaneColumns];
    load_lane_words(cells, first + warps.lane_word(), words, codes);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int own = rows.a_word(row, first + lane_id());
      own_row_sums[row] = __dp4a(own, kOnes, own_row_sums[row]);
#pragma unroll
      for (int i = 0; i < kLaneWords; ++i) {
        const int factors = __shfl_sync(kAllLanes, own, warps.lane_word() + i);
#pragma unroll
        for (int column = 0; column < kLaneColumns; ++column)
          sums[row][column] = __dp4a(factors, int(codes[i][column]), int(sums[row][column]));
      }
    }
  }

  // Add up the rows of `a` over each warp, and the products over each panel.
  __shared__ uint32_t row_sums[kRows][kPanelWarps];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    uint32_t sum = own_row_sums[row];
    for (int apart = 1; apart < kLanes; apart *= 2) sum += __shfl_xor_sync(kAllLanes, sum, apart);
    if (lane_id() == 0) row_sums[row][warps.warp()] = sum;
  }
  warps.reduce(sums, [&](int row, int64_t column, uint32_t sum, int first_warp) {
    uint32_t row_sum = 0;
    for (int i = 0; i < warps.sharers; ++i) row_sum += row_sums[row][first_warp + i];
    rows.store(row, column, sum, row_sum, y);
  });
}

constexpr int kTile = 64;       // The rows and the columns of a block's results,
constexpr int kPatch = 4;       // and of a thread's.
constexpr int kTileWords = 16;  // The depth that shared memory holds.
constexpr int kPatchesAcross = kTile / kPatch;
constexpr int kTileThreads = kPatchesAcross * kPatchesAcross;
static_assert(kTileWords == kPatchesAcross);

__global__ void __launch_bounds__(kTileThreads, 2)
    multiply_tiles(Run run, Job job, const MatMulPlan::Operands* matrices, const uint8_t* a,
                   const int32_t* b, const uint8_t* a_zero, const uint8_t* b_zero,
                   const float* a_scale, const float* b_scale, const float* bias, uint32_t* y) {
  const uint32_t tiles_across = ceil_div(job.plan.columns, kTile);
  const RowGroup rows(run, job, {a, b, a_zero, b_zero, a_scale, b_scale, bias}, matrices,
                      blockIdx.x / tiles_across, kTile);
  if (rows.is_empty()) return;
  const int down = threadIdx.x / kPatchesAcross, across = threadIdx.x % kPatchesAcross;
  const int64_t column = int64_t{blockIdx.x % tiles_across} * kTile + across * kPatch;
  const int64_t words = job.plan.words();
  const uint32_t* cells = rows.b_cells(column);

  // A thread fetches word `across` of its own rows, and word `down` of its own columns.
  int4 next_a, next_b;
  const auto fetch = [&](int64_t first) {
    const auto word_of = [&](int row) { return rows.a_word(down * kPatch + row, first + across); };
    next_a = {word_of(0), word_of(1), word_of(2), word_of(3)};
    next_b = {};
    if (column < job.plan.columns && first + down < words)
      next_b = *reinterpret_cast<const int4*>(cells + (first + down) * kPanelColumns);
  };

  // Multiply what shared memory holds, while the next words are on their way.
  __shared__ int4 a_tile[kPatchesAcross][kTileWords], b_tile[kTileWords][kPatchesAcross];
  int sums[kPatch][kPatch] = {}, row_sums[kPatch] = {};
  fetch(0);
#pragma unroll 1
  for (int64_t first = 0; first < words; first += kTileWords) {
    const int own[] = {next_a.x, next_a.y, next_a.z, next_a.w};
#pragma unroll
    for (int i = 0; i < kPatch; ++i) row_sums[i] = __dp4a(own[i], kOnes, row_sums[i]);
    a_tile[down][across] = next_a;
    b_tile[down][across] = next_b;
    __syncthreads();
    fetch(first + kTileWords);
#pragma unroll
    for (int word = 0; word < kTileWords; ++word) {
      const int4 left = a_tile[down][word], right = b_tile[word][across];
      const int lefts[] = {left.x, left.y, left.z, left.w};
      const int rights[] = {right.x, right.y, right.z, right.w};
#pragma unroll
      for (int i = 0; i < kPatch * kPatch; ++i)
        sums[i / kPatch][i % kPatch] =
            __dp4a(lefts[i / kPatch], rights[i % kPatch], sums[i / kPatch][i % kPatch]);
    }
    __syncthreads();
  }

  // The threads of a row of patches have each summed a part of its rows.
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    uint32_t row_sum = row_sums[i];
    for (int apart = 1; apart < kPatchesAcross; apart *= 2)
      row_sum += __shfl_xor_sync(kAllLanes, row_sum, apart);
#pragma unroll
    for (int j = 0; j < kPatch; ++j)
      rows.store(down * kPatch + i, column + j, sums[i][j], row_sum, y);
  }
}

}  // namespace

void launch_pack_panels(const PanelPlan& plan, DeviceRef from, DeviceRef to, Recorder& recorder) {
  const int64_t threads = plan.steps() > 0 ? plan.matrices * plan.padded_columns() : 0;
  recorder.launch("pack_panels", pack_panels, {ceil_div(threads, kPackThreads), kPackThreads}, plan,
                  from, to);
}

void launch_integer_product(const IntegerProductPlan& plan, const MatMulPlan& batch,
                            const DeviceIntegerOperands& in, DeviceRef y, Recorder& recorder) {
  const int64_t rows = plan.rows.capacity(), products = batch.products();
  if (rows == 0 || products == 0 || plan.columns == 0) return;
  DeviceRef matrices;
  if (!batch.batch.empty()) {
    std::vector<MatMulPlan::Operands> table(products);
    for (int64_t i = 0; i < products; ++i) table[i] = batch.operands(i);
    matrices = recorder.constant(table.data(), std::span(table).size_bytes());
  }

  const bool has_few_rows = rows <= recorder.tuning("quantized_max_few_rows");
  const int group_rows = !has_few_rows ? kTile : rows == 1 ? 1 : kGroupRows;
  const Job job{plan, ceil_div(rows, group_rows),
                plan.depth % kWordBytes == 0 && in.a.alignment() >= kWordBytes};
  const int64_t groups = products * job.row_groups;
  if (has_few_rows) {
    const PanelWarps warps(plan.columns, plan.words());
    recorder.launch("integer_product_few_rows",
                    rows == 1 ? multiply_few_rows<1> : multiply_few_rows<kGroupRows>,
                    {groups * warps.blocks_across(), kPanelThreads}, recorder.run(), job, warps,
                    matrices, in.a, in.b, in.a_zero, in.b_zero, in.a_scale, in.b_scale, in.bias, y);
  } else {
    recorder.launch("integer_product_tiles", multiply_tiles,
                    {groups * ceil_div(plan.columns, kTile), kTileThreads}, recorder.run(), job,
                    matrices, in.a, in.b, in.a_zero, in.b_zero, in.a_scale, in.b_scale, in.bias, y);
  }
}

}  // namespace winnow
