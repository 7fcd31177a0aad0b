"""Each expectation follows the PTX ISA's own description, in Python's unbounded integers."""

import operator

import pytest

from exact import combinations, integer_edges, run_instruction, signed

TYPES = ["s16", "u16", "s32", "u32", "s64", "u64"]
WIDE = TYPES[2:]


def bit(value, position):
    return value >> position & 1


def from_bits(count, function):
    return sum(function(position) << position for position in range(count))


def clamp(value, bits, is_signed):
    low = -(2 ** (bits - 1)) if is_signed else 0
    return max(low, min(low + 2**bits - 1, value))


def quotient(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def extract(a, start, length, bits, is_signed):
    start, length = start & 255, length & 255
    sign = bit(a, min(start + length - 1, bits - 1)) if is_signed and length else 0
    return from_bits(bits, lambda i: bit(a, start + i) if i < length and start + i < bits else sign)


def permute(a, b, selector):
    source, result = (a | b << 32).to_bytes(8, "little"), []
    for nibble in (selector >> shift & 15 for shift in (0, 4, 8, 12)):
        result.append(255 * bit(source[nibble & 7], 7) if nibble & 8 else source[nibble])
    return int.from_bytes(bytes(result), "little")


def nth_set(mask, base, offset):
    if offset == 0:
        return base if bit(mask, base) else -1
    found = [at for at in (range(base, 32) if offset > 0 else range(base, -1, -1)) if bit(mask, at)]
    return found[abs(offset) - 1] if len(found) >= abs(offset) else -1


def parts(value, bits, is_signed):
    pieces = [value >> shift & 2**bits - 1 for shift in range(0, 32, bits)]
    return [signed(piece, bits) for piece in pieces] if is_signed else pieces


def cases():
    """(opcode, result bits, operand types, the result)."""
    for t in TYPES:
        n, s, two = int(t[1:]), t[0] == "s", (t, t)
        yield f"add.{t}", n, two, operator.add
        yield f"sub.{t}", n, two, operator.sub
        yield f"mul.lo.{t}", n, two, operator.mul
        yield f"mul.hi.{t}", n, two, lambda a, b, n=n: a * b >> n
        yield f"mad.hi.{t}", n, (t, t, t), lambda a, b, c, n=n: (a * b >> n) + c
        yield f"div.{t}", n, two, lambda a, b: quotient(a, b) if b else None
        yield f"rem.{t}", n, two, lambda a, b: a - b * quotient(a, b) if b else None
        yield f"min.{t}", n, two, min
        yield f"max.{t}", n, two, max
        yield f"sad.{t}", n, (t, t, t), lambda a, b, c: c + abs(a - b)
        yield f"shr.{t}", n, (t, "u32"), lambda a, count: a >> min(count, 64)
        for name in ("eq", "ne", "lt", "le", "gt", "ge") if n == 32 else ("lt",):
            yield f"setp.{name}.{t}", 1, two, getattr(operator, name)
        if n < 64:
            yield f"mul.wide.{t}", 2 * n, two, operator.mul
            yield f"mad.wide.{t}", 2 * n, (t, t, f"{t[0]}{2 * n}"), lambda a, b, c: a * b + c
        if s:
            yield f"abs.{t}", n, (t,), abs
            yield f"neg.{t}", n, (t,), operator.neg
    for t in WIDE:
        n, s = int(t[1:]), t[0] == "s"
        yield f"bfe.{t}", n, (t, "u32", "u32"), lambda a, b, c, n=n, s=s: extract(a, b, c, n, s)
        yield f"bfind.{t}", 32, (t,), lambda a: max(a, ~a).bit_length() - 1
        yield f"bfind.shiftamt.{t}", 32, (t,), lambda a, n=n: n - max(a, ~a).bit_length() if max(a, ~a) else -1
    for n in (32, 64):
        t = f"u{n}"
        yield f"shl.b{n}", n, (t, "u32"), lambda a, count: a << min(count, 64)
        yield f"popc.b{n}", 32, (t,), int.bit_count
        yield f"clz.b{n}", 32, (t,), lambda a, n=n: n - a.bit_length()
        yield f"brev.b{n}", n, (t,), lambda a, n=n: int(f"{a:0{n}b}"[::-1], 2)
        yield f"cnot.b{n}", n, (t,), operator.not_
        yield f"xor.b{n}", n, (t, t), operator.xor
        yield (
            f"bfi.b{n}",
            n,
            (t, t, "u32", "u32"),
            lambda a, b, c, e, n=n: from_bits(
                n, lambda i: bit(a, i - (c & 255)) if 0 <= i - (c & 255) < e & 255 else bit(b, i)
            ),
        )
    words = ("u32",) * 3
    yield "add.sat.s32", 32, ("s32", "s32"), lambda a, b: clamp(a + b, 32, True)
    yield "sub.sat.s32", 32, ("s32", "s32"), lambda a, b: clamp(a - b, 32, True)
    yield "mad.hi.sat.s32", 32, ("s32",) * 3, lambda a, b, c: clamp((a * b >> 32) + c, 32, True)
    yield "mul24.lo.s32", 32, ("s32", "s32"), lambda a, b: signed(a, 24) * signed(b, 24)
    yield "mad24.hi.u32", 32, words, lambda a, b, c: (a % 2**24 * (b % 2**24) >> 16) + c
    yield "shf.l.wrap.b32", 32, words, lambda a, b, c: (a | b << 32) << c % 32 >> 32
    yield "shf.l.clamp.b32", 32, words, lambda a, b, c: (a | b << 32) << min(c, 32) >> 32
    yield "shf.r.wrap.b32", 32, words, lambda a, b, c: (a | b << 32) >> c % 32
    yield "shf.r.clamp.b32", 32, words, lambda a, b, c: (a | b << 32) >> min(c, 32)
    yield "prmt.b32", 32, words, permute
    yield "prmt.b32.f4e", 32, words, lambda a, b, c: (a | b << 32) >> 8 * (c & 3)
    yield "prmt.b32.rc8", 32, words, lambda a, b, c: parts(a, 8, False)[c & 3] * 0x01010101
    yield "prmt.b32.rc16", 32, words, lambda a, b, c: parts(a, 16, False)[c & 1] * 0x00010001
    yield "bmsk.clamp.b32", 32, words[:2], lambda a, b: from_bits(32, lambda i: a <= i < a + b)
    yield "bmsk.wrap.b32", 32, words[:2], lambda a, b: from_bits(32, lambda i: a % 32 <= i < a % 32 + b % 32)
    yield "szext.clamp.s32", 32, ("s32", "u32"), lambda a, b: signed(a, min(b, 32)) if b else 0
    yield "szext.wrap.u32", 32, words[:2], lambda a, b: a % 2 ** (b % 32)
    yield "fns.b32", 32, ("u32", "u32", "s32"), lambda a, b, c: nth_set(a, b, c) if b < 32 else None
    yield "slct.u32.s32", 32, ("u32", "u32", "s32"), lambda a, b, c: a if c >= 0 else b
    yield "set.hi.u32.u32", 32, words[:2], lambda a, b: -(a > b)
    yield "cvt.pack.sat.s16.s32", 32, ("s32", "s32"), lambda a, b: clamp(a, 16, True) << 16 | clamp(b, 16, True) % 2**16
    for x in "su":
        for y in "su":

            def dot(a, b, c, bits, start, x=x, y=y):
                return c + sum(map(operator.mul, parts(a, bits, x == "s"), parts(b, 8, y == "s")[start:]))

            yield f"dp4a.{x}32.{y}32", 32, words, lambda a, b, c, dot=dot: dot(a, b, c, 8, 0)
            yield f"dp2a.hi.{x}32.{y}32", 32, words, lambda a, b, c, dot=dot: dot(a, b, c, 16, 2)
    for source in ("s8", "u16", "s32", "u32", "s64", "u64"):
        for target in ("u8", "s16", "s32", "u64"):
            yield f"cvt.{target}.{source}", int(target[1:]), (source,), int
    for target, source in (("u8", "s32"), ("s16", "u32"), ("s32", "s64"), ("u64", "s32"), ("s64", "u64")):
        yield (
            f"cvt.sat.{target}.{source}",
            int(target[1:]),
            (source,),
            lambda a, t=target: clamp(a, int(t[1:]), t[0] == "s"),
        )


def compare(text, bits, types, expected):
    widths = [int(name[1:]) for name in types]
    rows = combinations(*map(integer_edges, widths))
    for row, actual in zip(rows, run_instruction(text, bits, widths, rows), strict=True):
        values = [signed(v, n) if t[0] == "s" else v for v, n, t in zip(row, widths, types, strict=True)]
        if (wanted := expected(*values)) is not None:  # None: PTX leaves it unspecified
            assert actual == wanted % 2**bits, values


@pytest.fixture(autouse=True)
def newest_device(l4):
    pass


@pytest.mark.parametrize(("opcode", "bits", "types", "expected"), [pytest.param(*case, id=case[0]) for case in cases()])
def test_instruction_at_its_edges(opcode, bits, types, expected):
    compare(f"{opcode} %d, {', '.join(f'%{name}' for name in 'abce'[: len(types)])}", bits, types, expected)


@pytest.mark.parametrize("table", [0x00, 0x96, 0xE8, 0xCA, 0x1B])
def test_lookup_table(table):
    def expected(a, b, c):
        return from_bits(32, lambda i: bit(table, 4 * bit(a, i) + 2 * bit(b, i) + bit(c, i)))

    compare(f"lop3.b32 %d, %a, %b, %c, {table}", 32, ("u32",) * 3, expected)


@pytest.mark.parametrize(("name", "combine"), [("add", operator.add), ("sub", operator.sub)])
def test_carries_chain_through_three_words(name, combine):
    text = f"{name}.cc.u64 %d, %a, %b; {name}c.cc.u64 %d, %c, %e; {name}c.u64 %d, 0, 0"
    compare(text, 64, ("u64",) * 4, lambda a, b, c, e: combine(c << 64 | a, e << 64 | b) >> 128)


def test_the_carry_of_a_subtraction_means_no_borrow():
    compare("sub.cc.u32 %d, %a, %b; addc.u32 %d, %c, 0", 32, ("u32",) * 3, lambda a, b, c: c + (a >= b))
    compare("add.cc.u32 %d, %a, %b; subc.u32 %d, %c, 0", 32, ("u32",) * 3, lambda a, b, c: c - (a + b < 2**32))


def test_multiply_add_with_carry():
    text = "mad.lo.cc.u32 %d, %a, %b, %c; madc.hi.u32 %d, %a, %b, %e"
    compare(text, 32, ("u32",) * 4, lambda a, b, c, e: a * b + (e << 32 | c) >> 32)


def test_packing_and_unpacking():
    text = "{ .reg .b16 h<4>; mov.b64 {h0, h1, _, h3}, %a; mov.b32 %w, {h3, h0}; mov.b64 %d, {%w, %b}; }"
    compare(text + " add.u64 %d, %d, 0", 64, ("u64", "u32"), lambda a, b: a >> 48 | (a & 0xFFFF) << 16 | b << 32)
