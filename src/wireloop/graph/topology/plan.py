"""Turns a topology document into what a run needs, subgraphs included."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wireloop.errors import GraphValidationError, Issue
from wireloop.graph.callee import Callee
from wireloop.graph.topology import checks
from wireloop.graph.topology.channels import Channels
from wireloop.graph.topology.document import Document, Place, parse
from wireloop.graph.topology.registry import SUBGRAPH, Registry, State
from wireloop.graph.topology.routing import Routes
from wireloop.graph.topology.subgraph import Subgraph
from wireloop.graph.topology.task import TopologyNode
from wireloop.kernel.files import read_json
from wireloop.kernel.policies import CachePolicy

if TYPE_CHECKING:
    from concurrent.futures import Executor

MAX_NESTING = 32

Source = Mapping[str, Any] | str | os.PathLike[str]


class Plan:
    def __init__(self, document: Document, registry: Registry) -> None:
        self.name = document.name
        self.document = document
        self.channels = Channels(document.channels, registry.reducers)
        self.routes = Routes(document, registry)
        self.interrupt_before = frozenset(document.interrupt_before)
        self.interrupt_after = frozenset(document.interrupt_after)
        self.pauses = bool(self.interrupt_before or self.interrupt_after)
        """Whether it, or a subgraph, has a static interrupt."""
        self.invokers: dict[str, TopologyNode] = {}
        self.lone: dict[str, Callable[[State], Any]] = {}
        """The nodes that need nothing but a call when they have a step to themselves."""

    def add(self, node: TopologyNode) -> None:
        self.invokers[node.name] = node
        is_stopped_at = node.name in self.interrupt_before or node.name in self.interrupt_after
        if node.plain and node.body is not None and not (is_stopped_at or self.routes.barriers):
            self.lone[node.name] = node.body


class Loader:
    def __init__(self, registry: Registry, pool: Executor | None) -> None:
        self.registry, self.pool = registry, pool
        self.warnings: list[Issue] = []
        self._files: dict[Path, Plan] = {}
        self._inside: list[Path | None] = []

    def load(
        self,
        source: Source,
        cached: Mapping[str, CachePolicy],
        label: str | None = None,
        file: str | None = None,
    ) -> Plan:
        """`label` says where an inline document stands, for error messages; `file`, where one was read."""
        is_unread = isinstance(source, str | os.PathLike)
        file = str(source) if is_unread else file
        path = None if file is None else Path(file).resolve()
        if path in self._files:
            return self._files[path]
        label = file or label
        if path is not None and path in self._inside:
            raise GraphValidationError(
                [Issue("nesting", "The topology includes itself as a subgraph.")], label
            )
        if len(self._inside) > MAX_NESTING:
            problem = f"Subgraphs nest deeper than the limit of {MAX_NESTING} levels."
            raise GraphValidationError([Issue("nesting", problem)], label)
        document = parse(read_json(str(source)) if is_unread else source, label)
        self._check(document, label)
        plan = Plan(document, self.registry)
        self._inside.append(path)
        for name in document.nodes:
            plan.add(self._node(name, plan, cached.get(name), label))
        self._inside.pop()
        if path is not None:
            self._files[path] = plan
        return plan

    def _check(self, document: Document, label: str | None) -> None:
        errors = list(checks.errors(document, self.registry))
        faults = list(checks.faults(document, self.registry))
        if errors or (faults and document.strict):
            raise GraphValidationError(errors + faults if document.strict else errors, label)
        self.warnings += faults
        for fault in faults:
            warnings.warn(f"{label or document.name}: {fault.message}", stacklevel=4)

    def _node(self, name: str, plan: Plan, cache: CachePolicy | None, label: str | None) -> TopologyNode:
        node_type, config, _ = plan.document.nodes[name]
        settings: dict[str, Any] = {"node_type": node_type, "retry": plan.document.retry, "cache": cache}
        if node_type == SUBGRAPH and SUBGRAPH not in self.registry.node_types:
            child = self._subgraph(Place(config, f"nodes.{name}", label, []))
            plan.pauses |= child.plan.pauses
            return TopologyNode(name, child.call, child.acall, cache_owner=child, **settings)
        made = self._make(name, node_type, config, label)
        callee = Callee(made, f"What the node type {node_type!r} made for {name!r}", ("resume_value",))
        return TopologyNode.of(name, callee, self.pool, cache_owner=made, **settings)

    def _make(self, name: str, node_type: str, config: dict[str, Any], label: str | None) -> object:
        try:
            return self.registry.node_types[node_type](name, config)
        except Exception as error:
            problem = f"The node type {node_type!r} could not make {name!r} from its config: {error!r}"
            raise GraphValidationError([Issue("config", problem, name)], label) from error

    def _subgraph(self, config: Place) -> Subgraph:
        inputs, outputs = (
            {name: target.expect(str) for name, target in config.at(key, {}).members()}
            for key in ("input_map", "output_map")
        )
        definition = config.at("definition")
        source = self._locate(definition) if isinstance(definition.value, str) else definition.expect(dict)
        label = f"{config.source or 'The topology'}, at {definition.path},"
        return Subgraph(self.load(source, {}, label), inputs, outputs)

    def _locate(self, definition: Place) -> Path:
        """A subgraph's file: beside the file that names it, or else under the working folder."""
        folders = [path.parent for path in reversed(self._inside) if path is not None][:1]
        for folder in (*folders, Path()):
            if os.path.isfile(folder / definition.value):
                return Path(folder / definition.value)
        definition.fail(f"names {definition.value!r:.200}, which is not a file.")
