#include <cublas_v2.h>

#include <algorithm>

#include "test/cuda/stand_in/stand_in.h"

using namespace stand_in;  // NOLINT(google-build-using-namespace)

struct cublasContext {
  int device = 0;
  cudaStream_t stream = nullptr;
  bool has_workspace = false;
};

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "an error of the stand-in"; }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext{current_device()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
  *handle = {handle->device, streamId, false};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace,
                                  size_t workspaceSizeInBytes) {
  require_allocated(handle->device, workspace, workspaceSizeInBytes);
  handle->has_workspace = reinterpret_cast<std::uintptr_t>(workspace) % 256 == 0;
  return handle->has_workspace ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

// Column-major: C[m, n] = alpha op(A)[m, k] op(B)[k, n] + beta C.
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void* alpha,
                            const void* A, cudaDataType Atype, int lda, const void* B,
                            cudaDataType Btype, int ldb, const void* beta, void* C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t /*algo*/) {
  require(handle->device == current_device(), "a cuBLAS handle was used on another device");
  require(handle->has_workspace || !any_stream_captures(),
          "cuBLAS would allocate during a capture");
  const bool ta = transa != CUBLAS_OP_N;
  const bool tb = transb != CUBLAS_OP_N;
  const bool bf16 = Atype == CUDA_R_16BF;
  const bool tf32 = computeType == CUBLAS_COMPUTE_32F_FAST_TF32;
  if (std::min({m, n, k}) < 1 || lda < (ta ? k : m) || ldb < (tb ? n : k) || ldc < m)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (Atype != Btype || Ctype != CUDA_R_32F || (bf16 && tf32)) return CUBLAS_STATUS_NOT_SUPPORTED;
  const auto extent = [](std::size_t rows, std::size_t columns, std::size_t leading) {
    return (columns - 1) * leading + rows;
  };
  const std::size_t a_count = extent(ta ? k : m, ta ? m : k, lda);
  const std::size_t b_count = extent(tb ? n : k, tb ? k : n, ldb);
  const float scale = *static_cast<const float*>(alpha);
  const float keep = *static_cast<const float*>(beta);
  enqueue(handle->stream, [=, device = handle->device] {
    require_allocated(device, A, a_count * (bf16 ? 2 : 4));
    require_allocated(device, B, b_count * (bf16 ? 2 : 4));
    require_allocated(device, C, extent(m, n, ldc) * 4);
    const std::vector<float> a = read_values(A, a_count, bf16, tf32);
    const std::vector<float> b = read_values(B, b_count, bf16, tf32);
    for (std::ptrdiff_t j = 0; j < n; ++j) {
      for (std::ptrdiff_t i = 0; i < m; ++i) {
        float sum = 0;
        for (std::ptrdiff_t p = 0; p < k; ++p)
          sum += a[ta ? p + i * lda : i + p * lda] * b[tb ? j + p * ldb : p + j * ldb];
        float& c = static_cast<float*>(C)[i + j * ldc];
        c = scale * sum + (keep == 0 ? 0 : keep * c);
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
