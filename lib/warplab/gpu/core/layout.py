"""The records that Python and the compiled core share."""

import numpy as np

from warplab.gpu.core.native import record_accessor, struct

ALL_LANES = 0xFFFFFFFF

# A warp's registers are rows: 32 words, or 32 longs for a 64-bit register. A predicate is a lane mask
# in the first word of its row. Constants have rows too. These rows have fixed places:
ROW = 128
ALWAYS = 0 * ROW  # the guard of an instruction that has none
CARRY = 1 * ROW
MEMBERS = 2 * ROW  # the lanes that each lane wants to meet
PARTY = 3 * ROW  # the lanes that have just met, in every word
VOTES = 4 * ROW  # the count of a barrier reduction
BLOCK_INDEX = 5 * ROW  # x, y and z
THREAD_INDEX = 8 * ROW  # x, y and z
WARP_INDEX = 11 * ROW
FRAME = 12 * ROW  # 64 bits: where the running function's part of the stack begins
STAGE = 14 * ROW  # 64 bits: what a lane brings to a meeting
FIRST_FREE_ROW = 16 * ROW

MAX_OPERANDS = 16
BARRIERS = 16

# Kinds of op.
COMPUTE, STEP, BRANCH = range(3)

# Flags of an op.
NARROW_ADDRESS = 1 << 0  # its address register has 32 bits
READS = 1 << 1
WRITES = 1 << 2
STRONG = 1 << 3  # atomic, or a load or store that takes part in synchronisation
SILENT = 1 << 4  # no event: a GPU would not make this access
POLLS = 1 << 5  # closes a loop that waits for another thread
ALIGNED = 1 << 6  # all threads must come to this very instruction
ORDERS = 1 << 7  # a meeting that also orders memory
PASSES = 1 << 8  # bar.arrive
COUNTED = 1 << 9  # a barrier for a given number of threads
REDUCES = 1 << 10
ACQUIRES = 1 << 11
RELEASES = 1 << 12
BLOCK_SCOPE = 1 << 13

OP = struct(
    kind="i4",
    guard="i4",
    flip="u4",  # all ones for `@!p`
    target="i4",
    handler="i8",  # does the work on 32 lanes
    step="i8",  # compiled code that wraps the handler, for anything but plain computing
    executed="i8",
    lanes="i8",
    led="i8",  # how often a block's first warp executed it
    splits="i8",  # how often a branch sent a warp's lanes both ways
    operands=f"({MAX_OPERANDS},)i4",
    origin_handler="i8",  # carries unset values from the operands to the result
    offset="i8",
    address="i4",
    flags="i4",
    space="i4",
    width="i4",  # bytes per lane
    count="i4",  # elements of a vector access; axes of an index check; groups a wait leaves pending
    pc="i4",
    results="i4",  # how many of its operands it writes
    rejoin="i4",  # see loading.detours
    meeting="i4",  # equal for the warp instructions at which lanes can meet each other
    site="i4",  # equal for ops that the compiler made from the same piece of source
)

# What a region's map says of each byte.
UNSET, SET, CARRIED, IN_FLIGHT = 0, 1, 2, 4

REGION = struct(
    start="i8",  # the generic address of its first byte
    size="i8",
    data="i8",  # a host address; for shared memory and the stack, an offset into their arena
    map="i8",  # 0 when every byte is set
    spare="i8",  # if not 0: copy the data here before the first write
    space="i4",
    is_math_table="i4",  # the math library keeps its indices in range, whatever value they come from
)

WARP = struct(
    registers="i8",
    origins="i8",  # per register and lane: 0, or where its unset value was loaded
    stack="i8",  # an arena: data, then the map, then eight bytes of origin for each byte
    index="i8",
    pc="i8",
    join="i8",  # the instruction at which other lanes wait, or -1
    active="i8",
    live="i8",
    at_barrier="i8",
    at_meeting="i8",
    at_grid="i8",
    yielded="i8",
    arrived="i8",
    sync_clock="i8",  # the block's clock when all of this warp last met
    seen_progress="i8",
    polls="i8",
    instructions="i8",
    copies="i8",
    copy_count="i8",
    on_detour="i8",  # the lanes that an unset value has sent one way or the other
    detour_start="(32,)i4",
    detour_origin="(32,)i8",
    lane_pc="(32,)i4",
    last_store="(32,)i4",
    copy_group="(32,)i4",
    spent="(32,)u4",
)

VACANT, RUNNING, AT_GRID_SYNC = range(3)

BLOCK = struct(
    state="i8",
    slot="i8",
    index="i8",
    warps="i8",
    shared="i8",  # an arena
    cursor="i8",
    live_warps="i8",  # a mask
    live_threads="i8",
    exits_reported="i8",
    tainted="i8",  # whether any register holds an unset value
    clock="i8",  # ticks at every barrier, meeting and fence
    barrier_clock="i8",
    barrier_pc="i8",
    barrier_thread="i8",
    seen_progress="i8",
    seen_polls="i8",
    idle_rounds="i8",
    polls="i8",
    open_barriers="i8",  # a mask
    arrived=f"({BARRIERS},)i8",  # masks of warps
    expected=f"({BARRIERS},)i8",  # warps, or 0 for the whole block
    votes=f"({BARRIERS},)i8",
)

MACHINE = struct(
    run_warp="i8",  # the core's larger parts are compiled apart, which is much quicker
    settle_barriers="i8",  # 0 if the kernel has none
    follow_guard="i8",
    ops="i8",
    op_count="i8",
    regions="i8",
    region_count="i8",
    blocks="i8",
    slots="i8",  # blocks get a second slot only when the first cannot go on alone
    slot_limit="i8",
    current="i8",
    resident="i8",
    at_grid="i8",
    grid_clock="i8",
    next_block="i8",
    block_count="i8",  # how many to run
    grid_blocks="i8",
    next_index="i8",
    block_stride="i8",  # 1, unless blocks are sampled
    cutoff="i8",  # a warp that has run this many instructions exits
    traced_block="i8",
    longest_block="i8",  # in warp instructions
    longest_warps="i8",  # the instructions of each block's longest warp, summed
    grid_x="i8",
    grid_y="i8",
    threads="i8",
    warp_count="i8",
    register_bytes="i8",
    shared_bytes="i8",
    stack_bytes="i8",  # per thread
    has_calls="i8",
    tracks_unset="i8",
    tracks_stack="i8",
    watched="i8",
    events="i8",
    event_count="i8",
    event_limit="i8",
    event_kinds="i8",  # a mask of the kinds among the events
    sink="i8",  # where an access that is out of bounds goes instead
    fuel="i8",
    budget="i8",
    progress="i8",  # counts writes that changed memory, and exits
    seen_progress="i8",
    idle_polls="i8",
    stop_pc="i8",
    stop_lanes="i8",
)

# Why the core hands control back, to its own scheduler or to Python.
CONTINUE, SWITCH, IDLE, STALLED, FINISHED, GRID_WAIT = range(6)
PAUSED, NEEDS_SLOT, HOST_CALL, DONE, STUCK, SPINNING, RUNAWAY = range(6, 13)

# Kinds of event.
ACCESS = 0
COPY_LANDED = 1  # an asynchronous copy has written its bytes
BARRIER = 2  # `detail`: the warps that took part; `other`: whether that is all of them
MEETING = 3  # `other`: whether the whole warp took part
FENCE = 4
FAULT = 5  # `detail`: the address
UNSET_USED = 6  # `detail`: the origin
BAD_INDEX = 7  # `offsets`, as longs: the first lane's indices, then the shape
NEGATIVE_INDEX = 8
BARRIER_MISMATCH = 9  # `other` and `detail`: a thread and the different barrier it waits at
BARRIER_MISSED = 10  # `other` and `detail`: a thread that has exited, and its last store
NOT_A_MEMBER = 11  # `detail`: the member mask that leaves the lane out
EXECUTED = 12  # the traced block is about to run an op. `changed`: those of `lanes` that its guard lets through
PART_OF_A_WARP = 13  # `lanes` alone came to an instruction that needs all 32
BAD_COUNT = 14  # `detail`: a barrier's number of threads, which is no number of this block's warps

EVENT = struct(  # three cache lines
    offsets="(32,)u4",  # first, so that the record's address is theirs
    kind="i4",
    pc="i4",
    region="i4",
    slot="i4",
    warp="i4",
    other="i4",
    lanes="u4",
    changed="u4",  # the lanes whose write changed memory
    clock="u4",
    barrier_clock="u4",
    sync_clock="u4",
    grid_clock="u4",
    block="i8",
    detail="i8",
)

MAX_COPIES = 128
COPY = struct(offsets="(32,)u4", groups="(32,)i4", lanes="i8", region="i8", pc="i8")

op_at = record_accessor(OP)
region_at = record_accessor(REGION)
warp_at = record_accessor(WARP)
block_at = record_accessor(BLOCK)
machine_at = record_accessor(MACHINE)
event_at = record_accessor(EVENT)
copy_at = record_accessor(COPY)


def field_offset(record: np.dtype, name: str) -> int:
    assert record.fields
    return record.fields[name][1]


OPERANDS = field_offset(OP, "operands")
LANE_PC = field_offset(WARP, "lane_pc")
SPENT = field_offset(WARP, "spent")
COPY_GROUP = field_offset(WARP, "copy_group")
BARRIER_STATE = field_offset(BLOCK, "open_barriers")  # and the fields after it
BARRIER_STATE_BYTES = BLOCK.itemsize - BARRIER_STATE
LAST_STORE = field_offset(WARP, "last_store")

STEP_PARAMETERS = (MACHINE, BLOCK, WARP, OP, int)  # the last is the mask of lanes
