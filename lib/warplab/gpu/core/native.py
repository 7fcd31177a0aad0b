"""Lets Numba code work on raw memory as C would, and keeps its machine code on disk."""

import contextlib
import ctypes
import functools
import hashlib
import inspect
import mmap
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from warplab.gpu.core.records import Items, Record
from warplab.platforms import cache_folder

_Record = TypeVar("_Record", bound=Record)
_Function = TypeVar("_Function", bound=Callable[..., Any])

CACHE_LINE = 64
ENTRIES: list["Entry"] = []
_INLINED = (
    "gpu/addresses.py",
    "gpu/core/*.py",
    "findings/ordering/clocks.py",
    "findings/ordering/race_scan.py",
    "findings/ordering/shadows.py",
    "perf/requests.py",
    "perf/reuse.py",
    "perf/streaks.py",
)
_I64 = ir.IntType(64)
_madvise = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("madvise", ctypes.CDLL(None))
)
_OPTIONS = {"_nrt": False, "error_model": "numpy"}  # nothing here allocates or raises


def helper(function: _Function) -> _Function:
    """A function that only compiled code calls."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)(function)


def digest_of(*patterns: str) -> str:
    """Of some of warplab's own sources."""
    sources = sorted(path for pattern in patterns for path in Path(__file__).parents[2].glob(pattern))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]


_SOURCES = digest_of(*_INLINED)  # now, as they are imported: an upgrade may replace them before the first launch


@functools.cache
def cache_directory() -> Path | None:
    """Numba only notices edits to a function's own file, so the folder is named after all that others inline."""
    directory = cache_folder() / _SOURCES
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return directory if os.access(directory, os.W_OK) else None


class _MendingCache(FunctionCache):
    """What a full disk has cut short is compiled again, and what it has no room for is not kept."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # pickle can raise anything
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(signature, compiled)


class Entry:
    """A C function that returns an integer, compiled when it is first needed."""

    def __init__(self, function: Callable[..., int]) -> None:
        self._function = function
        kinds = (parameter.annotation for parameter in inspect.signature(function).parameters.values())
        self._parameters = tuple(types.int64 if kind is int else numba.from_dtype(kind.dtype) for kind in kinds)

    @functools.cached_property
    def _compiled(self) -> Any:
        compiled: Any = CFunc(self._function, (self._parameters, types.int64), locals={}, options=_OPTIONS)
        if directory := cache_directory():
            previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory)
            try:
                compiled._cache = _MendingCache(self._function)
            finally:
                numba.config.CACHE_DIR = previous
        compiled.compile()
        return compiled

    @property
    def address(self) -> int:
        return self._compiled.address

    def __call__(self, *arguments: int) -> int:
        return self._compiled.ctypes(*arguments)


def entry(function: Callable[..., int]) -> Entry:
    """Each parameter is annotated as `int` or as a Record. Python can call an entry whose parameters are all int."""
    ENTRIES.append(made := Entry(function))
    return made


def rare_entry(function: Callable[..., int]) -> Entry:
    """One that few kernels need, and so is not compiled when warplab is installed."""
    return Entry(function)


def address_of(array: np.ndarray) -> int:
    return array.ctypes.data


def aligned(count: int, dtype: np.dtype | type = np.uint8, make: Callable[..., np.ndarray] = np.zeros) -> np.ndarray:
    """Starts on a cache line. Pages that are never touched take no memory."""
    size = count * np.dtype(dtype).itemsize
    block = make(size + CACHE_LINE, np.uint8)
    return block[-address_of(block) % CACHE_LINE :][:size].view(dtype)


def copy_of(records: np.ndarray) -> np.ndarray:
    """As bytes, which NumPy copies many times as fast as it does fields."""
    return records.view(np.uint8).copy().view(records.dtype)


def sparse_zeros(count: int, dtype: np.dtype | type) -> np.ndarray:
    """Only the pages that are written take memory, or count against what the system will promise."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
    return np.frombuffer(mmap.mmap(-1, max(1, count * np.dtype(dtype).itemsize), flags), dtype, count)


def use_large_pages(sparse: np.ndarray) -> None:
    """For a part of `sparse_zeros` that will mostly be written. A page's first touch takes as long as many accesses."""
    start = address_of(sparse)
    _madvise(start & -mmap.PAGESIZE, sparse.nbytes, mmap.MADV_HUGEPAGE)  # a system without them refuses, harmlessly


def give_back(sparse: np.ndarray) -> None:
    """The whole pages in this part of `sparse_zeros` become zeros again."""
    start = address_of(sparse)
    first, end = start + -start % mmap.PAGESIZE, start + sparse.nbytes & -mmap.PAGESIZE
    _madvise(first, max(0, end - first), mmap.MADV_DONTNEED)


def record_accessor(kind: type[_Record]) -> Callable[[int, int], _Record]:
    """Makes `f(address, index)`: one record of the array that starts at `address`."""
    record = numba.from_dtype(kind.dtype)

    @intrinsic
    def record_at(_: Any, address: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            position = builder.add(values[0], builder.mul(values[1], _I64(kind.dtype.itemsize)))
            return builder.inttoptr(position, context.get_value_type(record))

        return record(types.int64, types.int64), emit

    return record_at


def _pointer_accessor(item: Any) -> Callable[[int], Items]:
    pointer = types.CPointer(item)

    @intrinsic
    def pointer_to(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(pointer))

        return pointer(types.int64), emit

    return pointer_to


bytes_at = _pointer_accessor(types.uint8)
floats_at = _pointer_accessor(types.float32)
halves_at = _pointer_accessor(types.uint16)
words_at = _pointer_accessor(types.uint32)
longs_at = _pointer_accessor(types.int64)


def integer_function(build: Callable[..., Any]) -> Any:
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


@integer_function
def address(builder: Any, record: Any) -> Any:
    return record


@integer_function
def call(builder: Any, target: Any, *arguments: Any) -> Any:
    """Calls a handler or an entry by its address."""
    signature = ir.FunctionType(_I64, [_I64] * len(arguments))
    return builder.call(builder.inttoptr(target, signature.as_pointer()), arguments)


@integer_function
def first_lane(builder: Any, mask: Any) -> Any:
    return builder.cttz(mask, ir.IntType(1)(0))


@integer_function
def highest_bit(builder: Any, value: Any) -> Any:
    """As int.bit_length."""
    return builder.sub(_I64(64), builder.ctlz(value, ir.IntType(1)(0)))


@integer_function
def count_lanes(builder: Any, mask: Any) -> Any:
    return builder.ctpop(mask)


@integer_function
def prefetch(builder: Any, start: Any) -> None:
    """Asks for a cache line that will soon be written, so that the waits for several overlap. Any address will do."""
    pointer, word = builder.inttoptr(start, ir.IntType(8).as_pointer()), ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
    builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", (), signature), [pointer, *map(word, (1, 3, 1))])


@integer_function
def fill_bytes(builder: Any, start: Any, count: Any, value: Any) -> None:
    byte = ir.IntType(8)
    cgutils.memset(builder, builder.inttoptr(start, byte.as_pointer()), count, builder.trunc(value, byte))


@integer_function
def copy_bytes(builder: Any, target: Any, source: Any, count: Any) -> None:
    pointers = (builder.inttoptr(start, ir.IntType(8).as_pointer()) for start in (target, source))
    cgutils.raw_memcpy(builder, *pointers, count, 1)
