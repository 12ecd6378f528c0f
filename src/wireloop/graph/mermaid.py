"""Writes a drawing as the Mermaid text that langchain-core writes for the same nodes and edges."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wireloop.graph.drawing import Drawing, Edge, Node

_HEADER = ["---", "config:", "  flowchart:", "    curve: linear", "---"]
_CLASSES = {"default": "fill:#f2f0ff,line-height:1.2", "first": "fill-opacity:0", "last": "fill:#bfb6fc"}
_ENTITIES = {ord(character): f"#{ord(character)};" for character in "#[](){}<>|"} | {ord('"'): "#quot;"}
_WORDS_PER_LINE = 9
_SCALARS = (str, int, float)


def render(drawing: Drawing, with_styles: bool) -> str:
    # A subgraph's node has the id `parent:child`; a box is named by such a prefix, and the top one by "".
    nodes: dict[str, list[str]] = defaultdict(list)
    edges: dict[str, list[Edge]] = defaultdict(list)
    first, last = drawing.first_node(), drawing.last_node()
    for node in drawing.nodes.values() if with_styles else ():
        style = "last" if node is last else "first" if node is first else None
        nodes[_box_of(node)].append(_node_line(node, style))
    for edge in drawing.edges:
        source, target = drawing.nodes[edge.source], drawing.nodes[edge.target]
        # A node's edge to itself is listed among the boxes, as one that has no frame.
        edges[source.id if source is target else _shared_box(source, target)].append(edge)
    inner: dict[str, list[str]] = defaultdict(list)
    for box in _with_ancestors([*edges, *nodes]):
        inner[_box_of(drawing.nodes[box]) if box in drawing.nodes else box.rpartition(":")[0]].append(box)

    def contents(box: str) -> Iterator[str]:
        yield from nodes[box]
        yield from map(_edge_line, edges[box])
        for child in inner[box]:
            if child in drawing.nodes:
                yield from contents(child)
            else:
                yield from (f"subgraph {_escape_name(child.rpartition(':')[2])}", *contents(child), "end")

    body = list(contents(""))
    if with_styles:
        body += [f"classDef {name} {style}" for name, style in _CLASSES.items()]
    return "\n".join([*(_HEADER if with_styles else ()), "graph TD;", *(f"\t{line}" for line in body), ""])


def _box_of(node: Node) -> str:
    return node.id.removesuffix(node.name).removesuffix(":")


def _shared_box(source: Node, target: Node) -> str:
    box, other = _box_of(source), f"{_box_of(target)}:"
    while box and not other.startswith(f"{box}:"):
        box = box.rpartition(":")[0]
    return box


def _with_ancestors(boxes: list[str]) -> dict[str, None]:
    found = dict.fromkeys(filter(None, boxes))
    for box in boxes:
        while box := box.rpartition(":")[0]:
            found.setdefault(box)
    return found


def _safe_id(id: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", lambda match: f"\\{ord(match[0]):x}", id)


def _escape_name(text: str) -> str:
    return text.translate(_ENTITIES).replace("\n", " ")


def _node_line(node: Node, style: str | None) -> str:
    label = _escape_name(node.name)
    if label and label[0] in "*_`" and label[-1] in "*_`":
        label = f"<p>{label}</p>"  # Or Mermaid would read the name as Markdown.
    notes = [
        f"{key} = {text}".translate(_ENTITIES)
        for key, value in (node.metadata or {}).items()
        if (text := _note(value)) is not None
    ]
    if notes:
        label += "<hr/><small><em>" + "\n".join(notes) + "</em></small>"
    return f"{_safe_id(node.id)}([{label}]):::{style}" if style else f"{_safe_id(node.id)}({label})"


def _note(value: Any) -> str | None:
    items = value if isinstance(value, list | tuple | set) else [value]
    if not all(isinstance(item, _SCALARS) for item in items):
        return None
    return ", ".join(sorted(map(str, items)) if isinstance(value, set) else map(str, items))


def _edge_line(edge: Edge) -> str:
    arrow = "-.->" if edge.conditional else "-->"
    if edge.data is not None:
        text = _escape_name(edge.data)
        if len(words := text.split()) > _WORDS_PER_LINE:
            starts = range(0, len(words), _WORDS_PER_LINE)
            text = "&nbsp<br>&nbsp".join(" ".join(words[i : i + _WORDS_PER_LINE]) for i in starts)
        arrow = f"-. &nbsp;{text}&nbsp; .->" if edge.conditional else f"-- &nbsp;{text}&nbsp; -->"
    return f"{_safe_id(edge.source)} {arrow} {_safe_id(edge.target)};"
