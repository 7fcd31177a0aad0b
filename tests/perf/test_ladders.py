"""The benchmark's kernels compute what they claim to, and its scores mean what they say."""

from dataclasses import replace

import numpy as np
import pytest
from numba import cuda

from ladders import summary
from ladders.cards import CARDS, device_of
from ladders.cases import ALPHA, BETA, Array
from ladders.rows import Row, Subject, read_csv, timings
from ladders.running import case_of, launch, report_of
from ladders.scoring import Result, clear_pairs, mean_error, measured_seconds, wrong_pairs
from support import reports
from warplab.frontends.selection import use_virtual_gpus

KERNELS = {(row.program, row.kernel): row for row in reversed(timings())}
UNGUARDED = ("v6", "v7", "k3", "k4", "k5", "k6", "k7", "k8", "k9", "k10")


def kernels_of(*prefixes):
    rows = [row for row in KERNELS.values() if row.program.startswith(prefixes)]
    return pytest.mark.parametrize("row", rows, ids=[f"{row.program}-{row.kernel}" for row in rows])


def random_array(generator, array):
    if np.issubdtype(array.dtype, np.integer):
        return generator.integers(0, 512, array.shape, array.dtype)
    return generator.uniform(-1, 1, array.shape).astype(array.dtype)


def run(row, problem, prepare=lambda *arrays: None):
    """Launches the row's kernel at another size, with checks. Returns its arrays as they were before and after."""
    subject, device, generator = replace(row, problem=problem), CARDS[row.device], np.random.default_rng(0)
    values = [random_array(generator, item) if isinstance(item, Array) else item for item in case_of(subject).arguments]
    before = [value for value in values if isinstance(value, np.ndarray)]
    prepare(*before)
    use_virtual_gpus(device)
    arguments = [cuda.to_device(value) if isinstance(value, np.ndarray) else value for value in values]
    with reports() as collected:
        launch(subject, device, arguments)
    assert [[finding.message for finding in report.errors] for report in collected] == [[]]
    return before, [item.copy_to_host() for item in arguments if hasattr(item, "copy_to_host")]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=False)


@kernels_of("sgemm")
def test_sgemm(row):
    if row.kernel.split("_")[0] in UNGUARDED:
        problem = "m=256 n=384 k=96" if row.kernel == "k3_tiled" else "m=256 n=384 k=48"
    else:
        problem = "m=70 n=132 k=44" if row.kernel in ("vectorized", "triton_64x64x32") else "m=70 n=133 k=45"
    (a, b, c), (*_, out) = run(row, problem)
    scaled = row.program in ("sgemm_blocked", "sgemm_warp_tiles")
    assert_close(out, ALPHA * (a @ b) + BETA * c if scaled else a @ b)


@kernels_of("transpose")
def test_transpose(row):
    (x, _), (_, out) = run(row, "rows=45 cols=70")
    np.testing.assert_array_equal(out, x.T)


@kernels_of("reduction")
def test_reduction(row):
    problem = "n=2500 blocks=3" if "blocks" in row.sizes else "n=2500"
    (x, _), (_, sums) = run(row, problem, lambda x, sums: sums.fill(0))
    assert_close(sums.sum(), x.sum())


@kernels_of("vector_add", "matrix_add")
def test_add(row):
    (a, b, _), (*_, c) = run(row, "n=2500" if row.program == "vector_add" else "rows=21 cols=50")
    np.testing.assert_array_equal(c, a + b)


@kernels_of("streams")
def test_streams(row):
    (a, b, *rest), (out, *_) = run(row, "n=300 block=128", lambda a, b, *_: b.put([7, 299], 3.0))
    expected = {
        "read": lambda: np.where(b == 3.0, 1.0, a),
        "scale": lambda: 1.5 * b,
        "triad": lambda: b * rest[1] + rest[0],
        "five_point": lambda: np.r_[a[:2], np.convolve(b, [0.1, 0.2, 0.4, 0.2, 0.1], "valid"), a[-2:]],
    }
    assert_close(out, expected[row.kernel]())


@pytest.mark.parametrize("device", ["a100-80gb", "v100"])
@pytest.mark.parametrize(("block", "published"), [(128, 0.125), (256, 0.25), (512, 0.5), (1024, 1.0)])
def test_streams_run_at_the_published_occupancy(device, block, published):
    subject = Subject(device, "streams", "triad", f"n=2048 block={block}")
    assert report_of(subject, CARDS[device]).occupancy == published


@kernels_of("l1_strides")
def test_strided_loads(row):
    (x, _), (_, out) = run(row, "stride=3 loads=24")
    own = x[np.arange(1024)[:, None] % 64 * 3 + np.arange(0, 32, 4)]
    assert_close(out, 3 * (own[:, :4] * own[:, 4:]).sum(axis=1))


@kernels_of("matrix_sums")
def test_matrix_sums(row):
    (x, _), (_, sums) = run(row, "n=270")
    assert_close(sums, x.sum(axis=1 if row.kernel == "row_sums" else 0))


@kernels_of("histogram")
def test_histogram(row):
    (x, _), (_, counts) = run(row, "n=2500 block=64", lambda x, counts: counts.fill(0))
    np.testing.assert_array_equal(counts, np.bincount(x, minlength=512))


@kernels_of("convolution")
@pytest.mark.parametrize("width", [3, 11])
def test_convolution(row, width):
    (x, _, *given), (_, out, *_) = run(row, f"rows=19 cols=35 width={width} channels=2")
    mask = given[0] if given else (np.arange(width**2).reshape(width, width) % 7 - 3) / 16
    padded = np.pad(x, [(width // 2,) * 2, (width // 2,) * 2, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, mask.shape, axis=(0, 1))
    assert_close(out, (windows * mask).sum(axis=(3, 4)).clip(0, 1))


def made_up(kernel, milliseconds, ladder="one", device="t4", clock_hz=None):
    return Row(device, "vector_add", kernel, "n=4", ladder, milliseconds, "ms", "A", clock_hz)


def test_every_figure_has_a_source_and_a_kernel():
    for record, row in zip(read_csv("timings.csv"), timings(), strict=True):
        assert all(record[key] for key in ("source_repo", "source_path", "source_commit", "licence"))
        assert row.grade in ("A", "B")
        assert 1e-5 < measured_seconds(row) < 20


@pytest.mark.parametrize(
    ("program", "kernel", "problem", "value", "unit", "seconds"),
    [
        ("sgemm_16", "tiled16", "m=1000 n=2000 k=500", 100, "GFLOP/s", 0.02),
        ("streams", "triad", "n=1000000 block=128", 64, "GB/s", 0.0005),
        ("l1_strides", "strided_loads", "stride=2 loads=1000", 2, "cycles per warp load", 64e-6),
        ("vector_add", "add_float4", "n=4", 250, "us", 0.00025),
    ],
)
def test_published_units_become_seconds(program, kernel, problem, value, unit, seconds):
    assert measured_seconds(Row("t4", program, kernel, problem, "one", value, unit, "A", 1e9)) == pytest.approx(seconds)


def test_scores():
    results = [
        Result(made_up("a", 1.0), 2e-3),
        Result(made_up("b", 1.25), 1e-3),  # too close to a for their order to count
        Result(made_up("c", 2.0), 2e-3),  # tied with a
        Result(made_up("d", 10.0, ladder="two"), 1e-3),
        Result(made_up("e", 10.0, device="a100"), 1e-3),
    ]
    assert mean_error(results) == pytest.approx((1 + 0.2 + 0 + 0.9 + 0.9) / 5)
    assert [(a.row.kernel, b.row.kernel) for a, b in clear_pairs(results)] == [("a", "c"), ("b", "c")]
    assert [(a.row.kernel, b.row.kernel) for a, b in wrong_pairs(results)] == [("a", "c")]


def test_the_summary_keeps_other_cards_apart_and_shows_what_each_allowance_is_worth():
    rows = [
        made_up("a", 2.0, clock_hz=CARDS["t4"].clock_hz / 2),
        made_up("b", 1.0, device="a100-80gb"),
        made_up("c", 0.1, device="v100"),
    ]

    def model(row, device):
        card = CARDS[row.device]
        return Result(row, 1e-3 * card.clock_hz / device.clock_hz * (1 if device.title == card.title else 1.2))

    both = [line for line in summary.lines(rows, model) if line.startswith("Both")]
    assert [line.split("mean error ")[1].split(",")[0] for line in both] == ["0.0%", "25.0%", "10.0%"]
    assert device_of(rows[1], own_dram=False) == CARDS["a100"]
