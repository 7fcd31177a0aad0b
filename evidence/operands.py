"""Operands for a form: the edges of its types against each other, and then seeded values."""

import functools
import itertools
import math
import random

import numpy as np

from evidence.harness import CELL_BYTES, Slot
from warplab.ptx_reader.types import Type

ROWS = 640
_EDGE_ROWS, _UNIFORM_WARPS = 484, 2  # a vote or a match needs warps whose lanes agree

# The bits of the exponent and of the fraction.
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "tf32": (8, 23), "f64": (11, 52)}
FLOATS |= {"e4m3": (4, 3), "e5m2": (5, 2)}


def _edges(name: str, bits: int) -> list[int]:
    if name not in FLOATS:
        top = 2 ** (bits - 1)
        small = (0, 1, 2, 7, 8, 15, 16, 31, 32, 33, 63, 64, 255, 256, 2**23, 2**24 - 1, -1, -2, -7)
        return sorted({value % 2**bits for value in (*small, top - 1, top, top + 1)})
    exponent_bits, fraction_bits = FLOATS[name]
    unit = 1 << fraction_bits
    one, infinity = (2 ** (exponent_bits - 1) - 1) * unit, (2**exponent_bits - 1) * unit
    sizes = (0, 1, unit - 1, unit, one - unit, one, one + 1, one + unit + unit // 4, infinity - 1, infinity)
    return [size | sign << bits - 1 for size in (*sizes, infinity + unit // 2) for sign in (0, 1)]


def _seeded(name: str, bits: int, is_tame: bool, generator: random.Random) -> int:
    """Often with zeros at the end, so that there are ties to round."""
    if name not in FLOATS:
        length = generator.choice([bits, generator.randint(1, bits)])
        zeros = generator.choice([0, generator.randrange(length)])
        return generator.choice([1, -1]) * (generator.getrandbits(length) >> zeros << zeros) % 2**bits
    exponent_bits, fraction_bits = FLOATS[name]
    bias, reach = 2 ** (exponent_bits - 1) - 1, 3 if is_tame else generator.choice([12, 70, 2**exponent_bits])
    exponent = generator.randint(max(0, bias - reach), min(2 * bias, bias + reach))
    zeros = generator.choice([0, generator.randrange(fraction_bits)])
    fraction = generator.getrandbits(fraction_bits) >> zeros << zeros
    return generator.getrandbits(1) << bits - 1 | exponent << fraction_bits | fraction


def _element(type_: Type) -> tuple[str, int]:
    name = type_.name.removesuffix("x2")
    return name, type_.bits // (1 + (name != type_.name))


@functools.cache
def table_for(slots: tuple[Slot, ...]) -> np.ndarray:
    """Bytes, by operand, row and place in the cell. Only the first element of a pair or a cell takes the edges."""
    elements, generator = [_element(slot.type) for slot in slots], random.Random(str([s.type.name for s in slots]))
    edges = [_edges(*element) for element in elements]
    if math.prod(map(len, edges)) <= _EDGE_ROWS:
        firsts = list(itertools.product(*edges))
    else:
        firsts = [tuple(map(generator.choice, edges)) for _ in range(_EDGE_ROWS // 2)]
    table = np.zeros((len(slots), ROWS, CELL_BYTES), np.uint8)
    for (column, slot), row in itertools.product(enumerate(slots), range(ROWS)):
        (name, bits), is_tame = elements[column], row // 32 % 2 == 0  # whole warps, for the sake of mma
        count = 8 * CELL_BYTES // max(8, bits) if slot.space else slot.type.bits // bits
        values = [_seeded(name, bits, is_tame, generator) for _ in range(count)]
        values[0] = firsts[row][column] if row < len(firsts) else values[0]
        cell = sum(value << position * max(8, bits) for position, value in enumerate(values))
        table[column, row] = list(cell.to_bytes(CELL_BYTES, "little"))
    for start in range(ROWS - 32 * _UNIFORM_WARPS, ROWS, 32):
        table[:, start : start + 32] = table[:, start, None]
    for column in (number for number, slot in enumerate(slots) if slot.bits == 1):
        table[column, -64:, 0] = np.repeat([0, 1], 32)
    return table
