"""Means and their 95% confidence intervals, kept in constant memory as episodes arrive."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

Z = 1.959964
"""The two-sided 95% point of the normal distribution."""

_T_FOR_FEW = {1: 12.706205, 2: 4.302653, 3: 3.182446, 4: 2.776445}


def student_t(freedom: int) -> float:
    """The two-sided 95% point of Student's t, within 0.001 (Abramowitz and Stegun, 26.7.5)."""
    if freedom in _T_FOR_FEW:
        return _T_FOR_FEW[freedom]
    terms = (
        Z,
        (Z**3 + Z) / 4,
        (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
        (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
        (79 * Z**9 + 776 * Z**7 + 1482 * Z**5 - 1920 * Z**3 - 945 * Z) / 92160,
    )
    return sum(term / freedom**power for power, term in enumerate(terms))


def finite(value: float) -> float | None:
    """`value`, or None for a NaN or an infinity, which JSON cannot hold."""
    return value if math.isfinite(value) else None


class Sample:
    """The values of one metric, reduced to what its mean and interval need."""

    __slots__ = ("count", "high", "is_rate", "low", "mean", "not_finite", "squares", "total")

    def __init__(self) -> None:
        self.count = self.not_finite = 0
        self.total = self.mean = self.squares = 0.0
        self.low, self.high = math.inf, -math.inf
        self.is_rate = True

    def add(self, value: float | None) -> None:
        if value is None:
            self.not_finite += 1
            return
        # Welford's update, which stays accurate when the spread is small beside the mean.
        before = self.mean
        self.count += 1
        self.total += value
        self.mean = self.total / self.count
        self.squares += (value - before) * (value - self.mean) if self.count > 1 else 0.0
        if value < self.low:
            self.low = value
        if value > self.high:
            self.high = value
        if value != 0 and value != 1:
            self.is_rate = False

    def deviation(self) -> float:
        return math.sqrt(max(self.squares, 0.0) / (self.count - 1)) if self.count > 1 else math.nan

    def student_interval(self) -> tuple[float, float]:
        if self.count < 2:
            return math.nan, math.nan
        margin = student_t(self.count - 1) * self.deviation() / math.sqrt(self.count)
        return self.mean - margin, self.mean + margin

    def wilson_interval(self) -> tuple[float, float]:
        """For a rate. Unlike Student's, it stays within 0 to 1 and has a width when all values agree."""
        weight = Z * Z / self.count
        centre = (self.mean + weight / 2) / (1 + weight)
        margin = math.sqrt(weight * self.mean * (1 - self.mean) + weight * weight / 4) / (1 + weight)
        return max(0.0, min(self.mean, centre - margin)), min(1.0, max(self.mean, centre + margin))

    def interval(self) -> tuple[float, float]:
        return self.wilson_interval() if self.is_rate and self.count else self.student_interval()

    def describe(self) -> dict[str, Any]:
        low, high = self.interval()
        return {
            "mean": finite(self.mean) if self.count else None,
            "ci_low": finite(low),
            "ci_high": finite(high),
            "interval": "wilson" if self.is_rate else "student",
            "std": finite(self.deviation()),
            "min": finite(self.low),
            "max": finite(self.high),
            "count": self.count,
            "not_finite": self.not_finite,
        }


class Group:
    """The metrics of some episodes, and how many of those failed."""

    def __init__(self) -> None:
        self.count = self.failed = 0
        self.samples: defaultdict[str, Sample] = defaultdict(Sample)

    def add(self, record: Mapping[str, Any]) -> None:
        self.count += 1
        if record["status"] != "completed":
            self.failed += 1
            return
        for name, value in record["metrics"].items():
            self.samples[name].add(value)

    def means(self) -> dict[str, float | None]:
        return {name: finite(sample.mean) for name, sample in list(self.samples.items()) if sample.count}

    def describe(self) -> dict[str, dict[str, Any]]:
        """Each metric's statistics, with the count of failed episodes that its mean leaves out."""
        return {
            name: {**sample.describe(), "failed": self.failed} for name, sample in list(self.samples.items())
        }


class Tally:
    """Every episode so far: as a whole, by task, and by cause of failure."""

    def __init__(self, records: Iterable[Mapping[str, Any]] = ()) -> None:
        self.overall = Group()
        self.by_task: defaultdict[str, Group] = defaultdict(Group)
        self.causes: Counter[str] = Counter()
        self.seconds = Sample()
        for record in records:
            self.add(record)

    def add(self, record: Mapping[str, Any]) -> None:
        self.overall.add(record)
        self.by_task[task_of(record["selectors"])].add(record)
        self.seconds.add(record["elapsed_sec"])
        if record["cause"]:
            self.causes[record["cause"]] += 1


def task_of(selectors: Mapping[str, Any]) -> str:
    """The name of the group in which an episode with these selectors is averaged."""
    task = selectors.get("task_id")
    if task and isinstance(task, str):
        return task
    return json.dumps(selectors, sort_keys=True) if selectors else "_default"
