"""Joins modules into one, and finds the part of it that a kernel can reach."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from warplab.ptx_reader.errors import PtxError
from warplab.ptx_reader.parser import parse_module
from warplab.ptx_reader.syntax import Function, Module, Register, Symbol, Variable, leaves


def link_modules(texts: Sequence[str]) -> Module:
    """The first definition of a public name wins. Private names of later modules are renamed."""
    linked = Module()
    for number, text in enumerate(texts):
        module = parse_module(text, number)
        if number:
            _hide_private_names(module, number)
        linked.target = max(linked.target, module.target)
        for name, function in module.functions.items():
            if name not in linked.functions or linked.functions[name].body is None:
                linked.functions[name] = function
        for name, variable in module.variables.items():
            if name not in linked.variables or linked.variables[name].linkage == "extern":
                linked.variables[name] = variable
    return linked


def _hide_private_names(module: Module, number: int) -> None:
    items: dict[str, Function | Variable] = {**module.functions, **module.variables}
    hidden = {name: name if item.linkage else f"{name}@{number}" for name, item in items.items()}
    module.redirect(hidden)
    module.functions = {hidden[name]: replace(item, name=hidden[name]) for name, item in module.functions.items()}
    module.variables = {hidden[name]: replace(item, name=hidden[name]) for name, item in module.variables.items()}


def symbols_used(function: Function) -> Iterator[str]:
    for instruction in function.instructions():
        yield from (leaf.name for leaf in leaves(*instruction.operands) if isinstance(leaf, Symbol))


def calls_through_pointer(function: Function) -> bool:
    calls = (item for item in function.instructions() if item.name == "call")
    return any(isinstance(operand, Register) for call in calls for operand in call.operands)


def pointed_to_functions(module: Module) -> list[str]:
    """Those whose address is taken anywhere: one kernel may store it, and another call it."""
    operands = [value for variable in module.variables.values() for value in variable.values]
    instructions = (item for function in module.functions.values() for item in function.instructions())
    used = (*operands, *(leaf for item in instructions if item.name != "call" for leaf in leaves(*item.operands)))
    taken = {leaf.name for leaf in used if isinstance(leaf, Symbol)}
    return [name for name, function in module.functions.items() if name in taken and not function.is_kernel]


def extract_kernel(module: Module, entry: str) -> Module:
    """The kernel, first, with the functions and variables that it can reach."""
    kernel = module.functions.get(entry)
    if kernel is None or not kernel.is_kernel or kernel.body is None:
        raise PtxError(f"there is no kernel named `{entry}`", 1)
    part, pending, pointed_to = Module(module.target), [entry], pointed_to_functions(module)
    while pending:
        name = pending.pop()
        if name != entry and name in module.functions and module.functions[name].is_kernel:
            continue  # it is only named, for a launch
        if name in module.functions and name not in part.functions:
            part.functions[name] = module.functions[name]
            pending.extend(symbols_used(module.functions[name]))
            pending.extend(pointed_to if calls_through_pointer(module.functions[name]) else ())
        elif name in module.variables and name not in part.variables:
            part.variables[name] = module.variables[name]
            pending.extend(value.name for value in module.variables[name].values if isinstance(value, Symbol))
    # The text's order is kept: it decides where shared arrays lie, and so their banks.
    part.variables = {name: variable for name, variable in module.variables.items() if name in part.variables}
    return part
