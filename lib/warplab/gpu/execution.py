"""One launch: sets up the core's memory, runs it in short bursts, and hands on the events of each."""

import ctypes
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from warplab.gpu import addresses
from warplab.gpu.addresses import round_up
from warplab.gpu.core import (
    access,
    barriers,
    clusters,
    layout,
    products,
    scheduler,
    set_bits,
    shortcuts,
    steps,
    unset,
    warps,
)
from warplab.gpu.core.access import SINK_BYTES
from warplab.gpu.core.native import address_of, aligned, copy_of, sparse_zeros
from warplab.gpu.core.records import address_of_record
from warplab.gpu.devices import Device
from warplab.gpu.fusing.tiers import tiers_of
from warplab.gpu.heap import Heap
from warplab.gpu.host_calls import Halt, HostCalls
from warplab.gpu.launch import Geometry
from warplab.gpu.loading.encoder import Parameter, fill_row
from warplab.gpu.loading.program import Program
from warplab.gpu.memory import Memory, host_bytes
from warplab.gpu.slots import Slot
from warplab.gpu.standstill import PATIENCE, Standstill, Watch
from warplab.ptx_reader.syntax import Symbol

DEFAULT_BUDGET = 2**27  # instructions per thread
_MAX_BUDGET = 2**31
_BURST = 2**18  # warp instructions between returns to Python, where an interrupt can land
_EVENTS_PER_BURST = 4096
_EVENT_MARGIN = 2048  # room for the most that one op or one barrier emits
MAX_EVENTS = _EVENTS_PER_BURST + _EVENT_MARGIN + layout.MAX_HELD  # of a burst
_SETUP_PER_WARP = 16  # what starting a warp costs, in instructions
_OPS_BETWEEN_TUNINGS = 2**22
_MAX_RESIDENT_BYTES = 2**32
_SMALL_GRID = 16  # blocks


@functools.cache
def _mask_of(kinds: tuple[int, ...]) -> int:
    return sum(1 << kind for kind in kinds)


class Burst(NamedTuple):
    """The events of one stretch of a launch. The next burst overwrites them."""

    events: np.ndarray
    address: int  # of those
    kinds: int  # a mask
    number: int  # from 1

    def has(self, *kinds: int) -> bool:
        return bool(self.kinds & _mask_of(kinds))

    def of_kind(self, *kinds: int) -> np.ndarray:
        return self.events[np.isin(self.events["kind"], kinds)] if self.has(*kinds) else self.events[:0]


@dataclass(frozen=True)
class Stop:
    """Why a launch ended early, and one thread that was involved."""

    reason: str  # "stuck", "spinning", "runaway", "standstill", "trap", "assert", "free" or "stack"
    block: int
    thread: int
    pc: int
    text: str = ""


@dataclass(frozen=True)
class Settings:
    resident_blocks: int
    budget: int = DEFAULT_BUDGET
    tracks_unset: bool = True
    rehearsal: bool = False  # writes go to copies
    is_watched: bool = True  # or only mistakes are reported
    first_block: int = 0
    block_stride: int = 1  # from each block to the next, round and round the grid
    cutoff: int = layout.NO_CUTOFF  # instructions, after which a warp exits wherever it is
    traced_block: int = -1  # each op that it runs is an event
    events_per_burst: int = _EVENTS_PER_BURST  # or fewer. With 1, memory can be read between any two accesses
    entry_registers: int = 0  # of each thread, which setmaxnreg shares out anew. With 0, that does nothing
    is_plain: bool = True  # each op is interpreted and each lane checked: what the shortcuts must match


def late_values(
    program: Program, geometry: Geometry, arguments: bytes, variables: Mapping[str, int], device: Device
) -> dict[int, int]:
    """Of the rows that only a launch can fill."""
    workspace = addresses.middle_of(addresses.WORKSPACE_REGION)
    known = {
        **variables,
        **dict(zip(("%ntid.x", "%ntid.y", "%ntid.z"), geometry.block, strict=True)),
        **dict(zip(("%nctaid.x", "%nctaid.y", "%nctaid.z"), geometry.grid, strict=True)),
        **{f"%cluster_nctaid.{axis}": size for axis, size in zip("xyz", geometry.cluster, strict=True)},
        "%dynamic_smem_size": geometry.dynamic_shared_bytes,
        "%total_smem_size": program.shared_bytes(geometry.dynamic_shared_bytes),
        "%nsmid": device.sm_count,
        "%nwarpid": device.threads_per_sm // 32,
        "%envreg1": workspace >> 32,  # where cooperative groups keep their grid barrier
        "%envreg2": workspace,
    }

    def value_of(source: Parameter | Symbol) -> int:
        if isinstance(source, Parameter):
            return int.from_bytes(arguments[source.offset : source.offset + source.size], "little")
        return known[source.name] + source.offset

    return {constant.row: value_of(constant.source) for constant in program.late_constants}


class Execution:
    def __init__(
        self,
        program: Program,
        geometry: Geometry,
        arguments: bytes,
        memory: Memory,
        variables: Mapping[str, int],
        device: Device,
        settings: Settings,
        gpu: int = 0,
    ) -> None:
        self.program, self.geometry, self.memory, self.settings = program, geometry, memory, settings
        self.stop: Stop | None = None
        self.standstill: Standstill | None = None
        self.host_calls = HostCalls(memory.heap_of(gpu) if program.uses_heap else Heap(), not settings.rehearsal)
        self.blocks_done = self.work_done = 0  # the work is in warp instructions
        self.outcome = layout.NEEDS_SLOT  # of the last burst
        self.slots: list[Slot] = []
        self._tiers = None if settings.is_plain else tiers_of(program)
        self.ops = copy_of((self._tiers or program).ops)
        self._trains = copy_of(self._tiers.trains) if self._tiers else np.empty(0)
        self.shared_bytes = program.shared_bytes(geometry.dynamic_shared_bytes)
        self._arguments = np.frombuffer(arguments, np.uint8)
        self._workspace = np.zeros(2, np.uint32)
        memory.note_change()
        self._allocations = dict(memory.allocations)  # keeps their data alive, whatever is freed meanwhile
        self.regions = self._build_regions()
        if settings.rehearsal:
            self.make_spares()
        for name in (name for name in variables if name.startswith("__cudart_")):
            self.regions["is_math_table"][addresses.region_of(variables[name])] = True
        self.initial_registers = self._build_registers(late_values(program, geometry, arguments, variables, device))
        self._events = aligned(MAX_EVENTS + layout.MAX_HELD + 1, layout.Event.dtype, np.empty)
        self._held = self._events[MAX_EVENTS:]
        self._sink = np.zeros(SINK_BYTES, np.uint8)
        self._scratch = aligned(products.SCRATCH_BYTES * program.is_pipelined)
        self._machine = layout.Machine.alone()
        self._start_machine()

    def _build_regions(self) -> np.ndarray:
        regions, program = self.memory.region_table(), self.program

        def add(index: int, offset: int, size: int, data: int, space: int) -> None:
            regions[index] = (addresses.middle_of(index) + offset, size, data, 0, 0, space, 0, 0, 0)

        for index, array in enumerate(program.shared_arrays, addresses.FIRST_SHARED_REGION):
            size = self.geometry.dynamic_shared_bytes if array.size is None else array.size
            add(index, array.offset, size, array.offset, addresses.SHARED)
        add(addresses.STACK_REGION, 0, program.stack_bytes, 0, addresses.LOCAL)
        add(addresses.PARAM_REGION, 0, self._arguments.size, address_of(self._arguments), addresses.PARAM)
        add(
            addresses.WORKSPACE_REGION,
            0,
            self._workspace.nbytes,
            address_of(self._workspace),
            addresses.GLOBAL,
        )
        if not self.settings.tracks_unset:
            regions["map"] = 0
        return regions

    def _build_registers(self, values: Mapping[int, int]) -> np.ndarray:
        registers = self.program.registers.copy()
        for constant in self.program.late_constants:
            fill_row(registers, constant.row, constant.bits, values[constant.row])
        return registers

    def _start_machine(self) -> None:
        program, geometry, settings = self.program, self.geometry, self.settings
        slot_bytes = geometry.warps * (self.initial_registers.size + 32 * program.stack_bytes) + self.shared_bytes
        room, together = min(settings.resident_blocks, _MAX_RESIDENT_BYTES // slot_bytes), geometry.cluster_blocks
        self.slot_limit = max(1, min(room, geometry.blocks) // together) * together
        is_pipelined = program.is_pipelined or together > 1
        self._blocks = np.zeros(self.slot_limit, layout.Block.dtype)
        fields = {
            "run_warp": warps.run_warp.address,
            "settle_barriers": barriers.settle_barriers.address if program.has_barriers else 0,
            "follow_guard": unset.follow_guard.address if settings.tracks_unset else 0,
            "follow_bits": set_bits.follow_bits.address if settings.tracks_unset else 0,
            "pass_turn": clusters.pass_turn.address if is_pipelined else 0,
            "scratch": address_of(self._scratch),
            "ops": address_of(self.ops),
            "op_count": self.ops.size,
            "regions": address_of(self.regions),
            "region_count": self.regions.size,
            "blocks": address_of(self._blocks),
            "slot_limit": self.slot_limit,
            "block_count": geometry.blocks,
            "grid_clusters": geometry.blocks // together,
            "next_cluster": settings.first_block // together,
            "block_stride": settings.block_stride,
            "cutoff": settings.cutoff,
            "traced_block": settings.traced_block,
            "grid_x": geometry.grid[0] // geometry.cluster[0],
            "grid_y": geometry.grid[1] // geometry.cluster[1],
            **dict(zip(("cluster_x", "cluster_y", "cluster_z"), geometry.cluster, strict=True)),
            "cluster_blocks": together,
            "register_pool": settings.entry_registers * geometry.warps,
            "threads": geometry.threads,
            "warp_count": geometry.warps,
            "register_bytes": self.initial_registers.size,
            "shared_bytes": round_up(self.shared_bytes + program.reserved_bytes, 16),
            "stack_bytes": program.stack_bytes,
            "has_calls": program.has_calls,
            "tracks_unset": settings.tracks_unset,
            "tracks_stack": settings.tracks_unset and not program.recursive,
            "watched": settings.is_watched,
            "is_rehearsal": settings.rehearsal,
            "burst_fuel": _BURST,
            "burst_events": min(settings.events_per_burst, _EVENTS_PER_BURST),
            "held": address_of(self._held),
            "access": access.access.address,
            "keeps_together": not (settings.is_plain or program.has_calls),
            "shared_count": len(program.shared_arrays),
            "is_alone": not (program.polls or program.cooperative or program.copies_asynchronously or is_pipelined),
            # Otherwise no block would ever have to wait for an earlier one. Large grids, which are timed, are spared.
            "first_block_lags": program.polls and geometry.blocks <= _SMALL_GRID,
            "sink": address_of(self._sink),
            "budget": min(settings.budget, _MAX_BUDGET),
        }
        if self._trains.size:
            fields |= {"trains": address_of(self._trains), "access_quickly": shortcuts.access_quickly.address}
        for name, value in fields.items():
            setattr(self._machine, name, int(value))

    def _add_slots(self) -> None:
        machine, first, size = self._machine, len(self.slots), self.arena_bytes
        for number in range(first, first + self.geometry.cluster_blocks):
            self.slots.append(
                Slot(self._blocks[number], number, self.program, self.initial_registers, self.geometry, size)
            )
        machine.slots, machine.current = len(self.slots), first

    @property
    def arena_bytes(self) -> int:
        """A block's shared memory, with the system's part."""
        return self._machine.shared_bytes

    @property
    def is_pipelined(self) -> bool:
        return bool(self._machine.pass_turn)

    @functools.cached_property
    def has_fences(self) -> bool:
        return bool((self.ops["step"] == steps.fence.address).any())

    @property
    def bursts_done(self) -> int:
        return self._machine.burst

    @property
    def state(self) -> list[np.ndarray]:
        """All that a burst may change, but for global memory, `outcome`, the list of slots and the host calls."""
        machine = host_bytes(address_of_record(self._machine), layout.Machine.dtype.itemsize)
        held = self._held[: self._machine.held_count]
        own = machine, held, self.ops, self.regions, self._blocks, self._trains, self._scratch, self._workspace
        return [*own, *(array for slot in self.slots for array in slot.state)]

    def spare_shared_reads(self, may_race: bool) -> None:
        """For observers that need only count them and, if they `may_race`, see those that a write could race with."""
        if self._tiers and (self._machine.is_alone or not may_race):
            self._machine.shared_reads = layout.HELD if may_race else layout.COUNTED_ONLY

    def make_spares(self) -> None:
        """From now on an array is copied before its first write. A rehearsal uses the copy; a real run keeps it."""
        sizes = self.regions["size"] * (self.regions["space"] == addresses.GLOBAL)
        sizes += (sizes // 8 + 1) * (self.regions["map"] != 0)
        self._spares = sparse_zeros(int(sizes.sum()), np.uint8)
        self.regions["spare"] = np.where(sizes, address_of(self._spares) + sizes.cumsum() - sizes, 0)

    def copy_regions(self, indices: np.ndarray) -> None:
        """In a rehearsal: takes its copies now, not at the first write, so that the real run may start."""
        for region in (self.regions[index] for index in indices if self.regions["spare"][index]):
            ctypes.memmove(int(region["spare"]), int(region["data"]), int(region["size"]))
            region["data"], region["spare"] = region["spare"], 0

    def drop_copies(self) -> None:
        """Once no run needs them, so that they take no room."""
        self.regions["spare"] = 0
        del self._spares

    def stop_after(self, blocks: int) -> None:
        """Runs no more than this many in all, but finishes those that have started."""
        self._machine.block_count = max(self._machine.next_block, min(blocks, self.geometry.blocks))

    @property
    def longest_block(self) -> int:
        """In warp instructions."""
        return self._machine.longest_block

    @property
    def slowest_warp(self) -> int:
        """In instructions."""
        return self._machine.slowest_warp

    @property
    def longest_warps(self) -> int:
        """The instructions of each block's longest warp, summed."""
        return self._machine.longest_warps

    def run_burst(self, events: np.ndarray, host_calls: HostCalls) -> Burst:
        machine = self._machine
        if self.outcome == layout.NEEDS_SLOT:
            self._add_slots()
        machine.events = start = address_of(events)
        self.outcome = scheduler.run(address_of_record(machine))
        if self.outcome == layout.HOST_CALL:
            self._serve_host_call(host_calls)
        return Burst(events[: machine.event_count], start, machine.event_kinds, machine.burst)

    def run(self) -> Iterator[Burst]:
        machine, watch = self._machine, Watch(self.program)
        setup, next_tuning = _SETUP_PER_WARP * self.geometry.warps, 0
        if self._tiers:
            self._tiers.tune(self.ops, 1)
        while self.outcome != layout.DONE and self.stop is None:
            burst = self.run_burst(self._events, self.host_calls)
            outcome, executed = self.outcome, machine.executed
            self.blocks_done = machine.next_block - machine.resident
            self.work_done = executed + setup * self.blocks_done + machine.bulk_work
            if outcome == layout.STUCK:
                self.stop = Stop("stuck", int(self.current_slot.block["index"]), 0, 0)
            elif outcome in (layout.SPINNING, layout.RUNAWAY):
                self._stop("spinning" if outcome == layout.SPINNING else "runaway")
            if outcome in (layout.PAUSED, layout.HOST_CALL) and machine.paused_after >= PATIENCE and not self.stop:
                self._stop_at_standstill(watch)
            if self.program.recursive:
                self._stop_at_stack_overflow(burst.of_kind(layout.FAULT))
            yield burst
            if self._tiers and outcome == layout.PAUSED and executed >= next_tuning:
                self._tiers.tune(self.ops, self.blocks_done / machine.block_count)
                next_tuning = executed + min(executed, _OPS_BETWEEN_TUNINGS)
        if self._tiers:
            self._tiers.earlier_runs += self.ops["executed"] - self.ops["all_runs"]

    @property
    def current_slot(self) -> Slot:
        return self.slots[self._machine.current]

    @property
    def current_cluster(self) -> list[Slot]:
        first = int(self._machine.current - self.current_slot.block["rank"])
        return self.slots[first : first + self.geometry.cluster_blocks]

    def _stopped_lanes(self) -> list[int]:
        return [lane for lane in range(32) if self._machine.stop_lanes >> lane & 1]

    def _stop(self, reason: str, text: str = "") -> None:
        block = self.current_slot.block
        thread = 32 * int(block["cursor"]) + self._stopped_lanes()[0]
        self.stop = Stop(reason, int(block["index"]), thread, self._machine.stop_pc, text)

    def _stop_at_standstill(self, watch: Watch) -> None:
        if found := watch.look(self.current_slot, self.ops["executed"]):
            self.standstill = found
            self.stop = Stop("standstill", int(self.current_slot.block["index"]), found.thread, found.loop[-1])

    def _stop_at_stack_overflow(self, faults: np.ndarray) -> None:
        start = self.regions["start"][addresses.STACK_REGION]
        faults = faults[(faults["region"] == addresses.STACK_REGION) & (faults["detail"] >= start)]
        if faults.size:
            thread = 32 * int(faults["warp"][0]) + int(faults["lanes"][0]).bit_length() - 1
            self.stop = Stop("stack", int(faults["block"][0]), thread, int(faults["pc"][0]))

    def _reader(self, warp: int, lane: int) -> Callable[[int, int], bytes]:
        def read(address: int, size: int) -> bytes:
            index = addresses.region_of(address)
            region = self.regions[index if index < self.regions.size else 0]
            offset, base = address - int(region["start"]), int(region["data"])
            if not 0 <= offset < region["size"]:
                return b""
            if region["space"] == addresses.SHARED:
                base += int(self.current_slot.block["shared"])
            elif region["space"] == addresses.LOCAL:
                base += int(self.current_slot.warps[warp]["stack"]) + lane * self.program.stack_bytes
            return host_bytes(base + offset, min(size, int(region["size"]) - offset)).tobytes()

        return read

    def _serve_host_call(self, host_calls: HostCalls) -> None:
        pc, warp = self._machine.stop_pc, int(self.current_slot.block["cursor"])
        serve = host_calls.of(self.program.instructions[pc].opcode)
        first, second = (self.current_slot.longs(warp, row) for row in self.ops["operands"][pc, :2])
        try:
            for lane in self._stopped_lanes():
                if (result := serve(self._reader(warp, lane), int(first[lane]), int(second[lane]))) is not None:
                    first[lane] = result
        except Halt as halt:
            self._stop(*halt.args)
