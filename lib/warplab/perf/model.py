"""Modelled time: a roofline over the units of one SM, and DRAM. docs/time-model.md explains it."""

from dataclasses import dataclass

from warplab.gpu.devices import Device
from warplab.gpu.launch import Geometry
from warplab.perf.counters import Work

_SCHEDULERS = 4  # per SM, each issuing one warp instruction a cycle
_INTEGER_LANES = 64
_SPECIAL_LANES = 16
_DEPENDENT_ISSUE_CYCLES = 4


@dataclass(frozen=True)
class Timing:
    seconds: float
    bound: str  # the unit that is busy for longest


def _cycles_by_unit(device: Device, work: Work) -> dict[str, float]:
    """Summed over all SMs."""
    counters, pipes, pass_cycles = work.counters, work.instructions_by_pipe, 32 / device.load_store_lanes
    sectors = counters.global_load_sectors + counters.global_store_sectors + counters.global_atomic_sectors
    # One unit serves both memories. A global request takes a pass per cache line, and a cycle per sector.
    global_cycles = pass_cycles * work.global_passes + sectors
    shared_cycles = pass_cycles * counters.shared_wavefronts
    memory = "global memory requests" if global_cycles >= shared_cycles else "shared memory"
    return {
        memory: global_cycles + shared_cycles,
        "instruction issue": sum(pipes.values()) / _SCHEDULERS,
        "integer arithmetic": pipes["integer"] * 32 / _INTEGER_LANES,
        "float32 arithmetic": pipes["float32"] * 32 / device.float32_lanes,
        "float64 arithmetic": pipes["float64"] * 32 / device.float64_lanes,
        "special functions": pipes["special"] * 32 / _SPECIAL_LANES,
    }


def model_time(device: Device, geometry: Geometry, blocks_per_sm: int, work: Work) -> Timing:
    blocks_on_busiest = -(-geometry.blocks // device.sm_count)
    share = blocks_on_busiest / geometry.blocks
    cycles = {unit: total * share for unit, total in _cycles_by_unit(device, work).items()}
    per_warp = sum(work.instructions_by_pipe.values()) / (geometry.blocks * geometry.warps)
    cycles["too few warps"] = -(-blocks_on_busiest // blocks_per_sm) * per_warp * _DEPENDENT_ISSUE_CYCLES
    seconds = {unit: count / device.clock_hz for unit, count in cycles.items()}
    seconds["DRAM bandwidth"] = work.footprint_bytes / device.dram_bytes_per_second
    bound = max(seconds, key=seconds.__getitem__)
    return Timing(
        device.launch_seconds + seconds[bound],
        bound if seconds[bound] > device.launch_seconds else "launch overhead",
    )
