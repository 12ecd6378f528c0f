"""The results folder: what it belongs to, and one line for each finished episode.

`results.jsonl` is only appended to, and is all the state that an evaluation needs to go on. The summary,
the table and the report are derived from it.
"""

from __future__ import annotations

import json
import os
import sqlite3
from array import array
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from wireloop.batch.errors import EvalError
from wireloop.batch.job import JOURNALS
from wireloop.kernel.files import replacing

FORMAT = 1
MANIFEST = "evaluation.json"
RESULTS = "results.jsonl"
SUMMARY = "summary.json"
TABLE = "results.csv"
REPORT = "report.html"
COMPARISON = "comparison.csv"

Record = dict[str, Any]

_MISSING = -1
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


class Results:
    """The finished episodes in a folder. Memory holds where each one's line starts, and no more."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = _read_manifest(path)
        self.offsets: array[int] = array("q", [_MISSING]) * self.manifest["total_episodes"]
        self.size = 0
        try:
            self._index()
        except OSError as error:
            raise EvalError(f"Cannot read {path / RESULTS}: {error.strerror}.") from None

    def __contains__(self, position: int) -> bool:
        return self.offsets[position] != _MISSING

    def __len__(self) -> int:
        return len(self.offsets) - self.offsets.count(_MISSING)

    def __iter__(self) -> Iterator[Record]:
        """The records in the order of the episode list, whatever order they arrived in."""
        with self.reader() as read:
            yield from map(read, filter(self.__contains__, range(len(self.offsets))))

    @contextmanager
    def reader(self) -> Iterator[Callable[[int], Record]]:
        """A function from a finished episode's position in the list to its record."""
        with (self.path / RESULTS).open("rb") as file:

            def read(position: int) -> Any:
                file.seek(self.offsets[position])
                return json.loads(file.readline())

            yield read

    def _index(self) -> None:
        with (self.path / RESULTS).open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    break  # Torn by a crash, so that episode counts as missing.
                if not line.isspace():
                    self.offsets[self._position_of(line, number)] = self.size
                self.size += len(line)

    def _position_of(self, line: bytes, number: int) -> int:
        try:
            record = json.loads(line)
            position: int = record["position"]
            if position >= 0 and record["run_id"] == self.manifest["run_id"] and position not in self:
                return position
        except (ValueError, LookupError, TypeError):
            pass
        raise EvalError(
            f"{self.path / RESULTS}, line {number} is damaged, repeats an episode or comes from another "
            "evaluation. Delete that line; an episode that is then missing will be run again."
        )


class Folder:
    """A results folder that this process alone may write, until `close`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._held = ExitStack()
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock()
        except (OSError, sqlite3.Error) as error:
            self.close()
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise EvalError(f"Another evaluation is writing to {path}. Let it end, or stop it.") from None
            raise EvalError(f"Cannot write results to {path}: {error}.") from None

    def _lock(self) -> None:
        """SQLite's lock works on every platform and between threads, and ends with its process."""
        lock = self._held.enter_context(closing(sqlite3.connect(self.path / ".lock", timeout=0)))
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")

    def open(self, manifest: dict[str, Any]) -> Results:
        """Begin the evaluation that `manifest` describes, or take it up; refuse to mix it with another."""
        results = self.path / RESULTS
        if not (self.path / MANIFEST).exists():
            for name in (RESULTS, SUMMARY, TABLE, REPORT, COMPARISON, JOURNALS):
                if (self.path / name).exists():
                    raise EvalError(
                        f"{self.path} already has a {name} from elsewhere. Choose another folder."
                    )
        if results.exists() and results.stat().st_size:
            self._check_same(_read_manifest(self.path), manifest)
        else:
            self.write_json(MANIFEST, {"format": FORMAT, **manifest})
        self._file = self._held.enter_context(results.open("ab"))
        self.results = Results(self.path)
        self._file.truncate(self.results.size)
        return self.results

    def _check_same(self, held: dict[str, Any], wanted: dict[str, Any]) -> None:
        was, now = held["settings"], wanted["settings"]
        if held["graph_digest"] != wanted["graph_digest"]:
            other = f"another graph, or another version of this one or of its code ({held['graph_name']!r})"
        elif held["episodes_digest"] != wanted["episodes_digest"]:
            other = f"another episode list (of {held['total_episodes']:,} episodes)"
        elif changed := [name for name in was if was[name] != now.get(name)]:
            other = "other settings (" + ", ".join(f"{name} was {was[name]!r}" for name in changed) + ")"
        else:
            return
        raise EvalError(
            f"{self.path} holds the results of {other}. Choose another folder, or delete this one."
        )

    def append(self, record: Record) -> None:
        """Once this returns, the record survives the death of this process."""
        line = _encode(record).encode() + b"\n"
        self._file.write(line)
        self._file.flush()
        self.results.offsets[record["position"]] = self.results.size
        self.results.size += len(line)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def write_json(self, name: str, data: dict[str, Any]) -> None:
        with replacing(self.path / name) as file:
            file.write(json.dumps(data, indent=2, allow_nan=False) + "\n")

    def close(self) -> None:
        self._held.close()


def _read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        is_newer = manifest["format"] > FORMAT
    except OSError as error:
        raise EvalError(f"{folder} holds no evaluation: cannot read {MANIFEST} ({error.strerror}).") from None
    except (ValueError, LookupError, TypeError):
        raise EvalError(f"{folder / MANIFEST} is damaged, or is not the record of an evaluation.") from None
    if is_newer:
        raise EvalError(f"{folder} is in results format {manifest['format']}, which needs a newer wireloop.")
    return manifest
