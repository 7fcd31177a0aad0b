"""Graphs: their capture, their edges, and their launches."""

import functools
import graphlib
import itertools
from collections.abc import Iterable, Sequence

from warplab.frontends.cudart.graph import Capture, Graph, Node
from warplab.frontends.cudart.runtime import Runtime
from warplab.frontends.cudart.table import CudaError, Handles, call, require
from warplab.frontends.cudart.values import Name, Ref

_RELAXED = "cudaStreamCaptureModeRelaxed"


class Executables(Handles[Graph]):
    def __init__(self) -> None:
        super().__init__("instantiated graph", "cudaErrorInvalidValue")


def _register(runtime: Runtime, graph: Graph) -> int:
    for node in graph.nodes:
        node.handle = runtime.nodes.add(node)
    return runtime.graphs.add(graph)


def _handle_of(runtime: Runtime, graph: Graph) -> int:
    return next((handle for handle, known in runtime.graphs.items() if known is graph), 0) or runtime.graphs.add(graph)


def nodes_in(runtime: Runtime, graph: Graph, handles: Ref, count: int) -> list[Node]:
    nodes = [runtime.nodes[handle] for handle in handles.all(count)]
    require(all(node in graph.nodes for node in nodes), "A dependency is not a node of this graph.")
    return nodes


call("cudaGraphCreate")(lambda runtime, result, _: result.set(runtime.graphs.add(Graph())))
call("cudaGraphClone")(lambda runtime, result, graph: result.set(_register(runtime, runtime.graphs[graph].copy())))
call("cudaGraphNodeGetType")(lambda runtime, node, result: result.set(f"cudaGraphNodeType{runtime.nodes[node].kind}"))


@call("cudaGraphNodeFindInClone")
def find_in_clone(runtime: Runtime, result: Ref, node: Ref, clone: Ref) -> None:
    result.set(twin_of(runtime, runtime.graphs[clone], node).handle)


def twin_of(runtime: Runtime, copy: Graph, node: int) -> Node:
    require(runtime.nodes[node] in copy.originals, "That node is not of the graph that this one was made from.")
    return copy.originals[runtime.nodes[node]]


@call("cudaGraphDestroy")
def destroy(runtime: Runtime, graph: Ref) -> None:
    for node in runtime.graphs.take(graph).nodes:
        del runtime.nodes[node.handle]


def _graph_of(runtime: Runtime, node: Node) -> Graph:
    return next(graph for graph in runtime.graphs.values() if node in graph.nodes)


@call("cudaGraphDestroyNode")
def destroy_node(runtime: Runtime, handle: Ref) -> None:
    (graph := _graph_of(runtime, node := runtime.nodes.take(handle))).nodes.remove(node)
    for other in graph.nodes:
        other.after = [earlier for earlier in other.after if earlier is not node]


def _list(count: Ref, *columns: tuple[Ref, Sequence[Node]]) -> None:
    """With no array, it only counts."""
    room = count.get() if columns[0][0] else len(columns[0][1])
    for result, nodes in columns:
        result.set_if_given(*[*(node.handle for node in nodes), *[0] * room][:room])
    count.set(min(room, len(columns[0][1])))


@call("cudaGraphGetNodes cudaGraphGetRootNodes")
def get_nodes(runtime: Runtime, graph: Ref, result: Ref, count: Ref) -> None:
    nodes = runtime.graphs[graph].nodes
    _list(count, (result, [node for node in nodes if not ("Root" in runtime.message.name and node.after)]))


@call("cudaGraphGetEdges")
def get_edges(runtime: Runtime, graph: Ref, starts: Ref, ends: Ref, _: Ref, count: Ref) -> None:
    edges = [(earlier, node) for node in runtime.graphs[graph].nodes for earlier in node.after]
    _list(count, (starts, [start for start, _ in edges]), (ends, [end for _, end in edges]))


@call("cudaGraphNodeGetDependencies")
def get_earlier(runtime: Runtime, node: Ref, result: Ref, _: Ref, count: Ref) -> None:
    _list(count, (result, runtime.nodes[node].after))


@call("cudaGraphNodeGetDependentNodes")
def get_later(runtime: Runtime, handle: Ref, result: Ref, _: Ref, count: Ref) -> None:
    node = runtime.nodes[handle]
    _list(count, (result, [other for other in _graph_of(runtime, node).nodes if node in other.after]))


@call("cudaGraphAddDependencies cudaGraphRemoveDependencies")
def change_edges(runtime: Runtime, graph: Ref, starts: Ref, ends: Ref, _: Ref, count: int) -> None:
    adds = "Add" in runtime.message.name
    for start, end in zip(
        *(nodes_in(runtime, runtime.graphs[graph], side, count) for side in (starts, ends)), strict=True
    ):
        require((start in end.after) != adds, f"That edge is {'there already' if adds else 'not there'}.")
        end.after = [*end.after, start] if adds else [node for node in end.after if node is not start]


def _begin(runtime: Runtime, handle: int, graph: Graph, after: list[Node], mode: str) -> None:
    stream = runtime.stream(handle)
    require(stream, "The default stream cannot be captured. Make a stream.", "cudaErrorStreamCaptureUnsupported")
    require(stream not in runtime.captures, "It is being captured already.", "cudaErrorIllegalState")
    runtime.captures[stream] = Capture(graph, stream, runtime.message.value, mode != _RELAXED, {stream: after})


@call("cudaStreamBeginCapture")
def begin_capture(runtime: Runtime, stream: Ref, mode: Name) -> None:
    _begin(runtime, stream, Graph(), [], mode)


@call("cudaStreamBeginCaptureToGraph")
def begin_capture_into(runtime: Runtime, stream: Ref, graph: Ref, after: Ref, _: Ref, count: int, mode: Name) -> None:
    _begin(runtime, stream, runtime.graphs[graph], nodes_in(runtime, runtime.graphs[graph], after, count), mode)


def _ancestors(nodes: Iterable[Node]) -> set[Node]:
    found, pending = set[Node](), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.after
    return found


@call("cudaStreamEndCapture")
def end_capture(runtime: Runtime, handle: Ref, result: Ref) -> None:
    stream = runtime.stream(handle)
    require(stream in runtime.captures, "It is not being captured.", "cudaErrorIllegalState")
    capture = runtime.captures[stream]
    require(capture.origin == stream, "Another stream began this capture.", "cudaErrorStreamCaptureUnmatched")
    for member in capture.tails:
        del runtime.captures[member]
    result.set_if_given(0)
    require(not capture.is_broken, "A call during the capture failed.", "cudaErrorStreamCaptureInvalidated")
    is_joined = _ancestors(capture.tails[stream]).issuperset(itertools.chain(*capture.tails.values()))
    require(is_joined, "The first stream must wait for each that joined.", "cudaErrorStreamCaptureUnjoined")
    result.set_if_given(_handle_of(runtime, capture.graph))


@call("cudaStreamIsCapturing cudaStreamGetCaptureInfo")
def describe_capture(runtime: Runtime, handle: Ref, status: Ref, *results: Ref) -> None:
    capture = runtime.captures.get(stream := runtime.stream(handle))
    status.set(1 + capture.is_broken if capture else 0)
    if capture and results:
        graph, tails = _handle_of(runtime, capture.graph), [node.handle for node in capture.tails[stream]]
        for result, value in zip(results, (graph, graph, runtime.link.keep(tails), 0, len(tails)), strict=True):
            result.set_if_given(value)


@call("cudaStreamUpdateCaptureDependencies")
def change_capture(runtime: Runtime, handle: Ref, nodes: Ref, _: Ref, count: int, replaces: int) -> None:
    require(
        (stream := runtime.stream(handle)) in runtime.captures, "It is not being captured.", "cudaErrorIllegalState"
    )
    capture = runtime.captures[stream]
    capture.tails[stream] = [
        *([] if replaces else capture.tails[stream]),
        *nodes_in(runtime, capture.graph, nodes, count),
    ]


@call("cudaGraphInstantiate cudaGraphInstantiateWithFlags")
def instantiate(runtime: Runtime, result: Ref, graph: Ref, _: int) -> None:
    try:
        runtime.graphs[graph].in_order()
    except graphlib.CycleError:
        raise CudaError("cudaErrorInvalidValue", "Its edges go round in a circle.") from None
    result.set(runtime.state(Executables).add(runtime.graphs[graph].copy()))


def _outline(graph: Graph) -> list[tuple[str, list[int]]]:
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    return [(node.kind, [numbers[earlier] for earlier in node.after]) for node in graph.nodes]


@call("cudaGraphExecUpdate")
def update(runtime: Runtime, executable: Ref, graph: Ref, outcome: Ref) -> None:
    old, new = runtime.state(Executables)[executable], runtime.graphs[graph]
    fits = _outline(old) == _outline(new)
    outcome.set({"result": f"cudaGraphExecUpdate{'Success' if fits else 'ErrorTopologyChanged'}"})
    require(fits, "", "cudaErrorGraphExecUpdateFailure")
    for node, model in zip(old.nodes, new.nodes, strict=True):
        node.action, node.site = model.action, model.site


@call("cudaGraphUpload")
def upload(runtime: Runtime, executable: Ref, stream: Ref) -> None:
    """It only saves time at the first launch."""
    runtime.state(Executables)[executable], runtime.stream(stream)


@call("cudaGraphLaunch")
def launch(runtime: Runtime, executable: Ref, stream: Ref) -> None:
    runtime.enqueue(stream, "Graph", functools.partial(runtime.state(Executables)[executable].run, runtime.driver))


@call("cudaGraphExecDestroy")
def destroy_executable(runtime: Runtime, executable: Ref) -> None:
    runtime.state(Executables).take(executable)
