"""Small SVG plots for the report. Each gathers its data in one pass, in constant memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from html import escape

from wireloop.batch.statistics import Sample

WIDTH, HEIGHT = 400, 150
LEFT, RIGHT, TOP, BOTTOM = 46, WIDTH - 14, 10, HEIGHT - 24
MAX_BINS, MAX_POINTS, MAX_CELLS = 24, 120, 500

Scale = Callable[[float], float]


def number(value: float | None) -> str:
    """A figure for people: four digits or so, without an exponent in the usual range."""
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def can_plot(sample: Sample) -> bool:
    return sample.count > 0 and math.isfinite(sample.squares) and math.isfinite(sample.total)


class Histogram:
    def __init__(self, sample: Sample) -> None:
        span = sample.high - sample.low
        self._mean = sample.mean
        self._is_exact = sample.is_rate or not span
        if self._is_exact:
            self._width, self._start = 1.0, (0 if sample.is_rate else sample.low) - 0.5
        else:
            self._width = _round_step(span / min(MAX_BINS, 4 + sample.count // 2))
            self._start = math.floor(sample.low / self._width) * self._width
        self._counts = [0] * (2 if sample.is_rate else self._bin(sample.high) + 1)

    def _bin(self, value: float) -> int:
        return max(0, int((value - self._start) / self._width + 1e-9))

    def add(self, value: float) -> None:
        self._counts[self._bin(value)] += 1

    def svg(self, name: str) -> str:
        edges = [self._start + self._width * edge for edge in range(len(self._counts) + 1)]
        x, y = _scale(edges[0], edges[-1], LEFT, RIGHT), _scale(0, max(self._counts), BOTTOM, TOP)
        gap = 0.2 * (x(edges[1]) - x(edges[0])) if self._is_exact else 1
        bars = [
            f'<rect class="bar" x="{x(low) + gap:.1f}" y="{y(count):.1f}" rx="2" '
            f'width="{max(1, x(high) - x(low) - 2 * gap):.1f}" height="{BOTTOM - y(count):.1f}">'
            f"<title>{count:,} episodes</title></rect>"
            for low, high, count in zip(edges, edges[1:], self._counts, strict=False)
            if count
        ]
        marks = [edge + 0.5 for edge in edges[:-1]] if self._is_exact else _ticks(edges[0], edges[-1])
        counts = [tick for tick in _ticks(0, max(self._counts)) if tick % 1 == 0]
        mean = f'<path class="mean" d="M{x(self._mean):.1f} {TOP}V{BOTTOM}"/>'
        return _svg(f"Distribution of {name}", _axes(x, marks, y, counts) + "".join(bars) + mean)


class Convergence:
    """The mean and its interval as episodes are added in list order: has the score settled?"""

    def __init__(self, sample: Sample) -> None:
        self._total, self._stride = sample.count, math.ceil(sample.count / MAX_POINTS)
        self._so_far = Sample()
        self._so_far.is_rate = sample.is_rate
        self._points: list[tuple[int, float, float, float]] = []

    def add(self, value: float) -> None:
        sample = self._so_far
        sample.add(value)
        if sample.count > 1 and (self._total - sample.count) % self._stride == 0:
            self._points.append((sample.count, sample.mean, *sample.interval()))

    def svg(self, name: str) -> str:
        points = self._points[len(self._points) // 25 :]  # The first intervals would dwarf the rest.
        if len(points) < 2:
            return ""
        low, high = min(point[2] for point in points), max(point[3] for point in points)
        if low == high:
            low, high = low - max(1, abs(low)), high + max(1, abs(high))
        x, y = _scale(0, self._total, LEFT, RIGHT), _scale(low, high, BOTTOM, TOP)
        line, lower, upper = (
            [f"{x(point[0]):.1f},{y(point[part]):.1f}" for point in points] for part in (1, 2, 3)
        )
        counts = [tick for tick in _ticks(0, self._total) if tick % 1 == 0]
        return _svg(
            f"Running mean of {name}",
            _axes(x, counts, y, _ticks(low, high))
            + f'<polygon class="band" points="{" ".join(lower + upper[::-1])}"/>'
            + f'<polyline class="line" points="{" ".join(line)}"/>',
        )


class Strip:
    """The whole list from left to right, with every failure showing however long the list is."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._finished = [0] * min(total, MAX_CELLS)
        self._failed = [0] * len(self._finished)

    def add(self, position: int, failed: bool) -> None:
        cell = position * len(self._finished) // self._total
        self._finished[cell] += 1
        self._failed[cell] += failed

    def svg(self) -> str:
        width = 0.9 if self._total <= 120 else 1
        cells = "".join(
            f'<rect class="{"failed" if failed else "done" if finished else "missing"}" '
            f'x="{cell}" width="{width}" height="1"/>'
            for cell, (finished, failed) in enumerate(zip(self._finished, self._failed, strict=True))
        )
        return (
            f'<svg class="strip" role="img" aria-label="Status of each episode" '
            f'viewBox="0 0 {len(self._finished)} 1" preserveAspectRatio="none">{cells}</svg>'
        )


def interval_bar(mean: float, low: float, high: float) -> str:
    """A difference and its interval, drawn against zero in the middle."""
    reach = max(abs(low), abs(high)) or 1
    x = _scale(-reach, reach, 8, 152)
    style = "interval clear" if low > 0 or high < 0 else "interval"
    return (
        f'<svg class="{style}" viewBox="0 0 160 20" aria-hidden="true">'
        f'<path class="mean" d="M80 0V20"/><path class="span" d="M{x(low):.1f} 10H{x(high):.1f}"/>'
        f'<circle cx="{x(mean):.1f}" cy="10" r="4"/></svg>'
    )


def _scale(low: float, high: float, start: float, end: float) -> Scale:
    return lambda value: start + (value - low) / ((high - low) or 1) * (end - start)


def _round_step(least: float) -> float:
    """The smallest of 1, 2, 5, 10, 20 and so on, at any power of ten, that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(max(least, 1e-300)))
    return next((power * factor for factor in (1, 2, 5) if power * factor >= least), power * 10)


def _ticks(low: float, high: float) -> list[float]:
    step = _round_step((high - low) / 5)
    return (
        [step * tick for tick in range(math.ceil(low / step), math.floor(high / step) + 1)]
        if high > low
        else []
    )


def _axes(x: Scale, x_ticks: Iterable[float], y: Scale, y_ticks: Iterable[float]) -> str:
    rules = "".join(
        f'<path class="grid" d="M{LEFT} {y(tick):.1f}H{RIGHT}"/>'
        f'<text x="{LEFT - 6}" y="{y(tick) + 3.5:.1f}" text-anchor="end">{number(tick)}</text>'
        for tick in y_ticks
    )
    return rules + "".join(
        f'<text x="{x(tick):.1f}" y="{BOTTOM + 16}" text-anchor="middle">{number(tick)}</text>'
        for tick in x_ticks
    )


def _svg(label: str, body: str) -> str:
    box = f"0 0 {WIDTH} {HEIGHT}"
    return f'<svg class="plot" role="img" aria-label="{escape(label)}" viewBox="{box}">{body}</svg>'
