"""A kernel that tries some forms, each on a table of operands with a thread for every row."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from warplab.exercises.plans import plan
from warplab.exercises.plans.bench import Job
from warplab.gpu.launch import Code, Geometry
from warplab.ptx_reader.types import TYPES, Type

CELL_BYTES = 16  # every value has this much room
_SLOT = re.compile(r"([<>]|&(\w+):)(\w+)")
_MOST_SLOTS = 32
_HEAD = """.version 8.8
.target sm_{target}
.address_size 64
.visible .entry forms(.param .u64 given, .param .u64 taken) {{
.shared .align 16 .b8 shared_cells[512];
.local .align 16 .b8 local_cell[16];
.reg .pred %b1_<{slots}>; .reg .b16 %b16_<{slots}>; .reg .b32 %b32_<{slots}>; .reg .b64 %b64_<{slots}>;
.reg .b32 %word, %lane; .reg .b64 %given, %taken, %shared, %local, %spare, %low, %high;
"""
_START = f"""
mov.u32 %lane, %tid.x; mov.u32 %word, %ctaid.x; mad.lo.u32 %word, %word, 32, %lane;
ld.param.u64 %given, [given]; cvta.to.global.u64 %given, %given; mad.wide.u32 %given, %word, {CELL_BYTES}, %given;
ld.param.u64 %taken, [taken]; cvta.to.global.u64 %taken, %taken; mad.wide.u32 %taken, %word, {CELL_BYTES}, %taken;
mov.u64 %shared, shared_cells; mad.wide.u32 %shared, %lane, {CELL_BYTES}, %shared; mov.u64 %local, local_cell;
"""


@dataclass(frozen=True)
class Slot:
    role: str  # "<", ">" or "&"
    type: Type
    space: str

    @property
    def bits(self) -> int:
        """Of its register."""
        return 64 if self.space else 1 if self.type.bits == 1 else max(16, self.type.bits)

    @property
    def size(self) -> int:
        """The bytes that matter."""
        return CELL_BYTES if self.space else max(1, self.bits // 8)


def slots_of(form: str) -> list[Slot]:
    return [Slot(mark[0], TYPES[name], space) for mark, space, name in _SLOT.findall(form)]


def operands_of(form: str) -> list[Slot]:
    return [slot for slot in slots_of(form) if slot.role != ">"]


def results_of(form: str) -> list[Slot]:
    return [slot for slot in slots_of(form) if slot.role != "<"]


@functools.cache
def _registers_for(operands: str) -> str:
    registers = (f"%b{slot.bits}_{number}" for number, slot in enumerate(slots_of(operands)))
    return _SLOT.sub(lambda _: next(registers), operands)


def _with_registers(form: str) -> str:
    opcode, _, operands = form.partition(" ")
    return f"{opcode} {_registers_for(operands)};"


def bare_listing(forms: Sequence[str], target: int) -> tuple[str, int]:
    """A line for each form, and the number of the first."""
    head = _HEAD.format(target=target, slots=_MOST_SLOTS)
    return head + "\n".join(map(_with_registers, forms)) + "\n}", head.count("\n") + 1


def _cell_copy(space: str, target: str, source_space: str, source: str) -> str:
    return f"ld.{source_space}.v2.b64 {{%low, %high}}, [{source}]; st.{space}.v2.b64 [{target}], {{%low, %high}};"


def _around(slot: Slot, register: str, given: int, taken: int) -> tuple[str, str]:
    """What comes before the form, and after it."""
    source, target = f"%given+{given}", f"%taken+{taken}"
    if slot.space == "global":
        return f"add.u64 {register}, %taken, {taken}; {_cell_copy('global', register, 'global', source)}", ""
    if slot.space:
        before = f"mov.u64 {register}, %{slot.space}; {_cell_copy(slot.space, register, 'global', source)}"
        return before, _cell_copy("global", target, slot.space, register)
    if slot.bits == 1:
        load = f"ld.global.u8 %word, [{source}]; setp.ne.u32 {register}, %word, 0;"
        store = f"selp.u32 %word, 1, 0, {register}; st.global.u8 [{target}], %word;"
    else:
        load, store = (
            f"ld.global.b{slot.bits} {register}, [{source}];",
            f"st.global.b{slot.bits} [{target}], {register};",
        )
    return (load, "") if slot.role == "<" else ("", store)


def _body(forms: Sequence[str], rows: int) -> Iterator[str]:
    given = taken = 0
    for form in forms:
        parts, slots = [], slots_of(form)
        for number, slot in enumerate(slots):
            parts.append(_around(slot, f"%b{slot.bits}_{number}", given, taken))
            given, taken = (
                given + rows * CELL_BYTES * (slot.role != ">"),
                taken + rows * CELL_BYTES * (slot.role != "<"),
            )
        meeting = ["bar.warp.sync -1;"] * any(slot.space == "shared" for slot in slots)
        yield from (*(before for before, _ in parts), *meeting, _with_registers(form), *meeting)
        yield from (after for _, after in parts)


def job_for(forms: Sequence[str], operands: Sequence[np.ndarray], rows: int, target: int) -> Job:
    """Each form's operands are bytes, by operand, row and place in the cell."""
    text = _HEAD.format(target=target, slots=_MOST_SLOTS) + _START + "\n".join(filter(None, _body(forms, rows))) + "\n}"
    given = np.concatenate([*operands, np.zeros((1, rows, CELL_BYTES), np.uint8)])
    taken = np.zeros((sum(len(results_of(form)) for form in forms), rows, CELL_BYTES), np.uint8)
    step = plan.Run(0, 0, Geometry((rows // 32, 1, 1), (32, 1, 1)), (plan.Place(0), plan.Place(1)))
    return Job([(given, True), (taken, True)], [step], [Code("forms", "forms", "ptx", (text,))])


def results_by_form(forms: Sequence[str], taken: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Each result as bytes, by row."""
    columns = iter(taken)
    return ([next(columns)[:, : slot.size] for slot in results_of(form)] for form in forms)
