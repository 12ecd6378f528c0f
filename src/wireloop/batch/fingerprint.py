"""Digests of the user's own code, by which a folder knows that its results came from another graph."""

from __future__ import annotations

import hashlib
import io
import site
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import CellType, CodeType, FunctionType
from typing import Any

import cloudpickle

import wireloop


def digest(parts: Iterable[str | bytes]) -> str:
    """The same for the same parts in any order."""
    encoded = (part.encode(errors="surrogatepass") if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(b"".join(sorted({hashlib.sha256(part).digest() for part in encoded}))).hexdigest()


def sources_of(modules: Iterable[str]) -> list[bytes]:
    """The text of those of the imported `modules` that are the user's own."""
    paths = {getattr(sys.modules[name], "__dict__", {}).get("__file__", "") for name in modules}
    return [Path(path).read_bytes() for path in paths if is_users(path) and Path(path).is_file()]


def pickled(value: object) -> tuple[bytes, set[str], set[str]]:
    """`value` pickled, a description of each of the user's functions and classes in it, and their modules.

    The pickle's own bytes will not do, as they differ from one process to the next.
    """
    file = io.BytesIO()
    pickler = _NotingPickler(file)
    with pickler.undoing:
        pickler.dump(value)
    return file.getvalue(), pickler.notes, pickler.modules


class _NotingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.notes: set[str] = set()
        self.modules: set[str] = set()
        self.undoing = ExitStack()

    def reducer_override(self, value: object) -> Any:
        for member in vars(value).values() if isinstance(value, type) else [value]:
            function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
            if isinstance(function, FunctionType) and is_users(function.__code__.co_filename):
                self.notes.add(_describe(function))
        if isinstance(value, type | FunctionType) and value.__module__ not in self.modules:
            self._note_module(value.__module__)
        return super().reducer_override(value)

    def _note_module(self, name: str) -> None:
        """A module that was loaded from its path cannot be imported by name, so its code travels whole."""
        module = sys.modules.get(name)
        if module is not None and is_users(getattr(module, "__file__", None)):
            self.modules.add(name)
            if not (_is_importable(name) or name in cloudpickle.list_registry_pickle_by_value()):
                cloudpickle.register_pickle_by_value(module)
                self.undoing.callback(cloudpickle.unregister_pickle_by_value, module)


def _is_importable(name: str) -> bool:
    """Whether a process that has not loaded this module yet would find it."""
    package = name.rpartition(".")[0]
    if package and not _is_importable(package):
        return False
    path = getattr(sys.modules.get(package), "__path__", ()) if package else None
    return any(finder.find_spec(name, path) for finder in sys.meta_path)


def _describe(function: FunctionType) -> str:
    """Its instructions and the plain values that it refers to, but not where it stands in its file."""
    code = function.__code__
    referred = [
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
        *(cell.cell_contents for cell in function.__closure__ or () if cell != CellType()),
        *map(function.__globals__.get, code.co_names),
    ]
    return repr((function.__qualname__, _constant(code), [*map(_constant, referred)]))


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _constant(value.co_consts)
    if isinstance(value, tuple):
        return [*map(_constant, value)]
    if isinstance(value, frozenset):
        return sorted(repr(_constant(item)) for item in value)
    return value if isinstance(value, str | bytes | int | float) else None


def is_users(path: object) -> bool:
    """Whether `path` lies outside Python's own library, the installed packages and wireloop."""
    return isinstance(path, str) and not path.startswith(_library_folders())


@cache
def _library_folders() -> tuple[str, ...]:
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    return (*installed, f"{Path(wireloop.__file__).parent}/", "<frozen")
