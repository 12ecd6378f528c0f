"""One run on a thread of its own, from its start until it ends or waits for an answer."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from threading import RLock
from typing import Any

from wireloop.checkpoint.base import BaseCheckpointSaver
from wireloop.errors import BadInputError, RunCancelled, WireloopError
from wireloop.kernel.events import RunEvent, logger
from wireloop.kernel.hooks import Hook
from wireloop.kernel.jsonable import summarise, to_json
from wireloop.kernel.wording import headline
from wireloop.server.board import Board, Shot
from wireloop.server.feed import Bell
from wireloop.server.frames import Narrator
from wireloop.server.history import keep_definition
from wireloop.server.steering import FlowSteering, SuperStepSteering
from wireloop.targets import RunReport, Target
from wireloop.workers import Outcome, borrow

STOP_SECONDS = 5
CANCEL_SECONDS = 1

ABOUT_A_NODE = frozenset(
    {
        "node_ahead",
        "node_start",
        "node_finish",
        "node_error",
        "node_retry",
        "node_interrupt",
        "token",
        "message",
    }
)
STATUS_OF_REPORT = {"done": "done", "stopped": "stopped", "interrupted": "waiting"}


@dataclass(frozen=True)
class Launch:
    """What to run, and how. With `resume`, the thread goes on from its head, or from `from_step`."""

    target: Target
    thread_id: str
    graph: str | None = None
    """The name under which the graph is served."""
    inputs: dict[str, Any] | None = None
    resume: bool = False
    answer: Any = None
    from_step: int | None = None
    steps: int | None = None
    step_delay_ms: float = 0
    step_budget: int | None = None
    definition: dict[str, Any] | None = None
    """The graph as it was posted, if it was."""


class LiveRun:
    """Its status is running or paused, and then waiting, done, stopped or error."""

    kinds = ABOUT_A_NODE | {"viewer_data", "graph_start", "graph_paused", "step_end"}

    def __init__(self, launch: Launch, board: Board, on_status: Callable[["LiveRun"], None]) -> None:
        self.launch, self.board = launch, board
        self.bell = Bell()
        """Rings at every event."""
        self.status_bell = Bell()
        self.status = "paused" if launch.steps == 0 else "running"
        self.is_live = True
        self.step = 0
        self.updated_at = datetime.now(UTC)
        self.report = RunReport("running")
        self.json_outputs: Any = {}
        self.unresumable: str | None = None
        self.narrator: Narrator | None = None
        """Set if this is the current run, which `/ws` tells of."""
        self.has_begun = False
        self.refusal: Exception | None = None
        """What kept the run from beginning."""
        self.is_superseded = False
        steering = FlowSteering if launch.target.kind == "dataflow" else SuperStepSteering
        self.steering = steering(launch.steps, launch.step_delay_ms, self._set_status)
        self._on_status = on_status
        self._lock = RLock()

    @property
    def metrics(self) -> Any:
        return summarise(self.steering.executor and self.steering.executor.metrics)

    async def until(self, reached: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait for something about this run's status; False if the time ran out."""
        try:
            async with asyncio.timeout(timeout):
                while True:
                    rings = self.status_bell.rings
                    if reached():
                        return True
                    await self.status_bell.after(rings)
        except TimeoutError:
            return False

    # Steering

    async def start(self, saver: BaseCheckpointSaver, hooks: Sequence[Hook]) -> None:
        """Return once the run has begun, or raise what kept it from beginning."""
        borrow().submit(lambda: self._run(saver, hooks), _log_failure)
        await self.until(lambda: self.has_begun or not self.is_live)
        if self.refusal is not None:
            raise self.refusal

    async def stop(self) -> None:
        self.steering.stop()
        if not await self.until(lambda: not self.is_live, STOP_SECONDS):
            await self.cancel()

    async def cancel(self) -> None:
        """End the run where it is. A sync node that does not return is left behind."""
        self.steering.cancel()
        if not await self.until(lambda: not self.is_live, CANCEL_SECONDS):
            self._end(RunReport("stopped"))

    # On the run's thread

    def _run(self, saver: BaseCheckpointSaver, hooks: Sequence[Hook]) -> None:
        launch, report = self.launch, RunReport("stopped")
        try:
            report = launch.target.run(
                launch.inputs,
                resume=launch.resume,
                answer=launch.answer,
                from_step=launch.from_step,
                step_budget=launch.step_budget,
                saver=saver,
                thread_id=launch.thread_id,
                hooks=hooks,
                on_event=self,
            )
            self.json_outputs = to_json(report.outputs)
        except (RunCancelled, asyncio.CancelledError):
            pass
        except BaseException as error:  # A node may call sys.exit, and the run must end all the same.
            report = RunReport("error", error=headline(error))
            if not self.has_begun:
                self.refusal = error if isinstance(error, WireloopError) else BadInputError(report.error)
        self._end(report)

    def __call__(self, event: RunEvent) -> None:
        if not self.is_live:
            return
        if event.kind in ABOUT_A_NODE:
            self.board.apply(event)
            if self.narrator is not None:
                self.narrator.node_event(event)
            self.bell.ring()
        elif event.kind == "viewer_data":
            self.board.show(shot := Shot(event, self.step + 1))
            if self.narrator is not None:
                self.narrator.show(shot, event.step)
            self.bell.ring()
        elif not event.namespace:
            if event.kind == "graph_start":
                self._begin(event)
            elif event.kind == "step_end" and event.data.get("primary", True):
                self._end_step(event)
            self.bell.ring()
            self.steering.notice(event.kind)

    def _begin(self, event: RunEvent) -> None:
        self.step = max(event.step, 0)
        launch = self.launch
        if (
            launch.target.kind == "dataflow"
            and event.run
            and (launch.resume or launch.definition is not None)
        ):
            keep_definition(event.run.claim, launch.definition)
        self.steering.attach(event.run)
        with self._lock:
            self.has_begun = True
            self._announce()

    def _end_step(self, event: RunEvent) -> None:
        self.step = event.step
        if self.narrator is not None:
            self.narrator.step_ended(event, self.steering.action_names)

    def _end(self, report: RunReport) -> None:
        with self._lock:
            if self.is_live:
                status = STATUS_OF_REPORT.get(report.status, "error")
                if status == "error" and report.error is None:
                    report.error = f"The run ended as {report.status}."
                report.exception = None  # Its traceback would keep all of the run's values.
                self.report = report
                self.board.settle()
                self._set_status(status)
        self.steering.detach()

    def _set_status(self, status: str) -> None:
        with self._lock:
            if self.is_live and status != self.status:
                self.status, self.is_live = status, status in ("running", "paused")
                self._announce()

    def _announce(self) -> None:
        self.updated_at = datetime.now(UTC)
        try:
            if self.has_begun and not self.is_superseded:
                self._on_status(self)
        finally:  # An output that JSON refuses must not leave a request waiting.
            self.status_bell.ring()
            self.bell.ring()


def _log_failure(outcome: Outcome) -> None:
    if outcome.error is not None:
        logger().error("The end of a run could not be announced.", exc_info=outcome.error)
