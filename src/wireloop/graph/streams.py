"""What the reader of a stream gets, and when."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Mapping
from typing import TYPE_CHECKING, Any

from wireloop.graph.chunks import Chunks, modes_in
from wireloop.graph.run import StepRun
from wireloop.kernel.streaming import Outbox

if TYPE_CHECKING:
    from wireloop.kernel.events import RunEvent
    from wireloop.kernel.interrupts import Interrupt

_WHILE_NODES_RUN = frozenset({"custom", "messages"})


class StreamView(Chunks):
    """The chunks of one `stream` call, in the shape that it asked for."""

    def __init__(self, run: StepRun, stream_mode: Any, options: Mapping[str, Any]) -> None:
        super().__init__(run, modes_in(stream_mode), options)
        self.outbox = Outbox()
        self._names_mode = not isinstance(stream_mode, str)
        self._live = self.subgraphs or self.attempts or not self.modes.isdisjoint(_WHILE_NODES_RUN)
        self._live = self._live or ("wireloop.func" in sys.modules and run.executor.calls_tasks)
        self._claims = run.saver is not None and run.parent is None
        self._held: list[Any] = []
        self.failure: Exception | None = None
        run.stream = self

    def fail(self, error: Exception) -> None:
        self.failure = self.failure or error  # The kernel would only log it, and the reader miss a chunk.

    def put(
        self, event: RunEvent, mode: str, data: Any, interrupts: tuple[Interrupt, ...] | None = None
    ) -> None:
        chunk: Any
        if self.typed:
            chunk = {"type": mode, "ns": event.namespace, "data": data}
            if mode == "values":
                chunk["interrupts"] = interrupts or ()
            if self.attempts and event.task is not None:
                chunk["task"], chunk["attempt"] = event.task.id, event.attempt
        elif self.subgraphs:
            chunk = (event.namespace, mode, data) if self._names_mode else (event.namespace, data)
        else:
            chunk = (mode, data) if self._names_mode else data
        # Whoever reads of a pause may answer at once, so that waits until the thread is free.
        if self._claims and (interrupts is not None or (self._held and mode not in _WHILE_NODES_RUN)):
            self._held.append(chunk)
        else:
            self.outbox.put(chunk)

    def release(self) -> None:
        """Let go of the chunks that waited for the run to free its thread."""
        held, self._held = self._held, []
        for chunk in held:
            self.outbox.put(chunk)
        if self.failure is not None:
            failure, self.failure = self.failure, None
            raise failure

    def hand_over(self, run: StepRun) -> Awaitable[None]:
        """Wait until the reader wants the next step. Meanwhile another call may take the thread."""
        if self._held or self.failure:
            self.release()
        start = run.executor.start
        live = self._live and not (run.ready is start.alone and start.is_bare)
        waiting = self.outbox.hand_over(run, live or len(run.ready) + len(run.sends) > 1)
        return _parked(run, waiting) if self._claims else waiting


async def _parked(run: StepRun, waiting: Awaitable[None]) -> None:
    run.claim.park()
    await waiting
    if run.claim.parked_in_storage:
        await run.off_loop()
    run.claim.unpark()
