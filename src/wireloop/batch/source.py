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

    def __init__(self, graph: Any, hooks: Sequence[Any], llm: Any, *, is_remote: bool) -> None:
        if Shipment._is_loading:  # Its workers would import the same module, and so on without end.
            raise EvalError(
                "This module starts an evaluation when it is imported, and every worker imports it. "
                'Move the call under `if __name__ == "__main__":`.'
            )
        self.hooks: tuple[Hook, ...] = parse_hooks(hooks)
        self._folder = os.getcwd()
        self._import_path = [folder for entry in sys.path if is_users(folder := os.path.abspath(entry))]
        self._source = graph if isinstance(graph, GraphSource) else None
        try:
            self._pickle, self._code, defined_in = pickled((None if self._source else graph, llm))
        except Exception as error:
            raise EvalError(
                f"The graph cannot be sent to a worker process: {error}. Have a node set build such objects, "
                "or put the nodes in a module that the workers can import."
            ) from error
        source = self._source
        names = (_split(source.target)[0], *map(os.fspath, source.nodes)) if source else ()
        self._named = {name: Path(os.path.abspath(name)) for name in names if os.path.isfile(name)}
        files = set(self._named.values())
        self._homes = [*sorted({file.parent for file in files}), Path(self._folder)]
        """The folders in which the user's modules are looked for."""
        if is_remote:
            files = self._with_modules(files, [name for name in names if name not in self._named], defined_in)
        self._files = {file: _read(file) for file in files}

    def _with_modules(self, files: set[Path], modules: list[str], defined_in: set[str]) -> set[Path]:
        """Add what a worker on another machine would fail to import."""
        from wireloop.batch.imports import files_of, with_imports

        for folder in map(Path, self._import_path):
            if any(any(files_of(module, [folder])) for module in (*modules, *defined_in)):
                self._homes.append(folder)
        if "__main__" in defined_in and os.path.isfile(script := sys.argv[0]):
            files.add(Path(os.path.abspath(script)))
            self._homes.append(Path(os.path.abspath(script)).parent)
        files.update(file for module in (*modules, *defined_in) for file in files_of(module, self._homes))
        return with_imports(files, self._homes)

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
        places = self._place_files()
        graph, llm = pickle.loads(self._pickle)
        if self._source is None:
            target = as_target(graph)
            return Loaded(target, llm, digest([*self._code, _structure(target)]))
        earlier = set(sys.modules)
        file, name = _split(self._source.target)
        nodes = [places.get(module, module) for module in map(os.fspath, self._source.nodes)]
        target = load_target(places.get(file, file) + name, nodes=nodes, allow_hooks=self._source.allow_hooks)
        code = sources_of(sys.modules.keys() - earlier)
        return Loaded(target, llm, digest([*self._code, *code, name, _structure(target)]))

    def _place_files(self) -> dict[str, str]:
        """Use the files where they are, beside their neighbours, if they are there unchanged; else copies."""
        if all(file.is_file() and _read(file) == content for file, content in self._files.items()):
            return {}
        root = tempfile.mkdtemp(prefix="wireloop-graph-")
        atexit.register(shutil.rmtree, root, ignore_errors=True)

        def copy_of(path: Path) -> Path:
            return Path(root, *path.parts[1:])

        for file, content in self._files.items():
            copy_of(file).parent.mkdir(parents=True, exist_ok=True)
            copy_of(file).write_bytes(content)
        # What is installed comes first, since a copy lacks a package's data files and compiled parts.
        homes = [*map(str, self._homes)]
        others = [folder for folder in sys.path if folder not in homes]
        sys.path[:] = [*others, *(str(copy_of(home)) for home in self._homes), *homes]
        return {name: str(copy_of(file)) for name, file in self._named.items()}


def _split(target: str) -> tuple[str, str]:
    """The file or module of a target, and its ":name" if it has one."""
    head, colon, name = target.rpartition(":")
    return (target, "") if os.path.isfile(target) or not colon else (head, colon + name)


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise EvalError(f"Cannot read {file}: {error.strerror}.") from None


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
