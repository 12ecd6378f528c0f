"""Pause, step and stop for both schedulers. Requests come from any thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from threading import Condition, Event
from typing import Any

from wireloop.dataflow import GraphExecutor


class Steering(ABC):
    def __init__(self, steps: int | None, delay_ms: float, on_status: Callable[[str], None]) -> None:
        self.steps = steps
        """How many steps the run may take before it holds; None for any number."""
        self.delay_ms = delay_ms
        self.stop_event = Event()
        self._on_status = on_status
        self._changed = Condition()
        self._run: Any = None
        self._cancelled = False
        self._is_watched = False

    def attach(self, run: Any) -> None:
        """Take the run in hand, at its first event."""
        with self._changed:
            self._run = run
            if not self._is_watched:
                run.wanted = set(run.wanted) - {"viewer_data"}
            self._apply()

    def detach(self) -> None:
        with self._changed:
            self._run = None

    def go(self, steps: int | None, delay_ms: float | None = None) -> None:
        """Let the run take so many steps and then hold: 0 pauses it, and None lets it go on."""
        with self._changed:
            self._on_status("paused" if steps == 0 else "running")
            self.steps, self.delay_ms = steps, self.delay_ms if delay_ms is None else delay_ms
            self._apply()

    def stop(self) -> None:
        """End the run at the next clean place."""
        with self._changed:
            self.stop_event.set()
            self._apply()

    def cancel(self) -> None:
        """End the run now, with no after-loop stage. A sync node that is running is still waited for."""
        with self._changed:
            self._cancelled = True
            self._apply()

    def watch(self) -> None:
        """Have viewers send their data from now on. Until then they cost nothing, and nothing is rendered."""
        with self._changed:
            self._is_watched = True
            if self._run is not None:
                self._run.wanted = {*self._run.wanted, "viewer_data"}

    def _apply(self) -> None:
        if self._run is not None and self._cancelled:
            self._run.cancel()
        elif self._run is not None:
            self._pass_on()
        self._changed.notify_all()

    @abstractmethod
    def _pass_on(self) -> None:
        """Tell the scheduler what is wanted, if it does its own holding."""

    @abstractmethod
    def notice(self, kind: str) -> None:
        """Called by the run itself at `graph_start`, `step_end` and `graph_paused`."""

    # What only a dataflow run has.

    executor: GraphExecutor | None = None

    def action_names(self) -> Mapping[int, str]:
        return {} if self.executor is None else self.executor.action_names()


class FlowSteering(Steering):
    """A dataflow run holds by itself, between any two firings."""

    def _pass_on(self) -> None:
        executor = self.executor = self.executor or self._run.executor
        self._run.step_delay = self.delay_ms / 1000 if self.steps is None else 0
        if self.stop_event.is_set():
            executor.stop()
        elif self.steps is None:
            executor.resume()
        else:
            executor.pause()
            for _ in range(self.steps):
                executor.step()

    def notice(self, kind: str) -> None:
        if kind == "graph_paused":
            with self._changed:
                if self._run.controls.must_hold():  # A request to go on may have overtaken the event.
                    self._on_status("paused")


class SuperStepSteering(Steering):
    """A run of super-steps is held by not returning from its event between two steps."""

    def _pass_on(self) -> None:
        pass

    def notice(self, kind: str) -> None:
        if self.steps is None and not (self.delay_ms or self._must_end()):
            return
        after_step = kind == "step_end"
        with self._changed:
            if after_step and self.steps:
                self.steps -= 1
            elif after_step and self.steps is None:
                self._changed.wait_for(self._must_end, self.delay_ms / 1000)
            if self.steps == 0 and not self._must_end():
                self._on_status("paused")
                self._changed.wait_for(lambda: self.steps != 0 or self._must_end())
            if self._must_end():
                self._run.cancel()

    def _must_end(self) -> bool:
        return self._cancelled or self.stop_event.is_set()
