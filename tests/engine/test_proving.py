"""A proof of indices may give up, but must never be wrong. Python's own integers are the judge."""

import itertools
import random

import numpy as np
import pytest
from numba import cuda

from support import define, findings_of
from warplab.gpu.proving.arithmetic import RULES

BITS = 8
MEANINGS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul.lo": lambda a, b: a * b,
    "mul.wide": lambda a, b: a * b,
    "mul.hi": lambda a, b: a * b >> BITS,
    "mad.lo": lambda a, b, c: a * b + c,
    "neg": lambda a: -a,
    "not": lambda a: ~a,
    "abs": lambda a: abs(a),
    "min": lambda a, b: min(a, b),
    "max": lambda a, b: max(a, b),
    "shl": lambda a, b: a << b,
    "shr": lambda a, b: a >> b,
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "div": lambda a, b: int(a / b),
    "rem": lambda a, b: a - b * int(a / b),
}


@pytest.mark.parametrize("name", RULES)
def test_a_rule_s_range_holds_every_result(name):
    generator, meaning, answered = random.Random(name), MEANINGS[name], 0
    for _ in range(1000):
        lows = [
            generator.randint(-reach, reach) for reach in generator.choices([5, 100], k=meaning.__code__.co_argcount)
        ]
        ranges = [(low, low + generator.choice([0, 0, 1, 3, 12])) for low in lows]
        if found := RULES[name](BITS, *ranges):
            results = list(itertools.starmap(meaning, itertools.product(*(range(a, b + 1) for a, b in ranges))))
            assert found[0] <= min(results) and max(results) <= found[1], ranges
            answered += 1
    assert answered > 100


def expression(generator, depth):
    if not depth:
        return generator.choice(["t", "t", "b", "k", "n", str(generator.randrange(1, 20))])
    forms = ["({} + {})", "({} + {})", "({} * 3 - {} + 99)", "({} // 3 + {} % 5)", "({} ^ {})", "({} & 28 | {})"]
    form = generator.choice([*forms, "min({}, {})", "max({} >> 1, {})", "({} if t < n else {})", "abs({} - {})"])
    return form.format(expression(generator, depth - 1), expression(generator, generator.randrange(depth)))


def function(seed):
    generator = random.Random(seed)
    loop = generator.choice(["3", "n", "1, n, 2", "n, 0, -1", "t & 1, 4"])
    test = f"{expression(generator, 1)} {generator.choice(['<', '>=', '!='])} {expression(generator, 0)}"
    return f"""def visit(x, t, b, n):
    for k in range({loop}):
        if {test}:
            x[0, {expression(generator, 2)}] = 1
"""


@pytest.mark.parametrize("seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(10, 150))])
def test_an_index_just_past_its_row_is_never_proved_away(seed, tmp_path):
    visit = define(function(seed), tmp_path, "visit")
    on_device = cuda.jit(visit)

    @cuda.jit
    def kernel(x, n):
        on_device(x, cuda.threadIdx.x, cuda.blockIdx.x, n)

    for blocks, threads, n in ((1, 1, 2), (3, 20, 5), (2, 64, 9)):
        visited = {}
        for t, b in itertools.product(range(threads), range(blocks)):
            visit(visited, t, b, n)
        last = max((column for _, column in visited), default=0)
        for width in {max(1, last), last + 1}:
            kinds = {finding.kind for finding in findings_of(kernel[blocks, threads], np.ones((9, width)), n)}
            assert ("out_of_bounds" in kinds) == any(not -width <= column < width for _, column in visited)
