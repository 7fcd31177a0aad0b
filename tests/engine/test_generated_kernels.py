"""Seeded random programs with divergent control flow, against the same function run by Python."""

import random

import numpy as np
import pytest
from numba import cuda

from support import define

NAMES = "abc"
MASK = 2**20 - 1


def expression(generator, depth=2):
    if depth == 0 or generator.random() < 0.2:
        return generator.choice([*NAMES, "t", str(generator.randrange(1, 40))])
    left, right = expression(generator, depth - 1), expression(generator, depth - 1)
    forms = ["({} + {})", "({} - {})", "({} * {} & 4095)", "({} ^ {})", "({} // ({} % 7 + 1))", "({} >> ({} & 7))"]
    return generator.choice([*forms, "min({}, {})", "(table[{} & 7] + {})"]).format(left, right)


def condition(generator):
    test = f"{expression(generator, 1)} % {generator.randrange(2, 6)} {generator.choice(['==', '!=', '>'])} 1"
    return f"{test} {generator.choice(['and', 'or'])} {condition(generator)}" if generator.random() < 0.3 else test


def block(generator, depth, in_loop):
    for _ in range(generator.randrange(1, 4)):
        kind = generator.choice(["set", "store", *(["if", "if", "for", "while"] if depth else []), "leave"])
        if kind == "set":
            yield f"{generator.choice(NAMES)} = {expression(generator)} & {MASK}"
        elif kind == "store":
            yield f"table[{expression(generator, 1)} & 7] = {expression(generator)} & {MASK}"
        elif kind == "leave":
            yield f"if {condition(generator)}:"
            yield "    " + generator.choice(["break", "continue"] * 2 * in_loop + [f"return {expression(generator)}"])
        else:
            counter = f"n{depth}"
            heads = {
                "if": [f"if {condition(generator)}:"],
                "for": [f"for {counter} in range({expression(generator, 1)} & 7):", f"    a += {counter}"],
                "while": [f"{counter} = {expression(generator, 1)} & 63", f"while {counter}:", f"    {counter} //= 2"],
            }
            yield from heads[kind]
            yield from (f"    {line}" for line in block(generator, depth - 1, in_loop or kind != "if"))
            if kind == "if" and generator.random() < 0.5:
                yield "else:"
                yield from (f"    {line}" for line in block(generator, depth - 1, in_loop))


def program(seed):
    generator = random.Random(seed)
    body = [line for _ in range(3) for line in block(generator, 3, False)]
    return "\n    ".join(["def function(t, a, b, c, table):", *body, "return a + 3 * b + 7 * c + table[t & 7]\n"])


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 120))])
def test_generated_function(seed, tmp_path):
    function = define(program(seed), tmp_path, "function")
    options = {"debug": True, "opt": False} if seed % 4 == 3 else {}  # real calls, and the stack
    on_device = cuda.jit(function, **options)

    @cuda.jit(**options)
    def kernel(inputs, out):
        t, table = cuda.grid(1), cuda.local.array(8, np.int64)
        for i in range(8):
            table[i] = i * t
        out[t, 0] = on_device(t, inputs[t, 0], inputs[t, 1], inputs[t, 2], table)
        out[t, 1] = cuda.shfl_xor_sync(0xFFFFFFFF, out[t, 0], 1)

    inputs, out = np.random.default_rng(seed).integers(0, 1000, (128, 3)), cuda.device_array((128, 2), np.int64)
    kernel[2, 64](cuda.to_device(inputs), out)
    expected = [function(t, *row, [i * t for i in range(8)]) for t, row in enumerate(inputs.tolist())]
    assert out.copy_to_host().tolist() == [[expected[t], expected[t ^ 1]] for t in range(128)]
