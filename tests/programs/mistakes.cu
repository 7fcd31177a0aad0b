// Each case is wrong only if it is `faulty`. Its comment gives the kind of finding, and words of its message.
#include <cooperative_groups.h>
#include <unistd.h>

#include <cassert>

#include "cases.h"
#include "kernels.cuh"

static int host[64];

__global__ void fill(int *x, int n) {
    if (threadIdx.x < n) x[threadIdx.x] = 1;  // in fill
}

__global__ void insist(bool holds) { assert(holds); }  // in insist

__global__ void greet() { printf("hello\n"); }

__global__ void meet() { cooperative_groups::this_grid().sync(); }

CASE(host_pointer_in_a_kernel) {  // wrong_argument: `x` is not from cudaMalloc
    int *x = on_device(counting<int>(64));
    fill<<<1, 64>>>(faulty ? host : x, 64);  // here, and fill
    OK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize() == (faulty ? cudaErrorIllegalAddress : cudaSuccess));
    cudaGetLastError();
    CHECK(cudaFree(x) == (faulty ? cudaErrorIllegalAddress : cudaSuccess));
}

CASE(device_pointer_on_the_host) {  // out_of_bounds: The host uses a pointer to device memory
    int *x;
    cudaMalloc(&x, 256);  // here
    printf("%d\n", (faulty ? x : host)[3]);  // here
    cudaFree(x);
}

CASE(copy_the_wrong_way) {  // wrong_argument: swap the two pointers
    int *x = on_device(counting<int>(64));
    cudaError_t status = cudaMemcpy(host, x, 256, faulty ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost);  // here
    CHECK(status == (faulty ? cudaErrorInvalidValue : cudaSuccess));
    cudaFree(x);
}

CASE(copy_past_the_end) {  // out_of_bounds: bytes 0 to 255 of an allocation of 64
    int *x;
    cudaMalloc(&x, faulty ? 64 : 256);  // here
    cudaMemcpy(x, host, sizeof host, cudaMemcpyHostToDevice);  // here
    cudaFree(x);
}

CASE(copy_from_nowhere) {  // wrong_argument: a null pointer
    int *x = on_device(counting<int>(64));
    cudaMemcpy(x, faulty ? nullptr : host, sizeof host, cudaMemcpyHostToDevice);  // here
    cudaFree(x);
}

CASE(fill_on_the_host) {  // wrong_argument: cudaMemset is given host memory
    if (faulty) cudaMemset(host, 0, sizeof host);  // here
}

CASE(kernel_after_free) {  // out_of_bounds: fill uses freed memory
    int *x;
    cudaMalloc(&x, 256);  // here
    if (faulty) cudaFree(x);  // here
    fill<<<1, 64>>>(x, 64);  // here, and fill
    if (!faulty) cudaFree(x);
}

CASE(copy_after_free) {  // out_of_bounds: cudaMemcpy reads freed device memory
    int *x;
    cudaMalloc(&x, 256);  // here
    if (faulty) cudaFree(x);  // here
    cudaMemcpy(host, x, 256, cudaMemcpyDeviceToHost);  // here
    if (!faulty) cudaFree(x);
}

CASE(host_after_free) {  // out_of_bounds: The host uses freed memory
    int *x;
    cudaMallocManaged(&x, 256);  // here
    if (faulty) cudaFree(x);  // here
    x[0] = 1;  // here
    cudaFree(x);
}

CASE(free_twice) {  // wrong_argument: frees memory twice
    int *x;
    cudaMalloc(&x, 256);  // here
    cudaFree(x);  // here
    cudaFree(faulty ? x : nullptr);  // here
}

CASE(free_by_the_wrong_call) {  // wrong_argument: use cudaFreeHost
    int *x;
    cudaMallocHost(&x, 256);  // here
    if (faulty) cudaFree(x);  // here
    cudaFreeHost(x);
}

CASE(launch_that_nobody_checks) {  // launch_shape: fill never ran, and nothing checked
    fill<<<1, 2048>>>(nullptr, 0);  // here
    CHECK((faulty ? cudaDeviceSynchronize() : cudaGetLastError()) == (faulty ? 0 : cudaErrorInvalidConfiguration));
}

CASE(leaks) {  // leak advice: 768 bytes of device memory are never freed
    for (int turn = 0; turn < 3; turn++) {
        int *x;
        cudaMalloc(&x, 256);  // here
        if (!faulty) cudaFree(x);
    }
}

CASE(managed_memory_read_too_soon) {  // race: wait for it before mistakes.cu
    int *x;
    cudaMallocManaged(&x, 256);
    fill<<<1, 64>>>(x, 64);  // here, and fill
    if (!faulty) cudaDeviceSynchronize();
    CHECK(x[5] == 1);  // here
    cudaFree(x);
}

CASE(pinned_memory_changed_too_soon) {  // race: the host changes it
    int *x = on_device(counting<int>(64)), *pinned;
    cudaMallocHost(&pinned, 256);
    cudaMemcpyAsync(x, pinned, 256, cudaMemcpyHostToDevice);  // here
    if (!faulty) cudaStreamSynchronize(0);
    pinned[3] = 1;  // here
    cudaFreeHost(pinned), cudaFree(x);
}

CASE(streams_that_race) {  // race: cudaStreamWaitEvent
    int *x = on_device(counting<int>(64));
    cudaStream_t first, second;
    cudaStreamCreate(&first), cudaStreamCreate(&second);
    fill<<<1, 64, 0, first>>>(x, 64);  // here, and fill
    cudaMemsetAsync(x, 0, 256, faulty ? second : first);  // here
    cudaFree(x);
}

CASE(graph_without_an_edge) {  // race: Race between streams
    int *x = on_device(counting<int>(64));
    cudaMemsetParams clear = {x, 0, 0, 4, 64, 1};
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaGraphNode_t first, second;
    cudaGraphCreate(&graph, 0);
    cudaGraphAddMemsetNode(&first, graph, nullptr, 0, &clear);  // here
    cudaGraphAddMemsetNode(&second, graph, &first, !faulty, &clear);  // here
    cudaGraphInstantiate(&executable, graph, 0), cudaGraphLaunch(executable, 0), cudaFree(x);
}

CASE(exit_before_printing) {  // race advice: before its kernel has printed
    greet<<<1, 1>>>();  // here
    if (!faulty) cudaDeviceSynchronize();
}

CASE(failed_assert) {  // trap: The assertion `holds` failed
    insist<<<1, 1>>>(!faulty);  // and insist
    CHECK(cudaDeviceSynchronize() == (faulty ? cudaErrorAssert : cudaSuccess));
}

CASE(grid_barrier_in_a_plain_launch) {  // launch_shape: cudaLaunchCooperativeKernel
    if (faulty) meet<<<2, 32>>>();  // here
    else cudaLaunchCooperativeKernel((void *)meet, 2, 32, nullptr);
    CHECK(cudaDeviceSynchronize() == (faulty ? cudaErrorLaunchFailure : cudaSuccess));
}

CASE(null_pointer) {  // out_of_bounds: That is a null pointer
    int *volatile x = faulty ? nullptr : host;
    x[2] = 1;  // here
}

CASE(abort_on_the_host) {  // trap: was aborted
    if (faulty) abort();  // here
}

CASE(standing_still) {  // runaway: Endless loop on the host
    if (faulty && !fork()) pause();
    for (volatile bool goes_on = faulty; goes_on;) continue;  // here
}

CASE(counting_for_ever) {  // runaway: --host-seconds
    for (volatile unsigned i = 0; faulty || i < 100; i = i + 1) continue;  // here
}

CASE(through_a_template_in_a_header) {
    int *x = on_device(counting<int>(63 + !faulty));
    doubled<int, 64><<<1, 64>>>(x);
    cudaFree(x);
}

__global__ void exchange(int *out) {
    __shared__ int2 sums[64];
    sums[threadIdx.x].x = 1;
    __syncthreads();
    sums[threadIdx.x] += sums[threadIdx.x ^ 32];
    out[threadIdx.x] = sums[threadIdx.x].x;
}

CASE(race_through_an_operator_in_a_header) {
    int *out = on_device(counting<int>(64));
    exchange<<<1, 64>>>(out);
    cudaFree(out);
}
