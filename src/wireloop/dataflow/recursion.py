"""A graph that runs inside itself. If it never stops, it must get deep before it gets wide."""

from __future__ import annotations

from time import monotonic
from typing import TYPE_CHECKING

from wireloop.errors import GraphRecursionError

if TYPE_CHECKING:
    from wireloop.dataflow.run import FlowRun

CROWD = 30_000
"""In nodes of such runs at once."""
HEAD_START_SECONDS = 0.25


def runs_inside_itself(run: FlowRun) -> bool:
    parent = run.parent
    while parent is not None and getattr(parent.run, "plan", None) is not run.plan:
        parent = parent.run.parent
    return parent is not None


def recursion_around(run: FlowRun) -> Recursion:
    recursion: Recursion = (run.outermost or run)._shared("_recursion", Recursion)
    return recursion


class Recursion:
    """The runs under one outermost run that are inside a run of their own graph."""

    def __init__(self) -> None:
        self.runs: set[FlowRun] = set()
        self._deepest = 0
        self._head_start_ends = 0.0

    async def admit(self, run: FlowRun) -> None:
        """In a crowd, wait while one branch goes deeper than any before: the limit on nesting may end all."""
        top = run.outermost or run
        self.runs.add(run)
        if run.depth > self._deepest:
            self._deepest, self._head_start_ends = run.depth, monotonic() + HEAD_START_SECONDS
        elif len(self.runs) * len(run.plan.nodes) > CROWD:
            while not top.runaway and (seconds := self._head_start_ends - monotonic()) > 0:
                await run.wait(lambda: top.runaway, seconds)
            if top.runaway:
                raise GraphRecursionError(
                    f"{top.runaway}. A graph that calls itself needs a condition that stops it."
                )
