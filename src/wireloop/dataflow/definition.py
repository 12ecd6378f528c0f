"""A graph as data. It keeps the JSON exactly as given, so that saving loses and adds nothing."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wireloop.dataflow.config import copy_data
from wireloop.dataflow.report import Report
from wireloop.dataflow.shape import check_shape
from wireloop.errors import BadInputError, GraphValidationError, Issue
from wireloop.kernel.files import read_json, replacing
from wireloop.kernel.hooks import Hook


@dataclass(frozen=True, slots=True)
class EdgeDef:
    """An edge, with its fields named as in a graph file."""

    id: str
    source: str
    target: str
    sourceHandle: str = ""
    targetHandle: str = ""


@dataclass(frozen=True, slots=True)
class NodeDef:
    id: str
    type: str
    label: str
    config: Mapping[str, Any]
    subgraph: GraphDefinition | None


class GraphDefinition:
    """Graph JSON of sound shape, which nothing can change. Whether it can run is for validation to say."""

    def __init__(self, data: dict[str, Any], source: str = "", warnings: list[Issue] | None = None) -> None:
        self._data = data
        self._warnings = warnings
        """Those about its shape, if that was checked for this very definition."""
        self.source = source
        """The file that messages name."""

    @classmethod
    def from_dict(cls, data: Any, source: str = "") -> GraphDefinition:
        """Take a copy of `data`, or raise `GraphValidationError` for each missing or mistyped field."""
        try:
            data = copy_data(data)
        except GraphValidationError as error:
            raise GraphValidationError(error.issues, source) from None
        report = Report(source)
        check_shape(data, report)
        report.raise_errors()
        return cls(data, source, report.warnings)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> GraphDefinition:
        return cls.from_dict(read_json(path), os.fspath(path))

    @property
    def name(self) -> str:
        return self._data.get("name") or ""

    @property
    def nodes(self) -> list[NodeDef]:
        return [
            NodeDef(
                node["id"],
                node["type"],
                node.get("label") or "",
                copy_data(node.get("config") or {}),
                GraphDefinition(node["subgraph"]) if node.get("subgraph") else None,
            )
            for node in self._data.get("nodes") or ()
        ]

    @property
    def edges(self) -> list[EdgeDef]:
        return [
            EdgeDef(
                e["id"], e["source"], e["target"], e.get("sourceHandle") or "", e.get("targetHandle") or ""
            )
            for e in self._data.get("edges") or ()
        ]

    @property
    def hook_commands(self) -> list[str]:
        """The commands of the enabled hooks, at every level."""
        levels = list(graphs_in(self._data))
        nodes = [node for level in levels for node in level.get("nodes") or ()]
        owners = levels + [node["config"] for node in nodes if node.get("config")]
        hooks = [Hook.parse(hook) for owner in owners for hook in owner.get("hooks") or ()]
        return [hook.command for hook in hooks if hook.enabled]

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = copy_data(self._data)
        return data

    def to_json(self, *, indent: int | None = 2) -> str:
        check_json(self._data)
        return json.dumps(self._data, indent=indent, ensure_ascii=False)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the file whole or not at all."""
        text = self.to_json()
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(f"{text}\n")
        return Path(path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GraphDefinition) and self._data == other._data

    def __repr__(self) -> str:
        return f"<GraphDefinition {self.name!r} of {len(self._data.get('nodes') or ())} nodes>"


def graphs_in(graph: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The graph and its subgraphs at every depth."""
    yield graph
    for node in graph.get("nodes") or ():
        if node.get("subgraph"):
            yield from graphs_in(node["subgraph"])


def nodes_in(graph: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for level in graphs_in(graph):
        yield from level.get("nodes") or ()


def without_positions(graph: dict[str, Any]) -> dict[str, Any]:
    """What is left of a graph when the places of its nodes on a canvas are ignored."""

    def stripped(item: dict[str, Any]) -> dict[str, Any]:
        inner = item.get("subgraph")
        return {**item, "position": None, "subgraph": inner and without_positions(inner)}

    return graph | {part: [*map(stripped, graph.get(part) or ())] for part in ("nodes", "containers")}


def check_json(value: Any, path: tuple[Any, ...] = ()) -> None:
    """Refuse, by its place, a value that JSON cannot hold."""
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise _not_json(f"the key {key!r}, which is not a string,", path)
            check_json(item, (*path, key))
    elif type(value) in (list, tuple):
        for position, item in enumerate(value):
            check_json(item, (*path, position))
    elif not isinstance(value, str | int | float | None):
        raise _not_json(f"a {type(value).__name__}", path)


def _not_json(what: str, path: tuple[Any, ...]) -> BadInputError:
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
    return BadInputError(
        f"A graph file cannot hold {what} at {place}. Use JSON values there; "
        "give other objects to the run as `resources`, or set them on the node's class."
    )
