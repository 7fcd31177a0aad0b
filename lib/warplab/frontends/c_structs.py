"""Compares a NumPy structure with the C++ one that a kernel takes. The compiler is asked for its layout."""

import functools
import re
from collections.abc import Iterator

import numpy as np

from warplab.findings.finding import Finding
from warplab.frontends.arguments import wrong_argument
from warplab.frontends.c_compiling import compile_to_ptx
from warplab.runtime.errors import CompileError

_PROBE = """
namespace warplab_probe {{
template <int N, class F> struct nth;
template <class A, class... R> struct nth<0, void(A, R...)> {{ using type = A; }};
template <int N, class A, class... R> struct nth<N, void(A, R...)> : nth<N - 1, void(R...)> {{}};
template <class T> struct target {{ using type = T; }};
template <class T> struct target<T *> {{ using type = T; }};
using T = target<nth<{position}, decltype({kernel})>::type>::type;
{fields}
}}
extern "C" {{ __device__ long long warplab_size = __is_class(warplab_probe::T) * sizeof(warplab_probe::T) + 1; }}
"""
_FIELD = """
template <class U, class = void> struct field_{n} {{ static constexpr long long at = 0; }};
template <class U> struct field_{n}<U, decltype(void(&U::{name}))> {{
    static constexpr long long at = __INTADDR__(&((U *)0)->{name}) + 1;
}};
extern "C" {{ __device__ long long warplab_{n} = field_{n}<T>::at; }}
"""
_ANSWER = re.compile(r"\bwarplab_(\w+) = (\d+);")  # each is 1 too large, since PTX leaves out a value of 0


@functools.lru_cache(maxsize=64)
def _layout(source: str, kernel: str, position: int, names: tuple[str, ...], target: int) -> tuple[int, dict[str, int]]:
    """The size, or 0 if it is no structure, and the offsets of the members that have these names."""
    fields = "".join(_FIELD.format(n=n, name=name) for n, name in enumerate(names) if name.isidentifier())
    probe = _PROBE.format(position=position, kernel=kernel, fields=fields)
    try:
        ptx = compile_to_ptx(source + probe, target)[0]
    except CompileError:  # as for `void *`, or a field named `class`
        return _layout(source, kernel, position, (), target) if names else (0, {})
    answers = {key: int(value) - 1 for key, value in _ANSWER.findall(ptx)}
    return answers.pop("size"), {names[int(n)]: offset for n, offset in answers.items()}


def struct_misfits(
    source: str, kernel: str, position: int, name: str, dtype: np.dtype, target: int
) -> Iterator[Finding]:
    assert dtype.names and dtype.fields
    size, offsets = _layout(source, kernel, position, dtype.names, target)
    moved = [
        f" `{field}` starts at byte {dtype.fields[field][1]} in NumPy, and at {offsets[field]} in C++."
        for field in dtype.names
        if offsets.get(field, dtype.fields[field][1]) != dtype.fields[field][1]
    ]
    remedy = (
        "give the dtype the struct's members, in their order and sizes, and np.dtype(..., align=True) for its padding."
    )
    if size and size != dtype.itemsize:
        explanation = f"The structure in `{name}` has {dtype.itemsize} bytes in NumPy, and {size} in C++."
        yield wrong_argument(kernel, explanation + "".join(moved[:1]), remedy)
    elif moved:
        yield wrong_argument(
            kernel, f"The structure in `{name}` is laid out in two ways.{moved[0]}", remedy, is_advice=True
        )
