"""Finding the graph that a TARGET names."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wireloop.errors import BadInputError
from wireloop.kernel.files import read_json
from wireloop.kernel.jsonable import is_a
from wireloop.kernel.sources import import_source
from wireloop.kernel.suggest import did_you_mean
from wireloop.targets.base import Target
from wireloop.unsupported import refuse_foreign

# What a --nodes file calls them, and what `load_topology` does.
_TOPOLOGY_TABLES = {"NODE_TYPES": "node_types", "CONDITIONS": "conditions", "REDUCERS": "reducers"}
_GRAPH_CLASSES = (
    ("wireloop.dataflow.graph", "Graph"),
    ("wireloop.graph.compiled", "CompiledStateGraph"),
    ("wireloop.graph.state", "StateGraph"),
    ("wireloop.graph.topology", "Topology"),
)


def load_target(spec: str, *, nodes: Iterable[str] = (), allow_hooks: bool = False) -> Target:
    """Load a graph file of either JSON format, `file.py:name` or `module:name`."""
    tables = load_node_sources(nodes)
    module, colon, name = spec.rpartition(":")
    if colon and name.isidentifier() and not os.path.isfile(spec):
        return _python_target(module, name)
    if spec.lower().endswith(".py"):
        return _python_target(spec, None)
    document = read_json(spec)
    if not is_topology(document):
        from wireloop.dataflow import Graph

        return as_target(Graph.from_dict(document, allow_hooks=allow_hooks, source=spec), Path(spec))
    from wireloop.graph import load_topology

    with warnings.catch_warnings(action="ignore"):  # They are also what `check` returns.
        return as_target(load_topology(document, source=spec, **tables), Path(spec))


def load_node_sources(sources: Iterable[str]) -> dict[str, Any]:
    """Register the dataflow types of these modules or files, and return their tables for a topology."""
    tables: dict[str, Any] = {}
    for source in sources:
        defined = vars(_import(source))
        found = {keyword: defined[name] for name, keyword in _TOPOLOGY_TABLES.items() if name in defined}
        for keyword, table in found.items():
            tables[keyword] = {**tables.get(keyword, {}), **table}
        if not found:
            from wireloop.dataflow import load_nodes

            load_nodes(source)
    return tables


def as_target(graph: Any, source: Path | None = None) -> Target:
    dataflow, compiled, builder, topology = (is_a(graph, *where) for where in _GRAPH_CLASSES)
    if dataflow:
        from wireloop.targets.dataflow import DataflowTarget

        return DataflowTarget(graph, source)
    if compiled or builder or topology:
        from wireloop.targets.supersteps import StateGraphTarget, TopologyTarget

        kind = TopologyTarget if topology else StateGraphTarget
        return kind(graph.compile() if builder else graph, source)
    refuse_foreign(graph, "The graph")
    raise BadInputError(f"Expected a Graph, a StateGraph or a loaded topology, found {graph!r:.80}.")


def _import(source: str) -> Any:
    if (here := os.getcwd()) not in sys.path:
        sys.path.append(here)  # An installed script does not look there, as `python -m` does.
    return import_source(source)


def _python_target(source: str, name: str | None) -> Target:
    module = _import(source)
    defined = vars(module)
    graphs = [key for key, value in defined.items() if any(is_a(value, *kind) for kind in _GRAPH_CLASSES)]
    if name not in defined:
        advice = did_you_mean(name, graphs) or (graphs and f" Write {source}:{graphs[-1]}.") or ""
        problem = f"has nothing named {name!r}" if name else "needs the name of its graph after a colon"
        raise BadInputError(f"{source} {problem}.{advice}")
    found = defined[name]
    try:
        # A function that builds the graph, such as `to_code` writes.
        graph = found() if name not in graphs and callable(found) and not isinstance(found, type) else found
        return as_target(graph, Path(module.__file__))
    except Exception as error:
        raise BadInputError(f"{source}:{name}: {error}") from error


def is_topology(document: Any) -> bool:
    if not isinstance(document, dict) or isinstance(document.get("nodes"), list):
        return False
    return isinstance(document.get("nodes"), dict) or "channels" in document or "schema_version" in document
