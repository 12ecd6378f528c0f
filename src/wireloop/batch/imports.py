"""Finds the user's own modules that a file imports, without running it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from wireloop.batch.fingerprint import is_users


def with_imports(files: Iterable[Path], folders: Collection[Path]) -> set[Path]:
    """`files`, and the modules in `folders` that they import, directly or through others."""
    found, waiting = set[Path](), list(files)
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            if file.suffix.lower() == ".py":
                waiting += _imported_by(file, folders)
    return found


def files_of(module: str, folders: Iterable[Path]) -> Iterator[Path]:
    """The files in `folders` that importing `module` runs: its packages' and its own."""
    parts = module.split(".")
    for folder in folders:
        for depth in range(1, len(parts) + 1):
            stem = folder.joinpath(*parts[:depth])
            for file in (stem / "__init__.py", Path(f"{stem}.py")):
                if file.is_file() and is_users(str(file)):
                    yield file


def _imported_by(file: Path, folders: Collection[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError):
        return  # Whoever reads or imports it says so.
    for statement in ast.walk(tree):
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                yield from files_of(alias.name, folders)
        elif isinstance(statement, ast.ImportFrom):
            level = statement.level
            places = file.parents[level - 1 : level] if level else folders
            for alias in statement.names:
                yield from files_of(f"{statement.module or ''}.{alias.name}", places)
