"""# Keep the large ones

Write the `__global__` function `keep` in CUDA C++, and launch it from `keep_above(x, kept, count, limit)`.
Put every element of `x` that is above `limit` at the start of `kept`, in any order, and their number in `count[0]`.
"""

import numpy as np

import warplab
from warplab.authoring import Exercise, unordered

exercise = Exercise(
    shapes=lambda n, tenths: {"x": n, "kept": n, "count": 1},
    scalars=lambda n, tenths: {"limit": tenths / 10},
    outputs=["kept", "count"],
    dtypes={"count": np.int32},
    expected=lambda x, limit: {"kept": unordered(x[x > limit]), "count": (x > limit).sum()},
    cases=[(1, 90), (40, 0), (1000, 5)],
    language="cuda_c",
    starter="""
        %%cuda
        __global__ void keep(const float* x, int n, float limit, float* kept, int* count) {
            // YOUR CODE HERE
        }
    """,
)

# BEGIN SOLUTION
kernels = warplab.cuda_c("""
__global__ void keep(const float* x, int n, float limit, float* kept, int* count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && x[i] > limit) kept[atomicAdd(count, 1)] = x[i];
}
""")


def keep_above(x, kept, count, limit):
    count.copy_to_device(np.zeros(1, np.int32))
    kernels["keep"][-(-x.size // 256), 256](x, x.size, limit, kept, count)


# END SOLUTION
