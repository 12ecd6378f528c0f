"""The list of episodes, from seeds, rows of inputs or an environment's own list."""

from __future__ import annotations

import hashlib
import json
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from wireloop.batch.episode_files import read_rows
from wireloop.batch.errors import EvalError
from wireloop.batch.job import RECORDED_LEVELS, Description
from wireloop.batch.options import EvalOptions, selectors_of
from wireloop.kernel.events import logger
from wireloop.kernel.jsonable import summarise
from wireloop.kernel.suggest import did_you_mean
from wireloop.kernel.wording import quoted

MAX_EPISODES = 10_000_000
ID_COLUMNS = ("episode_id", "id")
TASK_COLUMN = "task_id"

Row = Mapping[str, Any]


class Episode(NamedTuple):
    position: int
    """Its place in the list. That tells episodes apart, as one index may come with several selectors."""
    payload: bytes
    """Index, inputs and selectors, pickled, so that every attempt gets a copy of its own."""
    known: dict[str, Any]
    """The fields of its record that are known before it runs."""


class EpisodeList:
    """Reads and checks the whole list before anything runs, and keeps it in a temporary file."""

    def __init__(self, options: EvalOptions, graph: Description) -> None:
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self.count = 0
        try:
            self.digest = self._fill(options, graph)
        except BaseException:
            self.close()
            raise

    def _fill(self, options: EvalOptions, graph: Description) -> str:
        digest, columns = hashlib.sha256(), _Columns(graph["inputs"])
        for index, row, selectors in _choose(options, graph):
            _check_size(self.count + 1)
            episode = _episode(self.count, index, *columns.split(row, index), selectors)
            pickle.dump(tuple(episode), self._spool)
            digest.update(
                f"{index} {episode.known['key']} {episode.known['selectors']}\n".encode(errors="replace")
            )
            self.count += 1
        if not self.count:
            raise EvalError("The list has no episodes.")
        columns.check()
        return digest.hexdigest()

    def __iter__(self) -> Iterator[Episode]:
        self._spool.seek(0)
        return (Episode(*pickle.load(self._spool)) for _ in range(self.count))

    def close(self) -> None:
        self._spool.close()


def has_rows(options: EvalOptions) -> bool:
    """Whether episodes are given by their inputs, and not by their place in an environment's list."""
    return "seeds" in options or not isinstance(options.get("episodes", 1), int)


def _choose(options: EvalOptions, graph: Description) -> Iterator[tuple[int, Row, dict[str, Any]]]:
    """The index, row and selectors of each chosen episode, by index."""
    shared, own = selectors_of(options), options.get("episode_selectors")
    if graph["env_nodeset"] is None and shared:
        logger().warning("No environment's panel is in use, so the selectors only label the results.")
    if graph["env_nodeset"] and len({frozenset({**shared, **each}) for each in own or ()}) > 1:
        raise EvalError(
            "Each of episode_selectors must set the same names, unless selectors has a value for them. "
            "Otherwise the panel would keep the value of whichever episode ran before."
        )
    chosen = (
        _chosen_rows(options) if has_rows(options) else ((index, {}) for index in _indices(options, graph))
    )
    if own is None:
        yield from ((index, row, shared) for index, row in chosen)
        return
    episodes = list(chosen)
    if len(own) != len(episodes):
        raise EvalError(f"episode_selectors has {len(own)} entries, but there are {len(episodes)} episodes.")
    if indices := options.get("episode_indices"):
        own = [own[place] for place in sorted(range(len(own)), key=indices.__getitem__)]
    for (index, row), selectors in zip(episodes, own, strict=True):
        yield index, row, {**shared, **selectors}


def _indices(options: EvalOptions, graph: Description) -> Iterable[int]:
    indices, available = options.get("episode_indices"), graph["episode_count"]
    start, count = options.get("start_index") or 0, options.get("episodes", 1)
    assert isinstance(count, int)
    if indices is not None:
        indices = sorted(indices)
    elif count != -1:
        _check_size(count)
        indices = range(start, start + count)
    elif available is not None:
        indices = range(start, available)
    else:
        raise EvalError(
            "Cannot run all episodes, because no environment's panel reports an episode_count. "
            "Give seeds, an episode file or a count."
        )
    if indices and available is not None and indices[-1] >= available and "episode_selectors" not in options:
        raise EvalError(
            f"There is no episode {indices[-1]}: {graph['env_nodeset']!r} has {available}, from 0."
        )
    return indices


def _chosen_rows(options: EvalOptions) -> Iterator[tuple[int, Row]]:
    seeds, episodes = options.get("seeds"), options.get("episodes")
    rows: Any = episodes
    if seeds is not None:
        _check_size(len(seeds[: MAX_EPISODES + 1]) if isinstance(seeds, range) else 0)
        rows = ({"seed": seed} for seed in seeds)
    elif isinstance(episodes, str | PathLike):
        rows = read_rows(Path(episodes))
    start, indices = options.get("start_index") or 0, options.get("episode_indices")
    wanted = Counter(indices or ())
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise EvalError(f"Episode {index} is a {type(row).__name__}; each must be a dict of inputs.")
        for _ in range(index >= start if indices is None else wanted.pop(index, 0)):
            yield index, row
    if wanted:
        raise EvalError(f"There is no episode {min(wanted)}: the list is shorter than that.")


def _check_size(count: int) -> None:
    if count > MAX_EPISODES:
        raise EvalError(f"An evaluation takes at most {MAX_EPISODES:,} episodes. Split the list.")


def _episode(position: int, index: int, inputs: Row, labels: Row, selectors: dict[str, Any]) -> Episode:
    names = {_folded(name): value for name, value in (*inputs.items(), *labels.items())}
    identity = next((str(names[name]) for name in ID_COLUMNS if name in names), "")
    grouping = {TASK_COLUMN: str(names[TASK_COLUMN])} if TASK_COLUMN in names else {}
    try:
        payload = cloudpickle.dumps((index, inputs, selectors))
        given = _canonical([inputs or index, selectors])
    except Exception as error:
        raise EvalError(f"The inputs of episode {index} cannot be sent to a worker: {error}") from None
    known = {
        "position": position,
        "episode_index": index,
        "episode_id": identity,
        "key": hashlib.blake2b(given.encode(), digest_size=8).hexdigest(),
        "inputs": summarise(inputs, RECORDED_LEVELS),
        "labels": summarise(labels, RECORDED_LEVELS),
        "selectors": summarise(grouping | selectors),
    }
    return Episode(position, payload, known)


def _folded(title: object) -> str:
    """A column's title as a name: "Task ID" is `task_id`."""
    return "_".join(str(title).casefold().split())


def _stand_in(value: Any) -> Any:
    """JSON that is equal for equal values, in any process."""
    if isinstance(value, set | frozenset):
        return sorted(map(_canonical, value))
    return hashlib.sha256(cloudpickle.dumps(value)).hexdigest()


_canonical = json.JSONEncoder(sort_keys=True, default=_stand_in).encode


class _Columns:
    """Tells a row's inputs from its other columns, which stay with the result as labels."""

    def __init__(self, inputs: list[str] | None) -> None:
        self._inputs = inputs
        self._meanings: dict[str, str | None] = {}
        self._rows = 0
        self._uses: Counter[str] = Counter()

    def split(self, row: Row, index: int) -> tuple[Row, Row]:
        inputs: dict[str, Any] = {}
        labels = {}
        for column, value in row.items():
            if column not in self._meanings:
                self._meanings[column] = self._input_named(column)
            if (name := self._meanings[column]) is None:
                labels[column] = value
            elif name in inputs:
                raise EvalError(f"Episode {index} gives the input {name!r} twice, in different spellings.")
            else:
                inputs[name] = value
                self._uses[name] += 1
        self._rows += 1
        return inputs, labels

    def _input_named(self, column: str) -> str | None:
        if self._inputs is None or column in self._inputs:
            return column
        alike = [name for name in self._inputs if _folded(name) == _folded(column)]
        return alike[0] if len(alike) == 1 else None

    def check(self) -> None:
        """Refuse a column that was surely meant as an input, and point out an input that has gaps."""
        others = [str(column) for column, name in self._meanings.items() if name is None]
        others = [column for column in others if _folded(column) not in (*ID_COLUMNS, TASK_COLUMN)]
        unfilled = [name for name in self._inputs or () if name not in self._meanings.values()]
        for column in others:
            near = did_you_mean(column, unfilled, cutoff=0.75)
            if near or not any(self._meanings.values()):
                raise EvalError(
                    f"The episodes give {column!r}, but the graph has no such input; it has "
                    f"{quoted(self._inputs or ())}.{near}"
                )
        if others:
            logger().warning(
                "Kept as labels, since the graph has no such inputs: %s.", ", ".join(others[:20])
            )
        for name, uses in self._uses.most_common()[-20:]:
            if uses < self._rows:
                logger().warning("%d of %d episodes lack the input %r.", self._rows - uses, self._rows, name)
