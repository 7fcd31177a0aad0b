"""Rewrites functions, calls and local variables as one body that works on a stack.

A frame holds the return address, the results, the parameters, the local variables and, in a function
that may be entered again before it returns, its saved registers. FRAME points at the running one.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from warplab.gpu.addresses import round_up
from warplab.gpu.core.layout import FRAME
from warplab.gpu.loading.encoder import fixed_register
from warplab.gpu.loading.polling import mark_polling_loops, sees_other_threads
from warplab.ptx_reader.control_flow import order_blocks, sorted_components
from warplab.ptx_reader.errors import PtxError, UnsupportedPtx
from warplab.ptx_reader.linker import calls_through_pointer, symbols_used
from warplab.ptx_reader.names import plain_name
from warplab.ptx_reader.syntax import (
    Address,
    Function,
    Instruction,
    Label,
    Module,
    Negated,
    Number,
    Operand,
    Register,
    SourceLine,
    Statement,
    Symbol,
    Variable,
    Vector,
    leaves,
)
from warplab.ptx_reader.types import PRED, U32, U64

RECURSION_BYTES = 64 * 1024  # of stack per thread. A frame here is larger than on a GPU.
_SLOT = 16
_FRAME = fixed_register(FRAME, U64)
_ADDRESS, _WORD = Register("address@", U64), Register("word@", U32)
_MATCH = Register("match@", PRED)


@dataclass(frozen=True)
class FlatKernel:
    body: list[Statement]
    stack_bytes: int
    has_calls: bool
    recursive: bool


def _size(item: Variable | Register) -> int:
    return item.size if isinstance(item, Variable) else max(4, item.type.size)


def _slots(items: Sequence[Variable | Register]) -> list[int]:
    """Where each result and parameter lies in the callee's frame, and then where they end."""
    return list(itertools.accumulate((round_up(_size(item), _SLOT) for item in items), initial=_SLOT))


def _save(like: Instruction, value: Operand, model: Register, offset: int) -> Iterator[Instruction]:
    if model.type == PRED:
        yield like.helper("selp.u32", _WORD, Number(1), Number(0), value)
        value = model = _WORD
    yield like.helper(f"st.local.b{model.type.bits}", Address(_FRAME, offset), value)


def _restore(like: Instruction, register: Register, offset: int) -> Iterator[Instruction]:
    target = _WORD if register.type == PRED else register
    yield like.helper(f"ld.local.b{target.type.bits}", target, Address(_FRAME, offset))
    if register.type == PRED:
        yield like.helper("setp.ne.u32", register, _WORD, Number(0))


def _copy(like: Instruction, source: int, target: int, variable: Variable) -> Iterator[Instruction]:
    """Word by word at most, so that unset padding does not spread to the fields beside it."""
    step = min(4, variable.align, variable.size & -variable.size) if variable.size else 1
    for offset in range(0, variable.size, step):
        yield like.helper(f"ld.local.b{8 * step}", _WORD, Address(_FRAME, source + offset))
        yield like.helper(f"st.local.b{8 * step}", Address(_FRAME, target + offset), _WORD)


class _Frame:
    def __init__(
        self, function: Function, module: Module, reentered: bool, alignment: int, pointed_to: list[str]
    ) -> None:
        self._function, self._module, self._pointed_to = function, module, pointed_to
        self._interface = [] if function.is_kernel else [*function.results, *function.parameters]
        *starts, end = _slots(self._interface) if not function.is_kernel else [0]
        self._offsets = {item.name: start for item, start in zip(self._interface, starts, strict=True)}
        own = [variable for variable in function.variables if variable.space in ("local", "param")]
        self._variables = {item.name: item for item in (*self._interface, *own) if isinstance(item, Variable)}
        for variable in own:
            self._offsets[variable.name] = round_up(end, variable.align)
            end = self._offsets[variable.name] + variable.size
        used = (leaf for item in function.instructions() for leaf in leaves(item.guard, *item.operands))
        saved = dict.fromkeys(leaf for leaf in used if isinstance(leaf, Register)) if reentered else {}
        self._saved = {register: round_up(end, 8) + 8 * index for index, register in enumerate(saved)}
        self.size = round_up(round_up(end, 8) + 8 * len(saved), alignment)
        self._returns = itertools.count()

    def lower(self, body: list[Statement]) -> Iterator[Statement]:
        function = self._function
        first = next(statement for statement in body if isinstance(statement, Instruction))
        like, leave = replace(first, guard=None), f"leave@{function.name}"
        yield Label(function.name)
        for item in function.parameters:
            if isinstance(item, Register):
                yield from _restore(like, item, self._offsets[item.name])
        for statement in body:
            if isinstance(statement, Label):
                yield statement
            elif statement.name == "ret":
                opcode, operands = ("exit", ()) if function.is_kernel else ("bra", (Symbol(leave),))
                yield replace(statement, opcode=opcode, operands=operands)
            elif statement.name == "call":
                yield from self._call(statement)
            else:
                yield from self._on_stack(statement)
        if not function.is_kernel:
            yield Label(leave)
            for item in function.results:
                if isinstance(item, Register):
                    yield from _save(like, item, item, self._offsets[item.name])
            yield like.helper("ld.local.b64", _ADDRESS, Address(_FRAME))
            yield like.helper("warplab.jump", _ADDRESS)

    def _on_stack(self, instruction: Instruction) -> Iterator[Instruction]:
        """Addresses the function's variables from FRAME."""
        operands, parts = list(instruction.operands), instruction.opcode.split(".")
        in_frame = not self._function.is_kernel and instruction.name in ("ld", "st")
        for position, operand in enumerate(operands):
            if isinstance(operand, Address) and isinstance(operand.base, Symbol):
                if operand.base.name in self._variables:
                    operands[position] = Address(_FRAME, self._offsets[operand.base.name] + operand.offset)
                    in_frame = True
                    if not any(part.startswith(("local", "param")) for part in parts):
                        parts.append("local")
            elif isinstance(operand, Symbol) and operand.name in self._variables:
                offset = self._offsets[operand.name] + operand.offset
                yield instruction.helper("add.u64", _ADDRESS, _FRAME, Number(offset))
                operands[position] = _ADDRESS
        passes = in_frame and any(part.startswith("param") for part in parts)  # a GPU uses registers for this
        opcode = ".".join("local" if passes and part.startswith("param") else part for part in parts)
        yield replace(instruction, opcode=opcode, operands=tuple(operands), synthetic=instruction.synthetic or passes)

    def _parse_call(self, call: Instruction) -> tuple[Operand, list[Operand], int, list[Variable | Register]]:
        """The callee, the results and then the arguments, how many are results, and what each should be."""
        rest = list(call.operands)
        returned = rest.pop(0) if rest and isinstance(rest[0], Vector) else Vector(())
        callee = rest.pop(0) if rest else None
        given = rest[0] if rest and isinstance(rest[0], Vector) else Vector(())
        assert isinstance(returned, Vector)
        known = self._module.functions.get(callee.name) if isinstance(callee, Symbol) else None
        if known and not known.results:  # Numba declares a void C function as returning something
            returned = Vector(())
        items = [*returned.items, *given.items]
        actual = [self._variables.get(item.name) if isinstance(item, Symbol) else item for item in items]
        if known:
            expected: list[Variable | Register] = [*known.results, *known.parameters]
            fits = not known.is_kernel and len(returned.items) == len(known.results)
        else:
            expected = [item for item in actual if isinstance(item, Variable | Register)]
            fits = isinstance(callee, Register)
        if callee is None or not fits or len(expected) != len(items):
            raise PtxError("this call does not match a function", call.line)
        for item, wanted in zip(actual, expected, strict=True):
            if isinstance(item, Variable) and round_up(item.size, _SLOT) > round_up(_size(wanted), _SLOT):
                raise PtxError(f"`{plain_name(item.name)}` is larger than the function expects", call.line)
        return callee, items, len(returned.items), expected

    def _enter(self, like: Instruction, callee: Operand) -> Iterator[Instruction]:
        if isinstance(callee, Symbol):
            yield replace(like, opcode="bra", operands=(callee,))
            return
        for name in self._pointed_to:
            yield like.helper("setp.eq.u64", _MATCH, callee, Symbol(name))
            yield replace(like.helper("bra", Symbol(name)), guard=_MATCH)
        yield like.helper("trap")

    def _call(self, call: Instruction) -> Iterator[Statement]:
        callee, items, results, expected = self._parse_call(call)
        number, like = next(self._returns), replace(call, guard=None)
        back, after = (f"{name}@{self._function.name}.{number}" for name in ("back", "after"))
        passed = list(zip(items, expected, (self.size + slot for slot in _slots(expected)), strict=False))
        if call.guard:
            unless = call.guard.predicate if isinstance(call.guard, Negated) else Negated(call.guard)
            yield replace(call.helper("bra", Symbol(after)), guard=unless)
        for item, wanted, offset in passed[results:]:
            if isinstance(item, Symbol) and item.name in self._variables:
                yield from _copy(like, self._offsets[item.name], offset, self._variables[item.name])
            else:
                yield from _save(like, item, Register("", wanted.type), offset)
        for register, offset in self._saved.items():
            yield from _save(like, register, register, offset)
        yield like.helper("st.local.b64", Address(_FRAME, self.size), Symbol(back))
        yield like.helper("add.u64", _FRAME, _FRAME, Number(self.size))
        yield from self._enter(like, callee)
        yield Label(back)
        yield like.helper("sub.u64", _FRAME, _FRAME, Number(self.size))
        for register, offset in self._saved.items():
            yield from _restore(like, register, offset)
        for item, _, offset in passed[:results]:
            if isinstance(item, Register):
                yield from _restore(like, item, offset)
            elif isinstance(item, Symbol) and item.name in self._variables:
                yield from _copy(like, offset, self._offsets[item.name], self._variables[item.name])
        yield Label(after)


def _call_graph(functions: list[Function], pointed_to: list[str]) -> dict[int, list[int]]:
    numbers, graph = {function.name: number for number, function in enumerate(functions)}, {}
    for number, function in enumerate(functions):
        names = {*symbols_used(function), *(pointed_to if calls_through_pointer(function) else ())}
        graph[number] = sorted(
            numbers[name] for name in names if name in numbers and not functions[numbers[name]].is_kernel
        )
    return graph


def _prepare(function: Function, caller: tuple[SourceLine, ...], callees_may_poll: bool) -> list[Statement]:
    def spell_out(operand: Operand) -> Operand:
        if isinstance(operand, Symbol) and operand.name in function.branch_targets:
            return Vector(function.branch_targets[operand.name])
        return operand

    # A library function has no line of the user's, so it is put down to a place that calls it.
    body = [
        replace(item.map_operands(spell_out), origin=item.origin + caller) if isinstance(item, Instruction) else item
        for item in function.body or ()
    ]
    return mark_polling_loops(order_blocks(replace(function, body=body)), callees_may_poll)


def flatten_calls(module: Module, pointed_to: list[str]) -> FlatKernel:
    """`module` holds one kernel, first, and each other function after one that names it."""
    functions = list(module.functions.values())
    for function in functions:
        if function.body is None:
            raise UnsupportedPtx(f"the function `{function.name}`, whose PTX it was not given", function.line)
    graph = _call_graph(functions, pointed_to)
    components = sorted_components(graph)
    cyclic = {node for group in components for node in group if len(group) > 1 or node in graph[node]}
    alignment = max([_SLOT, *(variable.align for function in functions for variable in function.variables)])
    callees_may_poll = any(sees_other_threads(item) for callee in functions[1:] for item in callee.instructions())
    callers: dict[str, tuple[SourceLine, ...]] = {}
    body, sizes = list[Statement](), list[int]()
    for number, function in enumerate(functions):
        frame = _Frame(function, module, number in cyclic, alignment, pointed_to)
        lowered = list(frame.lower(_prepare(function, callers.get(function.name, ()), callees_may_poll)))
        for item in lowered:
            if isinstance(item, Instruction) and item.name == "bra" and isinstance(item.operands[0], Symbol):
                callers.setdefault(item.operands[0].name, item.origin[:64])
        body += lowered
        sizes.append(frame.size)
    depths = dict[int, int]()
    for node in (node for group in reversed(components) for node in group):
        depths[node] = sizes[node] + max((depths.get(callee, 0) for callee in graph[node]), default=0)
    stack_bytes = max(depths.values()) + (RECURSION_BYTES if cyclic else 0)
    return FlatKernel(body, round_up(stack_bytes, alignment), len(functions) > 1, bool(cyclic))
