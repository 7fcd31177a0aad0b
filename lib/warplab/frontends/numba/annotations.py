"""Notes what the PTX will not say: each index's array, what shared arrays are called, and where float64 arises.

The notes are comments in the LLVM IR, so the kernel that runs and is timed is exactly Numba's own.
`with_index_checks` turns them into instructions for a second build.
"""

import contextvars
import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from numba.cuda import cgutils, cudaimpl, types
from numba.cuda.cudadrv import nvvm
from numba.cuda.lowering import CUDALower
from numba.cuda.np import arrayobj

from warplab.frontends.numba.widening import float64_origins
from warplab.frontends.patching import Patch
from warplab.gpu.core.layout import MAX_OPERANDS
from warplab.gpu.launch import ArrayInfo, IndexSite, Line, Widening
from warplab.runtime.user_code import is_user_file

_NOTE = re.compile(r"^ *; warplab-(index|shared|float64) (\{.*\})$", re.MULTILINE)
# Only a debugger needs these, and NVVM can fail on them beside an index check and a barrier that it finds redundant.
_VARIABLE_NOTE = re.compile(r'^ *call void @"?llvm\.dbg\.(?:value|declare)\b.*$', re.MULTILINE)
_MAX_ALIASES, _MAX_FLOAT64_PLACES = 8, 64
_lowering: contextvars.ContextVar[tuple[Any, Any] | None] = contextvars.ContextVar("lowering", default=None)

_lower_inst = CUDALower.lower_inst
_basic_indexing = arrayobj.basic_indexing
_get_item_pointer = cgutils.get_item_pointer
_generic_array = cudaimpl._generic_array


def _lower_and_remember(lower: Any, instruction: Any) -> None:
    if not hasattr(lower, "is_annotated"):
        lower.is_annotated = True
        for kind, place in float64_origins(lower) if is_user_file(lower.func_ir.loc.filename) else ():
            note = {"kind": kind, "line": [os.path.abspath(place.filename), place.line]}
            lower.builder.comment(f"warplab-float64 {json.dumps(note)}")
    token = _lowering.set((lower, instruction))
    try:
        _lower_inst(lower, instruction)
    finally:
        _lowering.reset(token)


def _user_instruction(builder: Any) -> tuple[Any, Any] | None:
    current = _lowering.get()
    return current if current and current[0].builder is builder and is_user_file(current[1].loc.filename) else None


def _definition(lower: Any, variable: Any) -> Any:
    definitions = lower.func_ir._definitions.get(getattr(variable, "name", None), ())
    return definitions[0] if len(definitions) == 1 else None


def _name_of(lower: Any, variable: Any, depth: int = 0) -> str:
    if not variable.name.startswith("$"):
        return variable.name.partition(".")[0]
    definition = _definition(lower, variable)
    # A conditional inside the brackets carries the array across its two arms in a temporary.
    sources = lower.func_ir._definitions.get(variable.name, ())
    if sources and all(type(source) is type(variable) for source in sources) and depth < _MAX_ALIASES:
        names = {_name_of(lower, source, depth + 1) for source in sources}
        return names.pop() if len(names) == 1 else "array"
    if type(definition).__name__ in ("Global", "FreeVar"):
        return definition.name
    if getattr(definition, "op", "") in ("getitem", "static_getitem"):
        return f"{_name_of(lower, definition.value)}[...]"
    # In `a, b = x, y` the values pass through temporaries on their way to the names.
    for name, values in lower.func_ir._definitions.items():
        if not name.startswith("$") and any(type(v) is type(variable) and v.name == variable.name for v in values):
            return name.partition(".")[0]
    return "array"


def _is_literal(lower: Any, variable: Any, depth: int = 0) -> bool:
    """A conditional later in the brackets carries a constant across its two arms in a temporary."""
    sources = lower.func_ir._definitions.get(variable.name, ())
    if variable.name.startswith("$") and sources and all(type(source) is type(variable) for source in sources):
        return depth < _MAX_ALIASES and all(_is_literal(lower, source, depth + 1) for source in sources)
    return type(_definition(lower, variable)).__name__ in ("Const", "Global", "FreeVar")


def _literal_axes(lower: Any, index: Any, count: int) -> list[bool]:
    """Which parts of an index the source spells as constants, like the -1 of a[i, -1]."""
    definition = _definition(lower, index)
    if getattr(definition, "op", "") == "build_tuple" and len(definition.items) == count:
        return [_literal_axes(lower, item, 1)[0] for item in definition.items]
    return [index is None or _is_literal(lower, index)] * count


def _subscript(instruction: Any) -> tuple[Any, Any, str] | None:
    """(array, index, verb) of a statement that indexes an array itself."""
    kind = type(instruction).__name__
    value: Any = getattr(instruction, "value", None)
    if kind in ("SetItem", "StaticSetItem"):
        return instruction.target, instruction.index if kind == "SetItem" else None, "writes"
    operation = getattr(value, "op", "")
    if operation in ("getitem", "static_getitem"):
        return value.value, value.index if operation == "getitem" else None, "reads"
    if operation == "call" and value.args:
        return value.args[0], value.args[1] if len(value.args) > 1 else None, "updates"
    return None


def _note_index(builder: Any, array: Any, indices: Sequence[tuple[Any, bool] | None]) -> None:
    """`indices` has each axis's value and signedness, or None where the axis is sliced."""
    current = _user_instruction(builder)
    subscript = current and _subscript(current[1])
    if not current or not subscript or not any(indices) or 2 * len(indices) > MAX_OPERANDS:
        return
    variable, index, verb = subscript
    literals = _literal_axes(current[0], index, len(indices))
    rules = "".join(
        "x" if item is None else "u" if not item[1] else "l" if literal else "c"
        for item, literal in zip(indices, literals, strict=True)
    )
    note = {
        "array": _name_of(current[0], variable)[:200],
        "verb": verb,
        "rules": rules,
        "indices": [[str(item[0].type), item[0].get_reference()] if item else ["i64", "0"] for item in indices],
        "shape": [str(array.shape.type), array.shape.get_reference()],
        "line": [os.path.abspath(current[1].loc.filename), current[1].loc.line],
        "location": builder.debug_metadata and builder.debug_metadata.get_reference(),
    }
    builder.comment(f"warplab-index {json.dumps(note)}")


def _index_and_note(
    context: Any, builder: Any, type_: Any, array: Any, index_types: Any, values: Any, **options: Any
) -> Any:
    result = _basic_indexing(context, builder, type_, array, index_types, values, **options)
    if all(isinstance(item, types.Integer | types.SliceType) for item in index_types):
        indices = [
            (value, item.signed) if isinstance(item, types.Integer) else None
            for item, value in zip(index_types, values, strict=False)
        ]
        # Taking a row before the guard that protects its use is harmless; the address check covers its use.
        if result[1] and indices:
            indices[0] = None
        _note_index(builder, array, indices + [None] * (type_.ndim - len(indices)))
    return result


def _point_and_note(
    context: Any, builder: Any, type_: Any, array: Any, indices: Any, wraparound: bool = False, **options: Any
) -> Any:
    if wraparound:  # only atomics and cache hints come here with the user's own indices
        _note_index(builder, array, [(index, True) for index in indices])
    return _get_item_pointer(context, builder, type_, array, indices, wraparound, **options)


def _allocate_and_note(
    context: Any, builder: Any, shape: Any, dtype: Any, symbol_name: str, addrspace: int, **options: Any
) -> Any:
    result = _generic_array(context, builder, shape, dtype, symbol_name, addrspace, **options)
    if addrspace == nvvm.ADDRSPACE_SHARED and (current := _user_instruction(builder)):
        itemsize = context.get_abi_sizeof(context.get_data_type(dtype))
        name = _name_of(current[0], current[1].target)[:200]
        note = {"symbol": symbol_name, "name": name, "shape": list(shape), "itemsize": itemsize}
        builder.comment(f"warplab-shared {json.dumps(note)}")
    return result


def annotation_patches() -> Iterator[Patch]:
    yield CUDALower, "lower_inst", _lower_and_remember
    yield arrayobj, "basic_indexing", _index_and_note
    yield cgutils, "get_item_pointer", _point_and_note
    yield cudaimpl, "_generic_array", _allocate_and_note


def _notes(modules: Sequence[str], wanted: str) -> Iterator[dict[str, Any]]:
    return (json.loads(text) for module in modules for kind, text in _NOTE.findall(module) if kind == wanted)


def noted_lines(modules: Sequence[str]) -> list[tuple[str, int]]:
    """The compiler may have removed all else of such a line."""
    return [tuple(note["line"]) for kind in ("index", "float64") for note in _notes(modules, kind)]


def float64_places(modules: Sequence[str]) -> tuple[tuple[Line, Widening], ...]:
    places = {(tuple(note["line"]), note["kind"]) for note in _notes(modules, "float64")}
    return tuple(sorted(places)[:_MAX_FLOAT64_PLACES])


def shared_arrays(modules: Sequence[str]) -> dict[str, ArrayInfo]:
    arrays = {}
    for note in _notes(modules, "shared"):
        strides = [note["itemsize"]]
        for length in reversed(note["shape"][1:]):
            strides.insert(0, strides[0] * length)
        arrays[note["symbol"]] = ArrayInfo(note["name"], tuple(note["shape"]), tuple(strides), note["itemsize"])
    return arrays


def _check_function(rules: str, site: int) -> str:
    """The test is in LLVM's own terms, so that it folds away or leaves the loop wherever it can."""
    count = len(rules)
    values = ", ".join(f"i64 %{kind}{axis}" for kind in ("index", "length") for axis in range(count))
    index, shape = (", ".join(f"${start + axis}" for axis in range(count)) for start in (0, count))
    lines = [
        f"define internal void @warplab_check_{site}({values}) alwaysinline {{",
        "%any0 = or i1 false, false",
    ]
    for axis, rule in enumerate(rules):
        test = "or i1 false, false" if rule == "x" else f"icmp uge i64 %index{axis}, %length{axis}"
        lines += [f"%outside{axis} = {test}", f"%any{axis + 1} = or i1 %any{axis}, %outside{axis}"]
    assembly = f"warplab.index.{rules} {{{index}}}, {{{shape}}}, {site};"
    lines += [f"br i1 %any{count}, label %report, label %done", "report:"]
    lines += [
        f'call void asm sideeffect "{assembly}", "{",".join("ll" * count)}"({values})',
        "br label %done",
    ]
    return "\n".join([*lines, "done:", "ret void", "}"])


def _check_call(note: dict[str, Any], site: int) -> Iterator[str]:
    values = []
    for axis, ((type_, value), rule) in enumerate(zip(note["indices"], note["rules"], strict=True)):
        values.append(f"%warplab.{site}.index{axis}")
        cast = "bitcast" if type_ == "i64" else "zext" if rule == "u" else "sext"
        yield f"{values[-1]} = {cast} {type_} {value} to i64"
    for axis in range(len(note["rules"])):
        values.append(f"%warplab.{site}.length{axis}")
        yield f"{values[-1]} = extractvalue {' '.join(note['shape'])}, {axis}"
    call = f"call void @warplab_check_{site}({', '.join(f'i64 {value}' for value in values)})"
    yield f"{call}, !dbg {note['location']}" if note["location"] else call


def with_index_checks(modules: Sequence[str]) -> tuple[list[str], list[IndexSite]]:
    sites, functions = list[IndexSite](), list[str]()

    def expand(match: re.Match[str]) -> str:
        if match[1] != "index":
            return match[0]
        note, site = json.loads(match[2]), len(sites)
        sites.append(IndexSite(note["array"], note["verb"]))
        functions.append(_check_function(note["rules"], site))
        return "\n".join(_check_call(note, site))

    checked = []
    for module in modules:
        functions.clear()
        checked.append("\n".join([_NOTE.sub(expand, _VARIABLE_NOTE.sub("", module)), *functions]))
    return checked, sites
