"""Runs one PTX instruction over many operands, and does floating point exactly, with fractions."""

import itertools
import math
import random
from fractions import Fraction

import numpy as np

import warplab

FORMATS = {"f16": (5, 10), "bf16": (8, 7), "tf32": (8, 10), "f32": (8, 23), "f64": (11, 52)}


def run_instruction(text, result_bits, operand_bits, rows):
    """`text` writes %d from %a, %b, %c and %e. A width of 1 is a predicate. ptxas vouches for the text."""
    names, lines = "abce"[: len(operand_bits)], []
    for name, bits in zip("d" + names, (result_bits, *operand_bits), strict=True):
        lines.append(f".reg .pred %{name};" if bits == 1 else f".reg .b{max(16, bits)} %{name};")
    for index, (name, bits) in enumerate(zip(names, operand_bits, strict=True), 1):
        load = f"ld.global.b{max(16, bits)} %{name}, [%row+{8 * index}];"
        lines.append(f"ld.global.b32 %w, [%row+{8 * index}]; setp.ne.b32 %{name}, %w, 0;" if bits == 1 else load)
    store = f"st.global.b{result_bits} [%row], %d;"
    lines += [f"{text};", "selp.b32 %w, 1, 0, %d; st.global.b32 [%row], %w;" if result_bits == 1 else store]
    kernel = warplab.ptx(f"""
        .version 8.4
        .target sm_89
        .address_size 64
        .visible .entry k(.param .u64 table) {{
            .reg .b64 %row; .reg .b32 %w, %x;
            ld.param.u64 %row, [table];
            mov.u32 %w, %ctaid.x; mov.u32 %x, %tid.x; mad.lo.u32 %w, %w, 32, %x;
            mad.wide.u32 %row, %w, {8 * (1 + len(names))}, %row;
            {" ".join(lines)}
        }}""")["k"]
    table = np.zeros((-(-len(rows) // 32) * 32, 1 + len(names)), np.uint64)
    table[: len(rows), 1:] = np.array(rows, np.uint64)
    kernel[len(table) // 32, 32](table)
    return table[: len(rows), 0].tolist()


def combinations(*columns, limit=600):
    """All of them, or a fixed sample."""
    if math.prod(map(len, columns)) <= limit:
        return list(itertools.product(*columns))
    choose = random.Random(0).choice
    return [tuple(map(choose, columns)) for _ in range(limit)]


def integer_edges(bits):
    top, generator = 2 ** (bits - 1), random.Random(bits)
    values = [0, 1, 2, 7, 8, 15, 16, 31, 32, 33, 63, 64, 255, 256, -1, -2, -7, top - 1, top, top + 1]
    return sorted({value % 2**bits for value in values} | {generator.getrandbits(bits) for _ in range(4)})


def signed(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def width(name):
    return 1 + sum(FORMATS[name])


def float_edges(name):
    exponent_bits, fraction_bits = FORMATS[name]
    one, infinity = (2 ** (exponent_bits - 1) - 1) << fraction_bits, (2**exponent_bits - 1) << fraction_bits
    unit, generator = 1 << fraction_bits, random.Random(name)
    codes = [0, 1, unit - 1, unit, unit + 1, one - 1, one, one + 1, one + unit // 2, one - unit, one + unit + unit // 4]
    codes += [one - (fraction_bits + 1) * unit, infinity - 1, infinity, infinity + unit // 2]
    codes += [one + generator.randrange(-6 * unit, 12 * unit) for _ in range(8)]
    return codes + [code | 1 << exponent_bits + fraction_bits for code in codes]


def decode(code, name):
    """Python's float holds every one of these formats exactly."""
    exponent_bits, fraction_bits = FORMATS[name]
    rest, fraction = divmod(code, 2**fraction_bits)
    sign, exponent = divmod(rest, 2**exponent_bits)
    if exponent == 2**exponent_bits - 1:
        value = math.nan if fraction else math.inf
    else:
        scale = max(1, exponent) - (2 ** (exponent_bits - 1) - 1) - fraction_bits
        value = math.ldexp(fraction + (2**fraction_bits if exponent else 0), scale)
    return -value if sign % 2 else value


def rounded(value, name, mode):
    """The float that IEEE 754 rounds an exact value to. Zeros, infinities and NaN pass through."""
    if isinstance(value, float) and (value == 0 or not math.isfinite(value)):
        return value
    exponent_bits, fraction_bits = FORMATS[name]
    bias, size = 2 ** (exponent_bits - 1) - 1, abs(Fraction(value))
    if size == 0:
        return 0.0
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= Fraction(2) ** exponent > size
    step = Fraction(2) ** (max(exponent, 1 - bias) - fraction_bits)
    outwards = mode == ("rm" if value < 0 else "rp")
    if mode in ("rn", "rna"):
        count = round(size / step) if mode == "rn" else math.floor(size / step + Fraction(1, 2))
    else:
        count = math.ceil(size / step) if outwards else math.floor(size / step)
    largest = (2 - Fraction(2) ** -fraction_bits) * 2**bias
    result = (
        math.inf
        if count * step > largest and (outwards or mode in ("rn", "rna"))
        else float(min(count * step, largest))
    )
    return -result if value < 0 else result


def assert_same_floats(codes, name, expected, rows):
    """Signs of zero count; payloads of NaN do not."""
    for code, wanted, row in zip(codes, expected, rows, strict=True):
        assert repr(decode(code, name)) == repr(float(wanted)), f"operands {[hex(item) for item in row]}"
