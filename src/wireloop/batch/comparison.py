"""Compares two evaluations episode by episode."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from wireloop.batch.folder import Record, Results
from wireloop.batch.statistics import Sample, finite


class _Paired:
    """One metric, over the episodes that have it in both evaluations."""

    def __init__(self) -> None:
        self.ours, self.theirs, self.difference = Sample(), Sample(), Sample()
        self.higher = self.lower = 0

    def add(self, ours: float, theirs: float) -> None:
        self.ours.add(ours)
        self.theirs.add(theirs)
        self.difference.add(ours - theirs)
        self.higher += ours > theirs
        self.lower += ours < theirs

    def describe(self) -> dict[str, Any]:
        low, high = self.difference.student_interval()
        return {
            "mean": finite(self.ours.mean),
            "other_mean": finite(self.theirs.mean),
            "difference": finite(self.difference.mean),
            "ci_low": finite(low),
            "ci_high": finite(high),
            "count": self.difference.count,
            "higher": self.higher,
            "lower": self.lower,
            "same": self.difference.count - self.higher - self.lower,
        }


def compare(ours: Results, theirs: Results, write_row: Callable[[Iterable[Any]], object]) -> dict[str, Any]:
    """Paired differences (ours less theirs), and a row for each metric or status that differs.

    Pairing cancels how hard each episode is, so it shows a change that two separate intervals would hide.
    """
    metrics: defaultdict[str, _Paired] = defaultdict(_Paired)
    failures: Counter[tuple[bool, bool]] = Counter()
    write_row(("position", "episode_index", "episode_id", "inputs", "what", "this", "other"))
    for our, their in _pairs(ours, theirs):
        failed = (bool(our["cause"]), bool(their["cause"]))
        failures[failed] += 1
        episode = (our["position"], our["episode_index"], our["episode_id"], our["inputs"])
        if our["status"] != their["status"]:
            write_row((*episode, "status", our["status"], their["status"]))
        for name, value in {} if any(failed) else our["metrics"].items():
            other = their["metrics"].get(name)
            if value is not None and other is not None:
                metrics[name].add(value, other)
            if value != other:
                write_row((*episode, f"metrics.{name}", value, other))
    paired = failures.total()
    return {
        "other": str(theirs.path),
        "other_graph_name": theirs.manifest["graph_name"],
        "paired": paired,
        "only_here": len(ours) - paired,
        "only_there": len(theirs) - paired,
        "failed_only_here": failures[True, False],
        "failed_only_there": failures[False, True],
        "failed_in_both": failures[True, True],
        "metrics": {name: metric.describe() for name, metric in metrics.items()},
    }


def _pairs(ours: Results, theirs: Results) -> Iterator[tuple[Record, Record]]:
    """Episodes pair by what they were given, wherever they stand in their lists; equal ones, in order."""
    places: defaultdict[str, list[int]] = defaultdict(list)
    for record in theirs:
        places[record["key"]].append(record["position"])
    for positions in places.values():
        positions.reverse()
    with theirs.reader() as read:
        for record in ours:
            if positions := places.get(record["key"], []):
                yield record, read(positions.pop())
