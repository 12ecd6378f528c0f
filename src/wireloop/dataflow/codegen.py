"""Writes the Python that builds a graph."""

from __future__ import annotations

import keyword
import math
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from wireloop.dataflow.definition import check_json
from wireloop.dataflow.flatten import is_composite
from wireloop.dataflow.node import Node
from wireloop.dataflow.registry import node_class
from wireloop.kernel.hooks import Hook

_PARAMETERS = {"self", "id", "type", "type_or_class", "subgraph", "label"}


def to_code(graph: dict[str, Any], types: Mapping[str, type[Node]], func_name: str, var: str) -> str:
    check_json(graph)
    for name in (func_name, var):
        if not _is_name(name):
            raise ValueError(f"{name!r} is not a Python name.")
    script = _Script(types, func_name, var)
    script.write_function(graph, func_name)
    return "\n\n\n".join(["\n".join(script.imports), *script.functions]) + "\n"


class _Script:
    def __init__(self, types: Mapping[str, type[Node]], func_name: str, var: str) -> None:
        self.var = var
        self.taken = {"Graph", "float", func_name, var}
        self.imports = ["from wireloop import Graph"]
        self.functions: list[str] = []
        self.classes = {name: found for name, cls in types.items() if (found := self._import(cls))}

    def write_function(self, graph: dict[str, Any], name: str) -> None:
        body = [f"    {line}" for line in self._statements(graph)]
        self.functions.append("\n".join([f"def {name}() -> Graph:", *body]))

    def _import(self, cls: type[Node]) -> str | None:
        """The name under which the script imports a class. One that it cannot import goes by type name."""
        name = cls.__qualname__.removesuffix(".node_class")
        if (
            cls.__module__ == "__main__"
            or node_class(getattr(sys.modules.get(cls.__module__), name, None)) is not cls
        ):
            return None
        alias = self._fresh(name)
        self.imports.append(
            f"from {cls.__module__} import {name}" + (f" as {alias}" if alias != name else "")
        )
        return alias

    def _fresh(self, wanted: str) -> str:
        name = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        while not _is_name(name) or name in self.taken:
            name = f"n_{name}" if name[0].isdigit() else f"{name}_{len(self.taken)}"
        self.taken.add(name)
        return name

    def _statements(self, graph: dict[str, Any]) -> Iterator[str]:
        g = self.var
        settings = {
            "description": graph.get("description") or None,
            "eval_graph": graph.get("eval_graph") is not False or None,
            "step_budget": graph.get("step_budget", graph.get("maxIterations")),
        }
        yield f"{g} = Graph({_arguments(graph.get('name') or '', **settings)})"
        if graph.get("kind") not in (None, "graph"):
            yield f"{g}.kind = {graph['kind']!r}"
        handles = {}
        for node in graph.get("nodes") or ():
            handles[node["id"]] = self._fresh(node["id"])
            yield f"{handles[node['id']]} = {self._node(node)}"
        for edge in graph.get("edges") or ():
            source, target = (
                handles.get(edge[end], f"{g}.node({edge[end]!r})") for end in ("source", "target")
            )
            out, into = edge.get("sourceHandle") or "", edge.get("targetHandle") or ""
            yield f"{g}.connect({source}.out({out!r}), {target}.in_({into!r}), id={edge['id']!r})"
        for box in graph.get("containers") or ():
            options = {key: box.get(key) or None for key in ("label", "states", "position")}
            yield f"{g}.container({_arguments(box['id'], **options)})"
        for grant in graph.get("access_grants") or ():
            yield f"{g}.grant({_arguments(grant['node_id'], grant['container_id'], id=grant['id'])})"
        for hook in graph.get("hooks") or ():
            yield f"{g}.hook({_arguments(**asdict(Hook.parse(hook)))})"
        yield f"return {g}"

    def _node(self, node: dict[str, Any]) -> str:
        config = node.get("config") or {}
        keywords = {key: value for key, value in config.items() if _is_name(key) and key not in _PARAMETERS}
        settings = "".join(f", {key}={_literal(value)}" for key, value in keywords.items())
        if is_composite(node):
            builder = self._fresh(f"build_{node['id']}")
            self.write_function(node["subgraph"], builder)
            call = f"{self.var}.composite({node['id']!r}, {builder}(), type={node['type']!r}{settings})"
        else:
            node_type = self.classes.get(node["type"], repr(node["type"]))
            call = f"{self.var}.add({node_type}, {node['id']!r}{settings})"
        if others := {key: value for key, value in config.items() if key not in keywords}:
            call += f".set(**{_literal(others)})"
        policy = node.get("policy") or {}
        if options := _arguments(**{key: policy.get(key) for key in ("retry", "cache", "timeout")}):
            call += f".policy({options})"
        position = node.get("position")
        at = (position.get("x", 0), position.get("y", 0)) if position else None
        label = node.get("label") if node.get("label") not in ("", node["id"]) else None
        shown = _arguments(label=label, at=at)
        return f"{call}.show({shown})" if shown else call


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text) and text != "__debug__"


def _arguments(*values: Any, **keywords: Any) -> str:
    named = [f"{key}={_literal(value)}" for key, value in keywords.items() if value is not None]
    return ", ".join([*map(_literal, values), *named])


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)
