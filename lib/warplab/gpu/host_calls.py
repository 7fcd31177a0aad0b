"""What a kernel asks of Python, lane by lane: to print, to allocate, and to launch another."""

from collections.abc import Callable
from typing import NamedTuple

from warplab.gpu.heap import Heap
from warplab.gpu.launch import Geometry
from warplab.gpu.loading.device_runtime import LAUNCH_HEADER
from warplab.gpu.printf import Reader, format_printf, read_string

_MAX_PRINTED = 2**20  # characters per launch: the size of CUDA's own printf buffer
_MAX_ARGUMENTS = 4096  # bytes, of a launch from a kernel
_TAIL_STREAM = 3


class Child(NamedTuple):
    """A launch from a kernel."""

    kernel: int  # its address
    geometry: Geometry
    arguments: bytes
    is_tail: bool  # it comes after the parent's other launches


class Halt(Exception):
    """With the reason and the text of a Stop."""


class HostCalls:
    """Each is given a reader of memory and two operands. A result takes the first one's place."""

    def __init__(self, heap: Heap, prints: bool) -> None:
        self.printed: list[str] = []
        self.children: list[Child] = []
        self.heap, self._room_to_print = heap, _MAX_PRINTED * prints

    def of(self, opcode: str) -> Callable[[Reader, int, int], int | None]:
        return getattr(self, f"_{opcode.partition('.')[2] or 'trap'}")

    def _printf(self, read: Reader, format_: int, arguments: int) -> None:
        if self._room_to_print > 0:
            self.printed.append(format_printf(read, format_, arguments))
            self._room_to_print -= len(self.printed[-1]) + 1

    def _assert(self, read: Reader, text: int, _: int) -> None:
        raise Halt("assert", read_string(read, text))

    def _trap(self, *_: object) -> None:
        raise Halt("trap", "")

    def _malloc(self, _: Reader, size: int, __: int) -> int:
        return self.heap.allocate(size)

    def _free(self, _: Reader, address: int, __: int) -> None:
        if not self.heap.free(address):
            raise Halt("free", "")

    def _launch_buffer(self, *_: object) -> int:
        return self.heap.allocate(LAUNCH_HEADER.size + _MAX_ARGUMENTS, is_charged=False)

    def _launch(self, read: Reader, buffer: int, stream: int) -> None:
        data = read(buffer, LAUNCH_HEADER.size + _MAX_ARGUMENTS)
        if len(data) < LAUNCH_HEADER.size or not self.heap.free(buffer):
            raise Halt("trap", "")
        kernel, x, y, z, width, height, depth, shared = LAUNCH_HEADER.unpack_from(data)
        geometry = Geometry((x, y, z), (width, height, depth), shared)
        self.children.append(Child(kernel, geometry, data[LAUNCH_HEADER.size :], stream == _TAIL_STREAM))
