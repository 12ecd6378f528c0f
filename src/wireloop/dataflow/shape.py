"""Checks that a graph's JSON has the needed fields, each of the right type, at every level."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain, repeat
from types import NoneType
from typing import Any

from wireloop.dataflow.report import Report
from wireloop.kernel.hooks import Hook

Fields = Mapping[str, type]

_GRAPH: Fields = {
    **dict.fromkeys(("name", "description", "kind", "group"), str),
    **dict.fromkeys(("nodes", "edges", "containers", "access_grants", "hooks"), list),
    "eval_graph": bool,
    "step_budget": object,
}
_NODE: Fields = {"label": str, **dict.fromkeys(("position", "config", "subgraph", "policy"), dict)}
_EDGE: Fields = {"sourceHandle": str, "targetHandle": str}
_NODE_NAMES, _EDGE_NAMES = ("id", "type"), ("id", "source", "target")
_CONTAINER: Fields = {"label": str, "position": dict, "states": dict}
_STATE: Fields = {"type": str, "value_type": str, "config": dict, "lifetime": str, "reset_on": list}
_CONFIG: Fields = {"hooks": list}
_BOUNDARY_CONFIG: Fields = {**_CONFIG, "portName": str}

_JSON_NAMES = {
    str: "a string",
    list: "a list",
    dict: "an object",
    bool: "true or false",
    int: "a number",
    float: "a number",
}


def check_shape(graph: Any, report: Report, prefix: str = "") -> None:
    """Report `bad_format` for each field at fault. Null in an optional field reads as absent."""
    if not _check(graph, prefix.rstrip(".") or "The graph", (), _GRAPH, report):
        return
    nodes = graph.get("nodes")
    if not _are_sound(nodes, _NODE_NAMES, _NODE):
        for place, node in _items(graph, "nodes", prefix):
            if _check(node, place, _NODE_NAMES, _NODE, report):
                _check_node(node, place, report)
    else:
        for position, node in enumerate(nodes):
            if node.get("config") or "subgraph" in node:
                _check_node(node, f"{prefix}nodes[{position}]", report)
    if not _are_sound(graph.get("edges"), _EDGE_NAMES, _EDGE):
        for place, edge in _items(graph, "edges", prefix):
            _check(edge, place, _EDGE_NAMES, _EDGE, report)
    for place, container in _items(graph, "containers", prefix):
        if _check(container, place, ("id",), _CONTAINER, report) and isinstance(
            container.get("states"), dict
        ):
            for name, state in container["states"].items():
                _check_state(state, f"{place}.states.{name}", report)
    for place, grant in _items(graph, "access_grants", prefix):
        _check(grant, place, ("id", "node_id", "container_id"), {}, report)
    _check_hooks(graph, prefix, report)


def _check_node(node: dict[str, Any], place: str, report: Report) -> None:
    if (config := node.get("config")) and isinstance(config, dict):
        fields = _BOUNDARY_CONFIG if node.get("type") in ("graphIn", "graphOut") else _CONFIG
        _check(config, f"{place}.config", (), fields, report)
        if "hooks" in config:
            _check_hooks(config, f"{place}.config.", report)
    if isinstance(node.get("subgraph"), dict):
        check_shape(node["subgraph"], report, f"{place}.subgraph.")


def _check_state(state: Any, place: str, report: Report) -> None:
    if _check(state, place, (), _STATE, report):
        for signal_place, signal in _items(state, "reset_on", f"{place}."):
            if not isinstance(signal, str):
                report.error("bad_format", f"{signal_place} must be a signal's name, not {_found(signal)}.")


def _check_hooks(owner: dict[str, Any], prefix: str, report: Report) -> None:
    for place, hook in _items(owner, "hooks", prefix):
        try:
            Hook.parse(hook)
        except ValueError as error:
            report.error("bad_format", f"{place}: {error}")


def _items(owner: dict[str, Any], key: str, prefix: str) -> Iterator[tuple[str, Any]]:
    if isinstance(items := owner.get(key), list):
        for position, item in enumerate(items):
            yield f"{prefix}{key}[{position}]", item


def _are_sound(items: Any, needed: tuple[str, ...], optional: Fields) -> bool:
    """True only if `_check` would report nothing. It judges each pair of a key and a type once."""
    if type(items) is not list or not {dict}.issuperset(map(type, items)):
        return False
    values = chain.from_iterable(map(dict.values, items))
    for key, kind in set(zip(chain.from_iterable(items), map(type, values), strict=True)):
        if key in needed:
            if kind is not str:
                return False
        elif kind not in (optional[key], NoneType) if key in optional else _respelt(key, optional):
            return False
    return all(all(map(dict.get, items, repeat(key))) for key in needed)


def _check(item: Any, place: str, needed: tuple[str, ...], optional: Fields, report: Report) -> bool:
    """Whether `item` is an object at all. Each needed field is a name: a string that is not empty."""
    if not isinstance(item, dict):
        report.error("bad_format", f"{place} must be an object, not {_found(item)}.")
        return False
    for key in needed:
        value = item.get(key)
        if not value or not isinstance(value, str):
            if key in item:
                _fault(item, place, f"{key!r} must be a name, as a string, not {_found(value)}.", report)
            else:
                near = _respelt(key, item)
                hint = f" It has {near!r}, but keys must match exactly." if near else ""
                _fault(item, place, f"the field {key!r} is missing.{hint}", report)
    for key, value in item.items():
        if key in optional:
            if value is not None and not isinstance(value, kind := optional[key]):
                _fault(item, place, f"{key!r} must be {_JSON_NAMES[kind]}, not {_found(value)}.", report)
        elif key not in needed and (meant := _respelt(key, optional)):
            report.warn("unknown_key", f"{place}: the key {key!r} has no effect. Did you mean {meant!r}?")
    return True


def _respelt(key: Any, known: Iterable[Any]) -> Any:
    """The known key that differs from `key` only in case and punctuation, if there is one."""
    bare = _bare(key)
    for other in known:
        if _bare(other) == bare:
            return other
    return None


@lru_cache(maxsize=1024, typed=True)
def _bare(key: Any) -> str:
    return str(key).lower().replace("_", "").replace("-", "").strip()


def _fault(item: dict[str, Any], place: str, cause: str, report: Report) -> None:
    name = f" (id {item['id']!r})" if isinstance(item.get("id"), str) else ""
    report.error("bad_format", f"{place}{name}: {cause}")


def _found(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, str | int | float):
        return f"{'the string' if isinstance(value, str) else 'the number'} {value!r:.40}"
    return _JSON_NAMES.get(type(value), f"a {type(value).__name__}")
