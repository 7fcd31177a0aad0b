"""Honest float32 arithmetic passes with room to spare, and less precise arithmetic fails. All in NumPy.

`pytest -s` prints how much of the tolerance each way of working uses.
"""

import ml_dtypes
import numpy as np
import pytest

from warplab.exercises.catalog import EXERCISES
from warplab.exercises.spec.inputs import extreme_rows, normal_inputs, peaked_rows
from warplab.exercises.spec.tolerances import matrix_product, prefix_sums, softmax_rows, summed

ROOM = 0.5  # of the tolerance, at most
SEEDS = range(20)


def serial(terms):
    return terms.cumsum(-1, dtype=np.float32)[..., -1]


def in_groups(terms, size):
    padded = np.pad(terms, [*[(0, 0)] * (terms.ndim - 1), (0, -terms.shape[-1] % size)])
    return padded.reshape(*terms.shape[:-1], -1, size)


def pairwise(terms):
    while terms.shape[-1] > 1:
        terms = serial(in_groups(terms, 2))
    return terms[..., 0]


ORDERS = {
    "serial": serial,
    "pairwise": pairwise,
    "blocked": lambda terms: serial(serial(in_groups(terms, 256))),
    "strided": lambda terms: pairwise(serial(in_groups(terms, 32).swapaxes(-1, -2))),
    "atomic": lambda terms: serial(terms[..., np.random.default_rng(0).permutation(terms.shape[-1])]),
}
TERMS = {
    "signed": lambda random, shape: random.standard_normal(shape, np.float32),
    "positive": lambda random, shape: random.random(shape, np.float32),
    "squares": lambda random, shape: random.standard_normal(shape, np.float32) ** 2,
}
COARSER = {
    "float16": lambda x: x.astype(np.float16).astype(np.float32),
    "bfloat16": lambda x: x.astype(ml_dtypes.bfloat16).astype(np.float32),
    "tf32": lambda x: ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32),
}
PRODUCTS = {"matrix_product": matrix_product, "matmul": EXERCISES["matmul"].expected}


def each(name, table):
    return pytest.mark.parametrize(name, table.values(), ids=table)


def used(actual, expected, *inputs):
    """The worst error, as a share of its tolerance."""
    values, tolerance = expected(*(array.astype(np.float64) for array in inputs))
    return float(np.nan_to_num(abs(actual - values) / tolerance, nan=np.inf).max())


def assert_room(shares):
    print(f"uses at most {max(shares):.2f}")
    assert max(shares) < ROOM


def assert_refused(shares):
    print(f"uses at least {min(shares):.1f}")
    assert min(shares) > 2


def row_sums(x):
    return summed(x, axis=-1)


@each("terms", TERMS)
@each("order", ORDERS)
def test_sums_in_any_order(order, terms):
    shapes = [(20_000, 2), (20_000, 7), (5_000, 100), (200, 5_000), (20, 70_001), (2, 2**20), (1, 2**22)]
    xs = (terms(np.random.default_rng(shape), shape) for shape in shapes)  # each row is a trial
    assert_room([used(order(x), row_sums, x) for x in xs])


@each("terms", TERMS)
@pytest.mark.parametrize("exclusive", [False, True])
def test_prefix_sums_serial_and_by_doubling(terms, exclusive):
    shares = []
    for shape in ((5_000, 9), (200, 1_000), (10, 70_001)):
        x = terms(np.random.default_rng(shape), shape)
        doubled = x.copy()
        for power in range(shape[1].bit_length()):
            doubled[:, 2**power :] = doubled[:, 2**power :] + doubled[:, : -(2**power)]
        for scan in (x.cumsum(1, dtype=np.float32), doubled):
            shares.append(used(scan - x * exclusive, lambda x: prefix_sums(x, exclusive), x))
    assert_room(shares)


def product(a, b, order=serial):
    return order(a[:, None, :] * b.T[None])


@each("expected", PRODUCTS)
@each("order", ORDERS)
def test_products_in_any_order(order, expected):
    pairs = [normal_inputs(np.random.default_rng(depth), (60, depth), (depth, 60)) for depth in (1, 2, 5, 64, 1_000)]
    assert_room([used(product(a, b, order), expected, a, b) for a, b in pairs])


def two_pass_softmax(x, order=serial, rounded=lambda weights: weights):
    weights = rounded(np.exp(x - x.max(1, keepdims=True)))
    return weights / order(weights)[:, None]


def online_softmax(x):
    top, total = np.full(len(x), -np.inf, np.float32), np.zeros(len(x), np.float32)
    for column in x.T:
        higher = np.maximum(top, column)
        top, total = higher, total * np.exp(top - higher) + np.exp(column - higher)
    return np.exp(x - top[:, None]) * (1 / total[:, None])


def base_two_softmax(x):
    scaled = x * np.float32(np.log2(np.e))
    weights = np.exp2(scaled - scaled.max(1, keepdims=True))
    return weights / pairwise(weights)[:, None]


def log_sum_softmax(x):
    top = x.max(1, keepdims=True)
    return np.exp(x - (top + np.log(serial(np.exp(x - top)))[:, None]))


def rows(inputs, seed, shape):
    return inputs(np.random.default_rng(seed), shape)[0].astype(np.float32)


@pytest.mark.parametrize("inputs", [extreme_rows, peaked_rows])
@pytest.mark.parametrize("softmax", [two_pass_softmax, online_softmax, base_two_softmax, log_sum_softmax])
def test_softmax_in_any_form(softmax, inputs):
    xs = (rows(inputs, 0, shape) for shape in ((5_000, 2), (2_000, 33), (200, 1_025), (40, 9_001)))
    assert_room([used(softmax(x), softmax_rows, x) for x in xs])


@each("coarser", COARSER)
def test_less_precision_fails_for_every_seed(coarser):
    sums, scans, products, softmaxes = [], [], [], []
    for seed in SEEDS:
        x, a, b = normal_inputs(np.random.default_rng(seed), (33, 130), (17, 33), (33, 9))
        sums.append(used(serial(coarser(x)), row_sums, x))
        scans.append(used(coarser(x).cumsum(1), prefix_sums, x))
        products += [used(product(coarser(a), coarser(b)), expected, a, b) for expected in PRODUCTS.values()]
        x = rows(extreme_rows, seed, (33, 130))
        softmaxes.append(used(two_pass_softmax(x, rounded=coarser), softmax_rows, x))
    for shares in (sums, scans, products, softmaxes):
        assert_refused(shares)


def test_zeros_and_constants_fail_however_long_the_sum():
    shares = []
    for seed in SEEDS:
        x, a, b = normal_inputs(np.random.default_rng(seed), (2**18,), (4, 2_000), (2_000, 4))
        wide = rows(extreme_rows, seed, (3, 9_001))
        shares += [used(0, summed, x), *(used(0, expected, a, b) for expected in PRODUCTS.values())]
        shares += [used(constant, softmax_rows, wide) for constant in (0, 1 / 9_001)]
    assert_refused(shares)


def test_only_peaked_rows_refuse_a_shift_that_is_not_the_maximum():
    shares = {}
    for inputs in (extreme_rows, peaked_rows):
        x = rows(inputs, 0, (33, 130))
        with np.errstate(all="ignore"):
            weights = np.exp(x - x[:, :1])
            shares[inputs] = used(weights / pairwise(weights)[:, None], softmax_rows, x)
    assert shares[extreme_rows] < 1 < shares[peaked_rows]
