"""Draws graph JSON as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from wireloop.dataflow.flat import BOUNDARIES, ITER_OUT, PIVOTS
from wireloop.dataflow.flatten import is_composite


def to_mermaid(graph: dict[str, Any]) -> str:
    return "\n".join(["flowchart LR", *_level(graph, "n", {}, "    ")]) + "\n"


def _level(graph: dict[str, Any], stem: str, outer_containers: dict[str, str], indent: str) -> Iterator[str]:
    # Ids are made up, since Mermaid takes many characters and some words as syntax.
    nodes, boxes = graph.get("nodes") or (), graph.get("containers") or ()
    ids = {node["id"]: f"{stem}{position}" for position, node in enumerate(nodes)}
    containers = outer_containers | {box["id"]: f"{stem}c{position}" for position, box in enumerate(boxes)}
    for box in boxes:
        yield f"{indent}{containers[box['id']]}[({_text(box.get('label') or box['id'])})]"
    for node in nodes:
        name = ids[node["id"]]
        if is_composite(node):
            yield f"{indent}subgraph {name}[{_text(node.get('label') or node['id'])}]"
            yield from _level(node["subgraph"], f"{name}_", containers, indent + "    ")
            yield f"{indent}end"
        else:
            yield f"{indent}{name}{_shape(node)}"
    yield from (indent + link for link in _links(graph, ids, containers))


def _links(graph: dict[str, Any], ids: dict[str, str], containers: dict[str, str]) -> Iterator[str]:
    wires: dict[tuple[str, str], list[str]] = {}
    for edge in graph.get("edges") or ():
        if edge["source"] in ids and edge["target"] in ids:
            handles = dict.fromkeys(filter(None, (edge.get("sourceHandle"), edge.get("targetHandle"))))
            wires.setdefault((ids[edge["source"]], ids[edge["target"]]), []).append(
                " → ".join(handles) or " "
            )
    for (source, target), labels in wires.items():
        yield f"{source} -->|{_text(*labels)}| {target}"
    for node in graph.get("nodes") or ():
        partner = (node.get("config") or {}).get("pairedWith")
        if node["type"] == ITER_OUT and isinstance(partner, str) and partner in ids:
            yield f"{ids[node['id']]} -.->|next| {ids[partner]}"
    for grant in graph.get("access_grants") or ():
        if grant["node_id"] in ids and grant["container_id"] in containers:
            yield f"{ids[grant['node_id']]} -.- {containers[grant['container_id']]}"


def _shape(node: dict[str, Any]) -> str:
    title = node.get("label") or node["id"]
    if node["type"] in BOUNDARIES:
        return f"([{_text((node.get('config') or {}).get('portName') or title)}])"
    text = _text(title, node["type"])
    return f"{{{{{text}}}}}" if node["type"] in PIVOTS else f"[{text}]"


def _text(*lines: str) -> str:
    """A quoted label in which nothing counts as markup."""
    escaped = (re.sub(r"[^\w .,/→-]", lambda match: f"#{ord(match[0])};", line) for line in lines)
    return f'"{"<br>".join(escaped)}"'
