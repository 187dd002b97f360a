#include "cuda_kernels/nn/matmul.h"

#include <cublas_v2.h>

#include <algorithm>
#include <array>
#include <limits>

#include "allocator/cuda_handles.h"
#include "core/errors.h"
#include "cuda_kernels/layout/bytes.h"
#include "cuda_kernels/shared_library.h"

namespace winnow {
namespace {

// The header also has C++ overloads of these two, for callers of cuBLAS 10.
using GemmEx = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                  int, const void*, const void*, cudaDataType, int, const void*,
                                  cudaDataType, int, const void*, void*, cudaDataType, int,
                                  cublasComputeType_t, cublasGemmAlgo_t);
using GemmStridedBatchedEx = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t,
                                                cublasOperation_t, int, int, int, const void*,
                                                const void*, cudaDataType, int, long long,
                                                const void*, cudaDataType, int, long long,
                                                const void*, void*, cudaDataType, int, long long,
                                                int, cublasComputeType_t, cublasGemmAlgo_t);

struct Cublas {
  SharedLibrary library{"libcublas.so.13"};

// The cast has the compiler check the signature against the header's.
#define WINNOW_CUBLAS(name, Type) \
  decltype(static_cast<Type>(&::name)) name = library.find<Type>(#name)
#define WINNOW_CUBLAS_PLAIN(name) WINNOW_CUBLAS(name, decltype(&::name))
  WINNOW_CUBLAS_PLAIN(cublasCreate_v2);
  WINNOW_CUBLAS_PLAIN(cublasDestroy_v2);
  WINNOW_CUBLAS_PLAIN(cublasSetStream_v2);
  WINNOW_CUBLAS_PLAIN(cublasSetWorkspace_v2);
  WINNOW_CUBLAS_PLAIN(cublasSetMathMode);
  WINNOW_CUBLAS_PLAIN(cublasGetStatusString);
  WINNOW_CUBLAS(cublasGemmEx, GemmEx);
  WINNOW_CUBLAS(cublasGemmStridedBatchedEx, GemmStridedBatchedEx);
#undef WINNOW_CUBLAS_PLAIN
#undef WINNOW_CUBLAS
};

const Cublas& cublas() {
  static const Cublas kLoaded;
  return kLoaded;
}

void check_cublas(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message =
      fmt::format("cuBLAS failed while {}: {}", doing, cublas().cublasGetStatusString(status));
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw ResourceExhausted(message);
  throw DeviceError(message);
}

std::shared_ptr<void> make_handle() {
  cublasHandle_t handle = nullptr;
  check_cublas(cublas().cublasCreate_v2(&handle), "starting");
  std::shared_ptr<void> owner(handle, [device = current_device()](cublasHandle_t done) {
    const DeviceScope scope(device, std::nothrow);
    if (scope.usable()) cublas().cublasDestroy_v2(done);
  });
  // By default, the parts of a split sum may be added up in the 16 bits of the result.
  check_cublas(cublas().cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
               "starting");
  return owner;
}

cudaDataType storage_type(DType type) {
  if (type == DType::kFloat16) return CUDA_R_16F;
  if (type == DType::kBFloat16) return CUDA_R_16BF;
  return type == DType::kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

cublasComputeType_t compute_type(DType type, const Recorder& recorder) {
  if (type == DType::kFloat64) return CUBLAS_COMPUTE_64F;
  const bool tf32 = type == DType::kFloat32 && recorder.tuning("matmul_tf32") != 0;
  return tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

int64_t count_products(std::span<const BatchAxis> batch) {
  int64_t count = 1;
  for (const BatchAxis& axis : batch) count *= axis.length;
  return count;
}

// cuBLAS keeps the parts of split sums there, so a small result or a short sum needs little.
int64_t workspace_bytes(const DeviceProduct& product, const Recorder& recorder) {
  constexpr int64_t kLeastBytes = 128 << 10;
  constexpr int64_t kMostParts = 32, kLeastPartTerms = 64;
  const int64_t parts = std::min(product.depth / kLeastPartTerms, kMostParts);
  if (parts < 2) return kLeastBytes;
  const int64_t result_bytes = parts * int64_t{sizeof(float)};
  const int64_t most = recorder.tuning("matmul_max_workspace_bytes");
  const int64_t results = count_products(product.batch) * product.rows * product.columns;
  return std::max(kLeastBytes, std::min(results, most / result_bytes) * result_bytes);
}

// One recorded product. cuBLAS is column-major, so it is asked for y' = b' * a'.
class GemmCall {
 public:
  enum Address : uint8_t { kA, kB, kY, kWorkspace };

  GemmCall(const DeviceProduct& product, const Recorder& recorder)
      : product_(product),
        compute_(compute_type(product.type, recorder)),
        workspace_bytes_(workspace_bytes(product, recorder)) {
    int64_t y_stride = product.rows * product.columns;
    for (auto axis = product.batch.rbegin(); axis != product.batch.rend(); ++axis) {
      repeats_.push_back({axis->length, axis->a_stride * product.rows * product.depth,
                          axis->b_stride * product.depth * product.columns, y_stride});
      y_stride *= axis->length;
    }
    if (repeats_.empty()) repeats_.push_back({1, 0, 0, 0});
    // A call covers one axis, so that is the longest.
    std::ranges::stable_sort(repeats_, {}, &Repeat::length);
  }

  int64_t workspace() const { return workspace_bytes_; }

  void operator()(const ForeignCall& call) const {
    const auto handle = static_cast<cublasHandle_t>(call.handles("cublas", make_handle));
    // In this order, since setting the stream resets the workspace.
    check_cublas(cublas().cublasSetStream_v2(handle, static_cast<cudaStream_t>(call.stream)),
                 "setting the stream");
    check_cublas(
        cublas().cublasSetWorkspace_v2(handle, call.addresses[kWorkspace], workspace_bytes_),
        "setting the workspace");
    const auto bytes = [&](Address at) { return static_cast<std::byte*>(call.addresses[at]); };
    repeat(handle, repeats_, bytes(kA), bytes(kB), bytes(kY));
  }

 private:
  // Strides count elements.
  struct Repeat {
    int64_t length;
    int64_t a_stride;
    int64_t b_stride;
    int64_t y_stride;
  };

  void repeat(cublasHandle_t handle, std::span<const Repeat> axes, const std::byte* a,
              const std::byte* b, std::byte* y) const {
    const Repeat& axis = axes.front();
    if (axes.size() == 1) return check_cublas(multiply(handle, axis, a, b, y), "multiplying");
    const int64_t size = dtype_size(product_.type);
    for (int64_t i = 0; i < axis.length; ++i)
      repeat(handle, axes.subspan(1), a + i * axis.a_stride * size, b + i * axis.b_stride * size,
             y + i * axis.y_stride * size);
  }

  cublasStatus_t multiply(cublasHandle_t handle, const Repeat& axis, const void* a, const void* b,
                          void* y) const {
    // The factors have the type of the sums.
    const std::array<float, 2> narrow{product_.alpha, 0};
    const std::array<double, 2> wide{product_.alpha, 0};
    const auto factor = [&](int i) {
      return compute_ == CUBLAS_COMPUTE_64F ? static_cast<const void*>(&wide[i]) : &narrow[i];
    };
    const cublasOperation_t a_op = product_.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasOperation_t b_op = product_.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const auto rows = static_cast<int>(product_.rows);
    const auto depth = static_cast<int>(product_.depth);
    const auto columns = static_cast<int>(product_.columns);
    const auto a_leading = static_cast<int>(product_.a.row_stride);
    const auto b_leading = static_cast<int>(product_.b.row_stride);
    const cudaDataType type = storage_type(product_.type);
    if (axis.length == 1)
      return cublas().cublasGemmEx(handle, b_op, a_op, columns, rows, depth, factor(0), b, type,
                                   b_leading, a, type, a_leading, factor(1), y, type, columns,
                                   compute_, CUBLAS_GEMM_DEFAULT);
    return cublas().cublasGemmStridedBatchedEx(
        handle, b_op, a_op, columns, rows, depth, factor(0), b, type, b_leading, axis.b_stride, a,
        type, a_leading, axis.a_stride, factor(1), y, type, columns, axis.y_stride,
        static_cast<int>(axis.length), compute_, CUBLAS_GEMM_DEFAULT);
  }

  DeviceProduct product_;
  cublasComputeType_t compute_;
  int64_t workspace_bytes_;
  std::vector<Repeat> repeats_;
};

// cuBLAS picks its kernel, and so the order of its sums, by the matrices' alignment. A caller's
// misaligned buffer is therefore swapped for scratch, at the offset that an aligned one would give.
bool is_misaligned(DeviceRef ref) { return ref.buffer_alignment < kVectorBytes; }

DeviceRef aligned_stand_in(DeviceRef ref, int64_t bytes, Recorder& recorder) {
  const int64_t offset = ref.offset % kVectorBytes;
  return recorder.scratch(offset + bytes) + offset;
}

void realign(DeviceMatrix& matrix, int64_t rows, int64_t columns, int64_t BatchAxis::* stride,
             const DeviceProduct& product, Recorder& recorder) {
  if (!is_misaligned(matrix.data)) return;
  if (matrix.transposed) std::swap(rows, columns);
  int64_t span = (rows - 1) * matrix.row_stride + columns;
  for (const BatchAxis& axis : product.batch)
    span += (axis.length - 1) * (axis.*stride) * rows * columns;
  const int64_t bytes = span * dtype_size(product.type);
  const DeviceRef copy = aligned_stand_in(matrix.data, bytes, recorder);
  launch_copy(copy, matrix.data, bytes, recorder);
  matrix.data = copy;
}

}  // namespace

std::string cublas_refusal(const MatMulPlan& plan) {
  if (const std::string& failure = cublas().library.failure(); !failure.empty())
    return "cuBLAS could not be loaded: " + failure;
  int64_t longest = std::max({plan.rows.capacity(), plan.depth, plan.columns});
  for (const BatchAxis& axis : plan.batch) longest = std::max(longest, axis.length);
  if (longest > std::numeric_limits<int>::max())
    return fmt::format("a length of {} is more than cuBLAS takes", longest);
  return "";
}

void launch_product(const DeviceProduct& product, Recorder& recorder) {
  DeviceMatrix a = product.a, b = product.b;
  realign(a, product.rows, product.depth, &BatchAxis::a_stride, product, recorder);
  realign(b, product.depth, product.columns, &BatchAxis::b_stride, product, recorder);
  const int64_t y_bytes =
      count_products(product.batch) * product.rows * product.columns * dtype_size(product.type);
  const DeviceRef y =
      is_misaligned(product.y) ? aligned_stand_in(product.y, y_bytes, recorder) : product.y;
  const GemmCall gemm(product, recorder);
  recorder.call(product.batch.empty() ? "cublas_gemm" : "cublas_gemm_batched",
                std::array{a.data, b.data}, std::array{y, recorder.scratch(gemm.workspace())},
                gemm);
  if (y != product.y) launch_copy(product.y, y, y_bytes, recorder);
}

void launch_matmul(const MatMulPlan& plan, DType type, DeviceRef a, DeviceRef b, DeviceRef y,
                   Recorder& recorder, float alpha) {
  const int64_t rows = plan.rows.capacity();
  if (plan.depth == 0 || rows == 0 || plan.columns == 0 || plan.products() == 0)
    return launch_fill(y, 0, plan.products() * rows * plan.columns * dtype_size(type), recorder);
  if (!plan.rows.is_known() &&
      rows * plan.depth > recorder.tuning("matmul_max_padded_terms") / plan.columns)
    throw SizeOnDevice{};
  launch_product({.type = type,
                  .rows = rows,
                  .depth = plan.depth,
                  .columns = plan.columns,
                  .a = {a, plan.a_transposed ? rows : plan.depth, plan.a_transposed},
                  .b = {b, plan.b_transposed ? plan.depth : plan.columns, plan.b_transposed},
                  .y = y,
                  .alpha = alpha,
                  .batch = plan.batch},
                 recorder);
}

}  // namespace winnow
