"""What a `Graph` hands back while it is built: its nodes, their ports, and loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from wireloop.dataflow.config import copy_data
from wireloop.dataflow.policy import policy_as_data
from wireloop.dataflow.report import listing
from wireloop.kernel.suggest import did_you_mean

if TYPE_CHECKING:
    from wireloop.dataflow.builder import GraphBuilder
    from wireloop.dataflow.definition import EdgeDef


@dataclass(frozen=True, slots=True)
class PortRef:
    """One end of a wire. `output >> input` connects two."""

    node: NodeHandle
    port: str
    direction: Literal["in", "out"]

    def __rshift__(self, target: PortRef) -> EdgeDef:
        return self.node.graph.connect(self, target)

    def __repr__(self) -> str:
        return f"{self.node.id}.{'out' if self.direction == 'out' else 'in_'}({self.port!r})"


class NodeHandle:
    """A node of a graph under construction."""

    def __init__(self, graph: GraphBuilder, data: dict[str, Any]) -> None:
        self.graph = graph
        self._data = data
        self.id: str = data["id"]
        self.type: str = data["type"]

    def out(self, port: str) -> PortRef:
        return PortRef(self, port, "out")

    def in_(self, port: str) -> PortRef:
        return PortRef(self, port, "in")

    def set(self, /, **config: Any) -> Self:
        """Add to the node's config."""
        return self._merge("config", config)

    def policy(self, *, retry: Any = None, cache: Any = None, timeout: Any = None) -> Self:
        """Set retries, caching or a timeout, as policy objects or their JSON forms. They beat the class's."""
        given = {"retry": retry, "cache": cache, "timeout": timeout}
        return self._merge("policy", {key: policy_as_data(v) for key, v in given.items() if v is not None})

    def show(self, label: str | None = None, *, at: tuple[float, float] | None = None) -> Self:
        """Set the node's label, and its position on the canvas."""
        if label is not None:
            self._data["label"] = label
            self.graph.changed()
        return self if at is None else self._merge("position", {"x": at[0], "y": at[1]})

    def _merge(self, field: str, values: dict[str, Any]) -> Self:
        self._data[field] = (self._data.get(field) or {}) | copy_data(values)
        self.graph.changed()
        return self

    def __repr__(self) -> str:
        return f"<node {self.id!r} of type {self.type!r}>"


class Loop:
    """A pair of pivots, wired by the names of the values that pass through them."""

    def __init__(
        self, iter_in: NodeHandle, iter_out: NodeHandle, carried: Sequence[str], fixed: Sequence[str]
    ):
        self.iter_in, self.iter_out = iter_in, iter_out
        self._is_carried = dict.fromkeys(fixed, False) | dict.fromkeys(carried, True)

    def seed(self, name: str, src: PortRef) -> None:
        """Give `name` its value for the first iteration."""
        self._check(name)
        src >> self.iter_in.in_(f"init_{name}")

    def feed(self, name: str, dst: PortRef) -> None:
        """Send each iteration's value of `name` to a node of the body."""
        self._check(name)
        self.iter_in.out(f"init_{name}") >> dst
        if self._is_carried[name]:
            self.iter_in.out(f"iterout_{name}") >> dst

    def carry(self, name: str, src: PortRef) -> None:
        """Give `name` its value for the next iteration."""
        self._check(name, carried=True)
        src >> self.iter_out.in_(name)

    def stop(self, src: PortRef) -> None:
        """End the loop with the iteration in which `src` sends a truthy value."""
        src >> self.iter_out.in_("stop")

    def final(self, name: str = "stop") -> PortRef:
        """The output that sends the last value of `name` when the loop ends."""
        if name != "stop":
            self._check(name, carried=True)
        return self.iter_out.out(f"final_{name}")

    def _check(self, name: str, *, carried: bool = False) -> None:
        known = self._is_carried
        if name not in known:
            hint = did_you_mean(name, known)
            raise KeyError(f"The loop {self.iter_in.id!r} has no {name!r}; it has {listing(known)}.{hint}")
        if carried and not known[name]:
            raise ValueError(f"{name!r} is in the loop's `init`, so it never changes. List it in `carry`.")
