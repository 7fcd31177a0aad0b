"""Seeded random kernels, most of them faulty, give the same results, findings and counters by every path."""

import gc
import random
from pathlib import Path

import numpy as np
import pytest
from numba import cuda

import warplab
from support import define, findings_of
from warplab.gpu import execution
from warplab.gpu.loading.kernel_cache import forget_kernels
from warplab.runtime import launcher

SIZE, TILE = 512, 128
TYPES = ["uint8", "int16", "int32", "int64", "float32", "float64"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.is_careful = seed % 2 == 0  # these keep in range, so that most of them can be proved to

    def index(self, size):
        pick, small = self.random.choice, self.random.randrange(1, 9)
        base = pick(["t", "t", "i", "i", "k", "u", "t // 4", "t ^ 1", "(t & 7) * 16", "63 - t"])
        index = pick([base, base, f"({base}) + {small}", f"({base}) * {small} + k", f"({base}) - {small}"])
        guards = [f"({index}) % {size}", f"({index}) & {size - 1}", f"max(0, min({index}, {size - 1}))"]
        return pick(guards if self.is_careful else [*guards, index, index, f"min({index}, {size})"])

    def place(self, arrays):
        name = self.random.choice(arrays)
        if name == "grid":
            return f"grid[{self.index(16)}, {self.index(32)}]"
        return f"{name}[{self.index(TILE if name in ('tile', 'other') else SIZE)}]"

    def statements(self, depth, is_uniform):
        for _ in range(self.random.randrange(2, 5)):
            kinds = ["load", "load", "store", "count", "wide", "shuffle", *["barrier"] * is_uniform]
            match self.random.choice(kinds + ["if", "for", "for"] * bool(depth)):
                case "load":
                    yield f"v += {self.place(['x', 'grid', 'tile', 'tile', 'other', 'out'])}"
                case "store":
                    yield f"{self.place(['tile', 'other', 'out'])} = v"
                case "count":
                    yield f"cuda.atomic.add(counts, {self.index(SIZE)}, 1)"
                case "wide":  # it outgrows 32 bits in some lanes
                    yield f"u = u * {self.random.choice([3, 4099, -65537])} + t"
                case "shuffle":
                    yield "u += cuda.shfl_xor_sync(cuda.activemask(), t, 0)"
                case "barrier":
                    yield "cuda.syncthreads()"
                case "if":
                    yield f"if {self.random.choice(['t < 40', 'u & 2', 't % 3 == 0', 'i >= n', 'v > 20'])}:"
                    yield from (f"    {line}" for line in self.statements(depth - 1, False))
                case "for":
                    limits = self.random.choice(["4", "n // 16", "1, 20, 3", "t & 3", "t, n, 32"])
                    yield f"for k in range({limits}):"
                    yield from (f"    {line}" for line in self.statements(depth - 1, is_uniform and "t" not in limits))

    def kernel(self, dtype):
        lines = [
            f"tile, other = cuda.shared.array({TILE}, np.{dtype}), cuda.shared.array({TILE}, np.{dtype})",
            "t, i, k = cuda.threadIdx.x, cuda.grid(1), 0",
            "u, v = t + 1, x[t]",
            f"for k in range(t, {TILE}, cuda.blockDim.x):",
            "    tile[k] = x[k]",
            *["    other[k] = 1"] * (self.random.random() < 0.8),
            "cuda.syncthreads()",
            *self.statements(2, True),
            *self.statements(2, True),
            "out[i] = v + (u >> 7 & 15)",
        ]
        head = "import numpy as np\nfrom numba import cuda\ndef kernel(x, grid, out, counts, n):"
        return "\n    ".join([head, *lines]) + "\n"


QUICK = [*range(6), 33]  # NVVM loses a label of the last one


@pytest.mark.parametrize("seed", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in range(200)])
def test_a_random_kernel(seed, tmp_path, every_way, monkeypatch):
    if seed % 3 == 2:  # some shortcuts begin only with a launch's second burst
        monkeypatch.setattr(execution, "_EVENTS_PER_BURST", 100)
    writer, dtype = Writer(seed), TYPES[seed // 2 % len(TYPES)]
    kernel = cuda.jit(define(writer.kernel(dtype), tmp_path, "kernel"))
    x = np.random.default_rng(seed).integers(0, 9, SIZE).astype(dtype)
    for threads in (64, writer.random.choice([32, 50, 128])):
        out = cuda.device_array_like(x) if threads == 50 else np.zeros_like(x)
        findings_of(kernel[3, threads], x, x.reshape(16, 32), out, np.zeros(SIZE, np.int32), 90)


MIXED = """
extern "C" __global__ void k(int *x, int *out) {
    __shared__ __align__(16) int tile[512];
    int t = threadIdx.x, *place = PLACE;
    for (int i = t; i < 512; i += blockDim.x) place[i] = x[i] + blockIdx.x;
    BARRIER;
    TYPE value = ((TYPE *)place)[(t + SHIFT) % 128];
    ((TYPE *)(out + 512 * blockIdx.x))[t] = value;
    ((TYPE *)place)[t] = value;
}"""


@pytest.mark.parametrize("type_", ["char", "short", "long long", "int4"])
@pytest.mark.parametrize("place", ["tile", "out + 1024"])
def test_memory_that_is_used_in_two_widths(place, type_, every_way):
    x = np.arange(512, dtype=np.int32)
    for barrier, shift in (("__syncthreads()", 0), ("__syncwarp()", 32)):
        macros = {"PLACE": place, "BARRIER": barrier, "TYPE": type_, "SHIFT": shift}
        kernel = warplab.cuda_c("".join(f"#define {name} {text}\n" for name, text in macros.items()) + MIXED)["k"]
        for blocks in (1, 2):
            findings = findings_of(kernel[blocks, 64], x, np.zeros(1536, np.int32))
            assert bool(findings) == bool(shift or (blocks == 2 and place != "tile"))


IN_TRAINS = """
extern "C" __global__ void k(int *x, int *out, int last, int late) {
    __shared__ TYPE tile[96], other[96];
    int t = threadIdx.x, total = 0;
    for (int turn = 0; turn < 3; turn++) {
        for (int i = t; i < last; i += blockDim.x) tile[i] = other[i] = x[i] + turn;
        __syncthreads();
        TYPE *near = tile + PLACE, *far = other + t / 16;
        total += near[1] * far[0] + near[0] * far[8] + near[-1] * far[3] + near[4] * far[64];
        if (t == late) tile[9] = total;
        __syncthreads();
    }
    out[blockIdx.x * blockDim.x + t] = total;
}"""


@pytest.mark.parametrize("type_", ["char", "int", "double"])
@pytest.mark.parametrize(
    ("place", "last", "late", "kinds"),
    [
        ("1 + t * (turn + blockIdx.x) % 90", 96, -1, set()),
        ("1 + t", 96, 70, {"race"}),
        ("1 + t", 84, -1, {"uninitialized"}),
        ("t", 96, -1, {"out_of_bounds"}),
        ("13 + t", 96, -1, {"out_of_bounds"}),
    ],
)
def test_reads_that_share_an_address_register(place, last, late, kinds, type_, every_way, monkeypatch):
    monkeypatch.setattr(execution, "_EVENTS_PER_BURST", 61)
    kernel = warplab.cuda_c(f"#define TYPE {type_}\n#define PLACE {place}{IN_TRAINS}")["k"]
    findings = findings_of(kernel[3, 80], np.arange(96, dtype=np.int32), np.zeros(240, np.int32), last, late)
    assert {finding.kind for finding in findings} == kinds


@cuda.jit
def follow_a_script(actions, places, out):
    cells, t, total = cuda.shared.array(TILE, np.int32), cuda.threadIdx.x, 0
    for phase in range(actions.shape[1]):
        for turn in range(actions.shape[2]):
            action, place = actions[cuda.blockIdx.x, phase, turn, t], places[cuda.blockIdx.x, phase, turn, t]
            if action == 1:
                total += cells[place]
            elif action == 2:
                cells[place] = cuda.grid(1) + phase
            elif action == 3:
                cuda.atomic.add(cells, place, 1)
        cuda.syncthreads()
    out[cuda.grid(1)] = total


@pytest.mark.parametrize("seed", range(12))
def test_a_rare_race_among_phases_that_are_clear(seed, every_way, monkeypatch):
    """In a phase each thread keeps to a cell of its own, in a row or shuffled, but for a few strays in late blocks."""
    monkeypatch.setattr(execution, "_EVENTS_PER_BURST", 150)  # nothing is cleared in a launch's first burst
    chance, shape = np.random.default_rng(seed), (6, 5, 3, 64)
    actions = chance.integers(0, 4 - seed % 2, shape) if seed % 3 else chance.integers(1, 3, (*shape[:3], 1))
    actions, places = np.broadcast_to(actions, shape).copy(), np.empty(shape, int)
    for phase in np.ndindex(shape[:2]):
        places[phase] = chance.permutation(TILE)[:64] if chance.random() < 0.5 else chance.integers(64) + np.arange(64)
    actions[:, 0, :2], places[:, 0, :2], actions[:, 0, 2] = 2, np.arange(TILE).reshape(2, 64), 0
    launch, out = follow_a_script[6, 64], np.zeros(6 * 64, int)
    assert not findings_of(launch, actions, places, out)
    block, phase, strays = chance.integers(2, 6), chance.integers(1, 5), slice(1 if seed % 4 else 32)
    actions[block, phase, 0], actions[block, phase, 1] = 2, 1 + seed % 3
    places[block, phase, 1, strays] = places[block, phase, 0, 32:][strays]
    assert {finding.kind for finding in findings_of(launch, actions, places, out)} == {"race"}


@cuda.jit
def walk_along_a_row(x, out, stride, shift):
    start, total = cuda.grid(1) * stride, 0
    for k in range(40):
        total += x[start + k + shift]
        out[start + k] = total
        if k % 9 == 0:
            total += out[start + k]
        if k == 20:
            cuda.atomic.add(out, start + k, 1)


@pytest.mark.parametrize(("stride", "shift"), [(40, 0), (41, 1), (48, 0), (256, 7)])
def test_requests_that_come_back_to_the_same_sectors(stride, shift, every_way):
    x = np.ones(240 * 256 + 7, np.float32)
    assert not findings_of(walk_along_a_row[3, 80], x, np.zeros_like(x), stride, shift)


@cuda.jit
def smooth(x, out, margin):
    i = cuda.grid(1)
    if margin <= i < x.size - margin:
        out[i] = x[i - 1] + x[i] + x[i + 1]


def test_compiled_code_goes_with_its_kernel(every_way):
    mappings = []
    for _ in range(12):
        findings_of(smooth[2, 64], np.ones(100), np.ones(100), 1)
        forget_kernels()
        gc.collect()
        mappings.append(Path("/proc/self/maps").read_text().count("\n"))
    assert mappings[-1] - mappings[1] < 50


def test_the_oracle_notices_a_wrong_proof(every_way, monkeypatch):
    monkeypatch.setattr(launcher, "are_in_range", lambda *_: True)
    with pytest.raises(AssertionError, match="smooth, interpreted"):
        findings_of(smooth[2, 64], np.ones(100), np.ones(100), 0)


@pytest.mark.parametrize(("margin", "says"), [(1, " proved:"), (0, "unproved:")])
def test_the_debug_setting_says_what_was_proved(margin, says, monkeypatch, capsys):
    monkeypatch.setenv("WARPLAB_DEBUG", "1")
    findings = findings_of(smooth[2, 64], np.ones(99), np.ones(99), margin)
    assert says in capsys.readouterr().err
    assert bool(findings) == (margin == 0)


def test_the_debug_setting_says_what_was_decoded_compiled_and_reused(monkeypatch, capsys):
    monkeypatch.setenv("WARPLAB_DEBUG", "1")
    x, out = warplab.to_device(np.ones(2**21, np.int16)), warplab.to_device(np.ones(2**21, np.int16))
    for _ in range(3):
        smooth.forall(x.size)(x, out, 1)
    stages = {line.split()[1] for line in capsys.readouterr().err.splitlines()}
    assert stages == {"decoded:", "proved:", "compiled:", "reused:"}
