"""Why two accesses race, and which cure fits: a barrier, an atomic, a wait, a second array or another launch."""

import numpy as np

from warplab.findings.ordering.stamps import Access
from warplab.findings.remedies.barrier_places import BarrierPlaces, Diagnosis, barrier_without_brackets, block_barriers
from warplab.findings.scene import Scene
from warplab.gpu.core.layout import BLOCK_SCOPE, STRONG

_TWO_LAUNCHES = "do the two steps in two kernels, launched one after the other."


def writes_back(scene: Scene, read: int) -> list[int]:
    """The later stores that go to the very address of a read."""
    ops = scene.execution.ops
    same = (ops["address"] == ops["address"][read]) & (ops["offset"] == ops["offset"][read])
    return [pc for pc in np.flatnonzero(same).tolist() if pc > read and scene.verb(pc) == "writes"]


def _is_written_back(scene: Scene, read: int, write: int) -> bool:
    return any(scene.line(pc) == scene.line(write) for pc in writes_back(scene, read))


def copy_not_awaited(scene: Scene, read: int) -> Diagnosis:
    in_groups = any(item.opcode.startswith("cp.async.wait_group") for item in scene.execution.program.instructions)
    keep_overlap = " To keep the overlap, commit the copy instead, and let wait_group leave only newer groups pending."
    return (
        "A copy by cp.async counts only once the thread that started it has waited for it. A barrier is no such wait.",
        f"before line {scene.line(read)[0]}, wait with {scene.words['wait']}. Then, if other threads read what it "
        f"copied, call {scene.words['barrier']}.{keep_overlap * in_groups}",
    )


def _is_read_in_flight(scene: Scene, write: int, read: int, has_landed: bool) -> bool:
    """Whether the write is an asynchronous copy, and no wait with a barrier after it lies on the way to the read."""
    instructions = scene.execution.program.instructions
    if instructions[write + 1].name != "cp" or ".global" not in instructions[write + 1].opcode:
        return False
    waits = [pc for pc in range(write, read) if instructions[pc].opcode.startswith("cp.async.wait")]
    return has_landed or (write < read and not (waits and any(waits[0] < pc < read for pc in block_barriers(scene))))


def _among_programs(scene: Scene, earlier: Access, later: Access) -> Diagnosis:
    first, last = sorted((earlier.pc, later.pc))
    verbs, barrier = (scene.verb(first), scene.verb(last)), scene.words["barrier"]
    if earlier.block != later.block:
        explanation = "Programs run at the same time and in any order, so either may come first."
        if "updates" in verbs:
            return f"{explanation} An atomic is safe only against other atomics.", _TWO_LAUNCHES
        return explanation, (
            "give each element to one program: check that the offsets use tl.program_id, and that the mask covers "
            "every axis. To add up what several programs find, use tl.atomic_add or a second launch."
        )
    upper, lower = scene.parting_lines(first, last)
    if verbs == ("writes", "writes") and upper == lower:
        explanation = "Two of the block's pointers are the same, and either value may be stored last."
        return explanation, "check the offsets, the strides and the mask: each element needs a place of its own."
    explanation = "Different threads of the program handle this element, in no fixed order."
    if verbs[0] != "reads":
        return explanation, f"keep the values in a variable, or put {barrier} between lines {upper} and {lower}."
    if upper == lower:
        return explanation, f"load into a variable, call {barrier}, and only then store."
    return f"{explanation} Some may load it after it has changed.", f"{barrier} between lines {upper} and {lower}."


def lost_update_in_a_program() -> Diagnosis:
    return (
        "Several of the block's pointers are the same. Each loads the old value, so only one of their updates is kept.",
        "make the load and the store one step, with an atomic such as tl.atomic_add.",
    )


def diagnose(scene: Scene, earlier: Access, later: Access, in_shared: bool, has_landed: bool) -> Diagnosis:
    words, flags, apart = (
        scene.words,
        scene.execution.ops["flags"][[earlier.pc, later.pc]],
        earlier.block != later.block,
    )
    if (flags & STRONG).all() and (flags & BLOCK_SCOPE).any():
        return f"This is atomic only among the threads of one {words['block']}.", words["device_scope"]
    if not apart and (uncalled := barrier_without_brackets(scene)):
        return uncalled
    if scene.code.hides_threads:
        return _among_programs(scene, earlier, later)
    lines = scene.parting_lines(earlier.pc, later.pc)
    pcs = (earlier.pc, later.pc) if lines[0] <= lines[1] else (later.pc, earlier.pc)
    by_verb, one_line = {scene.verb(pc): pc for pc in pcs}, lines[0] == lines[1]
    # A kernel that has no barrier, and a race in global memory, would most likely race across blocks too.
    barrier_would_do = in_shared or (not apart and bool(block_barriers(scene)))
    an_atomic = f"an atomic, such as {words['atomic']} or {words['atomic_max']}"

    if set(by_verb) == {"reads", "writes"} and _is_read_in_flight(
        scene, by_verb["writes"], by_verb["reads"], has_landed
    ):
        return copy_not_awaited(scene, by_verb["reads"])
    if in_shared and apart:
        explanation = "These are in different blocks of a cluster, and a block's own barrier does not reach that far."
        return (
            explanation,
            f"a barrier of the whole cluster, such as cluster.sync(), between lines {min(lines)} and {max(lines)}.",
        )
    if in_shared and any(item.name == "mbarrier" for item in scene.execution.program.instructions):
        return "No barrier orders these, and no phase of an mbarrier that has ended.", (
            "let the one thread arrive at an mbarrier after its access, and the other wait for that phase before its "
            f"own. Check the parity: the first phase has 0. Or use {words['barrier']}."
        )
    if scene.execution.program.polls and not (flags & STRONG).any():
        explanation = "No barrier orders these, and an atomic orders other accesses only together with fences."
        return explanation, f"{words['fence']} before the atomic that releases and after the one that acquires."
    if set(by_verb) == {"writes"} and (one_line or not barrier_would_do):
        otherwise = f"combine the values with {an_atomic}." if one_line else _TWO_LAUNCHES
        return "Both write this element, and either may come last.", f"give each element to one thread, or {otherwise}"
    if set(by_verb) == {"reads", "updates"} and not barrier_would_do:
        remedy = (
            "do without the plain read: the atomic reads the element too. Or make the read an atomic one, or move it "
            "to a later launch."
        )
        return "An atomic is safe only against other atomics.", remedy
    if set(by_verb) == {"reads", "writes"}:
        written_back = _is_written_back(scene, by_verb["reads"], by_verb["writes"])
        if written_back and (one_line or not barrier_would_do):
            explanation = "Between one thread's read and its write, another may change the element."
            return explanation, f"make the read and the write one step, with {an_atomic}."
    if barrier_would_do:
        places = BarrierPlaces(scene, *pcs, in_one_warp=earlier.thread // 32 == later.thread // 32)
        return places.on_one_line() if one_line else places.on_two_lines()
    if one_line:
        explanation = "One thread may change the element before or after the other reads it."
        return explanation, "write the results into a second array, and not over values that others still need."
    if apart:
        return "Blocks run in any order, and no barrier reaches across them.", _TWO_LAUNCHES
    return "Threads run in no fixed order, so either may come first.", _TWO_LAUNCHES
