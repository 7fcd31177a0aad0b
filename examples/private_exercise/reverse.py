"""# Back to front

In CUDA C++, write the host function `reverse(x, out, n)`, and a kernel for it to launch. Both arrays are on the device,
and have `n` floats. Put the elements of `x` in `out`, last first.
"""

import warplab
from warplab.authoring import Exercise

exercise = Exercise(
    shapes=lambda n: {"x": n, "out": n},
    expected=lambda x: x[::-1],
    cases=[1, 40, 1000],
    timed_case=2**18,
    starter="""
        %%cuda
        void reverse(const float* x, float* out, int n) {
            // YOUR CODE HERE
        }
    """,
)

# BEGIN SOLUTION
reverse = warplab.cuda_c("""
__global__ void mirror(const float* x, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[n - 1 - i];
}

void reverse(const float* x, float* out, int n) { mirror<<<(n + 255) / 256, 256>>>(x, out, n); }
""")["reverse"]
# END SOLUTION
