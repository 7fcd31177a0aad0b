"""Instructions at which the lanes of one warp wait for each other: shuffles, votes and the like.

Each lane has put its member mask in MEMBERS and its value in STAGE. The members may arrive at
different instructions with one opcode, as from the two arms of an `if`; each then runs its own.
"""

from warplab.gpu.core.layout import (
    ALIGNED,
    ALL_LANES,
    CONTINUE,
    LANE_PC,
    MEETING,
    MEMBERS,
    NOT_A_MEMBER,
    OPERANDS,
    ORDERS,
    PART_OF_A_WARP,
    PARTIAL,
    PARTY,
    SWITCH,
    Block,
    Machine,
    Op,
    Warp,
    op_at,
)
from warplab.gpu.core.native import address, call, entry, first_lane, helper, words_at
from warplab.gpu.core.rows import fill_words, words_equal
from warplab.gpu.core.state import emit, park


@helper
def _perform(machine: Machine, block: Block, warp: Warp, op: Op, lanes: int, party: int) -> None:
    fill_words(warp.registers + PARTY, ALL_LANES, party)
    if op.flags & ALIGNED and party != ALL_LANES:
        emit(machine, block, warp, PART_OF_A_WARP, op.pc, party)
    if op.handler:
        operands = address(op) + OPERANDS
        if block.tainted:
            call(op.origin_handler, warp.registers, operands, lanes, warp.origins)
        # A shuffle from a lane that is not in the party has no defined value: the handler says where.
        if call(op.handler, warp.registers, operands, lanes) and machine.tracks_unset and not block.tainted:
            block.tainted = 1
            call(op.origin_handler, warp.registers, operands, lanes, warp.origins)
    if op.flags & ORDERS and first_lane(lanes) == first_lane(party):
        block.clock += 1
        if party == warp.live:
            warp.sync_clock = block.clock
        if machine.watched:
            emit(machine, block, warp, MEETING, op.pc, party).other = party == warp.live
            machine.event_kinds |= (party != warp.live) << PARTIAL


@helper
def _at_the_same_kind(machine: Machine, warp: Warp, lanes: int, op: Op) -> int:
    alike = 0
    while lanes:
        pc = warp.lane_pc[first_lane(lanes)]
        there = lanes & words_equal(address(warp) + LANE_PC, pc)
        lanes &= ~there
        if pc == op.pc or (op_at(machine.ops, pc).meeting == op.meeting and not op.flags & ALIGNED):
            alike |= there
    return alike


@helper
def _release_complete_parties(machine: Machine, block: Block, warp: Warp) -> None:
    unexamined = warp.at_meeting
    while unexamined:
        lane = first_lane(unexamined)
        members = words_at(warp.registers + MEMBERS)[lane]
        party = warp.at_meeting & words_equal(warp.registers + MEMBERS, members)
        party = _at_the_same_kind(machine, warp, party, op_at(machine.ops, warp.lane_pc[lane]))
        unexamined &= ~party
        if members & warp.live & ~party:
            continue
        warp.at_meeting &= ~party
        rest = party
        while rest:
            pc = warp.lane_pc[first_lane(rest)]
            lanes = rest & words_equal(address(warp) + LANE_PC, pc)
            rest &= ~lanes
            _perform(machine, block, warp, op_at(machine.ops, pc), lanes, party)
            fill_words(address(warp) + LANE_PC, lanes, pc + 1)


@entry
def meet(machine: Machine, block: Block, warp: Warp, op: Op, lanes: int) -> int:
    """With no lanes, only looks again at those that already wait."""
    if lanes:
        row = warp.registers + MEMBERS
        members = words_at(row)[first_lane(lanes)]
        if members & warp.live == lanes and lanes & ~words_equal(row, members) == 0:
            _perform(machine, block, warp, op, lanes, lanes)
            return CONTINUE
        outsiders = 0
        for lane in range(32):
            outsiders |= lanes & ~words_at(row)[lane] & 1 << lane
        if outsiders:
            emit(machine, block, warp, NOT_A_MEMBER, op.pc, outsiders).detail = words_at(row)[first_lane(outsiders)]
        park(warp, lanes, op.pc, op.pc + 1)
        warp.at_meeting |= lanes
    _release_complete_parties(machine, block, warp)
    return SWITCH
