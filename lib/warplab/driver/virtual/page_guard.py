"""Notices when the host touches memory, by taking away its right to the pages and catching the fault."""

import ctypes
import itertools
import mmap
import signal
from collections.abc import Callable

import numpy as np

from warplab.gpu.core.native import address_of

PAGE = mmap.PAGESIZE
OPEN, READ_ONLY, CLOSED = range(3)
_RIGHTS = (mmap.PROT_READ | mmap.PROT_WRITE, mmap.PROT_READ, 0)
_SA_SIGINFO, _SA_NODEFER = 4, 0x40000000


class _Action(ctypes.Structure):
    """Linux's struct sigaction."""

    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


_libc = ctypes.PyDLL(None)  # it keeps the GIL, so no other thread sees a guard half changed
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_armed: set["PageGuard"] = set()
_displaced: list[_Action] = []


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64), ctypes.c_void_p)
def _on_fault(_: int, information: "ctypes._Pointer[ctypes.c_uint64]", __: int) -> None:
    """Python may run here, since the fault is the thread's own doing. On return, the access is tried again."""
    address = information[2]
    if not any(guard.let_through(address) for guard in list(_armed)):  # a real crash
        _libc.sigaction(signal.SIGSEGV, ctypes.byref(_displaced.pop() if _displaced else _Action()), None)


def _catch_faults() -> None:
    ours, before = _Action(ctypes.cast(_on_fault, ctypes.c_void_p), flags=_SA_SIGINFO | _SA_NODEFER), _Action()
    _libc.sigaction(signal.SIGSEGV, ctypes.byref(ours), ctypes.byref(before))
    if before.handler != ours.handler:
        _displaced.append(before)


class PageGuard:
    """Over the pages that hold nothing but this memory.

    `on_touch(offset, is_write)` hears of a page's first touch, and then of its first write. The first may be either.
    """

    def __init__(self, memory: np.ndarray, owns_its_pages: bool, on_touch: Callable[[int, bool], None]) -> None:
        start, end = address_of(memory), address_of(memory) + memory.nbytes
        first, last = (start // PAGE, -(-end // PAGE)) if owns_its_pages else (-(-start // PAGE), end // PAGE)
        self._start, self._first, self._on_touch = start, first, on_touch
        self._size, self.wanted = memory.nbytes, np.zeros(max(0, last - first), np.uint8)
        self._levels = self.wanted.copy()

    def want(self, starts: np.ndarray, ends: np.ndarray, level: int, even_in_part: bool) -> None:
        """For the pages of these byte ranges, from the next `arm` on."""
        spill = PAGE - 1 if even_in_part else 0
        firsts = (starts + self._start + PAGE - 1 - spill) // PAGE - self._first
        lasts = (ends + self._start + np.where(ends == self._size, PAGE - 1, spill)) // PAGE - self._first
        for first, last in set(zip(firsts[firsts < lasts].tolist(), lasts[firsts < lasts].tolist(), strict=True)):
            pages = self.wanted[max(0, first) : max(0, last)]
            np.maximum(pages, level, out=pages)

    def _set(self, first: int, last: int, level: int) -> None:
        self._levels[first:last] = level
        _libc.mprotect((self._first + first) * PAGE, (last - first) * PAGE, _RIGHTS[level])

    def arm(self) -> None:
        if not self.wanted.any():
            self.open()
        elif not np.array_equal(self.wanted, self._levels):
            _catch_faults()
            _armed.add(self)
            edges = [0, *(np.flatnonzero(np.diff(self.wanted)) + 1).tolist(), self.wanted.size]
            for first, last in itertools.pairwise(edges):
                self._set(first, last, self.wanted[first])

    def open(self) -> None:
        if self in _armed:
            self._set(0, self._levels.size, OPEN)
            _armed.discard(self)

    def let_through(self, address: int) -> bool:
        page = address // PAGE - self._first
        if not 0 <= page < self._levels.size:
            return False
        if level := int(self._levels[page]):
            self._set(page, page + 1, level - 1)
            self._on_touch(address - self._start, level == READ_ONLY)
        return True
