"""`wireloop check`, `draw` and `nodes`: looking at graphs and node types without running anything."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from wireloop.cli import options
from wireloop.cli.output import print_json, print_table, say
from wireloop.errors import BadInputError, GraphValidationError, Issue
from wireloop.kernel.suggest import did_you_mean

if TYPE_CHECKING:
    from wireloop.targets import Target


@click.command()
@options.target_argument
@options.nodes_option
@options.db_option(required=False)
@options.dry_run_option
@click.option("--allow-hooks", is_flag=True, hidden=True, expose_value=False)
@options.json_option
def check(target: str, nodes: Sequence[str], db: str | None, dry_run: bool, as_json: bool) -> None:
    """Report every problem of a graph.

    With --db, also list the threads that wait on a node which the graph no longer has.
    """
    loaded = options.load(target, nodes, allow_hooks=True, dry_run=dry_run)
    warnings = loaded.check()
    if getattr(loaded.graph, "has_hooks", False):
        warnings.append(Issue("has_hooks", "The graph has shell hooks; running it needs --allow-hooks."))
    if db is not None and (stranded := _stranded_threads(loaded, db)):
        raise GraphValidationError(stranded, target)
    if as_json:
        print_json({"status": "valid", "kind": loaded.kind, "issues": [], "warnings": warnings})
        return
    for warning in warnings:
        say(f"Warning: [{warning.code}] {warning.message}", err=True)
    say(f"{target}: no problems in {len(loaded.node_names)} nodes.")


def _stranded_threads(target: Target, db: str) -> list[Issue]:
    from wireloop.checkpoint import waiting_nodes
    from wireloop.constants import START

    known, issues = {*target.node_names, START}, []
    nested = dict(_nested_graphs(target.graph))
    known.update(f"{path}|{name}" for path, names in nested.items() for name in names)
    with options.open_journal(db) as saver:
        for thread, waiting in waiting_nodes(saver):
            for name in waiting:
                if name in known or name.rpartition("|")[0] not in ("", *nested):
                    continue
                info = saver.thread(thread)
                message = (
                    f"Thread {thread!r} of {info and info.graph!r} waits on {name!r}, which this graph lacks."
                )
                issues.append(Issue("stranded_thread", message + did_you_mean(name, known), name))
    return issues


def _nested_graphs(*around: Any) -> Iterator[tuple[str, Collection[str]]]:
    """The path and the nodes of each graph, of either kind, inside the last of `around`."""
    for name, graph in _graph_of_each_node(around[-1]).items():
        if graph is not None:
            yield name, _graph_of_each_node(graph).keys()
            if graph not in around:  # A graph may call itself.
                yield from ((f"{name}|{path}", names) for path, names in _nested_graphs(*around, graph))


def _graph_of_each_node(graph: Any) -> dict[str, Any]:
    if hasattr(graph, "flat"):
        return {node.id: getattr(node.cls, "nested_graph", None) for node in graph.flat.nodes}
    if not hasattr(graph, "get_subgraphs"):
        return {}
    targets = {name: node.callee and node.callee.target for name, node in graph.nodes.items()}
    dataflow = {name: found if hasattr(type(found), "flat") else None for name, found in targets.items()}
    return dataflow | dict(graph.get_subgraphs())


@click.command()
@options.target_argument
@options.nodes_option
@options.json_option
def draw(target: str, nodes: Sequence[str], as_json: bool) -> None:
    """Print a graph as a Mermaid flowchart."""
    chart = options.load(target, nodes, allow_hooks=True).mermaid()
    if as_json:
        print_json({"mermaid": chart})
    else:
        say(chart.rstrip("\n"))


@click.command()
@click.argument("node_type", required=False, metavar="[TYPE]")
@options.nodes_option
@options.json_option
def nodes(node_type: str | None, nodes: Sequence[str], as_json: bool) -> None:
    """List the node types that graph files may name, or describe one."""
    from wireloop.dataflow import catalog, describe
    from wireloop.targets import load_node_sources

    with redirect_stdout(sys.stderr):
        load_node_sources(nodes)
        names = catalog()
    if node_type is not None and node_type not in names:
        raise BadInputError(f"There is no node type {node_type!r}.{did_you_mean(node_type, names)}")
    if as_json:
        print_json(describe(node_type) if node_type else [describe(name) for name in names])
    elif node_type:
        _print_type(describe(node_type))
    else:
        rows = [(name, " ".join(describe(name)["description"].split())) for name in names]
        print_table(("TYPE", "DESCRIPTION"), rows)


def _print_type(about: dict[str, Any]) -> None:
    say(f"{about['node_type']}: {about['description']}\n")
    rows = [
        (
            side,
            port["name"],
            port["type"],
            "yes" if side == "input" and not port["optional"] else "",
            port["description"],
        )
        for side in ("input", "output")
        for port in about[f"{side}s"]
    ]
    print_table(("SIDE", "PORT", "TYPE", "REQUIRED", "DESCRIPTION"), rows)
    if about["config"]:
        say("\nConfig:")
        print_json(about["config"])
