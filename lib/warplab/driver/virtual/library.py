"""What a library's operation does to the books: which elements are set, and which bytes it touches."""

import math
from collections.abc import Iterator

import numpy as np

from warplab.driver.commands import Operate
from warplab.findings.byte_sets import ByteSet
from warplab.findings.finding import Finding
from warplab.findings.footprint import Touch, Verb
from warplab.gpu.launch import ArrayInfo, Pointer
from warplab.gpu.memory import Memory
from warplab.perf.libraries import LibraryWork

ROWS_AT_A_TIME = 2**17
_SHORT_BYTES, _SHORT_OPERATIONS = 2**23, 2**27


def is_long(work: LibraryWork) -> bool:
    """Too long to be computed where launches are only sampled."""
    return work.bytes_read + work.bytes_written > _SHORT_BYTES or work.operations > _SHORT_OPERATIONS


def _array(pointer: Pointer) -> ArrayInfo:
    assert pointer.array
    return pointer.array


def _rows(array: ArrayInfo) -> tuple[int, list[tuple[int, int]]]:
    """The bytes in each unbroken run of it, and the (stride, length) of the axes that repeat that."""
    run, axes = array.itemsize, sorted(pair for pair in zip(array.strides, array.shape, strict=True) if pair[0])
    axes = [(stride, length) for stride, length in axes if length > 1]
    while axes and axes[0][0] <= run:
        stride, length = axes.pop(0)
        run += stride * (length - 1)
    return run, axes


def _starts(axes: list[tuple[int, int]]) -> Iterator[np.ndarray]:
    """Of the runs that these axes repeat, some at a time."""
    if not axes:
        yield np.zeros(1, np.int64)
        return
    *inner, (stride, length) = axes
    for starts in _starts(inner):
        step = ROWS_AT_A_TIME // starts.size
        for first in range(0, length, step):
            yield np.add.outer(stride * np.arange(first, min(first + step, length)), starts).ravel()


def _by_element(flags: np.ndarray, array: ArrayInfo) -> np.ndarray:
    """A view of the flags of its span, whose last axis is an element's bytes."""
    return np.lib.stride_tricks.as_strided(flags, (*array.shape, array.itemsize), (*array.strides, 1))


def _unset(memory: Memory, pointer: Pointer) -> np.ndarray | None:
    """For each element. None if there are none."""
    run, axes = _rows(_array(pointer))
    rows = _starts(axes) if memory.is_tracked(pointer.address) else ()
    if all(memory.are_set(pointer.address, run, starts) for starts in rows):
        return None
    return _by_element(memory.unset_bytes(*pointer.span), _array(pointer))[..., 0]


def unset_inputs(memory: Memory, operation: Operate) -> Iterator[Finding]:
    """It is advice, since the result may never be used."""
    for pointer in operation.reads if operation.values == "used" else ():
        if (unset := _unset(memory, pointer)) is not None and unset.any():
            first = ", ".join(map(str, np.unravel_index(unset.argmax(), unset.shape)))
            yield Finding(
                "uninitialized",
                f"{operation.work.name} reads values that were never set",
                (operation.site.step("reads them"),),
                f"Nothing has written {unset.sum():,} of the {unset.size:,} elements of an array of shape "
                f"{unset.shape}. The first is [{first}]. On a GPU they hold whatever was there before.",
                "see that the kernel which fills it covers all of it, by its grid and its mask, or start from zeros.",
                is_advice=True,
            )
            return


def note_writes(memory: Memory, operation: Operate) -> None:
    """A copy of an unset element is unset."""
    unset = _unset(memory, operation.reads[0]) if operation.values == "copied" else None
    for pointer in operation.writes:
        run, axes = _rows(_array(pointer))
        if unset is None and not axes:
            memory.note_written(*pointer.span)
            continue
        memory.note_written(pointer.address, 0)
        if not memory.is_tracked(pointer.address):
            continue
        if unset is None:
            for starts in _starts(axes):
                memory.mark_set(pointer.address, run, starts)
        else:
            flags = memory.unset_bytes(*pointer.span)
            _by_element(flags, _array(pointer))[...] = unset[..., None]
            memory.mark_unset(pointer.address, flags)


def touches(operation: Operate, most_rows: float) -> Iterator[tuple[int, Touch]]:
    """Without the arrays that are broken into more rows than that."""
    verbs: list[tuple[Verb, Pointer]] = [("reads", pointer) for pointer in operation.reads]
    for verb, pointer in (*verbs, *(("writes", pointer) for pointer in operation.writes)):
        run, axes = _rows(_array(pointer))
        if not axes:
            yield pointer.address, Touch(verb, ByteSet.of(0, run), _array(pointer).name)
        elif math.prod(length for _, length in axes) <= most_rows:
            used = ByteSet.union(ByteSet.of_runs(starts, run) for starts in _starts(axes))
            yield pointer.address, Touch(verb, used, _array(pointer).name)
