"""Lays out a function so that running the earliest instruction first brings split lanes together.

Every branch then goes forward, except one at the very end of each loop. Lanes that skip ahead wait
there for the others, which is where a GPU reconverges too. The order is Bourdoncle's weak
topological order: strongly connected components, sorted, each opened up in turn.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from warplab.ptx_reader.errors import PtxError
from warplab.ptx_reader.names import plain_name
from warplab.ptx_reader.syntax import Function, Instruction, Label, Number, Operand, Statement, Symbol, leaves

_MAX_LOOP_NESTING = 64
_TERMINATORS = ("bra", "brx", "ret", "exit", "trap")

Graph = dict[int, list[int]]


@dataclass
class _Block:
    labels: list[str]
    instructions: list[Instruction] = field(default_factory=list)

    @property
    def ended(self) -> bool:
        return bool(self.instructions) and self.instructions[-1].name in _TERMINATORS

    @property
    def falls_through(self) -> bool:
        return not self.ended or self.instructions[-1].guard is not None


def _split_blocks(function: Function) -> list[_Block]:
    blocks = [_Block([f"start@{function.name}"])]
    end = Instruction("ret", (), function.line, synthetic=True)
    for statement in (*(function.body or ()), end):
        if blocks[-1].ended or (isinstance(statement, Label) and blocks[-1].instructions):
            blocks.append(_Block([f"block@{function.name}.{len(blocks)}"]))
        if isinstance(statement, Label):
            blocks[-1].labels.append(statement.name)
        else:
            blocks[-1].instructions.append(statement)
    return blocks


def _successors(blocks: list[_Block], block_of: dict[str, int]) -> Graph:
    graph: Graph = {}
    for index, block in enumerate(blocks):
        graph[index] = [index + 1] if block.falls_through else []
        last = block.instructions[-1]
        if last.name in ("bra", "brx"):
            for target in list(leaves(*last.operands[-1:])) or [Number(0)]:
                if not isinstance(target, Symbol) or target.name not in block_of:
                    name = f" `{plain_name(target.name)}`" if isinstance(target, Symbol) else ""
                    raise PtxError(f"the branch target{name} is not a label", last.line)
                graph[index].append(block_of[target.name])
    return graph


def postorder(graph: Graph, roots: Iterable[int], seen: set[int]) -> Iterator[int]:
    """Depth first from `roots`, passing over the nodes in `seen` and adding to it."""
    stack: list[tuple[int | None, Iterator[int]]] = [(None, iter(roots))]
    while stack:
        node, children = stack[-1]
        child = next((child for child in children if child not in seen), None)
        if child is not None:
            seen.add(child)
            stack.append((child, iter(graph[child])))
        else:
            stack.pop()
            if node is not None:
                yield node


def sorted_components(graph: Graph) -> list[list[int]]:
    """Strongly connected components, each before those it leads to, and otherwise in node order."""
    backward: Graph = {node: [] for node in graph}
    for node, targets in graph.items():
        for target in targets:
            backward[target].append(node)
    seen, members = set[int](), dict[int, list[int]]()
    for root in reversed(list(postorder(graph, graph, set()))):
        if component := sorted(postorder(backward, [root], seen)):
            members[component[0]] = component
    leader = {node: first for first, component in members.items() for node in component}
    waits_for: dict[int, int] = defaultdict(int)
    for node, targets in graph.items():
        for target in targets:
            waits_for[leader[target]] += leader[target] != leader[node]
    ready, order = sorted(first for first in members if not waits_for[first]), []
    while ready:
        first = heapq.heappop(ready)
        order.append(members[first])
        for target in (leader[target] for node in members[first] for target in graph[node]):
            waits_for[target] -= target != first
            if target != first and not waits_for[target]:
                heapq.heappush(ready, target)
    return order


class _Layout:
    def __init__(self, function: Function) -> None:
        self._blocks = _split_blocks(function)
        self._block_of = {label: index for index, block in enumerate(self._blocks) for label in block.labels}
        graph = _successors(self._blocks, self._block_of)
        reachable = list(postorder(graph, [0], set()))
        self._finish_time = {node: time for time, node in enumerate(reachable)}
        self._open_loops: dict[int, str] = {}  # header -> the label of the loop's one backward branch
        self.body: list[Statement] = []
        self._place({node: graph[node] for node in sorted(reachable)})

    def _place(self, graph: Graph) -> None:
        for component in sorted_components(graph):
            if len(component) == 1 and component[0] not in graph[component[0]]:
                self._place_block(component[0])
            else:
                self._place_loop({node: graph[node] for node in component})

    def _place_loop(self, loop: Graph) -> None:
        header = max(loop, key=self._finish_time.__getitem__)
        label, first = self._blocks[header].labels[0], self._blocks[header].instructions[0]
        if len(self._open_loops) == _MAX_LOOP_NESTING:
            raise PtxError(f"loops are nested more than {_MAX_LOOP_NESTING} deep", first.line)
        self._open_loops[header] = f"again@{label}"
        self._place({node: [to for to in loop[node] if to in loop and to != header] for node in loop})
        last = next(s for s in reversed(self.body) if isinstance(s, Instruction))
        again = replace(last.helper("bra", Symbol(label)), guard=None)
        self.body += [Label(self._open_loops.pop(header)), again]

    def _route(self, operand: Operand) -> Operand:
        if isinstance(operand, Symbol) and self._block_of.get(operand.name) in self._open_loops:
            return Symbol(self._open_loops[self._block_of[operand.name]])
        return operand

    def _place_block(self, index: int) -> None:
        block = self._blocks[index]
        *rest, last = block.instructions
        self.body += [*map(Label, block.labels), *rest, last.map_operands(self._route)]
        if block.falls_through:
            following = self._route(Symbol(self._blocks[index + 1].labels[0]))
            self.body.append(replace(last.helper("bra", following), guard=None))


def order_blocks(function: Function) -> list[Statement]:
    """The function's body in running order, less the code that nothing reaches."""
    body = _Layout(function).body
    return [
        statement
        for statement, following in zip(body, [*body[1:], None], strict=True)
        if not (
            isinstance(statement, Instruction)
            and isinstance(following, Label)
            and statement.synthetic
            and statement.operands == (Symbol(following.name),)
        )
    ]
