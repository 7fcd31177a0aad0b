"""The ops that have a say in a kernel's index checks."""

from typing import NamedTuple

from warplab.gpu.core import layout
from warplab.gpu.loading.branches import branches_of
from warplab.gpu.loading.dataflow import dataflow_of
from warplab.gpu.loading.kernel_cache import kernel_cache
from warplab.gpu.loading.program import Program


class Slice(NamedTuple):
    following: list[int]  # for each op, the first from it on that is in the slice
    inputs: list[int]  # the rows that the slice reads, and no op writes
    loop_exits: set[int]


def is_check(program: Program, pc: int) -> bool:
    return program.instructions[pc].opcode.startswith("warplab.index")


@kernel_cache
def slice_of(program: Program) -> Slice:
    """A loop with none of them is passed over, as if it always ended. That can only add checks to pass."""
    flow, branches, size = dataflow_of(program), branches_of(program), program.ops.size
    undecided = {choice: branches.decided_by(choice) for choice in branches.choices}
    pending, kept, rows = [pc for pc in range(size) if is_check(program, pc)], set[int](), set[int]()
    while pending:
        if (pc := pending.pop()) not in kept:
            kept.add(pc)
            is_opaque = program.ops["kind"][pc] == layout.STEP and flow.results[pc]  # a load may give anything
            sources = set(() if is_opaque else flow.sources[pc]) - rows
            rows |= sources
            pending += (writer for row in sources for writer in flow.writers.get(row, ()))
            pending += (choices := [choice for choice, decided in undecided.items() if pc in decided])
            for choice in choices:
                del undecided[choice]
    passed_over = set().union(*undecided.values())
    kept.update(pc for pc in range(size) if branches.targets[pc] != pc + 1 and pc not in passed_over)
    following = [size] * (size + 1)
    for pc in reversed(range(size)):
        following[pc] = pc if pc in kept else following[pc + 1]
    exits = {pc for pc in kept.intersection(branches.choices) if branches.decided_by(pc).start < pc}
    return Slice(following, sorted(row for row in rows if not flow.writers.get(row)), exits)
