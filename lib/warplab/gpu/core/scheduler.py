"""Runs a grid: one block or cluster at a time, and several by turns only when they wait for each other."""

from warplab.gpu.addresses import SMALL_MIDDLE
from warplab.gpu.core.layout import (
    ALL_LANES,
    AT_GRID_SYNC,
    BARRIER_STATE,
    BARRIER_STATE_BYTES,
    BLOCK_EXITED,
    BLOCK_INDEX,
    CONTINUE,
    DONE,
    FINISHED,
    FRAME,
    GRID_WAIT,
    IDLE,
    LAST_STORE,
    NEEDS_SLOT,
    PAUSED,
    ROW,
    RUNNING,
    SPENT,
    STALLED,
    STUCK,
    UNSET,
    VACANT,
    Block,
    Machine,
    Warp,
    block_at,
    machine_at,
    op_at,
    warp_at,
)
from warplab.gpu.core.native import address, call, entry, fill_bytes, helper
from warplab.gpu.core.rows import fill_longs, fill_words
from warplab.gpu.core.state import emit
from warplab.gpu.core.warps import count_runs, ready_lanes

POISON = 0xFF  # unset memory reads as NaN, or as -1
FIRST_PC = 1  # op 0 stops any lane that jumps to a bad address
_IDLE_ROUNDS_PER_TURN = 4
_POLLS_PER_TURN = 2**14
_EXITS_PAST_A_BURST = 1024


@helper
def _start_warp(machine: Machine, block: Block, warp: Warp, x: int, y: int, z: int) -> None:
    warp.live = warp.active = (1 << min(32, machine.threads - 32 * warp.index)) - 1
    warp.pc, warp.join = FIRST_PC, -1
    warp.sync_clock = warp.instructions = warp.copy_count = warp.on_detour = 0
    warp.at_group = warp.timed_out = warp.at_cluster = warp.past_cluster = warp.most_registers = 0
    fill_words(address(warp) + SPENT, ALL_LANES, 0)
    fill_words(address(warp) + LAST_STORE, ALL_LANES, 0)
    fill_longs(warp.registers + FRAME, SMALL_MIDDLE)
    fill_words(warp.registers + BLOCK_INDEX, ALL_LANES, x)
    fill_words(warp.registers + BLOCK_INDEX + ROW, ALL_LANES, y)
    fill_words(warp.registers + BLOCK_INDEX + 2 * ROW, ALL_LANES, z)
    if block.tainted:
        fill_bytes(warp.origins, 2 * machine.register_bytes, 0)
    if machine.tracks_stack and machine.stack_bytes:
        fill_bytes(warp.stack, 32 * machine.stack_bytes, POISON)
        fill_bytes(warp.stack + 32 * machine.stack_bytes, 32 * machine.stack_bytes, UNSET)
        machine.fuel -= machine.stack_bytes // 4


@helper
def _start_block(machine: Machine, block: Block) -> None:
    block.state = RUNNING
    block.index = machine.next_cluster * machine.cluster_blocks + block.rank
    row, x = divmod(machine.next_cluster, machine.grid_x)
    z, y = divmod(row, machine.grid_y)
    if machine.cluster_blocks > 1:
        row, across = divmod(block.rank, machine.cluster_x)
        deep, down = divmod(row, machine.cluster_y)
        x, y, z = x * machine.cluster_x + across, y * machine.cluster_y + down, z * machine.cluster_z + deep
    machine.next_block += 1
    machine.resident += 1
    block.live_warps = (1 << machine.warp_count) - 1
    block.live_threads = machine.threads
    block.clock = block.barrier_clock = block.barrier_pc = block.exits_reported = block.idle_rounds = 0
    block.is_stalled = 0
    fill_bytes(address(block) + BARRIER_STATE, BARRIER_STATE_BYTES, 0)
    fill_bytes(block.shared, machine.shared_bytes, POISON)
    fill_bytes(block.shared + machine.shared_bytes, machine.shared_bytes, UNSET)
    for index in range(machine.warp_count):
        _start_warp(machine, block, warp_at(block.warps, index), x, y, z)
    block.tainted = 0
    machine.fuel -= 16 * machine.warp_count + machine.shared_bytes // 128


@helper
def _start_cluster(machine: Machine, first: int) -> None:
    """Once all the blocks of the last one have gone."""
    for slot in range(first, first + machine.cluster_blocks):
        if block_at(machine.blocks, slot).state != VACANT:
            return
    for slot in range(first, first + machine.cluster_blocks):
        _start_block(machine, block_at(machine.blocks, slot))
    machine.next_cluster = (machine.next_cluster + machine.block_stride) % machine.grid_clusters


@helper
def _finish_block(machine: Machine, block: Block) -> None:
    total = longest = 0
    for index in range(machine.warp_count):
        instructions = warp_at(block.warps, index).instructions
        total, longest = total + instructions, max(longest, instructions)
    machine.longest_block = max(machine.longest_block, total)
    machine.slowest_warp = max(machine.slowest_warp, longest)
    machine.longest_warps += longest
    if machine.pass_turn:  # the kernel is pipelined, or has clusters
        emit(machine, block, warp_at(block.warps, 0), BLOCK_EXITED, 0, 0)
    block.state = VACANT
    machine.resident -= 1


@helper
def _judge_round(machine: Machine, block: Block) -> int:
    ready = elsewhere = 0
    for index in range(machine.warp_count):
        warp = warp_at(block.warps, index)
        ready |= ready_lanes(warp)
        elsewhere |= warp.live & ~warp.at_grid
    if not block.live_warps:
        return FINISHED
    if not ready:
        return STUCK if elsewhere else GRID_WAIT
    if machine.first_block_lags:
        machine.first_block_lags = 0
        return STALLED
    if block.seen_progress != machine.progress:
        block.idle_rounds = 0
    elif block.seen_polls != block.polls:
        block.idle_rounds += 1
    block.seen_progress, block.seen_polls = machine.progress, block.polls
    if block.idle_rounds >= _IDLE_ROUNDS_PER_TURN or block.polls >= _POLLS_PER_TURN:
        block.idle_rounds = block.polls = block.seen_polls = 0
        return STALLED
    return IDLE


@helper
def _run_block(machine: Machine, block: Block) -> int:
    outcome = IDLE
    while outcome == IDLE:
        warp = warp_at(block.warps, block.cursor)
        if block.live_warps >> block.cursor & 1:
            outcome = call(machine.run_warp, machine, block, warp)
            if outcome != IDLE:
                break
            if not warp.live:
                block.live_warps &= ~(1 << warp.index)
            if machine.settle_barriers:
                call(machine.settle_barriers, machine, block, warp)
        block.cursor += 1
        if block.cursor == machine.warp_count:
            block.cursor = 0
            outcome = _judge_round(machine, block)
    return outcome


@helper
def _release_grid(machine: Machine) -> None:
    for slot in range(machine.slots):
        machine.grid_clock = max(machine.grid_clock, block_at(machine.blocks, slot).clock + 1)
    for slot in range(machine.slots):
        block = block_at(machine.blocks, slot)
        if block.state == AT_GRID_SYNC:
            block.state = RUNNING
            block.clock = block.barrier_clock = machine.grid_clock
            for index in range(machine.warp_count):
                warp_at(block.warps, index).at_grid = 0
    machine.at_grid = 0


@helper
def _run_blocks(machine: Machine) -> int:
    while machine.fuel >= 0 and machine.event_count < machine.event_limit + _EXITS_PAST_A_BURST:
        block = block_at(machine.blocks, machine.current)
        if machine.next_block < machine.block_count:
            _start_cluster(machine, block.slot - block.rank)
        more_blocks, outcome = machine.next_block < machine.block_count, STALLED
        if block.state == RUNNING:
            outcome = _run_block(machine, block)
            if outcome == FINISHED:
                _finish_block(machine, block)
            elif outcome == GRID_WAIT:
                block.state = AT_GRID_SYNC
                machine.at_grid += 1
            elif outcome != STALLED and outcome != STUCK:
                return outcome
        if machine.pass_turn:
            outcome = call(machine.pass_turn, machine, block, outcome)
        if outcome == STUCK:
            return STUCK
        if outcome == CONTINUE or (outcome == FINISHED and more_blocks):
            continue
        if not machine.resident:
            return DONE
        if more_blocks and machine.current + machine.cluster_blocks == machine.slots < machine.slot_limit:
            return NEEDS_SLOT
        if machine.at_grid == machine.resident:
            if more_blocks:
                return STUCK
            _release_grid(machine)
        machine.current = (machine.current + machine.cluster_blocks) % machine.slots
    return PAUSED


@entry
def run(machine_address: int) -> int:
    """Runs a burst: until the grid is done, or until Python must drain events, add a slot or look at a stop."""
    machine = machine_at(machine_address, 0)
    machine.fuel, machine.event_limit = machine.burst_fuel, machine.burst_events
    machine.event_count = machine.event_kinds = machine.executed = 0
    machine.burst += 1
    machine.train_epoch += 1
    outcome = _run_blocks(machine)
    block = block_at(machine.blocks, machine.current)
    machine.paused_after = warp_at(block.warps, block.cursor).instructions
    for pc in range(machine.op_count):
        op = op_at(machine.ops, pc)
        if op.runs:
            count_runs(machine.ops, pc, pc + op.fused_ops, op.runs, op.run_lanes, op.runs_led)
            op.all_runs += op.runs
            op.runs = op.run_lanes = op.runs_led = 0
        machine.executed += op.executed
    return outcome
