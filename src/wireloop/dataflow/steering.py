"""Pause, single-step and stop. Requests come from any thread, and take hold between two firings."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, get_ident
from typing import TYPE_CHECKING, Protocol

from wireloop.dataflow.firing import Abort
from wireloop.kernel.driver import running_loop
from wireloop.kernel.task import current_task

if TYPE_CHECKING:
    from wireloop.dataflow.run import FlowRun

POLL_SECONDS = 0.01
"""How often a paused run looks at the caller's events, which cannot wake it."""


class Flag(Protocol):
    """A `threading.Event`, an `asyncio.Event`, or the like."""

    def is_set(self) -> bool: ...
    def set(self) -> None: ...
    def clear(self) -> None: ...


class Controls:
    stop_event: Flag | None = None
    pause_event: Flag | None = None
    """Cleared means paused. If there is one, it is the only record of that."""
    holding = False
    """The run is at rest between two firings."""
    _paused = False
    _steps_allowed = 0
    _stop_requested = False
    _finishing = False
    """A stop has been honoured, so no pause holds up what is left."""
    _visitors = 0

    def __init__(self, run: FlowRun) -> None:
        self._run = run
        self._changed = Condition()

    # Requests

    def pause(self) -> None:
        with self._changed:
            self._steps_allowed = 0
            self._set_paused(True)

    def resume(self) -> None:
        with self._changed:
            self._steps_allowed = 0
            self._set_paused(False)
            self._let_go()

    def step(self) -> None:
        with self._changed:
            self._steps_allowed += 1
            self._set_paused(True)
            self._let_go()

    def stop(self) -> None:
        with self._changed:
            self._stop_requested = True
            self._let_go()

    def wait_until_paused(self, timeout: float | None) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self.holding or self._run.has_ended, timeout)
            return self.holding

    @contextmanager
    def between_firings(self) -> Iterator[None]:
        """Keep the run at rest. A caller that the run may be waiting for cannot wait, and goes ahead."""
        run = self._run
        may_wait = current_task() is None and running_loop() is None and get_ident() not in run.threads
        with self._changed:
            self._visitors += 1
            try:
                self._changed.wait_for(lambda: self.holding or not (may_wait and run.executor))
                yield
            finally:
                self._visitors -= 1
                run.wake()

    def _set_paused(self, paused: bool) -> None:
        if self.pause_event is None:
            self._paused = paused
        elif paused:
            self.pause_event.clear()
        else:
            self.pause_event.set()

    def _let_go(self) -> None:
        self.holding = False  # At once, so that the caller cannot mistake the old pause for the next.
        self._run.wake()

    # The run's side

    @property
    def is_paused(self) -> bool:
        """Whether a pause has been asked for; single steps may still be due."""
        paused = self._paused if self.pause_event is None else not self.pause_event.is_set()
        return paused and not self._finishing

    @property
    def is_stopping(self) -> bool:
        return self._stop_requested or (self.stop_event is not None and self.stop_event.is_set())

    @property
    def steps_by_firing(self) -> bool:
        primary = self._run.plan.primary
        return self._steps_allowed > 0 and (primary is None or self._run.flow.has_ended(primary))

    def has_requests(self) -> bool:
        """Whether anything at all has been asked of the run. This is called before every firing."""
        if self._paused or self._stop_requested or self._visitors:
            return True
        stop, going = self.stop_event, self.pause_event
        return (stop is not None and stop.is_set()) or (going is not None and not going.is_set())

    def must_hold(self) -> bool:
        return self._visitors > 0 or (self.is_paused and not self._steps_allowed and not self.is_stopping)

    async def hold(self) -> None:
        """Wait while paused."""
        run = self._run
        run.emit("graph_paused")
        polls = self.stop_event is not None or self.pause_event is not None
        while not await run.wait(self._may_go, POLL_SECONDS if polls else None):
            pass
        run.emit("graph_resumed")

    async def hold_within_firing(self) -> None:
        """Between the children of a `FireList`, which a single step fires as one."""
        if self.must_hold() and not self._run.in_single_step:
            await self.hold()
        if self.is_stopping:
            raise Abort("stopped")

    def _may_go(self) -> bool:
        with self._changed:
            self.holding = self.must_hold()
            self._changed.notify_all()
            return not self.holding

    def step_taken(self) -> None:
        if self._steps_allowed:
            with self._changed:
                self._steps_allowed = max(0, self._steps_allowed - 1)

    def clear_stop(self) -> None:
        """Let the after-loop stage run. The caller's event is theirs, and is left set."""
        self._finishing |= self.is_stopping
        self._stop_requested = False
        if self.stop_event is not None and self.stop_event.is_set():
            self.stop_event = None

    def run_ended(self) -> None:
        with self._changed:
            self.holding = False
            self._changed.notify_all()
