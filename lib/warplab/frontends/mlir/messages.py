"""What passes between warplab and MLIR's process."""

import math
import struct
from typing import IO, Literal

import msgspec
import numpy as np
from msgspec import Struct

PAYLOAD, SCHEDULE = "-", "schedule.mlir"  # the names that locations give to the two texts
MAX_SECONDS, MAX_MEMORY_BYTES = 60, 4 * 2**30  # for one request
ALIGNMENT = 16  # bytes, of the widest access

_LENGTH = struct.Struct("<Q")


class Type(Struct, frozen=True):
    text: str
    kind: Literal["memref", "tensor", "number", "other"]
    dtype: str = ""  # NumPy's name, or empty if it has none
    shape: tuple[int | None, ...] = ()  # None for a `?`

    @property
    def elements(self) -> int:
        return math.prod(size or 0 for size in self.shape)


class Signature(Struct, frozen=True):
    line: int
    parameters: tuple[Type, ...]
    results: tuple[Type, ...]


class Value(Struct, frozen=True):
    number: int  # unique in its module
    type: Type


class Operation(Struct, frozen=True):
    """The facts about one operation. A module's come in the order of its text."""

    name: str
    line: int
    within: tuple[str, ...]  # the names of those around it, outermost first
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    arguments: tuple[Value, ...]  # of its first block
    attributes: dict[str, str]  # each cut short


class Problem(Struct, frozen=True):
    message: str
    file: str = ""
    line: int = 0
    column: int = 0
    notes: "tuple[Problem, ...]" = ()


class Buffer(Struct, frozen=True):
    shape: tuple[int, ...]
    dtype: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Call(Struct, frozen=True):
    """A function, to be compiled for these shapes and numbers. A buffer for each result follows the arguments."""

    text: str
    name: str
    arguments: tuple[Buffer | int | float, ...]

    @property
    def buffers(self) -> list[Buffer]:
        return [argument for argument in self.arguments if isinstance(argument, Buffer)]


class KernelLaunch(Struct, frozen=True):
    entry: str
    ptx: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    buffers: tuple[int, ...]  # places among the call's buffers, and then the scratch ones


class GpuProgram(Struct, frozen=True):
    scratch: tuple[tuple[Buffer, int], ...]  # each with the line that allocates it
    launches: tuple[KernelLaunch, ...]


class Reply(Struct, frozen=True):
    value: msgspec.Raw = msgspec.Raw(b"\xc0")
    problem: Problem | None = None


def send(stream: IO[bytes], data: bytes) -> None:
    stream.write(_LENGTH.pack(len(data)) + data)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes | None:
    """None once the other side has gone."""
    if len(header := stream.read(_LENGTH.size)) < _LENGTH.size:
        return None
    (length,) = _LENGTH.unpack(header)
    return data if len(data := stream.read(length)) == length else None
