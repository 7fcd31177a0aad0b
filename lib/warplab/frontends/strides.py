"""Arrays whose strides are lost on the way to a kernel that takes a bare pointer."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from warplab.findings.finding import Finding
from warplab.frontends.arguments import wrong_argument
from warplab.gpu.launch import ArrayInfo, Pointer

_NAME_OF_A_STRIDE = re.compile(r"stride|pitch|step|(^|_)ld|^s_?[a-z]{1,3}\d?$", re.IGNORECASE)


def _steps(array: ArrayInfo) -> tuple[int, ...]:
    return tuple(stride // array.itemsize for stride in array.strides)


def _surprising_steps(array: ArrayInfo) -> set[int]:
    """Those that do not follow from the shape in C order. Kernels take a step of 1 for granted."""
    expected = (math.prod(array.shape[axis + 1 :]) for axis in range(len(array.shape)))
    axes = zip(array.shape, _steps(array), expected, strict=True)
    return {step for size, step, usual in axes if size > 1 and step not in (usual, 1)}


def _is_dense(array: ArrayInfo) -> bool:
    span = sum((size - 1) * step for size, step in zip(array.shape, _steps(array), strict=True))
    return span + 1 == math.prod(array.shape)


def lost_strides(kernel: str, arguments: Iterable[object], integers: Sequence[tuple[str, int]]) -> Iterator[Finding]:
    """`integers` are the kernel's, by name. A stride may equal a size, and then only the name tells them apart."""
    arrays = [item.array for item in arguments if isinstance(item, Pointer) and item.array]
    arrays = [array for array in arrays if array.itemsize and all(array.shape)]
    layouts = [(array.shape, _steps(array)) for array in arrays if len(array.shape) > 1]
    all_alike = len(layouts) > 1 and len(set(layouts)) == 1  # work that goes element by element does not mind
    for array in arrays:
        if not (steps := _surprising_steps(array)) or (all_alike and _is_dense(array)):
            continue
        given = {value for name, value in integers if value not in array.shape or _NAME_OF_A_STRIDE.search(name)}
        if any(given.isdisjoint((step, step * array.itemsize)) for step in steps):
            yield wrong_argument(
                kernel,
                f"`{array.name}` is {'transposed' if _is_dense(array) else 'a strided view'}: its shape is "
                f"{array.shape}, and its strides are {_steps(array)} elements. The kernel gets only its address, and "
                "no argument seems to hold the strides. If it counts on C order, it uses the wrong elements.",
                "pass a copy in C order, from np.ascontiguousarray or .contiguous(), or pass the strides and use them.",
                is_advice=True,
            )
