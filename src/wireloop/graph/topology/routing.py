"""Which nodes are ready after a step."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from wireloop.constants import END, START
from wireloop.errors import InvalidUpdateError
from wireloop.graph.topology.document import ConditionalEdge, Document
from wireloop.graph.topology.registry import Registry, State
from wireloop.kernel.suggest import did_you_mean

if TYPE_CHECKING:
    from wireloop.graph.topology.task import TopologyTask

Signals = dict[str, list[str]]
"""For each barrier that is waiting, the nodes that have signalled it."""


class Branch:
    """A node's conditional edge."""

    def __init__(self, edge: ConditionalEdge, registry: Registry, strict: bool) -> None:
        self.edge, self.strict = edge, strict
        self.condition = registry.conditions[edge.condition]
        self.closed = registry.labels(edge.condition) is not None

    def target(self, values: State) -> str:
        label = self.condition(values.copy())
        if isinstance(label, str) and (target := self.edge.routes.get(label)) is not None:
            return target
        source, condition, routes = self.edge
        if self.strict and not self.closed and "default" in routes and isinstance(label, str):
            return routes["default"]
        problem = (
            f"The condition {condition!r} of {source!r} gave {label!r}, but its routes are {list(routes)}."
        )
        if self.strict or not routes or not isinstance(label, str):
            raise InvalidUpdateError(problem + did_you_mean(label, routes))
        warnings.warn(f"{problem} A lenient topology takes the greatest, {max(routes)!r}.", stacklevel=1)
        return routes[max(routes)]


class Routes:
    def __init__(self, document: Document, registry: Registry) -> None:
        self.nodes = document.nodes
        self.plain: dict[str, list[str]] = {}
        for source, target in document.edges:
            self.plain.setdefault(source, []).append(target)
        self.first = [target for target in self.plain.pop(START, ()) if target != END]
        self.branches = {
            edge.source: Branch(edge, registry, document.strict)
            for edge in reversed(document.conditional_edges)
        }
        self.barriers = {name: node.barrier for name, node in document.nodes.items() if node.barrier}
        self._successors = {name: sorted({*self.plain.get(name, ())} - {END}) for name in self.nodes}

    def leads_to(self, name: str) -> bool:
        routes = [branch.edge.routes.values() for branch in self.branches.values()]
        return any(name in targets for targets in (self.first, *self.plain.values(), *routes))

    def after(
        self, tasks: Sequence[TopologyTask], values: State, signals: Signals
    ) -> tuple[list[str], Signals]:
        """The next ready list and the barriers' signals, given the state after the whole step."""
        if len(tasks) == 1 and not (tasks[0].goto or self.barriers):
            return self.after_lone(tasks[0].invoker.name, values), signals
        for task in reversed(tasks):
            if goto := task.goto:
                if goto != END and goto not in self.nodes:
                    task.rejection = no_such_node(f"Node {task.name!r} returned a goto to", goto, self.nodes)
                    raise task.rejection
                return ([], {}) if goto == END else ([goto], signals)
        signalled: dict[str, list[str]] = {}
        for task in tasks:
            name = task.invoker.name
            branch = self.branches.get(name)
            for target in self.plain.get(name, ()) if branch is None else (branch.target(values),):
                signalled.setdefault(target, []).append(name)
        ended = signalled.pop(END, None)
        if self.barriers:
            signals = self._hold_back(signalled, signals.copy())
        # A run whose last step reaches the end has left its barriers behind on purpose; it has not stalled.
        return ([], {}) if ended and not signalled else (sorted(signalled), signals)

    def after_lone(self, name: str, values: State) -> list[str]:
        """The next ready list after one task with no `goto`, in a topology without barriers."""
        if name not in self.branches:
            return self._successors[name]
        target = self.branches[name].target(values)
        return [] if target == END else [target]

    def _hold_back(self, signalled: Signals, signals: Signals) -> Signals:
        for name in signalled.keys() & self.barriers.keys():
            arrived = {*signals.pop(name, ()), *signalled[name]}
            if any(slot.isdisjoint(arrived) for slot in self.barriers[name]):
                signals[name] = sorted(arrived)
                del signalled[name]
        return signals


def no_such_node(action: str, name: str, nodes: Mapping[str, object]) -> InvalidUpdateError:
    return InvalidUpdateError(
        f"{action} {name!r}, which is no node of the topology.{did_you_mean(name, nodes)}"
    )
