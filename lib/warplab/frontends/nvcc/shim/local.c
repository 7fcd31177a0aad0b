/* The calls that need no GPU. */
#include "shim.h"

#include <dlfcn.h>

/* NVIDIA's own runtime has the words, and gives them without a driver. */
static const char *ask_nvidia(const char *function, cudaError_t error) {
    void *library = dlopen(warplab_nvidias_runtime, RTLD_NOW | RTLD_LOCAL);
    return library ? ((const char *(*)(cudaError_t))dlsym(library, function))(error) : dlerror();
}

const char *cudaGetErrorName(cudaError_t error) { return ask_nvidia("cudaGetErrorName", error); }

const char *cudaGetErrorString(cudaError_t error) { return ask_nvidia("cudaGetErrorString", error); }

struct cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, enum cudaChannelFormatKind kind) {
    return (struct cudaChannelFormatDesc){x, y, z, w, kind};
}
