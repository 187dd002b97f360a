// cuBLAS: handles, and matrix products computed on the host in stream order.
#include <cublas_v2.h>

#include <cmath>

#include "tests/gpusim/runtime/library.h"

namespace gpusim {
namespace {

constexpr uint64_t kWorkspaceAlignment = 256;

struct Blas {
  cudaStream_t stream = nullptr;
  uint64_t workspace = 0;
  uint64_t workspace_bytes = 0;
  bool allows_tf32 = false;
};

bool skips_products = false;

Handles<cublasHandle_t, Blas>& handles() { return immortal<Handles<cublasHandle_t, Blas>>(); }

void expect(bool condition, cublasStatus_t otherwise = CUBLAS_STATUS_INVALID_VALUE) {
  if (!condition) throw otherwise;
}

Blas& find_blas(cublasHandle_t handle) {
  expect(handle != nullptr, CUBLAS_STATUS_NOT_INITIALIZED);
  return handles()[handle];
}

// `body` returns an error by throwing a cublasStatus_t.
cublasStatus_t blas_api(const char* name, const std::function<void()>& body, bool fallible = true) {
  const auto unless_failing = [&] {
    expect(!fallible || !call_fails(), CUBLAS_STATUS_INTERNAL_ERROR);
    body();
  };
  return library_api(name, unless_failing, CUBLAS_STATUS_NOT_INITIALIZED);
}

// Column-major, as it is stored.
struct Matrix {
  const void* data;
  cudaDataType type;
  int64_t rows, columns, leading, stride;

  uint64_t column_bytes() const { return rows * bytes_of(type); }
  uint64_t column(int64_t batch, int64_t index) const {
    return reinterpret_cast<uint64_t>(data) + (batch * stride + index * leading) * bytes_of(type);
  }
};

// The `written` flags of a run of elements.
struct Flags {
  Flags(uint64_t address, cudaDataType type)
      : allocation(*memory().find(address)),
        offset(address - allocation.address),
        width(bytes_of(type)) {}
  bool unwritten(int64_t i) const {
    return options().checks && allocation.written.flags(offset + i * width, width) == 0;
  }

  Allocation& allocation;
  uint64_t offset;
  unsigned width;
};

// A factor with the summed axis outermost. A product may be padded with unwritten lines, so reading
// one is no fault: the results that depend on it count as unwritten in turn.
template <typename T>
struct Factor {
  std::vector<T> values;
  std::vector<char> unwritten;  // For each line along the summed axis.
};

struct Gemm {
  std::string name;
  Matrix a, b, c;
  bool transpose_a, transpose_b;
  int64_t depth, batches;
  double alpha = 0, beta = 0;
  bool tf32 = false;
  Blas blas;

  void run() const {
    for (const Matrix* matrix : {&a, &b, &c}) {
      if (matrix->column(0, 0) % bytes_of(matrix->type) != 0) fault(name + ": misaligned matrix");
    }
    spoil_workspace(name, blas.workspace, blas.workspace_bytes);
    for (int64_t batch = 0; batch < batches; ++batch) {
      c.type == CUDA_R_64F ? multiply<double>(batch) : multiply<float>(batch);
    }
    const uint64_t results = batches * c.columns * c.column_bytes();
    const uint64_t factors = batches * depth * (c.rows + c.columns) * bytes_of(a.type);
    count({.launches = 1,
           .global_read_bytes = factors + (beta != 0 ? results : 0),
           .global_write_bytes = results},
          name);
  }

  template <typename T>
  Factor<T> load(const Matrix& matrix, int64_t batch, bool sums_columns) const {
    const int64_t lines = sums_columns ? matrix.rows : matrix.columns;
    Factor<T> factor{std::vector<T>(lines * depth), std::vector<char>(lines)};
    for (int64_t j = 0; j < matrix.columns && depth > 0; ++j) {
      const uint64_t address = matrix.column(batch, j);
      const std::byte* from = memory().access(name, address, matrix.column_bytes(), Access::kRead);
      const Flags flags(address, matrix.type);
      for (int64_t i = 0; i < matrix.rows; ++i) {
        T value = read_number(from + i * flags.width, matrix.type);
        if constexpr (sizeof(T) == 4) {
          if (tf32) value = cut_to_tf32(value);
        }
        factor.values[sums_columns ? j * lines + i : i * lines + j] = value;
        factor.unwritten[sums_columns ? i : j] |= flags.unwritten(i);
      }
    }
    return factor;
  }

  bool is_aligned() const { return (a.column(0, 0) | b.column(0, 0) | c.column(0, 0)) % 16 == 0; }

  // Sums by fused multiply-adds, so that, as on hardware, no plain loop gives the same bits. cuBLAS
  // picks other kernels for misaligned matrices, so those are summed in another order.
  template <typename T>
  void multiply(int64_t batch) const {
    const Factor<T> left = load<T>(a, batch, !transpose_a);
    const Factor<T> right = load<T>(b, batch, transpose_b);
    const int64_t rows = c.rows;
    std::vector<T> sums;
    for (int64_t j = 0; j < c.columns; ++j) {
      sums.assign(rows, 0);
      for (int64_t done = 0; done < depth; ++done) {
        const int64_t step = is_aligned() ? done : depth - 1 - done;
        const T scale = right.values[step * c.columns + j];
        const T* column = &left.values[step * rows];
        for (int64_t i = 0; i < rows; ++i) sums[i] = std::fma(column[i], scale, sums[i]);
      }
      store(c.column(batch, j), sums, left.unwritten, right.unwritten[j]);
    }
  }

  template <typename T>
  void store(uint64_t address, const std::vector<T>& sums, const std::vector<char>& unwritten_rows,
             bool unwritten_column) const {
    if (was_accessed(address, c.column_bytes())) {
      fault(name + ": C overlaps A, B, the workspace or another batch's C");
    }
    if (beta != 0) memory().access(name, address, c.column_bytes(), Access::kRead, true);
    std::byte* to = memory().access(name, address, c.column_bytes(), Access::kWrite);
    const Flags flags(address, c.type);
    for (int64_t i = 0; i < c.rows; ++i, to += flags.width) {
      const T old = beta != 0 ? T(beta) * T(read_number(to, c.type)) : 0;
      write_number(to, c.type, std::fma(T(alpha), sums[i], old));
      if (unwritten_column || unwritten_rows[i]) {
        flags.allocation.written.set_flags(flags.offset + i * flags.width, flags.width, 0);
      }
    }
  }
};

bool is_modelled(cudaDataType type) {
  return type == CUDA_R_16F || type == CUDA_R_16BF || type == CUDA_R_32F || type == CUDA_R_64F;
}

// The type of alpha and beta, by the table in cublasGemmEx's documentation.
cudaDataType scale_type(cublasComputeType_t compute, cudaDataType in, cudaDataType out) {
  const auto given = [](bool supported, cudaDataType scale) {
    expect(supported, CUBLAS_STATUS_NOT_SUPPORTED);
    return scale;
  };
  switch (compute) {
    case CUBLAS_COMPUTE_16F:
    case CUBLAS_COMPUTE_16F_PEDANTIC:
      return given(in == CUDA_R_16F && out == in, CUDA_R_16F);
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC:
      return given(in != CUDA_R_64F && (out == in || out == CUDA_R_32F), CUDA_R_32F);
    case CUBLAS_COMPUTE_32F_FAST_TF32:
      return given(in == CUDA_R_32F && out == in, CUDA_R_32F);
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC:
      return given(in == CUDA_R_64F && out == in, CUDA_R_64F);
    default:
      not_modelled(format("compute type %d", compute));
  }
}

Matrix stored(const void* data, cudaDataType type, cublasOperation_t operation, int rows,
              int columns, int leading, int64_t stride) {
  expect(operation == CUBLAS_OP_N || operation == CUBLAS_OP_T || operation == CUBLAS_OP_C);
  if (operation != CUBLAS_OP_N) std::swap(rows, columns);
  expect(rows >= 0 && columns >= 0 && leading >= std::max(rows, 1));
  if (!is_modelled(type)) not_modelled(format("data type %d", type));
  return {data, type, rows, columns, leading, stride};
}

}  // namespace

// For timing the host, of whose time computing a product is no part.
GPUSIM_EXPORT void gpusimSkipProducts(bool skip) { skips_products = skip; }

GPUSIM_EXPORT cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  return blas_api(__func__, [&] {
    expect(handle != nullptr);
    forbid_during_capture();  // It allocates.
    expect(!allocation_fails(), CUBLAS_STATUS_ALLOC_FAILED);
    *handle = handles().add(std::make_shared<Blas>());
  });
}

GPUSIM_EXPORT cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  const auto destroy = [&] {
    find_blas(handle);
    forbid_during_capture();
    wait_for_device();
    handles().remove(handle);
  };
  return blas_api(__func__, destroy, /*fallible=*/false);
}

// As documented, this forgets the workspace.
GPUSIM_EXPORT cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  return blas_api(__func__, [&] {
    Blas& blas = find_blas(handle);
    blas = {.stream = stream, .allows_tf32 = blas.allows_tf32};
  });
}

GPUSIM_EXPORT cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace,
                                                   size_t bytes) {
  return blas_api(__func__, [&] {
    Blas& blas = find_blas(handle);
    expect(reinterpret_cast<uint64_t>(workspace) % kWorkspaceAlignment == 0);
    blas.workspace = reinterpret_cast<uint64_t>(workspace);
    blas.workspace_bytes = workspace != nullptr ? bytes : 0;
  });
}

GPUSIM_EXPORT cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return blas_api(__func__, [&] {
    Blas& blas = find_blas(handle);
    const unsigned basic = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    expect(basic < CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    if (basic > CUBLAS_TF32_TENSOR_OP_MATH || basic == CUBLAS_TENSOR_OP_MATH) {
      not_modelled(format("math mode %u", basic));
    }
    blas.allows_tf32 = basic == CUBLAS_TF32_TENSOR_OP_MATH;
  });
}

GPUSIM_EXPORT const char* cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
      return "the library was not initialized";
    case CUBLAS_STATUS_ALLOC_FAILED:
      return "an allocation failed";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "an argument is invalid";
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return "the request is not supported";
    default:
      return "an internal operation failed";
  }
}

GPUSIM_EXPORT cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
    const void* alpha, const void* a, cudaDataType a_type, int lda, long long a_stride,
    const void* b, cudaDataType b_type, int ldb, long long b_stride, const void* beta, void* c,
    cudaDataType c_type, int ldc, long long c_stride, int batches, cublasComputeType_t compute,
    cublasGemmAlgo_t algorithm) {
  if (skips_products) return CUBLAS_STATUS_SUCCESS;
  return blas_api("cublasGemm", [&] {
    Gemm gemm{.name = "cublasGemm",
              .a = stored(a, a_type, op_a, m, k, lda, a_stride),
              .b = stored(b, b_type, op_b, k, n, ldb, b_stride),
              .c = stored(c, c_type, CUBLAS_OP_N, m, n, ldc, c_stride),
              .transpose_a = op_a != CUBLAS_OP_N,
              .transpose_b = op_b != CUBLAS_OP_N,
              .batches = batches,
              .blas = find_blas(handle)};
    expect(batches >= 0 && alpha != nullptr && beta != nullptr);
    if (algorithm != CUBLAS_GEMM_DEFAULT && algorithm != CUBLAS_GEMM_DEFAULT_TENSOR_OP) {
      not_modelled(format("algorithm %d", algorithm));
    }
    expect(a_type == b_type, CUBLAS_STATUS_NOT_SUPPORTED);
    const cudaDataType scale = scale_type(compute, a_type, c_type);
    if (m == 0 || n == 0 || batches == 0) return;
    gemm.alpha = read_number(alpha, scale);
    gemm.beta = read_number(beta, scale);
    gemm.depth = gemm.alpha != 0 ? k : 0;
    gemm.tf32 = a_type == CUDA_R_32F && (compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
                                         (compute == CUBLAS_COMPUTE_32F && gemm.blas.allows_tf32));
    enqueue(gemm.blas.stream, {cudaGraphNodeTypeKernel, gemm.name, [gemm] { gemm.run(); }});
  });
}

GPUSIM_EXPORT cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type,
                                          int lda, const void* b, cudaDataType b_type, int ldb,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b,
                                    b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute, algorithm);
}

}  // namespace gpusim
