"""The totals of one launch."""

import functools
from dataclasses import dataclass

import numpy as np

from warplab.gpu.core.layout import READS, WRITES
from warplab.gpu.execution import Execution
from warplab.gpu.loading.program import Program
from warplab.perf.traffic import SECTOR_BYTES, TrafficCounter
from warplab.ptx.syntax import Instruction

PIPES = ("none", "other", "integer", "float32", "float64", "special")
_FREE = ("mov", "cvta")  # the assembler folds nearly all of these into other instructions
_OTHER = (
    "ld",
    "ldu",
    "st",
    "atom",
    "red",
    "cp",
    "bra",
    "brx",
    "bar",
    "barrier",
    "exit",
    "shfl",
    "vote",
    "warplab",
)
_SPECIAL = ("sin", "cos", "lg2", "ex2", "tanh", "rcp", "sqrt", "rsqrt", "div", "rem", "popc", "clz", "brev")


@dataclass(frozen=True)
class Counters:
    """A request is one warp's instruction, a sector 32 bytes, a wavefront one pass through the banks."""

    global_load_requests: int = 0
    global_load_sectors: int = 0
    global_store_requests: int = 0
    global_store_sectors: int = 0
    global_atomic_requests: int = 0
    global_atomic_sectors: int = 0
    shared_requests: int = 0
    shared_wavefronts: int = 0
    shared_bank_conflicts: int = 0
    warp_instructions: int = 0


@dataclass(frozen=True)
class Work:
    """What the time model needs beyond the counters."""

    counters: Counters
    instructions_by_pipe: dict[str, int]
    global_passes: int
    footprint_bytes: int


def _pipe(instruction: Instruction) -> tuple[str, int]:
    """The unit that runs an instruction, and how many machine instructions it takes."""
    parts = set(instruction.opcode.split("."))
    if instruction.synthetic or instruction.name in _FREE:
        return "none", 0
    if instruction.name in _OTHER:
        return "other", 1
    if "f64" in parts and instruction.name != "selp":
        return "float64", 1
    if instruction.name in _SPECIAL:
        return "special", 1
    if parts & {"f32", "f16", "f16x2", "bf16", "bf16x2"}:
        return "float32", 1
    return "integer", 2 if parts & {"s64", "u64", "b64"} and instruction.name != "cvt" else 1


@functools.lru_cache(maxsize=128)
def _pipe_weights(program: Program) -> np.ndarray:
    weights = np.zeros((len(PIPES), len(program.instructions)), np.int64)
    for pc, (pipe, count) in enumerate(map(_pipe, program.instructions)):
        weights[PIPES.index(pipe), pc] = count
    return weights


def total_work(execution: Execution, traffic: TrafficCounter) -> Work:
    ops, by_op, weights = execution.ops, traffic.by_op, _pipe_weights(execution.program)
    access, executed = ops["flags"] & (READS | WRITES), ops["executed"]
    totals = {
        f"global_{name}_{unit}": int(by_op[field][access == flags].sum())
        for name, flags in (("load", READS), ("store", WRITES), ("atomic", READS | WRITES))
        for unit, field in (("requests", "global_requests"), ("sectors", "sectors"))
    }
    counters = Counters(
        **totals,
        shared_requests=int(by_op["shared_requests"].sum()),
        shared_wavefronts=int(by_op["wavefronts"].sum()),
        shared_bank_conflicts=int((by_op["wavefronts"] - by_op["ideal_wavefronts"]).sum()),
        warp_instructions=int(executed[weights.any(axis=0)].sum()),
    )
    touched = np.minimum(SECTOR_BYTES * traffic.sectors_by_region, execution.regions["size"][:, None])
    by_pipe = dict(zip(PIPES, (weights @ executed).tolist(), strict=True))
    return Work(counters, by_pipe, int(by_op["lines"].sum()), int(touched.sum()))
