// Adds two vectors, as the first program of most books on CUDA does. It has the first mistake of most readers, too.
#include <stdio.h>

#include <vector>

__global__ void add(const float *a, const float *b, float *sum, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) sum[i] = a[i] + b[i];
}

int main() {
    const int n = 1000, bytes = n * sizeof(float);
    std::vector<float> host(n, 1.0f);
    float *a, *sum;
    cudaMalloc(&a, bytes);
    cudaMalloc(&sum, bytes);
    cudaMemcpy(a, host.data(), bytes, cudaMemcpyHostToDevice);
    add<<<(n + 255) / 256, 256>>>(a, a, sum, n);
    cudaMemcpy(host.data(), sum, bytes, cudaMemcpyDeviceToHost);
    printf("1 + 1 = %g\n", host[n - 1]);
    cudaFree(a);
    cudaFree(sum);
}
