"""The kinds of node. Each row of the table gives the calls that add one, change it and ask for it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from warplab.frontends.cudart.calls.arrays import volume_of
from warplab.frontends.cudart.calls.copies import Side, copying, filling, variable_at
from warplab.frontends.cudart.calls.graphs import Executables, nodes_in, twin_of
from warplab.frontends.cudart.calls.launches import launching
from warplab.frontends.cudart.calls.pools import allocation_in_graph, freeing
from warplab.frontends.cudart.calls.streams import calling_back
from warplab.frontends.cudart.graph import Action, Graph, Node
from warplab.frontends.cudart.runtime import Runtime
from warplab.frontends.cudart.table import NotThere, call, require
from warplab.frontends.cudart.values import Name, Ref


def _kernel(runtime: Runtime, parameters: Ref) -> Action:
    if (given := parameters.get()).extra:
        raise NotThere("a kernel's arguments in `extra`")
    return launching(runtime, given.func, given.gridDim, given.blockDim, given.kernelParams, given.sharedMemBytes)


def _fill(runtime: Runtime, parameters: Ref) -> Action:
    require((given := parameters.get()).elementSize in (1, 2, 4), "An element has 1, 2 or 4 bytes.")
    pattern = given.value.to_bytes(4, "little")[: given.elementSize]
    return filling(runtime, Side(given.dst, given.pitch), pattern, (given.width * len(pattern), given.height, 1))


def _host(runtime: Runtime, parameters: Ref) -> Action:
    return calling_back(runtime, (given := parameters.get()).fn, given.userData)


def _volume(runtime: Runtime, parameters: Ref) -> Action:
    return copying(runtime, *volume_of(runtime, parameters.get()))


def _row(runtime: Runtime, target: int, source: int, size: int, kind: Name) -> Action:
    return copying(runtime, Side(target), Side(source), (size, 1, 1), kind)


def _to_symbol(runtime: Runtime, symbol: Ref, source: Ref, size: int, offset: int, kind: Name) -> Action:
    return _row(runtime, variable_at(runtime, symbol).start + offset, source, size, kind)


def _from_symbol(runtime: Runtime, target: Ref, symbol: Ref, size: int, offset: int, kind: Name) -> Action:
    return _row(runtime, target, variable_at(runtime, symbol).start + offset, size, kind)


def _allocation(runtime: Runtime, parameters: Ref) -> Action:
    with runtime.driver.on_gpu((given := parameters.get()).poolProps.location.id):
        address, action = allocation_in_graph(runtime, given.bytesize)
    parameters.field("dptr").set(address)
    return action


def _child(runtime: Runtime, graph: Ref) -> Action:
    return functools.partial(runtime.graphs[graph].copy().run, runtime.driver)


def _record(runtime: Runtime, event: Ref) -> Action:
    return functools.partial(runtime.driver.record_event, runtime.events[event].handle)


def _wait(runtime: Runtime, event: Ref) -> Action:
    return functools.partial(runtime.driver.wait_for_event, event=runtime.events[event].handle)


@call("cudaGraphConditionalHandleCreate")
def create_condition(runtime: Runtime, result: Ref, graph: Ref, default: int, is_reset: int) -> None:
    """It is the address of a word, which kernels set."""
    memory, address = runtime.machine_for("conditional nodes").memory, runtime.driver.allocate(4)
    (reset := functools.partial(memory.write, address, 4, np.array([default], np.uint32).view(np.uint8)))()
    runtime.graphs[graph].resets += [reset] * bool(is_reset)
    result.set(address)


def _conditional(runtime: Runtime, parameters: Ref) -> Action:
    given, memory = parameters.get(), runtime.machine_for("conditional nodes").memory
    require(given.size and memory.find(given.handle), "It needs a condition, and at least one body.")
    bodies = [Graph() for _ in range(given.size)]
    parameters.field("phGraph_out").set(runtime.link.keep(list(map(runtime.graphs.add, bodies))))

    def condition() -> int:
        return int(memory.read(given.handle, 4).view(np.uint32)[0])

    def choose(stream: int) -> None:
        while given.type == "cudaGraphCondTypeWhile" and condition() and not runtime.fault:
            bodies[0].run(runtime.driver, stream)
        chosen = {"cudaGraphCondTypeIf": int(not condition()), "cudaGraphCondTypeSwitch": condition()}
        for body in bodies[chosen.get(given.type, len(bodies)) :][:1]:
            body.run(runtime.driver, stream)

    return choose


class Row(NamedTuple):
    kind: str
    make: Callable[..., Action]
    add: str  # follows cudaGraphAdd
    change: str = ""  # follows cudaGraph, and cudaGraphExec
    get: str = ""  # follows cudaGraph, where one structure describes the node


_ROWS = (
    Row("Kernel", _kernel, "KernelNode", "KernelNodeSetParams", "KernelNodeGetParams"),
    Row("Memset", _fill, "MemsetNode", "MemsetNodeSetParams", "MemsetNodeGetParams"),
    Row("Memcpy", _volume, "MemcpyNode", "MemcpyNodeSetParams", "MemcpyNodeGetParams"),
    Row("Memcpy", _row, "MemcpyNode1D", "MemcpyNodeSetParams1D"),
    Row("Memcpy", _to_symbol, "MemcpyNodeToSymbol", "MemcpyNodeSetParamsToSymbol"),
    Row("Memcpy", _from_symbol, "MemcpyNodeFromSymbol", "MemcpyNodeSetParamsFromSymbol"),
    Row("Host", _host, "HostNode", "HostNodeSetParams", "HostNodeGetParams"),
    Row("Graph", _child, "ChildGraphNode"),
    Row("Empty", lambda _: lambda _: None, "EmptyNode"),
    Row("EventRecord", _record, "EventRecordNode", "EventRecordNodeSetEvent"),
    Row("WaitEvent", _wait, "EventWaitNode", "EventWaitNodeSetEvent"),
    Row("MemAlloc", _allocation, "MemAllocNode", get="MemAllocNodeGetParams"),
    Row("MemFree", freeing, "MemFreeNode"),
)


def _define(row: Row) -> None:
    def change(runtime: Runtime, node: Node, arguments: Sequence[Any]) -> Node:
        require(node.kind == row.kind, f"That is a node of the kind {node.kind}.")
        node.action, node.site = row.make(runtime, *arguments), runtime.site
        node.parameters = arguments[0].raw() if row.get else None
        return node

    @call(f"cudaGraphAdd{row.add}")
    def add(runtime: Runtime, result: Ref, handle: Ref, after: Ref, count: int, *arguments: Any) -> None:
        node = Node(row.kind, lambda _: None, runtime.site, nodes_in(runtime, runtime.graphs[handle], after, count))
        result.set(runtime.add_node(runtime.graphs[handle], change(runtime, node, arguments)))

    def change_in_graph(runtime: Runtime, node: Ref, *arguments: Any) -> None:
        change(runtime, runtime.nodes[node], arguments)

    def change_in_executable(runtime: Runtime, executable: Ref, node: Ref, *arguments: Any) -> None:
        change(runtime, twin_of(runtime, runtime.state(Executables)[executable], node), arguments)

    def get(runtime: Runtime, handle: Ref, result: Ref) -> None:
        require((node := runtime.nodes[handle]).kind == row.kind, f"That is a node of the kind {node.kind}.")
        if node.parameters is None:
            raise NotThere("the parameters of a node that was not given a structure of them")
        runtime.host.write(result, node.parameters)

    if row.change:
        call(f"cudaGraph{row.change}")(change_in_graph)
        call(f"cudaGraphExec{row.change}")(change_in_executable)
    if row.get:
        call(f"cudaGraph{row.get}")(get)


for _each in _ROWS:
    _define(_each)


_ANY_NODE: dict[str, Callable[[Runtime, Ref], Action]] = {
    "Kernel": lambda runtime, given: _kernel(runtime, given.field("kernel")),
    "Memcpy": lambda runtime, given: _volume(runtime, given.field("memcpy").field("copyParams")),
    "Memset": lambda runtime, given: _fill(runtime, given.field("memset")),
    "Host": lambda runtime, given: _host(runtime, given.field("host")),
    "Graph": lambda runtime, given: _child(runtime, given.get().graph.graph),
    "Empty": lambda *_: lambda _: None,
    "EventRecord": lambda runtime, given: _record(runtime, given.get().eventRecord.event),
    "WaitEvent": lambda runtime, given: _wait(runtime, given.get().eventWait.event),
    "MemAlloc": lambda runtime, given: _allocation(runtime, given.field("alloc")),
    "MemFree": lambda runtime, given: freeing(runtime, given.get().free.dptr),
    "Conditional": lambda runtime, given: _conditional(runtime, given.field("conditional")),
}


@call("cudaGraphAddNode")
def add_any_node(runtime: Runtime, result: Ref, handle: Ref, after: Ref, _: Ref, count: int, given: Ref) -> None:
    graph, kind = runtime.graphs[handle], given.field("type").get().removeprefix("cudaGraphNodeType")
    if kind not in _ANY_NODE:
        raise NotThere(f"nodes of the kind {kind}")
    node = Node(kind, _ANY_NODE[kind](runtime, given), runtime.site, nodes_in(runtime, graph, after, count))
    result.set(runtime.add_node(graph, node))


@call("cudaGraphNodeSetEnabled")
def set_enabled(runtime: Runtime, executable: Ref, node: Ref, is_enabled: int) -> None:
    twin_of(runtime, runtime.state(Executables)[executable], node).is_enabled = bool(is_enabled)


@call("cudaGraphNodeGetEnabled")
def get_enabled(runtime: Runtime, executable: Ref, node: Ref, result: Ref) -> None:
    result.set(twin_of(runtime, runtime.state(Executables)[executable], node).is_enabled)
