"""Lets Numba code work on raw memory as C would, and keeps its machine code on disk."""

import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

Record = Any  # a Numba record, passed by reference
Pointer = Any  # indexes like an array, with no bounds check
_Function = TypeVar("_Function", bound=Callable[..., Any])

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_OPTIONS = {"_nrt": False, "error_model": "numpy"}  # nothing here allocates or raises


def helper(function: _Function) -> _Function:
    """A function that only compiled code calls."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)(function)


@functools.cache
def cache_directory() -> Path | None:
    """Numba only notices edits to a function's own file, so the folder is named after the whole core."""
    digest, core = hashlib.sha256(), Path(__file__).parent
    for source in (core.parent / "addresses.py", *sorted(core.glob("*.py"))):
        digest.update(source.read_bytes())
    root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    directory = root / "warplab" / digest.hexdigest()[:16]
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return directory if os.access(directory, os.W_OK) else None


class Entry:
    """A C function that returns an integer, compiled when it is first needed."""

    def __init__(self, function: Callable[..., int], parameters: tuple[Any, ...]) -> None:
        self._function = function
        self._parameters = tuple(types.int64 if p is int else numba.from_dtype(p) for p in parameters)

    @functools.cached_property
    def _compiled(self) -> Any:
        compiled = CFunc(self._function, (self._parameters, types.int64), locals={}, options=_OPTIONS)
        if directory := cache_directory():
            previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory)
            try:
                compiled.enable_caching()
            finally:
                numba.config.CACHE_DIR = previous
        compiled.compile()
        return compiled

    @property
    def address(self) -> int:
        return self._compiled.address

    def __call__(self, *arguments: int) -> int:
        return self._compiled.ctypes(*arguments)


def entry(*parameters: Any) -> Callable[[Callable[..., int]], Entry]:
    """Each parameter is `int` or a record's dtype. Python can call an entry whose parameters are all int."""
    return lambda function: Entry(function, parameters)


def struct(**fields: str) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def record_accessor(dtype: np.dtype) -> Callable[[int, int], Record]:
    """Makes `f(address, index)`: one record of the array that starts at `address`."""
    record = numba.from_dtype(dtype)

    @intrinsic
    def record_at(_: Any, address: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            position = builder.add(values[0], builder.mul(values[1], _I64(dtype.itemsize)))
            return builder.inttoptr(position, context.get_value_type(record))

        return record(types.int64, types.int64), emit

    return record_at


def _pointer_accessor(item: Any) -> Callable[[int], Pointer]:
    pointer = types.CPointer(item)

    @intrinsic
    def pointer_to(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(pointer))

        return pointer(types.int64), emit

    return pointer_to


bytes_at = _pointer_accessor(types.uint8)
words_at = _pointer_accessor(types.uint32)
longs_at = _pointer_accessor(types.int64)


def _integer_function(build: Callable[..., Any]) -> Any:
    """Makes a Numba function of `build(builder, *values)`. Records arrive as their addresses."""

    @intrinsic
    def function(_: Any, *arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = []
            for position, type_ in enumerate(signature.args[0]):
                value = builder.extract_value(packed[0], position)
                if isinstance(type_, types.Record):
                    values.append(builder.ptrtoint(value, _I64))
                else:
                    values.append(context.cast(builder, value, type_, types.int64))
            result = build(builder, *values)
            return _I64(0) if result is None else result

        return types.int64(types.StarArgTuple.from_types(arguments)), emit

    return function


@_integer_function
def address(builder: Any, record: Any) -> Any:
    return record


@_integer_function
def call(builder: Any, target: Any, *arguments: Any) -> Any:
    """Calls a handler or an entry by its address."""
    signature = ir.FunctionType(_I64, [_I64] * len(arguments))
    return builder.call(builder.inttoptr(target, signature.as_pointer()), arguments)


@_integer_function
def first_lane(builder: Any, mask: Any) -> Any:
    return builder.cttz(mask, ir.IntType(1)(0))


@_integer_function
def count_lanes(builder: Any, mask: Any) -> Any:
    return builder.ctpop(mask)


def _splat(builder: Any, value: Any, type_: Any) -> Any:
    vector = ir.VectorType(type_, 32)
    scalar = builder.trunc(value, type_) if type_ != _I64 else value
    single = builder.insert_element(vector(ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_I32, 32)(None))


def _row(builder: Any, start: Any, type_: Any) -> Any:
    return builder.inttoptr(start, ir.VectorType(type_, 32).as_pointer())


def _as_mask(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, _I32), _I64)


def _as_flags(builder: Any, mask: Any) -> Any:
    return builder.bitcast(builder.trunc(mask, _I32), ir.VectorType(ir.IntType(1), 32))


@_integer_function
def fill_words(builder: Any, row: Any, mask: Any, value: Any) -> None:
    """row[lane] = value, for the lanes in `mask`."""
    pointer = _row(builder, row, _I32)
    filled = builder.select(
        _as_flags(builder, mask), _splat(builder, value, _I32), builder.load(pointer, align=4)
    )
    builder.store(filled, pointer, align=4)


@_integer_function
def words_equal(builder: Any, row: Any, value: Any) -> Any:
    """The lanes where row[lane] == value."""
    words = builder.load(_row(builder, row, _I32), align=4)
    return _as_mask(builder, builder.icmp_unsigned("==", words, _splat(builder, value, _I32)))


@_integer_function
def longs_below(builder: Any, row: Any, bias: Any, limit: Any) -> Any:
    """The lanes where 0 <= row[lane] - bias < limit."""
    longs = builder.sub(builder.load(_row(builder, row, _I64), align=8), _splat(builder, bias, _I64))
    return _as_mask(builder, builder.icmp_unsigned("<", longs, _splat(builder, limit, _I64)))


@_integer_function
def words_shifted(builder: Any, row: Any, other: Any, shift: Any) -> Any:
    """The lanes where row[lane] == other[lane] + shift."""
    words, others = (builder.load(_row(builder, start, _I32), align=4) for start in (row, other))
    return _as_mask(
        builder, builder.icmp_unsigned("==", builder.sub(words, others), _splat(builder, shift, _I32))
    )


def _locator(type_: Any) -> Any:
    @_integer_function
    def locate(
        builder: Any, row: Any, mask: Any, shift: Any, start: Any, last: Any, width: Any, out: Any
    ) -> Any:
        """The lanes of `mask` whose address row[lane] + shift is aligned and in [start, start + last].

        Their offsets from `start` go to `out`; every other lane gets 0. This is the only bounds check
        between a kernel and host memory.
        """
        addresses = builder.load(_row(builder, row, type_), align=4)
        if type_ != _I64:
            addresses = builder.zext(addresses, ir.VectorType(_I64, 32))
        offsets = builder.add(addresses, _splat(builder, builder.sub(shift, start), _I64))
        inside = builder.icmp_unsigned("<=", offsets, _splat(builder, last, _I64))
        offsets = builder.trunc(offsets, ir.VectorType(_I32, 32))
        low_bits = builder.add(offsets, _splat(builder, start, _I32))
        low_bits = builder.and_(low_bits, _splat(builder, builder.sub(width, _I64(1)), _I32))
        aligned = builder.icmp_unsigned("==", low_bits, low_bits.type(None))
        valid = builder.and_(builder.and_(inside, aligned), _as_flags(builder, mask))
        builder.store(builder.select(valid, offsets, offsets.type(None)), _row(builder, out, _I32), align=4)
        return _as_mask(builder, valid)

    return locate


locate_words, locate_longs = _locator(_I32), _locator(_I64)


@helper
def fill_bytes(start: int, count: int, value: int) -> None:
    target = bytes_at(start)
    for position in range(count):
        target[position] = value
