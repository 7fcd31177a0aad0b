"""A module's variables in global and constant memory. They keep their values from launch to launch."""

import numpy as np

from warplab.gpu.addresses import SPACES, region_of
from warplab.gpu.memory import Memory
from warplab.ptx_reader.errors import PtxError, UnsupportedPtx
from warplab.ptx_reader.literals import literal_bits
from warplab.ptx_reader.names import plain_name
from warplab.ptx_reader.syntax import AddressByte, Symbol, Variable


class Variables:
    def __init__(self, memory: Memory, gpu: int) -> None:
        self._memory, self.gpu = memory, gpu
        self.addresses: dict[str, int] = {}

    def load(self, variables: list[Variable], functions: dict[str, int]) -> None:
        """Allocates and initialises those that are new."""
        new = [variable for variable in variables if variable.name not in self.addresses]
        for variable in new:
            if variable.linkage == "extern":
                raise UnsupportedPtx(f"the variable `{variable.name}`, which no linked PTX defines", variable.line)
        for variable in new:
            self.addresses[variable.name] = self._memory.allocate(variable.size, SPACES[variable.space], gpu=self.gpu)
        for variable in new:
            self._initialise(variable, functions)

    def _initialise(self, variable: Variable, functions: dict[str, int]) -> None:
        contents = np.zeros(variable.count, f"u{variable.type.size}")
        for position, value in enumerate(variable.values):
            if not isinstance(value, Symbol):
                contents[position] = literal_bits(value, variable.type, variable.line)
            elif (address := self.addresses.get(value.name, functions.get(value.name))) is not None:
                shift, bits = (value.shift, 8) if isinstance(value, AddressByte) else (0, variable.type.bits)
                contents[position] = (address + value.offset >> shift) % 2**bits
            else:
                raise PtxError(f"the address of `{plain_name(value.name)}` is not known here", variable.line)
        self._memory.write(self.addresses[variable.name], variable.size, contents.view(np.uint8))
        if variable.space == "const" and not variable.values:
            self._memory.allocations[region_of(self.addresses[variable.name])].awaits_values = True
