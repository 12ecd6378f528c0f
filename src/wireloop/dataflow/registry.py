"""The node types and node sets that graph files may name.

Built-in types and installed sets (the entry-point group `wireloop.nodes`) load when first named. A graph
file can thus choose among installed sets, but never name code to import.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Mapping
from functools import cache, partial
from importlib import import_module
from itertools import chain
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from wireloop.dataflow import control
from wireloop.dataflow.flat import BOUNDARIES, PIVOTS
from wireloop.dataflow.node import Node, Port
from wireloop.dataflow.nodeset import NodeSet, nodeset_name
from wireloop.kernel.sources import NodeSetError, import_source
from wireloop.kernel.suggest import did_you_mean

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

T = TypeVar("T")

_types: dict[str, type[Node]] = {}
_nodesets: dict[str, NodeSet] = {}
_CONTROL: dict[str, type[Node]] = {cls.node_type: cls for cls in control.NODES}

generation = 0
"""Grows with each registration, so that a compiled graph can tell that it may be stale."""


def node_class(definition: Any) -> type[Node] | None:
    """The class behind a `Node` subclass or a function node; None for anything else."""
    if isinstance(definition, type):
        return definition if issubclass(definition, Node) else None
    if not isinstance(definition, FunctionType | partial):
        return None
    cls: type[Node] | None = getattr(definition, "node_class", None)
    # `functools.wraps` copies the attribute to a wrapper, which that class would silently bypass.
    return cls if getattr(cls, "function", None) is definition else None


def register_node(definition: T) -> T:
    """Let graph files name this node class or function node. It replaces an earlier type of its name."""
    global generation
    cls = node_class(definition)
    if cls is None:
        raise TypeError(
            f"Expected a subclass of Node or a function decorated with @node, not {definition!r}."
        )
    if not cls.node_type:
        raise ValueError(f'{cls.__name__} has no node_type. Give it one, such as "myset__{cls.__name__}".')
    check_type_name(cls.node_type, cls)
    _types[cls.node_type] = cls
    generation += 1
    return definition


def check_type_name(name: str, cls: type[Node]) -> None:
    if name in (*PIVOTS, *BOUNDARIES) and _CONTROL[name] is not cls:
        raise ValueError(f"{name!r} is the engine's own type. Give {cls.__name__} another node_type.")


def register_nodeset(nodeset: NodeSet) -> NodeSet:
    """Register the set's node types, and the set under its name."""
    global generation
    for definition in nodeset.nodes:
        register_node(definition)
    _nodesets[nodeset.name] = nodeset
    generation += 1
    return nodeset


def find_type(name: str) -> type[Node] | None:
    """The class of a type name, if there is one; a `NodeSetError` if its installed set fails to load."""
    if found := _types.get(name) or _CONTROL.get(name):
        return found
    if set_name := nodeset_name(name):
        find_nodeset(set_name)
        return _types.get(name)
    return _builtins().get(name)


def find_nodeset(name: str) -> NodeSet | None:
    """The registered or installed set of this name."""
    if name and name not in _nodesets and (entry := _installed().get(name)):
        try:
            loaded = entry.load()
        except Exception as error:
            raise NodeSetError(f"The node set {name!r} is installed but failed to load: {error}") from error
        _register_found(
            vars(loaded) if isinstance(loaded, ModuleType) else {name: loaded}, keep_existing=True
        )
        _nodesets.setdefault(name, NodeSet(name))
    return _nodesets.get(name)


def known_types() -> Iterable[str]:
    """The type names at hand, with no installed set loaded for the purpose."""
    return chain(_CONTROL, _builtins(), _types)


def load_nodes(source: str | os.PathLike[str]) -> list[str]:
    """Import a module or `.py` file, register its top-level node types and sets, and name the types."""
    found = _register_found(vars(import_source(source)))
    if found is None:
        raise NodeSetError(
            f"{source} defines no node types. Expected Node subclasses with a node_type, "
            "functions decorated with @node, or a NodeSet."
        )
    return found


def catalog(*, kind: str | None = None, builtins: bool = True) -> list[str]:
    """The sorted names of all node types, those of installed sets included."""
    for name in _installed():
        try:
            find_nodeset(name)
        except NodeSetError as error:
            import warnings

            warnings.warn(str(error), stacklevel=2)
    types = {**_CONTROL, **_builtins(), **_types} if builtins else _types
    return sorted(name for name, cls in types.items() if kind in (None, cls.kind))


def describe(node_type: Any, config: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A type's ports and settings as plain data. With `config`, the ports are those of such a node."""
    cls = find_type(node_type) if isinstance(node_type, str) else node_class(node_type)
    if cls is None:
        raise KeyError(f"There is no node type {node_type!r}.{did_you_mean(str(node_type), catalog())}")
    try:
        inputs, outputs = cls.resolve_ports(cls.default_config if config is None else config)
    except Exception:
        if config is not None:
            raise
        inputs, outputs = cls.input_ports, cls.output_ports  # Its ports depend on a config that it lacks.
    schema = cls.config_schema
    return {
        "node_type": cls.node_type,
        "display_name": cls.display_name or cls.node_type,
        "kind": cls.kind,
        "category": cls.category,
        "description": cls.description or inspect.cleandoc(cls.__doc__ or "").split("\n\n")[0],
        "inputs": [describe_port(port) for port in inputs],
        "outputs": [describe_port(port) for port in outputs],
        "config": dict(schema) if isinstance(schema, Mapping) else list(schema),
        "default_config": dict(cls.default_config),
        "ui_config": cls.ui_config,
    }


def describe_port(port: Port) -> dict[str, Any]:
    return {
        "name": port.name,
        "type": port.wire_type,
        "optional": port.optional,
        "description": port.description,
    }


@cache
def _builtins() -> dict[str, type[Node]]:
    # By name, as for an installed set: the engine does not depend on the nodes built upon it.
    return {cls.node_type: cls for cls in import_module("wireloop.nodes.builtin").NODES}


@cache
def _installed() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group="wireloop.nodes")}


def _register_found(namespace: Mapping[str, Any], *, keep_existing: bool = False) -> list[str] | None:
    """The types registered, or None if there was nothing to register."""
    nodesets = [value for value in namespace.values() if isinstance(value, NodeSet)]
    members = [member for nodeset in nodesets for member in nodeset.nodes]
    # A subclass that only inherits its type name must not displace its parent.
    classes = [
        cls for value in namespace.values() if (cls := node_class(value)) and vars(cls).get("node_type")
    ]
    earlier = dict(_types) if keep_existing else {}
    for cls in classes:
        register_node(cls)
    for nodeset in nodesets:
        register_nodeset(nodeset)
    _types.update(earlier)
    names = {cls.node_type for value in (*classes, *members) if (cls := node_class(value))}
    return sorted(names) if names or nodesets else None
