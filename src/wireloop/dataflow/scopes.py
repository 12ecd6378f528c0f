"""Works out a flat graph's loops: their regions and nesting, who owns each node, latches and the band."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from wireloop.dataflow.flat import GRAPH_IN, GRAPH_OUT, ITER_IN, ITER_OUT, FlatNode, Scope
from wireloop.dataflow.report import Report
from wireloop.dataflow.walk import components, post_order, reach, search


class Links:
    """The edges, plus a hand-off link from each iterOut to its iterIn."""

    def __init__(self, scopes: list[Scope]) -> None:
        self._iter_in_of = {scope.iter_out: scope.iter_in for scope in scopes}
        self._iter_out_of = {scope.iter_in: scope.iter_out for scope in scopes}

    def after(self, node: FlatNode) -> Iterator[FlatNode]:
        for edge in node.outgoing:
            yield edge.target
        if node in self._iter_in_of:
            yield self._iter_in_of[node]

    def before(self, node: FlatNode) -> Iterator[FlatNode]:
        for edge in node.incoming:
            yield edge.source
        if node in self._iter_out_of:
            yield self._iter_out_of[node]


def place_nodes(nodes: list[FlatNode], scopes: list[Scope], report: Report) -> None:
    """Fill in the scopes' regions, parents and latches, and each node's owner and place in the band."""
    if not scopes:
        return
    links = Links(scopes)
    leaders = components(nodes, links.after, links.before)
    holders: dict[FlatNode, list[Scope]] = {}
    for scope in scopes:
        scope.region = _region(scope, links, leaders)
        for node in scope.region:
            holders.setdefault(node, []).append(scope)
    _nest(scopes, holders, report)
    for node, held_by in holders.items():
        node.owner = max(held_by, key=lambda scope: scope.depth)
    for scope in scopes:
        scope.iter_in.owner = scope.iter_out.owner = scope
    _move_boundaries(nodes)
    for node in band_of([scope for scope in scopes if scope.parent is None]):
        node.in_band = True


def band_of(roots: list[Scope]) -> set[FlatNode]:
    """All that is downstream of these loops' iterOuts, short of where another loop begins."""

    def downstream(node: FlatNode) -> list[FlatNode]:
        targets = (edge.target for edge in node.outgoing)
        return [t for t in targets if t.type != ITER_IN and not (t.type == GRAPH_IN and t.owner)]

    return reach([node for scope in roots for node in downstream(scope.iter_out)], downstream)


def is_root_iter_out(node: FlatNode) -> bool:
    return node.type == ITER_OUT and node.owner is not None and node.owner.parent is None


def _region(scope: Scope, links: Links, leaders: dict[FlatNode, FlatNode]) -> frozenset[FlatNode]:
    """The pivots, and the nodes on a path from the iterIn to the iterOut.

    Such a node is on a cycle through the hand-off link, so it is in the pivots' component. Even there a
    search may stray far, so the forward and backward ones race, and the winner confines the other.
    """
    first, last, leader = scope.iter_in, scope.iter_out, leaders[scope.iter_in]

    def forward(node: FlatNode) -> Iterator[FlatNode]:
        return links.after(node) if node is not last and leaders[node] is leader else iter(())

    def backward(node: FlatNode) -> Iterator[FlatNode]:
        return links.before(node) if node is not first and leaders[node] is leader else iter(())

    ahead: set[FlatNode] = set()
    behind: set[FlatNode] = set()
    racing_forward, racing_backward = search([first], forward, ahead), search([last], backward, behind)
    for _ in racing_forward:
        if next(racing_backward, True):
            bounds, start, step = behind, first, forward
            break
    else:
        bounds, start, step = ahead, last, backward
    between = reach([start], lambda node: step(node) if node in bounds else ()) & bounds
    return frozenset({first, last, *between})


def _nest(scopes: list[Scope], holders: dict[FlatNode, list[Scope]], report: Report) -> None:
    ancestors = {
        scope: {
            outer for outer in holders[scope.iter_in] if outer is not scope and scope.iter_out in outer.region
        }
        for scope in scopes
    }

    def rank(scope: Scope) -> tuple[int, int]:
        return len(ancestors[scope]), scope.index

    for scope in sorted(scopes, key=rank):
        # Going by rank keeps the parents free of cycles even where loops overlap.
        outer = [other for other in ancestors[scope] if rank(other) < rank(scope)]
        scope.parent = max(outer, key=rank, default=None)
        scope.depth = scope.parent.depth + 1 if scope.parent else 1

    overlaps: dict[tuple[Scope, Scope], FlatNode] = {}
    for node in sorted(holders, key=lambda node: node.index):
        for first, second in pairwise(sorted(holders[node], key=rank)):
            if (first in ancestors[second]) == (second in ancestors[first]):
                overlaps.setdefault((first, second), node)
    for (first, second), node in overlaps.items():
        how = "each lies inside the other" if first in ancestors[second] else "neither lies inside the other"
        report.node_error(
            "scope_overlap",
            node,
            f"is in the loops {first.id!r} and {second.id!r}, but {how}. Give each loop a body of its own, "
            "and wire an inner loop to the outer one through its iterIn and its iterOut's final side.",
        )


def _move_boundaries(nodes: list[FlatNode]) -> None:
    """Move each graphIn to the deepest scope that it feeds, each graphOut to the deepest that feeds it."""
    for node in nodes:
        if node.type == GRAPH_IN:
            _move_to_deepest(node, [edge.target.owner for edge in node.outgoing])
    graph_outs = [node for node in nodes if node.type == GRAPH_OUT]
    for node in post_order(
        graph_outs, lambda out: [e.source for e in out.incoming if e.source.type == GRAPH_OUT]
    ):
        _move_to_deepest(node, [_scope_fed_by(edge.source) for edge in node.incoming])
        node.is_latch = node.owner is not None and node not in node.owner.region
    for node in graph_outs:
        if node.is_latch and node.owner:
            node.owner.latches.append(node)


def _scope_fed_by(source: FlatNode) -> Scope | None:
    if source.owner is None or is_root_iter_out(source):
        return None
    return source.owner.parent if source.is_latch else source.owner


def _move_to_deepest(node: FlatNode, scopes: list[Scope | None]) -> None:
    node.owner = max(filter(None, scopes), key=lambda scope: scope.depth, default=node.owner)
