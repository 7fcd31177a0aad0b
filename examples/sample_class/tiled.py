from numba import cuda, float32

SIDE = 32


@cuda.jit
def matmul_kernel(a, b, out):
    left = cuda.shared.array((SIDE, SIDE), float32)
    right = cuda.shared.array((SIDE, SIDE), float32)
    col, row = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], SIDE):
        left[y, x] = 0
        right[y, x] = 0
        if row < a.shape[0] and start + x < a.shape[1]:
            left[y, x] = a[row, start + x]
        if start + y < b.shape[0] and col < b.shape[1]:
            right[y, x] = b[start + y, col]
        cuda.syncthreads()
        for k in range(SIDE):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    if row < out.shape[0] and col < out.shape[1]:
        out[row, col] = total


def matmul(a, b, out):
    grid = (out.shape[1] + SIDE - 1) // SIDE, (out.shape[0] + SIDE - 1) // SIDE
    matmul_kernel[grid, (SIDE, SIDE)](a, b, out)
