"""What an evaluation can be told, and the checks on it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, TypedDict, cast

from wireloop.batch.errors import EvalError
from wireloop.kernel.suggest import did_you_mean

StrPath = str | PathLike[str]


class EvalOptions(TypedDict, total=False):
    """The keywords of `evaluate` and of a graph's `eval`. None stands for the default."""

    episodes: int | StrPath | Iterable[Mapping[str, Any]] | None
    """A JSON Lines or CSV file, dicts of inputs, or a count of the environment's episodes (-1 for all)."""
    seeds: Iterable[int] | None
    """Values for the input `seed`, an episode each."""
    start_index: int | None
    episode_indices: Sequence[int] | None
    env_nodeset: str | None
    """The node set whose panel starts each episode; by default, the graph's only one that has a panel."""
    selectors: Mapping[str, Any] | None
    episode_selectors: Sequence[Mapping[str, Any]] | None
    """One for each chosen episode, laid over `selectors`."""
    dataset: str | None
    split: str | None

    worker_count: int | None
    """Processes: 1, or on a cluster one for each Dask worker."""
    concurrency: int | None
    """Episodes at once in each worker, every one with resources of its own."""
    scheduler: str | None
    """The address of a dask.distributed scheduler."""
    retries: int | None
    timeout: float | None
    """Seconds for one episode; by default, its step budget times `per_step_budget_sec`."""
    per_step_budget_sec: float | None
    step_budget: int | None
    global_hooks: Sequence[Any] | None
    llm: Any

    out: StrPath | None
    """The results folder; by default a temporary one, which lasts as long as the result."""
    run_id: str | None
    record: bool | None
    against: StrPath | None
    progress: bool | None
    """Whether to draw a progress bar on standard error."""


_LEAST = {"start_index": 0, "worker_count": 1, "concurrency": 1, "retries": 0, "step_budget": 1}
_KINDS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("env_nodeset", "dataset", "split", "scheduler", "run_id"), (str, "text")),
    **dict.fromkeys(("out", "against"), (str | PathLike, "a path")),
    "episodes": (int | PathLike | Iterable, "a count, a file or a list of inputs"),
    "seeds": (Iterable, "a range or a list"),
    "selectors": (Mapping, "a dict"),
    "episode_indices": (list | tuple | range, "a list"),
    "episode_selectors": (list | tuple, "a list"),
}


def checked(options: Mapping[str, Any]) -> EvalOptions:
    """`options` without those that are None, or an `EvalError` that names the first bad one."""
    for name in sorted(options.keys() - EvalOptions.__optional_keys__):
        near = did_you_mean(name, EvalOptions.__optional_keys__)
        raise EvalError(f"An evaluation has no option {name!r}.{near}")
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if expected := _expected_instead(name, value):
            raise EvalError(f"{name} must be {expected}, not {value!r:.200}.")
    if "seeds" in given and "episodes" in given:
        raise EvalError("Give seeds or episodes, not both.")
    if given.get("record") and "out" not in given:
        raise EvalError("record keeps journals in the results folder, so it needs out.")
    return cast(EvalOptions, given)


def _expected_instead(name: str, value: Any) -> str | None:
    if name in _LEAST and not _is_count(value, _LEAST[name]):
        return f"a whole number of at least {_LEAST[name]}"
    if name in _KINDS and not isinstance(value, _KINDS[name][0]):
        return _KINDS[name][1]
    match name:
        case "timeout" | "per_step_budget_sec" if not (isinstance(value, int | float) and 0 < value < 1e9):
            return "a number of seconds above 0"
        case "episodes" if isinstance(value, int) and value != -1 and not _is_count(value, 1):
            return "at least 1, or -1 for all"
        case "episode_indices" if not all(_is_count(index, 0) for index in value):
            return "whole numbers from 0"
        case "episode_selectors" if not all(isinstance(selectors, Mapping) for selectors in value):
            return "one dict for each episode"
    return None


def _is_count(value: Any, least: int) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= least


def selectors_of(options: EvalOptions) -> dict[str, Any]:
    """The selectors of every episode. The shorthands come first, as a split belongs to a data set."""
    shorthands = {"dataset": options.get("dataset"), "split": options.get("split")}
    return {name: value for name, value in shorthands.items() if value} | dict(options.get("selectors") or {})
