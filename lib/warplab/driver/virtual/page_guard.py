"""Notices when the host touches memory, by taking away its right to the pages and catching the fault."""

import ctypes
import itertools
import mmap
import platform
import signal
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from warplab.findings.byte_sets import ByteSet
from warplab.gpu.core.native import address_of

PAGE = mmap.PAGESIZE
OPEN, READ_ONLY, CLOSED = range(3)
RIGHTS = (mmap.PROT_READ | mmap.PROT_WRITE, mmap.PROT_READ, 0)
_SA_SIGINFO, _SA_NODEFER = 4, 0x40000000
_FAULT_ADDRESS, _FLAGS = 2, 22  # in words, within siginfo_t and x86-64's ucontext_t
# With its trap flag, an x86 lets a single instruction through. Elsewhere a page stays open after a harmless touch.
_CAN_STEP, _TRAP_FLAG = platform.machine() == "x86_64", 0x100
_MOST_STEPS = 4096  # each costs two signals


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
_Words = ctypes.POINTER(ctypes.c_uint64)
_handler = ctypes.CFUNCTYPE(None, ctypes.c_int, _Words, _Words)
_armed: set["PageGuard"] = set()
_displaced: dict[int, list[_Action]] = {signal.SIGSEGV: [], signal.SIGTRAP: []}


def _hand_back(number: int) -> None:
    earlier = _displaced[number]
    _libc.sigaction(number, ctypes.byref(earlier.pop() if earlier else _Action()), None)


@_handler
def _on_fault(number: int, information: Any, context: Any) -> None:
    """Python may run here, since the fault is the thread's own doing. On return, the access is tried again."""
    address = information[_FAULT_ADDRESS]
    if not (guard := next((guard for guard in list(_armed) if guard.let_through(address)), None)):
        _hand_back(number)  # a real crash
    elif _CAN_STEP and guard.takes_a_step():
        context[_FLAGS] |= _TRAP_FLAG


@_handler
def _on_step(number: int, _: Any, context: Any) -> None:
    """The one instruction that was let through is done."""
    if context[_FLAGS] & _TRAP_FLAG:
        context[_FLAGS] &= ~_TRAP_FLAG
        for guard in list(_armed):
            guard.protect()
    else:
        _hand_back(number)
        signal.raise_signal(number)


def _catch_signals() -> None:
    for number, handler in ((signal.SIGSEGV, _on_fault), (signal.SIGTRAP, _on_step))[: 1 + _CAN_STEP]:
        ours, before = _Action(ctypes.cast(handler, ctypes.c_void_p), flags=_SA_SIGINFO | _SA_NODEFER), _Action()
        _libc.sigaction(number, ctypes.byref(ours), ctypes.byref(before))
        if before.handler != ours.handler:
            _displaced[number].append(before)


def stretches(levels: np.ndarray) -> Iterator[tuple[int, int]]:
    """The start and end of each run of pages at one level."""
    return itertools.pairwise([0, *(np.flatnonzero(np.diff(levels)) + 1).tolist(), levels.size])


class PageGuard:
    """Over the pages that hold nothing but this memory.

    `on_touch(offset, is_write)` says whether to go on watching. A write to a closed page comes first as a read.
    """

    def __init__(self, memory: np.ndarray, owns_its_pages: bool, on_touch: Callable[[int, bool], bool]) -> None:
        start, end = address_of(memory), address_of(memory) + memory.nbytes
        first, last = (start // PAGE, -(-end // PAGE)) if owns_its_pages else (-(-start // PAGE), end // PAGE)
        self._start, self._first, self._on_touch = start, first, on_touch
        self._size, self.wanted = memory.nbytes, np.zeros(max(0, last - first), np.uint8)
        self.levels, self._steps = self.wanted.copy(), 0

    def want(self, used: ByteSet, level: int, even_in_part: bool) -> None:
        """For the pages of these bytes, from the next `arm` on."""
        if not even_in_part:  # the last page need not be filled past the end
            used = ByteSet.union([used, ByteSet.of(self._size, -(self._start + self._size) % PAGE)])
        pages = used.moved(self._start - self._first * PAGE).pages(PAGE, even_in_part)
        pages = pages[(pages >= 0) & (pages < self.wanted.size)]
        self.wanted[pages] = np.maximum(self.wanted[pages], level)

    def set(self, first: int, last: int, level: int) -> None:
        self.levels[first:last] = level
        _libc.mprotect((self._first + first) * PAGE, (last - first) * PAGE, RIGHTS[level])

    def arm(self) -> None:
        if self.wanted.any():
            _catch_signals()
            _armed.add(self)
            self._steps = 0
            self.protect()
        else:
            self.open()

    def protect(self) -> None:
        if self._steps <= _MOST_STEPS and not np.array_equal(self.wanted, self.levels):
            for first, last in stretches(self.wanted):
                self.set(first, last, self.wanted[first])

    def takes_a_step(self) -> bool:
        self._steps += 1
        return self in _armed and self._steps <= _MOST_STEPS

    def open(self) -> None:
        if self in _armed:
            self.set(0, self.levels.size, OPEN)
            _armed.discard(self)

    def let_through(self, address: int) -> bool:
        page = address // PAGE - self._first
        if not 0 <= page < self.levels.size:
            return False
        if level := int(self.levels[page]):
            self.set(page, page + 1, level - 1)
            if not self._on_touch(address - self._start, level == READ_ONLY):
                self.open()
        return True


MakeGuard = Callable[[np.ndarray, bool, Callable[[int, bool], bool]], PageGuard]
