/* The part of cuBLAS that warplab's virtual GPU has: its products of matrices. Names and numbers are those of NVIDIA's
   library, so that the same program can run on either. Any other call is refused by the compiler. */
#ifndef WARPLAB_CUBLAS_V2_H
#define WARPLAB_CUBLAS_V2_H

#include <driver_types.h>
#include <library_types.h>

#ifdef __cplusplus
#include <cuda_bf16.h>
#include <cuda_fp16.h>
extern "C" {
#else
typedef unsigned short __half;
#endif

typedef struct cublasContext *cublasHandle_t;

typedef enum {
    CUBLAS_STATUS_SUCCESS = 0,
    CUBLAS_STATUS_NOT_INITIALIZED = 1,
    CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_INVALID_VALUE = 7,
    CUBLAS_STATUS_ARCH_MISMATCH = 8,
    CUBLAS_STATUS_MAPPING_ERROR = 11,
    CUBLAS_STATUS_EXECUTION_FAILED = 13,
    CUBLAS_STATUS_INTERNAL_ERROR = 14,
    CUBLAS_STATUS_NOT_SUPPORTED = 15,
    CUBLAS_STATUS_LICENSE_ERROR = 16
} cublasStatus_t;

typedef enum { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1, CUBLAS_OP_C = 2 } cublasOperation_t;
typedef enum { CUBLAS_POINTER_MODE_HOST = 0, CUBLAS_POINTER_MODE_DEVICE = 1 } cublasPointerMode_t;
typedef enum { CUBLAS_GEMM_DFALT = -1, CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 } cublasGemmAlgo_t;

typedef enum {
    CUBLAS_DEFAULT_MATH = 0,
    CUBLAS_TENSOR_OP_MATH = 1,
    CUBLAS_PEDANTIC_MATH = 2,
    CUBLAS_TF32_TENSOR_OP_MATH = 3
} cublasMath_t;

typedef enum {
    CUBLAS_COMPUTE_16F = 64,
    CUBLAS_COMPUTE_16F_PEDANTIC = 65,
    CUBLAS_COMPUTE_32F = 68,
    CUBLAS_COMPUTE_32F_PEDANTIC = 69,
    CUBLAS_COMPUTE_64F = 70,
    CUBLAS_COMPUTE_64F_PEDANTIC = 71,
    CUBLAS_COMPUTE_32I = 72,
    CUBLAS_COMPUTE_32I_PEDANTIC = 73,
    CUBLAS_COMPUTE_32F_FAST_16F = 74,
    CUBLAS_COMPUTE_32F_FAST_16BF = 75,
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77
} cublasComputeType_t;

#define cublasCreate cublasCreate_v2
#define cublasDestroy cublasDestroy_v2
#define cublasSetStream cublasSetStream_v2
#define cublasGetStream cublasGetStream_v2
#define cublasSetPointerMode cublasSetPointerMode_v2
#define cublasSgemm cublasSgemm_v2
#define cublasDgemm cublasDgemm_v2

extern cublasStatus_t cublasCreate(cublasHandle_t *handle);
extern cublasStatus_t cublasDestroy(cublasHandle_t handle);
extern cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream);
extern cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t *stream);
extern cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode);
extern cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode);
extern const char *cublasGetStatusName(cublasStatus_t status);
extern const char *cublasGetStatusString(cublasStatus_t status);

extern cublasStatus_t cublasSetVector(int n, int size, const void *from, int from_step, void *to, int to_step);
extern cublasStatus_t cublasGetVector(int n, int size, const void *from, int from_step, void *to, int to_step);
extern cublasStatus_t cublasSetMatrix(int m, int n, int size, const void *from, int from_step, void *to, int to_step);
extern cublasStatus_t cublasGetMatrix(int m, int n, int size, const void *from, int from_step, void *to, int to_step);

#define WARPLAB_SHAPE cublasHandle_t handle, cublasOperation_t turn_a, cublasOperation_t turn_b, int m, int n, int k
#define WARPLAB_GEMM(T, name, batched)                                                                               \
    extern cublasStatus_t name(WARPLAB_SHAPE, const T *alpha, const T *a, int lda, const T *b, int ldb,              \
                               const T *beta, T *c, int ldc);                                                        \
    extern cublasStatus_t batched(WARPLAB_SHAPE, const T *alpha, const T *a, int lda, long long stride_a,            \
                                  const T *b, int ldb, long long stride_b, const T *beta, T *c, int ldc,             \
                                  long long stride_c, int count);
WARPLAB_GEMM(__half, cublasHgemm, cublasHgemmStridedBatched)
WARPLAB_GEMM(float, cublasSgemm, cublasSgemmStridedBatched)
WARPLAB_GEMM(double, cublasDgemm, cublasDgemmStridedBatched)

#define WARPLAB_EX(Compute)                                                                                          \
    WARPLAB_SHAPE, const void *alpha, const void *a, cudaDataType a_type, int lda, const void *b,                    \
        cudaDataType b_type, int ldb, const void *beta, void *c, cudaDataType c_type, int ldc, Compute compute,      \
        cublasGemmAlgo_t algorithm
#define WARPLAB_BATCHED_EX(Compute)                                                                                  \
    WARPLAB_SHAPE, const void *alpha, const void *a, cudaDataType a_type, int lda, long long stride_a,               \
        const void *b, cudaDataType b_type, int ldb, long long stride_b, const void *beta, void *c,                  \
        cudaDataType c_type, int ldc, long long stride_c, int count, Compute compute, cublasGemmAlgo_t algorithm
extern cublasStatus_t cublasGemmEx(WARPLAB_EX(cublasComputeType_t));
extern cublasStatus_t cublasGemmStridedBatchedEx(WARPLAB_BATCHED_EX(cublasComputeType_t));

#ifdef __cplusplus
}

/* Older programs name the arithmetic by a type of data. */
static inline cublasComputeType_t warplab_computing_in(cudaDataType type) {
    return type == CUDA_R_16F   ? CUBLAS_COMPUTE_16F
           : type == CUDA_R_64F ? CUBLAS_COMPUTE_64F
           : type == CUDA_R_32I ? CUBLAS_COMPUTE_32I
                                : CUBLAS_COMPUTE_32F;
}

static inline cublasStatus_t cublasGemmEx(WARPLAB_EX(cudaDataType)) {
    return cublasGemmEx(handle, turn_a, turn_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc,
                        warplab_computing_in(compute), algorithm);
}

static inline cublasStatus_t cublasGemmStridedBatchedEx(WARPLAB_BATCHED_EX(cudaDataType)) {
    return cublasGemmStridedBatchedEx(handle, turn_a, turn_b, m, n, k, alpha, a, a_type, lda, stride_a, b, b_type, ldb,
                                      stride_b, beta, c, c_type, ldc, stride_c, count, warplab_computing_in(compute),
                                      algorithm);
}
#endif
#endif
