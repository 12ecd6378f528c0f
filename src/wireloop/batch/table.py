"""Tables for spreadsheets."""

from __future__ import annotations

import csv
import json
from collections.abc import Callable, Iterable
from typing import Any, TextIO

from wireloop.batch.folder import Record

ENCODING = "utf-8-sig"
"""Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark."""

_FIRST = ("position", "episode_index", "episode_id", "status")
_NESTED = ("inputs", "labels", "selectors", "metrics", "outputs")
_LAST = ("step_count", "elapsed_sec", "attempts", "worker_id", "scene_id", "instruction", "cause", "error")


def row_writer(file: TextIO) -> Callable[[Iterable[Any]], object]:
    """A function that writes one row, in which no text can be taken for a formula."""
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    return lambda values: writer.writerow(map(_cell, values))


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value


class Columns:
    """The columns of `results.csv`, which are known only once every record has been seen."""

    def __init__(self) -> None:
        self._names: dict[str, dict[str, Any]] = {field: {} for field in _NESTED}

    def add(self, record: Record) -> None:
        for field, names in self._names.items():
            names.update(record[field])

    def header(self) -> list[str]:
        nested = [f"{field}.{name}" for field, names in self._names.items() for name in names]
        return [*_FIRST, *nested, *_LAST]

    def row(self, record: Record) -> list[Any]:
        nested = [record[field].get(name) for field, names in self._names.items() for name in names]
        return [*map(record.get, _FIRST), *nested, *map(record.get, _LAST)]
