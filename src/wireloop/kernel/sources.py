"""Importing the module or file that a user names, for the node types or the graph in it."""

import os
import sys
from importlib import import_module
from types import ModuleType

from wireloop.errors import BadInputError
from wireloop.kernel.wording import headline


class NodeSetError(BadInputError):
    """A module or file of node types could not be loaded."""


def import_source(source: str | os.PathLike[str]) -> ModuleType:
    """Import a module by name or a Python file by path, once."""
    text = os.fspath(source)
    is_file = not isinstance(source, str) or text.lower().endswith(".py") or os.sep in text or "/" in text
    if is_file and not os.path.isfile(text):
        raise NodeSetError(f"Cannot load {text}: there is no such file.")
    try:
        return _import_file(os.path.realpath(text)) if is_file else import_module(text)
    except Exception as error:
        raise NodeSetError(f"Cannot load {text}: {headline(error)}{_line(error, text)}") from error


def _import_file(path: str) -> ModuleType:
    from importlib.machinery import SourceFileLoader
    from importlib.util import module_from_spec, spec_from_file_location

    folder, file_name = os.path.split(path)
    if folder not in sys.path:
        sys.path.append(folder)  # So that it can import its neighbours, as a script can.
    # Its own name where that is free, so that pickles and journals find its classes in another process.
    name = os.path.splitext(file_name)[0].replace(".", "_")
    while (origin := _origin(name)) not in (None, path):
        name += "_"
    if origin and name in sys.modules:
        return sys.modules[name]
    loader = SourceFileLoader(name, path)
    spec = spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _origin(name: str) -> str | None:
    """The file that the module name stands for now; None if the name is free."""
    from importlib.util import find_spec

    if name in sys.modules:
        return os.path.realpath(getattr(sys.modules[name], "__file__", None) or name)
    spec = find_spec(name)
    return os.path.realpath(spec.origin or name) if spec else None


def _line(error: BaseException, path: str) -> str:
    from traceback import extract_tb

    lines = [
        frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == os.path.realpath(path)
    ]
    return f" (line {lines[-1]})" if lines else ""
