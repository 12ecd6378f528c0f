"""Where the values of transient ports can get to. The journal stores none of those."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from wireloop.dataflow.walk import reach
from wireloop.errors import JournalError

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from wireloop.dataflow.plan import Plan, PlannedNode


class Place(NamedTuple):
    node: PlannedNode
    port: str
    is_output: bool = False


@dataclass(frozen=True)
class Lost:
    """Stands, in a resumed run, for a value that was not stored."""

    place: Place

    def __str__(self) -> str:
        return f"the transient value at port {self.place.port!r} of node {self.place.node.flat.place}"


def refuse_lost(thread_id: str | None, values: Iterable[Any]) -> None:
    """Raise if one of `values` is `Lost`, or has gathered one."""
    for value in values:
        for item in value if type(value) is list else (value,):
            if type(item) is Lost:
                raise JournalError(
                    f"Thread {thread_id!r} cannot go on from here: it needs {item}, which was not stored. "
                    "Resume it with from_step set to a step before the value was made."
                )


def transient_places(plan: Plan) -> dict[Place, set[PlannedNode]]:
    """Each place that may hold a transient value, with the nodes that make such values."""
    declared = [
        Place(node, name, is_output)
        for node in plan.nodes
        for is_output, ports in ((False, node.flat.inputs), (True, node.flat.outputs))
        for name, port in ports.items()
        if port.transient
    ]
    if not declared:
        return {}
    after: dict[Place, list[Place]] = {}
    before: dict[Place, list[Place]] = {}
    for node in plan.nodes:
        for source, target in _links(node):
            after.setdefault(source, []).append(target)
            before.setdefault(target, []).append(source)
    makers: dict[Place, set[PlannedNode]] = {}
    for origin in reach(declared, lambda place: before.get(place, ())) - before.keys():
        for place in reach([origin], lambda place: after.get(place, ())):
            makers.setdefault(place, set()).add(origin.node)
    return makers


def _links(node: PlannedNode) -> Iterator[tuple[Place, Place]]:
    """The ways by which a value moves on from the node unchanged."""
    for wire in node.wires:
        is_whole_result = wire.handle == "default" and "default" not in node.flat.outputs
        for port in node.flat.outputs if is_whole_result else [wire.handle]:
            yield Place(node, port, True), Place(wire.target, wire.port)
    for port in node.flat.inputs if node.is_control else ():
        if node.loop is None or node.is_iter_in:
            yield Place(node, port), Place(node, port, True)
        else:
            yield Place(node, port), Place(node, f"final_{port}", True)
            if port in node.loop.carries:
                yield Place(node, port), Place(node.loop.iter_in, node.loop.carries[port])
