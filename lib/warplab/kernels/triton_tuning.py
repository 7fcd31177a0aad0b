"""What tuning finds for a product of few rows, out = a @ b, on an A100. The inputs are float16."""

from numba.cuda.cudadrv.devicearray import DeviceNDArray as Array

from warplab.kernels.triton_gemm import blocks_of_128, with_blocks


def small_patches(a: Array, b: Array, out: Array) -> None:
    """Four times as many programs, and none multiplies rows that are not there."""
    with_blocks(32, 32, 32)(a, b, out)


def deep_steps(a: Array, b: Array, out: Array) -> None:
    """With one program on an SM, only its own pipeline can keep enough loads under way."""
    with_blocks(32, 32, 128, num_stages=4)(a, b, out)


LADDER = (blocks_of_128, small_patches, deep_steps)
