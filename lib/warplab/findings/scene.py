"""Turns the machine's numbers into the student's words: lines, threads, blocks and array elements."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from warplab.findings.remedies.dynamic_arrays import dynamic_array_by_op
from warplab.findings.source_map import SourceMap
from warplab.findings.words import WORDS
from warplab.gpu import addresses
from warplab.gpu.core.layout import BULK, READS, WRITES
from warplab.gpu.execution import Execution
from warplab.gpu.launch import ArrayInfo, Launch, Pointer
from warplab.ptx_reader.names import demangle, plain_name

_KINDS = {
    addresses.SHARED: "shared array",
    addresses.LOCAL: "local array",
    addresses.CONST: "constant array",
    addresses.PARAM: "parameter",
}


@dataclass(frozen=True)
class Element:
    kind: str  # "array", "shared array" and so on
    name: str
    index: tuple[int, ...]
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.kind} `{self.name}[{', '.join(map(str, self.index))}]`" if self.name else f"a {self.kind}"


def _coordinates(number: int, shape: Sequence[int]) -> str:
    x, y, z = number % shape[0], number // shape[0] % shape[1], number // (shape[0] * shape[1])
    return str((x, y, z) if shape[2] > 1 else (x, y) if shape[1] > 1 else x)


def _index_of(offset: int, array: ArrayInfo) -> tuple[int, ...]:
    index = [0] * len(array.shape)
    axes = list(zip(array.strides, range(len(index)), strict=False))
    for stride, axis in sorted(axes, key=lambda item: (-item[0], array.shape[item[1]] == 1)):
        if stride > 0:
            index[axis], offset = divmod(offset, stride)
        elif stride < 0:
            index[axis], offset = offset // stride, 0
    return tuple(index)


class Scene(SourceMap):
    def __init__(self, launch: Launch, execution: Execution, variables: dict[str, int]) -> None:
        super().__init__(launch.code, execution.program)
        self.launch, self.geometry, self.execution = launch, launch.geometry, execution
        self.words = WORDS[launch.code.language]
        self.pointers = [item for item in launch.arguments if isinstance(item, Pointer)]
        self._variables = variables
        self.dynamic_region = addresses.FIRST_SHARED_REGION + len(execution.program.shared_arrays) - 1

    def thread(self, number: int) -> str:
        return "the program" if self.code.hides_threads else f"thread {_coordinates(int(number), self.geometry.block)}"

    def block(self, number: int) -> str:
        return f"{self.words['block']} {_coordinates(self.geometry.place_of(int(number)), self.geometry.grid)}"

    def where(self, block: int) -> str:
        return f"in {self.code.name}, {self.block(block)}"

    def verb(self, pc: int) -> Literal["reads", "writes", "updates"]:
        access = self.execution.ops["flags"][pc] & (READS | WRITES)
        return "reads" if access == READS else "writes" if access == WRITES else "updates"

    def itemsize(self, pc: int) -> int:
        """Of the elements that an op accesses."""
        op = self.execution.ops[pc]
        return 1 if op["flags"] & BULK or not op["width"] else int(op["width"]) // max(1, int(op["count"]))

    def _known_array(self, region: int, offset: int, pc: int) -> tuple[ArrayInfo | None, int]:
        """The array that the student would say lies there, and the offset from its first element."""
        address = int(self.execution.regions["start"][region]) + offset
        candidates = [
            (pointer.array, address - pointer.address)
            for pointer in self.pointers
            if pointer.array and addresses.region_of(pointer.address) == region
        ]
        source = self.line(pc)[1]
        # Two arguments may be views of one allocation: prefer the one that the line names.
        candidates.sort(key=lambda item: (f"{item[0].name}[" not in source, item[1] < 0, abs(item[1])))
        return candidates[0] if candidates else (None, offset)

    def element_in_shared(self, offset: int, pc: int) -> Element:
        """By its offset in the block's whole shared memory."""
        arrays = self.execution.program.shared_arrays
        index = max(index for index, array in enumerate(arrays) if array.offset <= offset)
        return self.element(addresses.FIRST_SHARED_REGION + index, offset - arrays[index].offset, pc)

    def element(self, region: int, offset: int, pc: int) -> Element:
        region, offset, execution = int(region), int(offset), self.execution
        space, size = int(execution.regions["space"][region]), int(execution.regions["size"][region])
        array, offset = self._known_array(region, offset, pc)
        if space == addresses.SHARED:
            symbol = execution.program.shared_arrays[region - addresses.FIRST_SHARED_REGION].name
            if region == self.dynamic_region:
                symbol = dynamic_array_by_op(execution.program).get(int(pc), symbol)
            symbol = plain_name(symbol)
            array = self.code.shared_arrays.get(symbol)
        else:
            symbol = next((name for name, at in self._variables.items() if addresses.region_of(at) == region), "")
        if array is None or not all(array.shape):  # dynamic shared memory has no shape of its own
            itemsize = max(1, array.itemsize if array else self.itemsize(pc))
            name = array.name if array else demangle(plain_name(symbol))
            array = ArrayInfo("" if name.startswith("_cudapy") else name, (size // itemsize,), (itemsize,), itemsize)
        kind = _KINDS.get(space, "array" if array.name else "device array")
        return Element(kind, array.name, _index_of(offset, array), array.shape)
