"""Finds, in Triton IR, the masked loads that have no fill value and feed a reduction.

The hardware leaves zeros there, which suits a sum and hides the mistake. Only the IR shows that nothing promised them.
"""

import re
from collections.abc import Callable, Iterator

from warplab.ptx_reader.syntax import SourceLine
from warplab.runtime.user_code import is_user_file

_MOST = 8
_REDUCTIONS = ("tt.reduce", "tt.scan", "tt.dot")
_VALUE = re.compile(r"%[\w.$-]+")
_OPERATION = re.compile(r'\s*(?:(%[^=]+) = )?"?(\w+\.[\w.]+)"?(.*)')
_ALIAS = re.compile(r"^(#loc\d*) = (.*)", re.MULTILINE)
_PLACE = re.compile(r'"([^"]+)":(\d+):\d+|(#loc\d*)')


def _own_place(text: str, aliases: dict[str, str]) -> SourceLine | None:
    for path, line, alias in _PLACE.findall(text):
        if place := _own_place(aliases.get(alias, ""), aliases) if alias else is_user_file(path) and (path, int(line)):
            return place
    return None


def places_in(ir: str) -> Callable[[str], SourceLine | None]:
    """From a line of the IR to the user's line behind it."""
    aliases = dict(_ALIAS.findall(ir))
    return lambda line: _own_place(line.rpartition(" loc(")[2], aliases)


def _flows(lines: list[str]) -> Iterator[tuple[int, int]]:
    """The positions of each such load and of a reduction that it reaches. tl.where is taken to mend a value."""
    loads: dict[str, set[int]] = {}  # behind each value
    regions: list[tuple[int, str, list[str], set[int]]] = []  # open: position, operation, results and operands' loads
    for position, line in enumerate(lines):
        if regions and line.lstrip().startswith("}") and not line.rstrip().endswith("{"):
            _, name, _, reaching = regions.pop()
            yield from ((load, position) for load in reaching if name in _REDUCTIONS)  # its place ends its last line
        if not (match := _OPERATION.match(line)):
            continue
        name, results, operands = match[2], _VALUE.findall(match[1] or ""), _VALUE.findall(match[3])
        reaching = set().union(*(loads.get(operand, ()) for operand in operands))
        if name == "tt.load":
            reaching = {position} if len(operands) == 2 and "tensor<" in line else set()
        elif name == "scf.yield":
            for result in regions[-1][2]:
                loads[result] |= reaching
        if line.rstrip().endswith("{"):
            regions.append((position, name, results, reaching))
        elif name in _REDUCTIONS:
            yield from ((load, position) for load in reaching)
        loads.update({result: set() if name in (*_REDUCTIONS, "arith.select") else set(reaching) for result in results})


def unfilled_loads(ir: str) -> list[tuple[SourceLine, SourceLine]]:
    """Each load's line, with that of the first reduction that it feeds."""
    lines, place_of, found = ir.split("\n"), places_in(ir), dict[SourceLine, SourceLine]()
    for positions in _flows(lines):
        load, reduction = (place_of(lines[at]) for at in positions)
        if load and reduction:
            found.setdefault(load, reduction)
    return sorted(found.items())[:_MOST]
