"""Every form of every instruction that the engine runs, from the engine's own definitions.

A form is PTX in which `<f32` is an operand of that type and `>f32` a result. `&shared:f32` is the address of 16 bytes
that are both. Candidates are made generously; the assembler and then the engine strike out what they do not take.
"""

import itertools
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from evidence import harness
from warplab.gpu.codegen.handlers import Writer
from warplab.gpu.codegen.lanes import Lanes
from warplab.gpu.codegen.operation import Operation, Slot
from warplab.gpu.loading import program  # noqa: F401 (registers every instruction)
from warplab.gpu.loading.registry import DEFINITIONS, Definition, no_forms
from warplab.perf.resources import find_ptxas
from warplab.ptx_reader.errors import PtxError
from warplab.ptx_reader.types import TYPES, Type
from warplab.ptx_reader.versions import lowered_as_asked

_MOST_OPERANDS, _MOST_MODIFIERS = 4, 4
_FEW_CHOICES = 3  # one of so few may change the operands, as .wide does; a comparison does not
_REFUSED_LINE = re.compile(r"line (\d+); (?:error|fatal)")

# The carry flag is in no register, so other instructions set it and read it.
_CARRY_IN = re.compile(r"(addc|subc|madc)\.")
_SET_CARRY, _READ_CARRY = "add.cc.u32 %word, <u32, <u32; ", "; addc.u32 >u32, 0, 0"

Modifiers = tuple[str, ...]


class _Probe(Operation):
    """Notes what a formula asks of its opcode, and what it reads and writes."""

    def __init__(self, opcode: str, results: int, operands: int) -> None:
        super().__init__(opcode, 0, ((Slot(0),) * results, *((Slot(0),),) * operands), "probe")
        self.asked: list[Modifiers] = []
        self.missing: Modifiers = ()
        self.operands = ""  # as a form has them, once the formula has gone through

    def load_lanes(self, base: Any, offset: Any, type_: Type, width: int = 0) -> Lanes:
        return self.per_lane(type_, [0])  # one lane is written several times as fast as 32

    def _store_lanes(self, base: Any, offset: Any, value: Lanes) -> None:
        pass

    def take(self, *choices: str) -> str | None:
        self.asked.append(choices)
        return super().take(*choices)

    def require(self, *choices: str) -> str:
        self.missing = () if set(choices) & set(self.modifiers) else choices
        return super().require(*choices)

    def write(self, operand: int, values: Sequence[Lanes]) -> None:
        super().write(operand, values)
        named = self.types[0] if self.types else None
        results = (named if named and named.bits == item.type.bits else TYPES[item.type.name] for item in values)
        read = (f"<{type_.name}" for type_ in self.slot_types.values())
        self.operands = ", ".join(["|".join(f">{type_.name}" for type_ in results), *read])


def _probed(write: Writer, opcode: str, results: int, operands: int) -> _Probe:
    probe = _Probe(opcode, results, operands)
    try:
        write(probe)
    except (PtxError, KeyError, TypeError, AttributeError, IndexError, ValueError):  # as types that make no sense give
        probe.operands = ""
    return probe


def _candidates(write: Writer, name: str, types: Modifiers, results: int, operands: int) -> Iterator[list[str]]:
    """Each with its modifiers in two orders, since a formula need not take them in the order that PTX wants."""
    groups, signatures, waiting = dict[Modifiers, None](), dict[str, None](), list[Modifiers]([()])
    while waiting:
        probe = _probed(write, ".".join([name, *(given := waiting.pop()), *types]), results, operands)
        signatures |= {probe.operands: None} if probe.operands else {}
        new = [group for group in probe.asked if group not in groups and group != probe.missing]
        needed = probe.missing if len(probe.missing) <= _FEW_CHOICES else probe.missing[:1]
        waiting += [(*given, choice) for choice in (*needed, *(group[0] for group in new))]
        groups |= dict.fromkeys(probe.asked)
    for choices in itertools.product(*(("", *group) for group in groups)) if signatures else ():
        if len(modifiers := list(filter(None, choices))) <= _MOST_MODIFIERS:
            opcodes = dict.fromkeys(".".join([name, *order, *types]) for order in (modifiers, modifiers[::-1]))
            yield from ([f"{opcode} {signature}" for opcode in opcodes] for signature in signatures)


def _refused_by_assembler(forms: Sequence[str], target: int) -> set[str]:
    text, first_line = harness.bare_listing(forms, target)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):
            Path(folder, "forms.ptx").write_text(text)
            command = [find_ptxas(), f"--gpu-name=sm_{target}", "forms.ptx"]
            log = subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr
            if text == (text := lowered_as_asked(text, log)):
                break
    return {forms[int(line) - first_line] for line in _REFUSED_LINE.findall(log)}


def _valid(candidates: Iterable[Sequence[str]], target: int) -> list[str]:
    """Of each candidate, the first spelling that the assembler takes."""
    candidates = list(candidates)
    spellings = list(dict.fromkeys(itertools.chain(*candidates)))
    while refused := _refused_by_assembler(spellings, target):  # some errors hide the ones after them
        spellings = [form for form in spellings if form not in refused]
    taken = set(spellings)
    return list(dict.fromkeys(filter(None, (next(filter(taken.__contains__, item), None) for item in candidates))))


def _is_run(write: Writer, form: str) -> bool:
    opcode, _, operands = form.partition(" ")
    return _probed(write, opcode, operands.count(">"), operands.count("<")).operands == operands


def _with_carries(form: str) -> str:
    return _SET_CARRY * bool(_CARRY_IN.match(form)) + form + _READ_CARRY * (".cc." in form)


def _derived(name: str, types: Iterable[str], write: Writer, target: int) -> list[str]:
    """With no type in the opcode, or one, or two: the fewest that PTX has for this instruction."""
    shapes = list(itertools.product((1, 2), range(_MOST_OPERANDS + 1)))
    for every_types in ([()], itertools.product(types), itertools.product(TYPES, types)):
        candidates = (_candidates(write, name, given, *shape) for given in every_types for shape in shapes)
        if forms := [form for form in _valid(itertools.chain(*candidates), target) if _is_run(write, form)]:
            return list(map(_with_carries, forms))
    return []


def _forms(name: str, definition: Definition, target: int) -> Iterator[str]:
    yield from _valid(([form] for form in definition.forms() if form.startswith(f"{name}.")), target)
    if definition.write:
        yield from _derived(name, definition.types or TYPES, definition.write, target)


def names() -> list[str]:
    """Of the instructions that give a value."""
    return [name for name, found in DEFINITIONS.items() if any(d.write or d.forms is not no_forms for d in found)]


def forms_of(name: str, target: int) -> list[str]:
    return list(dict.fromkeys(form for definition in DEFINITIONS[name] for form in _forms(name, definition, target)))
