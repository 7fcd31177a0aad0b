template <class T>
__device__ void twice(T *x, int i) {
    x[i] *= 2;
}

template <class T, int N>
__global__ void doubled(T *values) {
    if (threadIdx.x < N) twice(values, threadIdx.x);
}

__device__ inline void operator+=(int2 &sum, int2 other) { sum.x += other.x; }
