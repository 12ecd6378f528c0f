"""The graphs that are served. A request names one by its name here, never by a path."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from wireloop.dataflow import Graph, GraphDefinition
from wireloop.errors import BadInputError
from wireloop.kernel.files import read_json
from wireloop.kernel.suggest import did_you_mean
from wireloop.kernel.wording import quoted
from wireloop.targets import Target, as_target, load_node_sources, load_target
from wireloop.targets.loading import is_topology


class FixedGraph:
    """A graph built in Python, or a topology: it can be run and watched, but not edited."""

    def __init__(self, name: str, target: Target, spec: str | None = None) -> None:
        self.name, self.spec, self._target = name, spec, target
        self.graph_name = target.name

    def target(self) -> Target:
        return self._target


class GraphFile:
    """A dataflow file. It need not be valid, nor exist yet, and others may change it."""

    def __init__(self, name: str, spec: str, allow_hooks: bool) -> None:
        self.name, self.spec, self.path = name, spec, Path(spec).absolute()
        self._allow_hooks = allow_hooks
        self._lock = Lock()
        self._compiled: tuple[str, Target] | None = None
        self.graph_name = self.read()[0].name

    def revision(self) -> str:
        """Stands for the file's content; empty while there is none."""
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            return ""
        except OSError as error:
            raise BadInputError(f"{self.spec}: cannot be read: {error.strerror}.") from None
        return sha256(content).hexdigest() if content else ""

    def read(self) -> tuple[GraphDefinition, str]:
        revision = self.revision()  # First, so that a change in between makes it stale and not the content.
        blank = {"name": self.path.stem, "eval_graph": False, "nodes": [], "edges": []}
        return GraphDefinition.from_dict(read_json(self.path) if revision else blank, self.spec), revision

    def target(self) -> Target:
        with self._lock:
            if self._compiled is None or self._compiled[0] != self.revision():
                definition, revision = self.read()
                graph = Graph.from_dict(definition.to_dict(), allow_hooks=self._allow_hooks, source=self.spec)
                graph.validate()
                self._compiled, self.graph_name = (revision, as_target(graph, self.path)), graph.name
            return self._compiled[1]

    def save(self, data: dict[str, Any], revision: str) -> str:
        """Replace the file, unless it is no longer at `revision`, and return its new revision."""
        definition = GraphDefinition.from_dict(data, self.spec)
        with self._lock:
            if self.revision() != revision:
                raise HTTPException(
                    409,
                    f"{self.spec} has changed on disk since it was opened, so it was not overwritten. "
                    "Reload the page to see the new content.",
                )
            try:
                definition.save(self.path)
            except OSError as error:
                raise HTTPException(500, f"{self.spec} was not saved: {error.strerror}.") from None
            self.graph_name = definition.name
            return self.revision()


Served = FixedGraph | GraphFile


class Library:
    def __init__(
        self,
        graphs: Iterable[str | os.PathLike[str]] | Mapping[str, Any],
        nodes: Sequence[str],
        allow_hooks: bool,
    ) -> None:
        self.nodes, self.allow_hooks = tuple(nodes), allow_hooks
        load_node_sources(nodes)
        named = graphs if isinstance(graphs, Mapping) else _by_short_name(graphs)
        self.graphs = {name: self._open(name, graph) for name, graph in named.items()}

    def _open(self, name: str, graph: Any) -> Served:
        if not isinstance(graph, str | os.PathLike):
            return FixedGraph(name, as_target(graph))
        spec = os.fspath(graph)
        if _is_dataflow_file(Path(spec)):
            return GraphFile(name, spec, self.allow_hooks)
        return FixedGraph(name, load_target(spec, nodes=self.nodes, allow_hooks=self.allow_hooks), spec)

    def notices(self) -> Iterator[str]:
        """What keeps each served file from running as it is. It can be opened and edited all the same."""
        for served in self.graphs.values():
            try:
                served.target()
            except BadInputError as error:
                if isinstance(served, GraphFile) and not served.revision():
                    yield f"{served.spec} has no graph yet; Save writes it."
                else:
                    first_problem = "\n".join(str(error).splitlines()[:2])
                    yield f"{first_problem}\nIt can be viewed and edited, but a run of it is refused."

    def find(self, name: str | None) -> Served:
        """By its name here, its file's stem or its own name. With one graph served, None means that one."""
        if name in self.graphs:
            return self.graphs[name]
        found = [
            served
            for served in self.graphs.values()
            if name in (None, served.name, Path(served.name).stem, served.graph_name)
        ]
        if len(found) == 1:
            return found[0]
        listed = quoted(self.graphs)
        if name is None or found:
            raise BadInputError(f"Say which graph to use. The served graphs are: {listed}.")
        raise HTTPException(
            404, f"No graph {name!r} is served.{did_you_mean(name, self.graphs)} Served: {listed}."
        )

    def name_for(self, graph_name: str) -> str | None:
        """The served graph that a journal's `graph_name` stands for, if just one does."""
        names = [name for name, served in self.graphs.items() if served.graph_name == graph_name]
        return names[0] if len(names) == 1 else None

    async def choose(self, name: str | None, definition: dict[str, Any] | None) -> tuple[str | None, Target]:
        """What a request asks to run, found valid, and the name of the served graph that it belongs to."""
        if definition is None and isinstance(self.find(name), FixedGraph):  # Nothing is read or compiled.
            return self._choose(name, None)
        return await run_in_threadpool(self._choose, name, definition)

    def _choose(self, name: str | None, definition: dict[str, Any] | None) -> tuple[str | None, Target]:
        if definition is None:
            served = self.find(name)
            target = served.target()
            target.check()
            return served.name, target
        graph = Graph.from_dict(definition, allow_hooks=self.allow_hooks)
        graph.validate()
        return self.name_for(graph.name) if name is None else self.find(name).name, as_target(graph)


def _by_short_name(graphs: Iterable[str | os.PathLike[str]]) -> dict[str, str]:
    listed: Iterable[Any] = [graphs] if isinstance(graphs, str | os.PathLike) else graphs
    specs: list[str] = [os.fspath(graph) for graph in listed]
    uses = Counter(map(os.path.basename, specs))
    return {short if uses[short := os.path.basename(spec)] == 1 else spec: spec for spec in specs}


def _is_dataflow_file(path: Path) -> bool:
    if path.is_file() and path.stat().st_size:
        return path.suffix.lower() != ".py" and not is_topology(read_json(path))
    return path.suffix.lower() == ".json" and path.parent.is_dir()
