// Kernels that use the toolkit's headers. Each is held to the same sum on the host.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <mma.h>

#include <cstdint>
#include <cuda/barrier>
#include <cuda/pipeline>

#include "cases.h"

namespace cg = cooperative_groups;
using namespace nvcuda;

constexpr int LD = 48;

template <int M, int N, int K, class Factor, class T, class Sum, class A, class B>
__global__ void product(const T *a, const T *b, Sum *c, wmma::layout_t in, wmma::layout_t out) {
    __shared__ __align__(32) T staged[LD * LD];
    for (int i = threadIdx.x; i < LD * LD; i += 32) staged[i] = b[i];
    __syncthreads();
    wmma::fragment<wmma::matrix_a, M, N, K, Factor, A> left;
    wmma::fragment<wmma::matrix_b, M, N, K, Factor, B> right;
    wmma::fragment<wmma::accumulator, M, N, K, Sum> sums;
    wmma::load_matrix_sync(left, a, LD);
    wmma::load_matrix_sync(right, staged, LD);
    wmma::load_matrix_sync(sums, c, LD, in);
    wmma::mma_sync(sums, left, right, sums);
    for (int i = 0; i < sums.num_elements; i++) sums.x[i] = sums.x[i] + Sum(1.0f);
    wmma::store_matrix_sync(c + LD * LD, sums, LD, out);
}

template <int M, int N, int K, class Factor, class T, class Sum, class A, class B>
void try_layouts() {
    constexpr bool a_rows = std::is_same_v<A, wmma::row_major>, b_rows = std::is_same_v<B, wmma::row_major>;
    auto a = counting<T>(LD * LD, 7), b = counting<T>(LD * LD, 11);
    auto c = counting<Sum>(2 * LD * LD, 13);
    auto at = [](auto &matrix, bool rows, int i, int j) { return float(matrix[rows ? i * LD + j : j * LD + i]); };
    auto layout = [](bool rows) { return rows ? wmma::mem_row_major : wmma::mem_col_major; };
    T *on_a = on_device(a), *on_b = on_device(b);
    Sum *on_c = on_device(c);
    product<M, N, K, Factor, T, Sum, A, B><<<1, 32>>>(on_a, on_b, on_c, layout(a_rows), layout(!a_rows));
    auto result = taken(on_c, 2 * LD * LD);
    Sum *d = result.data() + LD * LD;
    for (int i = 0; i < M * N; i++) {
        float expected = at(c, a_rows, i / N, i % N) + 1;
        for (int k = 0; k < K; k++) expected += at(a, a_rows, i / N, k) * at(b, b_rows, k, i % N);
        CHECK(at(d, !a_rows, i / N, i % N) == expected);
    }
    OK(cudaFree(on_a) || cudaFree(on_b));
}

template <int M, int N, int K, class Factor, class Sum, class T = Factor>
void try_shape() {
    try_layouts<M, N, K, Factor, T, Sum, wmma::row_major, wmma::row_major>();
    try_layouts<M, N, K, Factor, T, Sum, wmma::col_major, wmma::col_major>();
}

template <class Factor, class Sum>
void try_shapes() {
    try_shape<16, 16, 16, Factor, Sum>(), try_shape<32, 8, 16, Factor, Sum>(), try_shape<8, 32, 16, Factor, Sum>();
}

CASE(wmma_half) { try_shapes<half, float>(), try_shapes<half, half>(); }
CASE(wmma_bfloat16) { try_shapes<__nv_bfloat16, float>(); }
CASE(wmma_bytes) { try_shapes<signed char, int>(); }
CASE(wmma_tf32_and_double) {
    try_shape<16, 16, 8, wmma::precision::tf32, float, float>(), try_shape<8, 8, 4, double, double>();
}

__global__ void reverse_by_barrier(const int4 *x, int4 *out, bool waits) {
    __shared__ int4 tile[64];
    __shared__ __align__(8) char room[sizeof(cuda::barrier<cuda::thread_scope_block>)];
    auto &barrier = *(cuda::barrier<cuda::thread_scope_block> *)room;
    if (!threadIdx.x) init(&barrier, 64);
    __syncthreads();
    for (int turn = 0; turn < 3; turn++) {
        cuda::memcpy_async(tile + threadIdx.x, x + 64 * turn + threadIdx.x, cuda::aligned_size_t<16>(16), barrier);
        auto token = barrier.arrive();
        if (waits) barrier.wait(std::move(token));
        out[64 * turn + threadIdx.x] = tile[63 - threadIdx.x];
        if (!waits) barrier.wait(std::move(token));
        barrier.arrive_and_wait();
    }
}

CASE(barrier_in_shared_memory) {
    int *x = on_device(counting<int>(768)), *out = on_device(counting<int>(768));
    reverse_by_barrier<<<1, 64>>>((int4 *)x, (int4 *)out, !faulty);
    CHECK(taken(out, 768)[513] == 765 || faulty);
    OK(cudaFree(x));
}

__global__ void sum_by_pipeline(const int *x, int *out, int tiles) {
    __shared__ int tile[2][64];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    auto block = cg::this_thread_block();
    auto pipeline = cuda::make_pipeline(block, &state);
    int sum = 0;
    for (int used = 0, fetched = 0; used < tiles; used++) {
        for (; fetched < tiles && fetched < used + 2; fetched++) {
            pipeline.producer_acquire();
            cuda::memcpy_async(block, tile[fetched % 2], x + 64 * fetched, 256, pipeline);
            pipeline.producer_commit();
        }
        pipeline.consumer_wait();
        sum += tile[used % 2][63 - threadIdx.x];
        pipeline.consumer_release();
    }
    out[threadIdx.x] = sum;
}

CASE(pipeline_of_a_block) {
    int *x = on_device(counting<int>(320)), *out = on_device(counting<int>(64));
    sum_by_pipeline<<<1, 64>>>(x, out, 5);
    CHECK(taken(out, 64)[3] == 5 * 60 + 640);
    OK(cudaFree(x));
}

__global__ void sum_of_a_grid(int *x, int *sums) {
    __shared__ int tile[64];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, tile, x + 64 * blockIdx.x, 256);
    cg::wait(block);
    auto warp = cg::tiled_partition<32>(block);
    int sum = cg::reduce(warp, tile[threadIdx.x], cg::plus<int>());
    if (!warp.thread_rank()) sums[2 * blockIdx.x + warp.meta_group_rank()] = sum;
    cg::this_grid().sync();
    for (int i = 0; !cg::this_grid().thread_rank() && i < 2 * gridDim.x; i++) x[0] += sums[i];
}

CASE(cooperative_groups_and_launch) {
    int *x = on_device(counting<int>(192)), *sums = on_device(counting<int>(6));
    void *arguments[] = {&x, &sums};
    CHECK(cudaLaunchCooperativeKernel((void *)sum_of_a_grid, 1 << 20, 64, arguments) == cudaErrorCooperativeLaunchTooLarge);
    OK(cudaLaunchCooperativeKernel((void *)sum_of_a_grid, 3, 64, arguments));
    CHECK(taken(x, 1)[0] == 191 * 96);
    OK(cudaFree(sums));
}

__global__ void own_memory(int *out) {
    for (int turn = 0; turn < 20; turn++) {  // in all, more than the heap holds
        int *mine = new int[4096];
        mine[4095] = threadIdx.x;
        out[threadIdx.x] = ((volatile int *)mine)[4095] + !malloc(1 << 24);
        delete[] mine;
    }
}

CASE(malloc_in_a_kernel) {
    int *out = on_device(counting<int>(32));
    own_memory<<<1, 32>>>(out);
    CHECK(taken(out, 32)[31] == 32);
}

__global__ void append_digit(long *x, int digit) { *x = 10 * *x + digit; }

__global__ void descend(long *x, int depth) {
    *x = 10 * *x + depth;
    append_digit<<<1, 1, 0, cudaStreamTailLaunch>>>(x, 6 + depth);
    if (depth < 3) descend<<<1, 1>>>(x, depth + 1);
    if (depth == 1) cudaMemcpyAsync(x + 1, x, sizeof *x, cudaMemcpyDeviceToDevice, cudaStreamTailLaunch);
}

CASE(launches_from_a_kernel) {
    long *x = on_device(counting<long>(2));
    descend<<<1, 1>>>(x, 1);
    CHECK(taken(x, 2)[1] == 123987);
}

struct Padded {
    bool found;
    long place;
};

__global__ void write_members(Padded *x) { x->found = true, x->place = 7; }

__global__ void read_whole(const long2 *x, long *out) {
    long2 words = *x;
    *out = words.x & 0xff ? words.y : 0;
}

CASE(padding_is_loaded_with_its_member) {
    Padded *x;
    long *out = on_device(counting<long>(1));
    OK(cudaMalloc(&x, sizeof *x));
    write_members<<<1, 1>>>(x);
    read_whole<<<1, 1>>>((long2 *)x, out);
    CHECK(taken(out, 1)[0] == 7);
    OK(cudaFree(x));
}
