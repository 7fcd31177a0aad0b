"""Floating point against exact rational arithmetic, rounded once."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from exact import (
    assert_same_floats,
    combinations,
    decode,
    float_edges,
    integer_edges,
    rounded,
    run_instruction,
    signed,
    width,
)

MODES = ["rn", "rz", "rm", "rp"]
INTEGRAL = {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}


@pytest.fixture(autouse=True)
def newest_device(l4):
    pass


def run(opcode, result_bits, name, count):
    rows = combinations(*[float_edges(name)] * count, limit=2200)
    text = f"{opcode} %d, {', '.join(f'%{letter}' for letter in 'abc'[:count])}"
    values = [[decode(code, name) for code in row] for row in rows]
    return run_instruction(text, result_bits, [width(name)] * count, rows), values, rows


def exact(function, values, mode):
    """Special values and the signs of zeros follow IEEE 754, by way of NumPy."""
    with np.errstate(all="ignore"):
        if not all(map(math.isfinite, values)) or (function is operator.truediv and values[1] == 0):
            tame = [np.sign(value) if math.isfinite(value) and value else np.float64(value) for value in values]
            return float(function(*tame))
        result = function(*map(Fraction, values))
        if result or function in (operator.mul, operator.truediv):
            return result or float(function(*np.float64(values)))
    terms = {operator.add: values, operator.sub: [values[0], -values[1]], fma: [values[0] * values[1], values[-1]]}
    negative = [math.copysign(1, term) < 0 for term in terms[function]]
    return -0.0 if (any(negative) if mode == "rm" else all(negative)) else 0.0


def fma(a, b, c):
    return a * b + c


OPERATIONS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv, "fma": fma}


@pytest.mark.parametrize(
    ("operation", "name", "mode"),
    [(operation, name, mode) for operation in OPERATIONS for name in ("f32", "f64") for mode in MODES]
    + [(operation, "f16", "rn") for operation in ("add", "sub", "mul", "fma")]
    + [("fma", "bf16", "rn")],
)
def test_arithmetic_rounds_once(operation, name, mode):
    codes, values, rows = run(f"{operation}.{mode}.{name}", width(name), name, 2 + (operation == "fma"))
    assert_same_floats(
        codes, name, [rounded(exact(OPERATIONS[operation], row, mode), name, mode) for row in values], rows
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["f32", "f64"])
def test_square_root(name, mode):
    def root(value):
        if not 0 < value < math.inf:
            return value if value >= 0 else math.nan
        scaled = int(Fraction(value) * 4**700)
        low = math.isqrt(scaled)
        return rounded(Fraction(2 * low + (low * low != scaled), 2**701), name, mode)

    codes, values, rows = run(f"sqrt.{mode}.{name}", width(name), name, 1)
    assert_same_floats(codes, name, [root(*row) for row in values], rows)


def flushed(value):
    return math.copysign(0, value) if abs(value) < 2**-126 else value


def test_flush_to_zero_applies_to_operands_and_result():
    codes, values, rows = run("mul.ftz.f32", 32, "f32", 2)
    products = [rounded(exact(operator.mul, list(map(flushed, row)), "rn"), "f32", "rn") for row in values]
    assert_same_floats(codes, "f32", map(flushed, products), rows)


@pytest.mark.parametrize("name", ["f32", "f16"])
def test_saturation_clamps_and_turns_nan_into_zero(name):
    codes, values, rows = run(f"add.sat.{name}", width(name), name, 2)
    sums = [rounded(exact(operator.add, row, "rn"), name, "rn") for row in values]
    assert_same_floats(codes, name, [min(value, 1) if value > 0 else 0 for value in sums], rows)


@pytest.mark.parametrize("opcode", ["min.f32", "max.f32", "max.f64", "min.NaN.f32", "max.f16", "min.NaN.bf16"])
def test_extremes(opcode):
    def expected(row):
        numbers = [value for value in row if not math.isnan(value)]
        if len(numbers) < (2 if "NaN" in opcode else 1):
            return math.nan
        return (min if "min" in opcode else max)(numbers, key=lambda value: (value, math.copysign(1, value)))

    name = opcode.rpartition(".")[2]
    codes, values, rows = run(opcode, width(name), name, 2)
    assert_same_floats(codes, name, map(expected, values), rows)


@pytest.mark.parametrize("name", ["f16", "f32", "f64"])
@pytest.mark.parametrize("test", ["eq", "ne", "lt", "ge", "equ", "neu", "leu", "gtu", "num", "nan"])
def test_comparisons(name, test):
    def expected(a, b):
        if math.isnan(a) or math.isnan(b):
            return test == "nan" or (test.endswith("u") and test != "num")
        return test == "num" or (test != "nan" and getattr(operator, test[:2])(a, b))

    outcomes, values, _ = run(f"setp.{test}.{name}", 1, name, 2)
    assert outcomes == [expected(*row) for row in values]


@pytest.mark.parametrize(
    ("opcode", "function"),
    [
        ("ex2", np.exp2),
        ("lg2", np.log2),
        ("sin", np.sin),
        ("cos", np.cos),
        ("tanh", np.tanh),
        ("rsqrt", lambda x: 1 / np.sqrt(x)),
        ("rcp", np.reciprocal),
    ],
)
def test_approximations_are_within_their_bounds(opcode, function):
    codes, values, _ = run(f"{opcode}.approx.f32", 32, "f32", 1)
    with np.errstate(all="ignore"):
        expected = function(np.ravel(values)).astype(np.float32)
    np.testing.assert_allclose(np.uint32(codes).view(np.float32), expected, rtol=2**-22, atol=2**-149)


@pytest.mark.parametrize(
    ("target", "source", "mode"),
    [(target, source, mode) for target, source in (("f32", "f64"), ("f16", "f64"), ("f16", "f32")) for mode in MODES]
    + [("bf16", "f32", "rn"), ("bf16", "f32", "rz"), ("tf32", "f32", "rna")],
)
def test_narrowing(target, source, mode):
    near = [np.float64(decode(code, target)) for code in float_edges(target)]
    steps = [0, 2**-30, -(2**-30), *(sign * 2.0**-shift for sign in (1, -1) for shift in (8, 11, 12, 24, 25))]
    with np.errstate(all="ignore"):
        nudged = np.array([value * (1 + step) for value in near for step in steps] + [value / 2 for value in near])
        rows = [(code,) for code in nudged.astype(f"f{width(source) // 8}").view(f"u{width(source) // 8}").tolist()]
    rows += [(code,) for code in float_edges(source)]
    codes = run_instruction(
        f"cvt.{mode}.{target}.{source} %d, %a", 32 if target == "tf32" else width(target), [width(source)], rows
    )
    expected = [rounded(decode(code, source), target, mode) for (code,) in rows]
    assert_same_floats(codes, "f32" if target == "tf32" else target, expected, rows)


@pytest.mark.parametrize(("target", "source"), [("f32", "f16"), ("f64", "f16"), ("f32", "bf16"), ("f64", "f32")])
def test_widening_is_exact(target, source):
    codes, values, rows = run(f"cvt.{target}.{source}", width(target), source, 1)
    assert_same_floats(codes, target, np.ravel(values), rows)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source", ["s32", "u32", "s64", "u64"])
@pytest.mark.parametrize("target", ["f16", "f32", "f64"])
def test_integer_to_float(target, source, mode):
    bits = int(source[1:])
    ties = [
        (2**high + 2 ** (high - gap) + extra) % 2**bits for high in (25, 54, 62) for gap in (11, 24) for extra in (0, 1)
    ]
    rows = [(value,) for value in integer_edges(bits) + ties]
    codes = run_instruction(f"cvt.{mode}.{target}.{source} %d, %a", width(target), [bits], rows)
    expected = [rounded(signed(value, bits) if source[0] == "s" else value, target, mode) for (value,) in rows]
    assert_same_floats(codes, target, expected, rows)


@pytest.mark.parametrize("mode", INTEGRAL)
@pytest.mark.parametrize(
    ("target", "source"),
    [("s32", "f32"), ("u32", "f32"), ("s64", "f32"), ("u64", "f64"), ("s16", "f16"), ("u8", "f64")],
)
def test_float_to_integer_saturates(target, source, mode):
    bits = int(target[1:])
    low = -(2 ** (bits - 1)) if target[0] == "s" else 0

    def expected(value):
        if math.isnan(value):
            return 2 ** (bits - 1) if bits == 64 or source == "f64" else 0
        return max(low, min(low + 2**bits - 1, value if math.isinf(value) else INTEGRAL[mode](value))) % 2**bits

    results, values, _ = run(f"cvt.{mode}.{target}.{source}", bits, source, 1)
    assert results == [expected(*row) for row in values]


@pytest.mark.parametrize(("name", "dtype"), [("e4m3", ml_dtypes.float8_e4m3fn), ("e5m2", ml_dtypes.float8_e5m2)])
def test_eight_bit_floats_match_ml_dtypes(name, dtype):
    every = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
    halves = run_instruction(f"cvt.rn.f16x2.{name}x2 %d, %a", 32, [16], [(code,) for code in range(256)])
    np.testing.assert_array_equal(np.uint32(halves).astype(np.uint16).view(np.float16), every)

    values, top = (
        np.concatenate([every * scale for scale in (1, 1.0625, 1.125, 1.3)]),
        float(ml_dtypes.finfo(dtype).max),
    )
    rows = [(0, code) for code in values.view(np.uint32).tolist()]
    codes = run_instruction(f"cvt.rn.satfinite.{name}x2.f32 %d, %a, %b", 16, [32, 32], rows)
    expected = values.clip(-top, top).astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(np.uint8(codes).view(dtype).astype(np.float32), expected)


def test_pairs_of_halves_work_apart():
    a, b = np.random.default_rng(0).normal(size=(2, 64, 2)).astype(np.float16)
    rows = list(zip(a.view(np.uint32).ravel().tolist(), b.view(np.uint32).ravel().tolist(), strict=True))
    products = np.uint32(run_instruction("mul.f16x2 %d, %a, %b", 32, [32, 32], rows))
    np.testing.assert_array_equal(products.view(np.float16).reshape(64, 2), a * b)


def test_directed_rounding_does_not_leak_into_the_host():
    run("add.rm.f32", 32, "f32", 2)
    assert np.float32(1) - np.float32(2**-30) == 1
