"""What the reader of a stream gets, and when."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Mapping
from typing import TYPE_CHECKING, Any

from wireloop.graph.chunks import Chunks, is_hidden, modes_in
from wireloop.graph.run import StepRun
from wireloop.kernel.streaming import Outbox

if TYPE_CHECKING:
    from wireloop.graph.layout import Values
    from wireloop.graph.node import StepNode
    from wireloop.kernel.events import RunEvent
    from wireloop.kernel.interrupts import Interrupt

_WHILE_NODES_RUN = frozenset({"custom", "messages"})
_OF_RESULTS = frozenset({"updates", "values", "custom"})


class StreamView(Chunks):
    """The chunks of one `stream` call, in the shape that it asked for."""

    failure: Exception | None = None

    def __init__(self, run: StepRun, stream_mode: Any, options: Mapping[str, Any]) -> None:
        Chunks.__init__(self, run, modes := modes_in(stream_mode), options)
        self.outbox = Outbox()
        self._names_mode = not isinstance(stream_mode, str)
        self._is_bare = not (self._names_mode or self.typed or self.subgraphs)
        self._live = self.subgraphs or self.attempts or not modes.isdisjoint(_WHILE_NODES_RUN)
        self._live = self._live or ("wireloop.func" in sys.modules and run.executor.calls_tasks)
        self._claims = run.saver is not None and run.parent is None
        self._held: list[Any] = []
        run.stream = self

    def needs_no_tasks(self, run: StepRun) -> bool:
        """Whether `show_update` and `show_values` give the chunks of a plain step as its events would."""
        is_plain = self.modes <= _OF_RESULTS and not (
            self.attempts or (self.typed and "values" in self.modes)
        )
        return is_plain and self._keys_of(run) is None and not is_hidden(run)

    def show_update(self, run: StepRun, node: StepNode, update: Values) -> None:
        if "updates" in self.modes and not node.instant:
            self.put(run, "updates", {node.name: update.copy() or None})

    def show_values(self, run: StepRun, changes: Values) -> None:
        if changes and "values" in self.modes:
            self.put(run, "values", run.values.copy())

    def fail(self, error: Exception) -> None:
        self.failure = self.failure or error  # The kernel would only log it, and the reader miss a chunk.

    def put(
        self,
        run: Any,
        mode: str,
        data: Any,
        event: RunEvent | None = None,
        interrupts: tuple[Interrupt, ...] | None = None,
    ) -> None:
        chunk: Any
        if self._is_bare:
            chunk = data
        elif self.typed:
            chunk = {"type": mode, "ns": run.namespace, "data": data}
            if mode == "values":
                chunk["interrupts"] = interrupts or ()
            if self.attempts and event is not None and event.task is not None:
                chunk["task"], chunk["attempt"] = event.task.id, event.attempt
        elif self.subgraphs:
            chunk = (run.namespace, mode, data) if self._names_mode else (run.namespace, data)
        else:
            chunk = mode, data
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

    async def hand_over_last(self, run: StepRun) -> None:
        """Wait until the reader has every chunk, before callbacks hear that the run has ended.

        At a chunk that comes later, LangChain's event stream stops reading, and so misses the run's error.
        """
        self.release()
        await self.outbox.hand_over(run, live=False)

    def hand_over(self, run: StepRun) -> Awaitable[None]:
        """Wait until the reader wants the next step. Meanwhile another call may take the thread."""
        if self._held or self.failure:
            self.release()
        ready = run.ready
        if len(ready) + len(run.sends) > 1:
            live = True
        else:
            live = self._live and not (ready is run.executor.start.alone and run.executor.start.is_bare)
        waiting = self.outbox.hand_over(run, live)
        return _parked(run, waiting) if self._claims else waiting


async def _parked(run: StepRun, waiting: Awaitable[None]) -> None:
    run.claim.park()
    await waiting
    if run.claim.parked_in_storage:
        await run.off_loop()
    run.claim.unpark()
