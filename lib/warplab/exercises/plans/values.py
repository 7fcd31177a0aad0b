"""What a function's answer takes and gives, as plain data: numbers, text, arrays, and tuples and dicts of them."""

import math
import numbers
from typing import Annotated, Any, Literal, cast, get_args

import numpy as np
from msgspec import Meta

from warplab.gpu.launch import Long, Plain, Size

MAX_DEPTH, MAX_ITEMS, MAX_BYTES = 8, 10_000, 2**22

_Dtype = Literal["bool", "int8", "int16", "int32", "int64", "uint8", "uint32", "float16", "float32", "float64"]


class Array(Plain, frozen=True, tag=True):
    """Also a single float, since JSON has no NaN."""

    dtype: _Dtype
    shape: Annotated[tuple[Size, ...], Meta(max_length=MAX_DEPTH)]
    data: Annotated[bytes, Meta(max_length=MAX_BYTES)]


class Items(Plain, frozen=True, tag=True):
    items: "Annotated[tuple[Value, ...], Meta(max_length=MAX_ITEMS)]"
    keys: tuple[str, ...] | None = None  # for a dict


Value = None | bool | Long | Annotated[str, Meta(max_length=MAX_BYTES)] | Array | Items


class NotPlain(ValueError):
    pass


def _array(value: Any) -> Array:
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.dtype.name not in get_args(_Dtype) or array.nbytes > MAX_BYTES or array.ndim > MAX_DEPTH:
        raise NotPlain(f"an array of {array.dtype} with the shape {array.shape}")
    return Array(cast(_Dtype, array.dtype.name), array.shape, array.tobytes())


def pack(value: Any, depth: int = 0) -> Value:
    """IR becomes its text."""
    from warplab.frontends.mlir.sources import is_ir, text_of

    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral) and abs(int(value)) <= 2**62:
        return int(value)
    if isinstance(value, str) or is_ir(value):
        if len(text := text_of(value)) > MAX_BYTES:
            raise NotPlain(f"more than {MAX_BYTES:,} characters")
        return text.encode(errors="replace").decode()
    if isinstance(value, float) or hasattr(value, "__array__"):
        return _array(value)
    if isinstance(value, tuple | list | dict) and depth < MAX_DEPTH and len(value) <= MAX_ITEMS:
        keys, items = (tuple(map(str, value)), value.values()) if isinstance(value, dict) else (None, value)
        return Items(tuple(pack(item, depth + 1) for item in items), keys)
    if isinstance(value, set):
        raise NotPlain("a set, where a list would do")
    raise NotPlain(f"a value of the type {type(value).__name__}")


def unpack(value: Value, depth: int = 0) -> Any:
    """A list comes back as a tuple, and an array with no axes as a number."""
    if isinstance(value, Array):
        if (
            math.prod(value.shape) * np.dtype(value.dtype).itemsize != len(value.data)
            or max((0, *value.shape)) > MAX_BYTES
        ):
            raise NotPlain("an array whose size does not match its shape")
        array = np.frombuffer(value.data, value.dtype).reshape(value.shape).copy()
        return array if value.shape else array.item()
    if not isinstance(value, Items):
        return value
    if depth >= MAX_DEPTH:
        raise NotPlain(f"values nested more than {MAX_DEPTH} deep")
    items = tuple(unpack(item, depth + 1) for item in value.items)
    return items if value.keys is None else dict(zip(value.keys, items, strict=False))
