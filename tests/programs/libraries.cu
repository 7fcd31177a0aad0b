// Thrust, CUB and cuBLAS, against the standard library and plain loops.
#include <cublas_v2.h>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cub/cub.cuh>
#include <numeric>

#include "cases.h"

static std::vector<int> scrambled(int count) {
    std::vector<int> values(count);
    for (int i = 0; i < count; i++) values[i] = i * 7919u % 1009 - 300;
    return values;
}

static std::vector<int> on_host(const thrust::device_vector<int> &values) {
    std::vector<int> copy(values.size());
    thrust::copy(values.begin(), values.end(), copy.begin());
    return copy;
}

CASE(thrust_sorts) {
    for (int count : {100, 20011}) {
        auto values = scrambled(count);
        thrust::device_vector<int> x(values.begin(), values.end());
        thrust::sort(x.begin(), x.end());
        std::sort(values.begin(), values.end());
        CHECK(on_host(x) == values);
    }
}

CASE(thrust_scans_selects_and_sums) {
    auto values = scrambled(20011);
    thrust::device_vector<int> x(values.begin(), values.end()), kept(x.size());
    CHECK(thrust::reduce(x.begin(), x.end()) == std::accumulate(values.begin(), values.end(), 0));
    auto end = thrust::copy_if(x.begin(), x.end(), kept.begin(), [] __device__(int value) { return value < 0; });
    CHECK(end - kept.begin() == std::count_if(values.begin(), values.end(), [](int value) { return value < 0; }));
    thrust::inclusive_scan(x.begin(), x.end(), x.begin());
    std::partial_sum(values.begin(), values.end(), values.begin());
    CHECK(on_host(x) == values);
}

__global__ void scan_a_block(int *x) {
    using Scan = cub::BlockScan<int, 128>;
    __shared__ Scan::TempStorage room;
    Scan(room).ExclusiveSum(x[threadIdx.x], x[threadIdx.x]);
}

CASE(cub_in_a_kernel_and_on_the_device) {
    int *x = on_device(counting<int>(128)), *bins = on_device(counting<int>(4));
    size_t bytes = 0;
    void *room = nullptr;
    for (int turn = 0; turn < 2; turn++) {
        OK(cub::DeviceHistogram::HistogramEven(room, bytes, x, bins, 5, 0, 160, 128));
        OK(turn ? cudaFree(room) : cudaMalloc(&room, bytes));
    }
    scan_a_block<<<1, 128>>>(x);
    CHECK(taken(x, 128)[127] == 127 * 63 && taken(bins, 4) == std::vector<int>({40, 40, 40, 8}));
}

template <class T, class Sum, class Multiply>
void try_products(Multiply multiply) {
    const int m = 5, n = 3, k = 4, ld = 8, stride = 64, count = 2;
    cublasHandle_t handle;
    OK(cublasCreate(&handle));
    for (int turns = 0; turns < 4; turns++) {
        auto a = counting<T>(128, 5), b = counting<T>(128, 3);
        auto c = counting<Sum>(128, 7);
        T *on_a = on_device(a), *on_b = on_device(b);
        Sum *on_c = on_device(c);
        int made = multiply(handle, cublasOperation_t(turns % 2), cublasOperation_t(turns / 2), on_a, on_b, on_c);
        auto result = taken(on_c, 128);
        for (int at = 0; at < count * stride; at++) {
            int start = at / stride * stride, i = at % ld, j = at % stride / ld;
            float sum = 0;
            for (int p = 0; i < m && j < n && p < k; p++)
                sum += float(a[start + (turns % 2 ? i * ld + p : p * ld + i)]) *
                       float(b[start + (turns / 2 ? p * ld + j : j * ld + p)]);
            CHECK(float(result[at]) == (i < m && j < n && at / stride < made ? 2 * sum + 3 * float(c[at]) : float(c[at])));
        }
        OK(cudaFree(on_a) || cudaFree(on_b));
    }
    OK(cublasDestroy(handle));
}

static const float two = 2, three = 3;

CASE(cublas_products) {
    try_products<float, float>([](auto handle, auto s, auto t, auto a, auto b, auto c) {
        CHECK(cublasSgemm(handle, s, t, 5, 3, 4, &two, a, 8, b, 8, &three, c, 4) == CUBLAS_STATUS_INVALID_VALUE);
        OK(cublasSgemm(handle, s, t, 5, 3, 4, &two, a, 8, b, 8, &three, c, 8));
        return 1;
    });
    try_products<double, double>([](auto handle, auto s, auto t, auto a, auto b, auto c) {
        double alpha = 2, beta = 3;
        OK(cublasDgemmStridedBatched(handle, s, t, 5, 3, 4, &alpha, a, 8, 64, b, 8, 64, &beta, c, 8, 64, 2));
        return 2;
    });
    try_products<half, float>([](auto handle, auto s, auto t, auto a, auto b, auto c) {
        OK(cublasGemmEx(handle, s, t, 5, 3, 4, &two, a, CUDA_R_16F, 8, b, CUDA_R_16F, 8, &three, c, CUDA_R_32F, 8,
                        CUDA_R_32F, CUBLAS_GEMM_DEFAULT));
        return 1;
    });
    try_products<__nv_bfloat16, __nv_bfloat16>([](auto handle, auto s, auto t, auto a, auto b, auto c) {
        OK(cublasGemmStridedBatchedEx(handle, s, t, 5, 3, 4, &two, a, CUDA_R_16BF, 8, 64, b, CUDA_R_16BF, 8, 64, &three,
                                      c, CUDA_R_16BF, 8, 64, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
        return 2;
    });
}
