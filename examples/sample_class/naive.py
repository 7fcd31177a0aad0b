from numba import cuda, float32


@cuda.jit
def matmul_kernel(a, b, out):
    col, row = cuda.grid(2)
    if row < out.shape[0] and col < out.shape[1]:
        total = float32(0)
        for k in range(a.shape[1]):
            total += a[row, k] * b[k, col]
        out[row, col] = total


def matmul(a, b, out):
    matmul_kernel[((out.shape[1] + 31) // 32, (out.shape[0] + 7) // 8), (32, 8)](a, b, out)
