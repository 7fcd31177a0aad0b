"""Random inputs that several exercises share."""

import hashlib

import numpy as np

from warplab.exercises.spec.exercise import Arrays, Sizes


def seeded(*words: object) -> np.random.Generator:
    """Marks must repeat, so the same words always give the same values."""
    return np.random.default_rng(list(hashlib.sha256("/".join(map(str, words)).encode()).digest()))


def normal_inputs(random: np.random.Generator, *shapes: Sizes, **_scalars: float) -> Arrays:
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def extreme_rows(random: np.random.Generator, shape: Sizes) -> Arrays:
    """Rows in a secret order: ordinary, so large that even float64's exp overflows, and so negative that it is 0."""
    rows = shape[0]
    offsets = random.permutation(np.resize([0, 1, -1], rows)) * random.uniform(780, 900, rows)
    return [3 * random.standard_normal(shape) + offsets[:, None]]


def peaked_rows(random: np.random.Generator, shape: Sizes) -> Arrays:
    """As `extreme_rows`, but every fourth has a peak so high that only its true maximum will do as softmax's shift."""
    (x,) = extreme_rows(random, shape)
    rows = np.arange(len(x))[3::4]
    x[rows, random.integers(shape[1], size=rows.size)] += 120
    return [x]
