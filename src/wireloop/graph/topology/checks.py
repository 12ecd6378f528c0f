"""The faults of a well-formed topology: errors in strict mode, warnings in lenient mode."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from wireloop.constants import END, START
from wireloop.errors import Issue
from wireloop.graph.topology.document import Document, unknown_keys
from wireloop.graph.topology.registry import Registry
from wireloop.kernel.suggest import did_you_mean


def errors(document: Document, registry: Registry) -> Iterator[Issue]:
    """What no topology may do."""
    if document.nodes and not any(source == START for source, _ in document.edges):
        yield Issue("no-entry", f'No edge leaves {START}. Add {{"from": "{START}", "to": "<first node>"}}.')
    for name, channel in document.channels.items():
        yield from _unregistered(f"Channel {name!r}", "reducer", channel.reducer, registry.reducers)
    for name, node in document.nodes.items():
        yield from _unregistered(f"Node {name!r}", "node type", node.type, registry.type_names)
    for edge in document.conditional_edges:
        yield from _unregistered(
            f"The edge from {edge.source!r}", "condition", edge.condition, registry.conditions
        )


def faults(document: Document, registry: Registry) -> Iterator[Issue]:
    """What only a lenient topology may do."""
    yield from document.faults
    for name, node in document.nodes.items():
        if (keys := registry.config_keys(node.type)) is not None:
            yield from unknown_keys(node.config, keys, f"nodes.{name}")
    named: dict[str, Collection[str]] = {
        "A channel": document.channels,
        "A node": document.nodes,
        "The topology": [document.name],
    }
    named.update({f"A key of the node {name!r}": node.config for name, node in document.nodes.items()})
    yield from (
        Issue("empty-name", f"{what} has an empty name.") for what, names in named.items() if "" in names
    )
    yield from _missing_nodes(document)
    yield from _conditional_faults(document, registry)
    yield from _barrier_faults(document)


def _unregistered(user: str, kind: str, name: str, known: Collection[str]) -> Iterator[Issue]:
    if name not in known:
        table = f"{kind.replace(' ', '_')}s"
        hint = did_you_mean(name, known) or f" Give it in {table}=, or in a --nodes file's {table.upper()}."
        yield Issue("unregistered", f"{user} uses the {kind} {name!r}, which is not registered.{hint}")


def _missing_nodes(document: Document) -> Iterator[Issue]:
    for user, name, also in _references(document):
        if name not in document.nodes and name != also:
            hint = did_you_mean(name, document.nodes)
            yield Issue("missing-node", f"{user} names {name!r}, which is no node.{hint}")


def _references(document: Document) -> Iterator[tuple[str, str, str | None]]:
    """Each use of a node's name: who uses it, the name, and which reserved name may stand there."""
    for source, target in document.edges:
        yield f"The edge to {target!r}", source, START
        yield f"The edge from {source!r}", target, END
    for source, condition, routes in document.conditional_edges:
        yield f"The edge with the condition {condition!r}", source, START
        for label, target in routes.items():
            yield f"The route {label!r} from {source!r}", target, END
    for name in document.interrupt_before:
        yield "interrupt_before", name, None
    for name in document.interrupt_after:
        yield "interrupt_after", name, None
    for name, node in document.nodes.items():
        for member in sorted(frozenset().union(*node.barrier or ())):
            yield f"The barrier of {name!r}", member, None


def _conditional_faults(document: Document, registry: Registry) -> Iterator[Issue]:
    with_plain_edges = {source for source, _ in document.edges}
    for source, count in Counter(edge.source for edge in document.conditional_edges).items():
        if source == START:
            yield Issue("unused-edge", f"A conditional edge cannot leave {START}; route from a node instead.")
        elif count > 1:
            yield Issue(
                "unused-edge", f"{source!r} has {count} conditional edges; only the first counts.", source
            )
        elif source in with_plain_edges:
            yield Issue(
                "unused-edge", f"{source!r} has a conditional edge, so its plain edges never fire.", source
            )
    for source, condition, routes in document.conditional_edges:
        labels = registry.labels(condition)
        if not routes:
            yield Issue("routes", f"The conditional edge from {source!r} has no routes.", source)
        elif labels is not None and labels | {"default"} != routes.keys() | {"default"}:
            problem = f"gives {sorted(labels)}, but the routes from {source!r} are {sorted(routes)}"
            yield Issue("routes", f"The condition {condition!r} {problem}.", source)


def _barrier_faults(document: Document) -> Iterator[Issue]:
    links = set(document.edges)
    links.update((edge.source, end) for edge in document.conditional_edges for end in edge.routes.values())
    for name, node in document.nodes.items():
        if node.barrier == ():
            yield Issue("barrier", f"The barrier of {name!r} waits for nothing: its wait_for is empty.", name)
        for slot in node.barrier or ():
            if name in slot:
                yield Issue("barrier", f"The barrier of {name!r} waits for that node itself.", name)
            elif slot <= document.nodes.keys() and not any((member, name) in links for member in slot):
                problem = f"waits for {' or '.join(map(repr, sorted(slot)))}, with no edge or route into it"
                yield Issue("barrier", f"The barrier of {name!r} {problem}.", name)
