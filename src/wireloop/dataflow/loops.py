"""Pairs the pivots into scopes, gives each iterIn its slots, and checks the rules for loops."""

from __future__ import annotations

from typing import Any

from wireloop.dataflow.flat import (
    GRAPH_IN,
    GRAPH_OUT,
    ITER_IN,
    ITER_OUT,
    FlatEdge,
    FlatGraph,
    FlatNode,
    Scope,
    Slot,
)
from wireloop.dataflow.node import Port, listed_ports
from wireloop.dataflow.report import Report, listing
from wireloop.dataflow.scopes import Links, band_of, is_root_iter_out
from wireloop.dataflow.walk import reach

_VERDICTS = ("metrics", "success")


def is_budget(value: Any) -> bool:
    return value is None or (type(value) is int and value >= 1)


def pair_pivots(nodes: list[FlatNode], report: Report) -> list[Scope]:
    """A scope for each iterIn that just one iterOut names."""
    iter_ins = {node.id: node for node in nodes if node.type == ITER_IN}
    named_by: dict[FlatNode, list[FlatNode]] = {node: [] for node in iter_ins.values()}
    for node in nodes:
        if node.type != ITER_OUT:
            continue
        if not node.config.get("ports"):
            report.node_error("loop_ports", node, "is an iterOut, so its config needs 'ports' to carry.")
        partner = node.config.get("pairedWith")
        if isinstance(partner, str) and partner in iter_ins:
            named_by[iter_ins[partner]].append(node)
        else:
            found = f"names {partner!r}, which is not one" if partner else "is missing"
            hint = report.suggest(str(partner), iter_ins) if partner else ""
            report.node_error(
                "pairing", node, f"needs an iterIn's id as 'pairedWith', but that {found}.{hint}"
            )
    scopes: list[Scope] = []
    for iter_in, iter_outs in named_by.items():
        if _check_iter_in(iter_in, iter_outs, report):
            budget = iter_in.config.get("step_budget")
            scopes.append(Scope(len(scopes), iter_in, iter_outs[0], budget))
            _add_slots(scopes[-1])
    return scopes


def _check_iter_in(node: FlatNode, iter_outs: list[FlatNode], report: Report) -> bool:
    """Whether it makes a pair."""
    for key in ("init_ports", "loop_ports"):
        if key in node.config:
            advice = "List seeds in its 'initPorts', and carried values in its iterOut's 'ports'."
            report.node_error("legacy_loop", node, f"uses the old key {key!r}. {advice}")
    if not is_budget(budget := node.config.get("step_budget")):
        report.node_error(
            "bad_budget", node, f"has the step_budget {budget!r}; use an integer of at least 1."
        )
    if not iter_outs:
        report.node_error("pairing", node, "is an iterIn that no iterOut names in its 'pairedWith'.")
    elif len(iter_outs) > 1:
        names = listing([other.id for other in iter_outs])
        report.node_error("pairing", node, f"is the 'pairedWith' of {names}; a loop has one iterOut.")
    elif (partner := node.config.get("pairedWith")) and partner != iter_outs[0].id:
        actual = iter_outs[0].id
        report.node_error("pairing", node, f"has 'pairedWith' {partner!r}, but its iterOut is {actual!r}.")
    return len(iter_outs) == 1


def _add_slots(scope: Scope) -> None:
    node = scope.iter_in
    for port, persist in _port_entries(node, "initPorts", persist=False):
        scope.slots[f"init_{port.name}"] = Slot(f"init_{port.name}", persist)
    carried = _port_entries(scope.iter_out, "ports", persist=True)
    scope.carried = tuple(dict.fromkeys(port.name for port, _ in carried))
    for port, persist in carried:
        name = f"iterout_{port.name}"
        scope.slots[name] = Slot(name, persist)
        node.inputs[name] = node.outputs[name] = Port(name, port.wire_type, optional=True)
    for edge in node.incoming:
        if (name := edge.target_handle) and name not in scope.slots:
            scope.slots[name] = Slot(name, persist=False)
            node.inputs[name] = node.outputs[name] = Port(name, optional=True)


def _port_entries(node: FlatNode, key: str, *, persist: bool) -> list[tuple[Port, bool]]:
    try:
        ports = listed_ports(node.config, key, "ANY")
    except ValueError:  # Reported when the node's ports were resolved.
        return []
    flags = [entry.get("persist") for entry in node.config.get(key) or ()]
    return [(port, persist if flag is None else flag) for port, flag in zip(ports, flags, strict=True)]


def check_seeds(graph: FlatGraph, report: Report) -> None:
    started = reach(graph.entry_nodes, Links(graph.scopes).after) if graph.scopes else set()
    for scope in graph.scopes:
        if scope.iter_in not in started:
            report.node_error(
                "loop_no_seed",
                scope.iter_in,
                "can never start: nothing that fires at the start of a run leads to it. "
                "Wire a graphIn or a nullSource to one of its slots.",
            )


def check_crossings(graph: FlatGraph, report: Report) -> None:
    for edge in graph.edges:
        source, target = edge.source, edge.target
        if source.owner is None or target.owner is None or source.owner is target.owner:
            continue
        if source.type not in (GRAPH_OUT, ITER_OUT) and target.type not in (GRAPH_IN, ITER_IN):
            report.edge_error(
                "scope_crossing",
                edge,
                target,
                f"it runs from the loop {source.owner.id!r} straight into the loop {target.owner.id!r}. "
                "Enter a loop by its iterIn or a graphIn, and leave by its iterOut or a graphOut.",
            )


def check_after_loop(graph: FlatGraph, report: Report, *, has_verdict: bool) -> None:
    """What follows a top-level loop, and a verdict, may depend only on the loop's final side."""
    roots = [scope for scope in graph.scopes if scope.parent is None and scope.iter_in.is_top_level]
    advice = "Carry the value on the iterOut and take it from the 'final_' side."
    for node in sorted(band_of(roots), key=lambda node: node.index):
        if node.owner:
            cause = f"follows the end of a loop, yet is part of the loop {node.owner.id!r}."
            report.node_error("after_loop", node, f"{cause} {advice}")
        for edge in _early_edges(node):
            cause = f"node {node.place} runs after the loop, but {edge.source.id!r} does not."
            report.edge_error("after_loop", edge, node, f"{cause} {advice}")
    for name in _VERDICTS if has_verdict and roots else ():
        output = graph.run_outputs.get(name)
        if output is not None and (output.owner is None or output.owner.parent is None):
            for edge in _early_edges(output):
                cause = f"the verdict {name!r} must be given after the loop has ended."
                report.edge_error("verdict_in_loop", edge, output, f"{cause} {advice}")


def _early_edges(node: FlatNode) -> list[FlatEdge]:
    return [edge for edge in node.incoming if not edge.source.in_band and not is_root_iter_out(edge.source)]
