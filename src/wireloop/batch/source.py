"""How a graph and the user's files get from the driver into a worker, which may be on another machine."""

from __future__ import annotations

import atexit
import json
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from wireloop.batch.errors import EvalError
from wireloop.batch.fingerprint import digest, is_users, pickled, sources_of
from wireloop.kernel.hooks import Hook, parse_hooks

if TYPE_CHECKING:
    from wireloop.targets import Target


@dataclass(frozen=True)
class GraphSource:
    """A graph as the command line names it. Only the workers load it."""

    target: str
    nodes: Sequence[str] = ()
    allow_hooks: bool = False


class Loaded(NamedTuple):
    target: Target
    llm: Any
    digest: str


class Shipment:
    """The graph, with all else of the user's that a worker needs in order to run it."""

    _is_loading = False

    def __init__(self, graph: Any, hooks: Sequence[Any], llm: Any) -> None:
        if Shipment._is_loading:  # Its workers would import the same module, and so on without end.
            raise EvalError(
                "This module starts an evaluation when it is imported, and every worker imports it. "
                'Move the call under `if __name__ == "__main__":`.'
            )
        self.hooks: tuple[Hook, ...] = parse_hooks(hooks)
        self._folder = os.getcwd()
        self._import_path = [folder for entry in sys.path if is_users(folder := os.path.abspath(entry))]
        self._files: dict[str, bytes] = {}
        self._source = graph if isinstance(graph, GraphSource) else None
        if self._source is not None:
            names = (_split(self._source.target)[0], *map(os.fspath, self._source.nodes))
            self._files = {name: _read(name) for name in names if os.path.isfile(name)}
        try:
            self._pickle, self._code = pickled((None if self._source else graph, llm))
        except Exception as error:
            raise EvalError(
                f"The graph cannot be sent to a worker process: {error}. Have a node set build such objects, "
                "or put the nodes in a module that the workers can import."
            ) from error

    @property
    def hook_settings(self) -> list[list[Any]]:
        return [list(astuple(hook)) for hook in self.hooks if hook.enabled]

    def load(self) -> Loaded:
        """In a worker: take up the driver's folder and import path, where they exist, and load the graph."""
        Shipment._is_loading = True
        try:
            return self._load()
        finally:
            Shipment._is_loading = False

    def _load(self) -> Loaded:
        from wireloop.targets import as_target, load_target

        if os.path.isdir(self._folder):
            os.chdir(self._folder)
        sys.path[:0] = self._import_path
        graph, llm = pickle.loads(self._pickle)
        if self._source is None:
            target = as_target(graph)
            return Loaded(target, llm, digest([*self._code, _structure(target)]))
        places, earlier = self._place_files(), set(sys.modules)
        file, name = _split(self._source.target)
        nodes = [places.get(module, module) for module in map(os.fspath, self._source.nodes)]
        target = load_target(places.get(file, file) + name, nodes=nodes, allow_hooks=self._source.allow_hooks)
        code = sources_of(sys.modules.keys() - earlier)
        return Loaded(target, llm, digest([*self._code, *code, name, _structure(target)]))

    def _place_files(self) -> dict[str, str]:
        """Use the files where they are, beside their neighbours, if they are there unchanged; else copies."""
        if all(os.path.isfile(name) and _read(name) == content for name, content in self._files.items()):
            return {}
        root, places = tempfile.mkdtemp(prefix="wireloop-graph-"), {}
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        for name, content in self._files.items():
            original = Path(self._folder, name)
            copy = Path(root, digest([str(original.parent)])[:8], original.name)
            copy.parent.mkdir(exist_ok=True)
            copy.write_bytes(content)
            places[name] = str(copy)
            sys.path[:] = [str(copy.parent), *sys.path, str(original.parent)]
        return places


def _split(target: str) -> tuple[str, str]:
    """The file or module of a target, and its ":name" if it has one."""
    head, colon, name = target.rpartition(":")
    return (target, "") if os.path.isfile(target) or not colon else (head, colon + name)


def _read(name: str) -> bytes:
    try:
        return Path(name).read_bytes()
    except OSError as error:
        raise EvalError(f"Cannot read {name}: {error.strerror}.") from None


def _structure(target: Target) -> str:
    """What the graph is, apart from its code and from where its nodes stand on a canvas."""
    if target.kind == "dataflow":
        from wireloop.dataflow.definition import without_positions

        return json.dumps(without_positions(target.graph.to_dict()), sort_keys=True, default=_type_name)
    if target.kind == "topology" and target.source is not None:
        return json.dumps(json.loads(target.source.read_bytes()), sort_keys=True)
    return target.mermaid()


def _type_name(value: object) -> str:
    return type(value).__qualname__
