"""Timing engines side by side, and the rows of the resulting table. Lower figures are better."""

import asyncio
import gc
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

OURS, THEIRS = "wireloop", "LangGraph"
PACKAGES = {OURS: "wireloop", THEIRS: "langgraph"}
FLOOR_FACTOR = 1.5
UNITS = {"µs": 1e6, "ms": 1e3, "s": 1.0}


class Target(NamedTuple):
    """Our figure must be at most `factor` times that of `peer`, or at most `factor` if there is none."""

    factor: float
    peer: str | None
    text: str
    floor: str | None = None
    """A figure for the part that is not ours. Coming within `FLOOR_FACTOR` of it meets the target too."""


def faster(times: float, peer: str) -> Target:
    return Target(1 / times, peer, f"{times:g}x {peer}")


def faster_or_at(floor: str) -> Target:
    """The must of a path whose time is a disk sync, a round trip, a thread hop or LangChain's own."""
    return faster(5, "LangGraph")._replace(floor=floor)


def within(times: float, peer: str) -> Target:
    return Target(times, peer, f"at most {times:g}x {peer}")


def at_most(figure: float) -> Target:
    return Target(figure, None, f"at most {figure:g}")


@dataclass
class Row:
    """`figures` has ours under "wireloop", beside each peer, floor or smaller size that it is judged by."""

    workload: str
    unit: str
    figures: dict[str, float]
    must: Target | None = None
    goal: Target | None = None
    note: str = field(default="", kw_only=True)

    def meets(self, target: Target) -> bool:
        ceiling = target.factor * (self.figures[target.peer] if target.peer else 1)
        return self.figures[OURS] <= max(ceiling, FLOOR_FACTOR * self.figures.get(target.floor, 0))


def race(
    contenders: Mapping[str, Callable[[], Any]],
    check: Callable[[Any], bool],
    *,
    unit: str = "µs",
    per: int = 1,
    batches: int = 5,
    batch_seconds: float = 0.04,
) -> dict[str, float]:
    """Return the fastest batch of each contender, sync or `async def`, in `unit` for each of `per` items.

    Batches take turns, so that a slow moment of the machine falls on all alike. `check` must accept the
    result of a first call, and the last of each batch. A first call of over a second gets two batches only.
    """
    best = dict.fromkeys(contenders, float("inf"))
    with asyncio.Runner() as runner:

        def time_batch(name: str, calls: int) -> float:
            call = contenders[name]
            gc.collect()
            if inspect.iscoroutinefunction(call):
                seconds, result = runner.run(_time_async(call, calls))
            else:
                seconds, result = _time(call, calls)
            if not check(result):
                raise AssertionError(f"{name} gave a wrong result: {result!r:.300}")
            return seconds / calls

        first = {name: time_batch(name, 1) for name in contenders}
        gc.freeze()  # Else each collection walks every library that the peers have imported.
        try:
            for batch in range(batches):
                for name in contenders:
                    if batch < 2 or first[name] < 1:
                        calls = max(1, int(batch_seconds / min(first[name], best[name])))
                        best[name] = min(best[name], time_batch(name, calls))
        finally:
            gc.unfreeze()
    return {name: seconds * UNITS[unit] / per for name, seconds in best.items()}


def _time(call: Callable[[], Any], calls: int) -> tuple[float, Any]:
    began = perf_counter()
    for _ in range(calls):
        result = call()
    return perf_counter() - began, result


async def _time_async(call: Callable[[], Any], calls: int) -> tuple[float, Any]:
    began = perf_counter()
    for _ in range(calls):
        result = await call()
    return perf_counter() - began, result
