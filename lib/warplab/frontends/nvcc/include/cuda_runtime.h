/* NVIDIA's header, and what CUDA 13 took out of it that books and courses still use. */
#ifndef WARPLAB_CUDA_RUNTIME_H
#define WARPLAB_CUDA_RUNTIME_H
#pragma GCC system_header

#include "nvidia_cuda_runtime.h"

#define cudaThreadSynchronize cudaDeviceSynchronize
#define cudaThreadExit cudaDeviceReset

/* The toolkit has put these fields back, in the structure's spare room. */
static __inline__ cudaError_t warplab_properties(struct cudaDeviceProp *all, int device) {
    cudaError_t error = cudaGetDeviceProperties(all, device);
    if (error != cudaSuccess) return error;
    cudaDeviceGetAttribute(&all->clockRate, cudaDevAttrClockRate, device);
    cudaDeviceGetAttribute(&all->memoryClockRate, cudaDevAttrMemoryClockRate, device);
    cudaDeviceGetAttribute(&all->deviceOverlap, cudaDevAttrGpuOverlap, device);
    cudaDeviceGetAttribute(&all->kernelExecTimeoutEnabled, cudaDevAttrKernelExecTimeout, device);
    return cudaDeviceGetAttribute(&all->computeMode, cudaDevAttrComputeMode, device);
}
#define cudaGetDeviceProperties warplab_properties

#ifdef __cplusplus
static inline cudaMemLocation warplab_location(int device) {
    cudaMemLocation location = {};
    location.type = device == cudaCpuDeviceId ? cudaMemLocationTypeHost : cudaMemLocationTypeDevice;
    location.id = device;
    return location;
}

static inline cudaError_t cudaMemPrefetchAsync(const void *start, size_t size, int device, cudaStream_t stream = 0) {
    return cudaMemPrefetchAsync(start, size, warplab_location(device), 0, stream);
}

static inline cudaError_t cudaMemAdvise(const void *start, size_t size, cudaMemoryAdvise advice, int device) {
    return cudaMemAdvise(start, size, advice, warplab_location(device));
}
#endif
#endif
