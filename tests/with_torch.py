"""A Triton program as people write them with torch. test_installs.py runs it, since torch is optional."""

import torch
import triton
import triton.language as tl

import warplab
from warplab.runtime.errors import KernelError

warplab.use("a100")
DEVICE = triton.runtime.driver.active.get_active_torch_device()


@triton.autotune([triton.Config({"BLOCK": block}) for block in (64, 256)], ["n"], restore_value=["out"])
@triton.jit
def add_kernel(x, out, n, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(out + at, at < n) + tl.load(x + at * stride, at < n), at < n)


def plus_one(x, n=None):
    out = torch.ones(len(x), dtype=x.dtype, device=DEVICE)
    add_kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, n or len(x), x.stride(0))
    return out


assert torch.cuda.get_device_capability() == (8, 0)
for dtype in (torch.float32, torch.bfloat16, torch.int64):
    column = torch.arange(900).reshape(300, 3).to(dtype)[:, 1]
    assert torch.equal(plus_one(column), column + 1)

profile = warplab.profile(plus_one, torch.zeros(5000))
assert (profile.problem, profile.to_pandas().global_store_bytes[0]) == (None, 4 * 5000)
assert "shares memory" in warplab.check(lambda x, out: plus_one(torch.zeros(4)), "to_fahrenheit").reasons[-1]

try:
    plus_one(torch.zeros(100), n=101)
except KernelError as error:
    assert error.findings[0].kind == "out_of_bounds"
    print("all well")
