"""The records that Python and the compiled core share."""

from typing import Annotated

from warplab.gpu.core.native import record_accessor
from warplab.gpu.core.records import Int32, Items, LaneInts, LaneLongs, LaneWords, Record, Word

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
NO_CUTOFF = 2**62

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
IN_CLUSTER = 1 << 14  # its address may be in another block's shared memory
BULK = 1 << 15  # the copy engine makes its accesses to global memory


class Op(Record):
    kind: Int32
    guard: Int32
    flip: Word  # all ones for `@!p`
    target: Int32
    handler: int  # does the work on 32 lanes
    step: int  # compiled code that wraps the handler, for anything but plain computing
    executed: int
    lanes: int
    led: int  # how often a block's first warp executed it
    splits: int  # how often a branch sent a warp's lanes both ways
    operands: Annotated[Items, f"({MAX_OPERANDS},)i4"]
    origin_handler: int  # carries unset values from the operands to the result
    offset: int
    address: Int32
    flags: Int32
    space: Int32
    width: Int32  # bytes per lane
    count: Int32  # elements of a vector access; axes of an index check; groups a wait leaves pending
    pc: Int32
    results: Int32  # how many of its operands it writes
    rejoin: Int32  # see loading.detours
    meeting: Int32  # equal for the warp instructions at which lanes can meet each other
    action: Int32  # which of its step's jobs it asks for
    details: int  # what else the step must know
    site: Int32  # equal for ops that the compiler made from the same piece of source
    # For `shortcuts`: the values of the address register that lie in the array which the op used last.
    window: int
    window_size: Word  # 0 if there are none
    window_offset: Word  # into the array
    window_region: int
    # For a read of shared memory: its latest REQUESTS event, and the burst that this is in.
    requests: int
    requests_burst: int
    # For a read in a train: the train's number, and the leader's `requests` when this was last compared.
    train: Int32
    leads_train: Int32
    counted_with: int
    # For the first op of a compiled segment: see `fusing`. The counts are spread over its ops when a burst ends.
    fused: int
    fused_ops: Int32
    needs_all_lanes: Int32
    runs: int
    run_lanes: int
    runs_led: int
    all_runs: int


# What a map says of each byte.
UNSET, SET, CARRIED, IN_FLIGHT = 0, 1, 2, 4


class Region(Record):
    start: int  # the generic address of its first byte
    size: int
    data: int  # a host address; for shared memory and the stack, an offset into their arena
    map: int  # see `set_bits`. 0 when every byte is set
    spare: int  # if not 0: copy the data, and then the map, here before the first write
    space: Int32
    is_math_table: Int32  # the math library keeps its indices in range, whatever value they come from
    set_bytes: int  # at least this many at its start are set
    is_written: int  # by this launch


class Warp(Record):
    registers: int
    origins: int  # per register and lane: 0, or where its unset value was loaded
    stack: int  # an arena: data, then the map, then eight bytes of origin for each byte
    index: int
    pc: int
    join: int  # the instruction at which other lanes wait, or -1
    active: int
    live: int
    at_barrier: int
    barrier_pc: int  # if all its lanes came to the barrier together, or else 0
    at_meeting: int
    at_grid: int
    at_phase: int  # they wait for an mbarrier or for the cluster, and will run the op again
    at_group: int  # they wait for the other warps of their warpgroup
    timed_out: int
    at_cluster: int  # they have arrived at the cluster's barrier
    past_cluster: int  # and so has everyone else
    most_registers: int  # per thread, as it has asked
    yielded: int
    arrived: int
    sync_clock: int  # the block's clock when all of this warp last met
    seen_progress: int
    polls: int
    instructions: int
    copies: int
    copy_count: int
    on_detour: int  # the lanes that an unset value has sent one way or the other
    detour_start: LaneInts
    detour_origin: LaneLongs
    lane_pc: LaneInts
    last_store: LaneInts
    copy_group: LaneInts
    spent: LaneWords


VACANT, RUNNING, AT_GRID_SYNC = range(3)


class Block(Record):
    state: int
    slot: int
    rank: int  # in its cluster, whose blocks have slots side by side
    index: int  # cluster by cluster
    is_stalled: int
    warps: int
    shared: int  # an arena
    cursor: int
    live_warps: int  # a mask
    live_threads: int
    exits_reported: int
    tainted: int  # whether any register holds an unset value
    clock: int  # ticks at every barrier, meeting and fence
    barrier_clock: int
    barrier_pc: int
    barrier_thread: int
    seen_progress: int
    seen_polls: int
    idle_rounds: int
    polls: int
    open_barriers: int  # a mask
    parities: int  # a mask, with the cluster's barrier after the block's
    arrived: Annotated[Items, f"({BARRIERS},)i8"]  # masks of warps
    expected: Annotated[Items, f"({BARRIERS},)i8"]  # warps, or 0 for the whole block
    votes: Annotated[Items, f"({BARRIERS},)i8"]


class Machine(Record):
    run_warp: int  # the core's larger parts are compiled apart, which is much quicker
    settle_barriers: int  # 0 if the kernel has none
    follow_guard: int
    follow_bits: int
    pass_turn: int  # 0 unless the kernel is pipelined
    ops: int
    op_count: int
    regions: int
    region_count: int
    blocks: int
    slots: int  # blocks get a second slot only when the first cannot go on alone
    slot_limit: int
    current: int
    resident: int
    at_grid: int
    grid_clock: int
    next_block: int
    block_count: int  # how many to run
    grid_clusters: int
    next_cluster: int
    block_stride: int  # 1, unless blocks are sampled
    cutoff: int  # a warp that has run this many instructions exits
    traced_block: int
    longest_block: int  # in warp instructions
    slowest_warp: int  # in instructions too
    longest_warps: int  # the instructions of each block's longest warp, summed
    grid_x: int  # in clusters
    grid_y: int
    cluster_x: int
    cluster_y: int
    cluster_z: int
    cluster_blocks: int
    register_pool: int  # for setmaxnreg: of one lane of each warp of a block
    threads: int
    warp_count: int
    register_bytes: int
    shared_bytes: int
    stack_bytes: int  # per thread
    has_calls: int
    tracks_unset: int
    tracks_stack: int
    watched: int
    is_rehearsal: int
    events: int
    event_count: int
    event_limit: int
    event_kinds: int  # a mask of the kinds among the events
    sink: int  # where an access that is out of bounds goes instead
    fuel: int
    budget: int
    progress: int  # counts writes that changed memory, and exits
    seen_progress: int
    idle_polls: int
    timeouts: int  # since the progress was this
    timeouts_progress: int
    first_block_lags: int  # whether it has yet to give up a turn unasked
    paused_after: int  # the instructions of the warp that was running when the burst ended
    stop_pc: int
    stop_lanes: int
    burst: int  # counts them
    burst_fuel: int
    burst_events: int
    executed: int  # by all ops, up to the end of the last burst
    bulk_work: int  # as many ops as would take as long as its bulk copies and warpgroup products
    scratch: int
    # The rest is for `shortcuts`.
    access: int  # the plain step
    access_quickly: int
    keeps_together: int  # whether lanes that meet a barrier together go on without being chosen anew
    shared_reads: int  # one of the ways below
    is_alone: int  # whether blocks run one by one, and what is set stays set
    shared_count: int
    shared_block: int  # the block, and its barrier clock, that the next four are about
    shared_phase: int
    held: int  # events. The offsets of each are those of the one at its `detail`, plus its `changed`
    held_count: int
    held_arrays: int  # masks, in which arrays 64 apart share a bit
    written_arrays: int
    trains: int
    train_epoch: int  # rises whenever what their leaders found may no longer hold


# What becomes of a read of shared memory. REPORTED is an ACCESS like any other. The rest are counted in REQUESTS, and
# HELD ones are also reported, if their array is written before the next barrier.
REPORTED, COUNTED_ONLY, HELD = range(3)
MAX_HELD = 8192


# Why the core hands control back, to its own scheduler or to Python.
CONTINUE, SWITCH, IDLE, STALLED, FINISHED, GRID_WAIT = range(6)
PAUSED, NEEDS_SLOT, HOST_CALL, DONE, STUCK, SPINNING, RUNAWAY = range(6, 13)
OUTCOMES = 16  # a compiled segment returns this many times the ops that it has done, plus one of those

# Kinds of event.
ACCESS = 0  # `other`: how many slots further on its shared memory is. `detail`: the lane behind a bulk copy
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
REQUESTS = 15  # `detail` reads of shared memory with these offsets, or with them all moved by whole words
COUNTED_READ = 16  # one of those, which may race
PARTIAL = 17  # not an event, but set among a burst's kinds: a BARRIER or a MEETING left some threads out

# Those of a pipelined kernel. `offsets` holds a Signal, and `other` is as for ACCESS.
BARRIER_MADE, ARRIVED, PASSED, BULK_READ, BULK_WRITE = range(18, 23)
PRODUCT = 23  # a wgmma, for each of its four warps. `offsets`, as longs: the descriptors of A and B
COPIES_COMMITTED, COPIES_AWAITED, PRODUCTS_COMMITTED, PRODUCTS_AWAITED = range(24, 28)
PROXY_FENCE, PRODUCT_FENCE, ACCUMULATOR_USED, BLOCK_EXITED = range(28, 32)
MISUSE = 32  # `other`: one of the ways below; `detail`: the address or number at fault

NO_BUFFER, MISALIGNED_BUFFER, NO_BARRIER, NO_SUCH_BLOCK, BAD_SIZE, BAD_MAP, UNKNOWN_MAP = range(7)
MISALIGNED_SOURCE, OUTSIDE_ARRAY, BAD_DESCRIPTOR, UNEQUAL_DESCRIPTORS, TOO_MANY_ARRIVALS = range(7, 12)

# A barrier's key is an mbarrier's offset in shared memory, or this plus the number of one of the block's own.
NUMBERED_BARRIER = 1 << 20
CLUSTER_BARRIER = NUMBERED_BARRIER + BARRIERS  # in the cluster's first block
IN_A_GROUP = CLUSTER_BARRIER + 1  # no barrier: a bulk copy that wait_group waits for


class Signal(Record):
    key: Int32
    parity: Int32  # of the barrier's current phase
    home: Int32  # the barrier's, as `other`
    start: Int32  # of a bulk copy's buffer in shared memory
    size: Int32
    is_sequel: Int32  # to an earlier event of the same instruction


class Event(Record):
    """Three cache lines."""

    offsets: LaneWords  # first, so that the record's address is theirs
    kind: Int32
    pc: Int32
    region: Int32
    slot: Int32
    warp: Int32
    other: Int32
    lanes: Word
    changed: Word  # the lanes whose write changed memory
    clock: Word
    barrier_clock: Word
    sync_clock: Word
    grid_clock: Word
    block: int
    detail: int


class Train(Record):
    """Reads of shared memory from one address register. What the first finds out serves the others."""

    offsets: LaneWords  # the leader's
    least: int  # the others' distances from those
    most: int
    offset: int  # the leader's constant
    epoch: int  # the rest holds while this is the machine's
    data: int
    map: int
    region: int
    held: int  # the leader's event, and its REQUESTS
    requests: int


MAX_COPIES = 128


class Copy(Record):
    offsets: LaneWords
    groups: LaneInts
    lanes: int
    region: int
    pc: int


op_at = record_accessor(Op)
region_at = record_accessor(Region)
warp_at = record_accessor(Warp)
block_at = record_accessor(Block)
machine_at = record_accessor(Machine)
event_at = record_accessor(Event)
train_at = record_accessor(Train)
copy_at = record_accessor(Copy)
signal_at = record_accessor(Signal)


OPERANDS = Op.offset_of("operands")
LANE_PC = Warp.offset_of("lane_pc")
SPENT = Warp.offset_of("spent")
COPY_GROUP = Warp.offset_of("copy_group")
BARRIER_STATE = Block.offset_of("open_barriers")  # and the fields after it
BARRIER_STATE_BYTES = Block.dtype.itemsize - BARRIER_STATE
LAST_STORE = Warp.offset_of("last_store")
