"""A graph's own `astream_events`: the run tells LangChain's event stream of its chunks, from where it is.

LangChain would read each chunk on the event loop, only to make an event of it, and would wake that loop with
a system call for every event.
"""

from __future__ import annotations

from asyncio import AbstractEventLoop
from collections import deque
from collections.abc import Callable, Generator
from time import monotonic
from types import coroutine
from typing import TYPE_CHECKING, Any

from wireloop.errors import RunCancelled
from wireloop.kernel.driver import running_loop
from wireloop.kernel.streaming import Outbox

if TYPE_CHECKING:
    from wireloop.kernel.run import Run

# After a shorter step, a visit to the reader's loop would take more time than the step itself.
BRIEF_SECONDS = 0.001


def is_event_stream(handler: Any) -> bool:
    return type(handler).__name__ == "_AstreamEventsCallbackHandler"


def show_chunk(stream: Any, run_id: Any, chunk: Any) -> None:
    """Have `stream` make an `on_chain_stream` event."""
    for _ in stream.tap_output_iter(run_id, iter((chunk,))):
        pass


def has_courier(stream: Any) -> bool:
    return type(_loop_of(stream)) is _Courier


def _loop_of(stream: Any) -> Any:
    return getattr(getattr(stream, "send_stream", None), "_reader_loop", None)


class ChunkEvents(Outbox):
    """An outbox that keeps nothing, since the event stream has a queue of its own."""

    def __init__(self, stream: Any, run_id: Any) -> None:
        super().__init__()
        self._stream, self._run_id = stream, run_id
        self._step_began = monotonic()
        stream.send_stream._reader_loop = _Courier(_loop_of(stream))

    @classmethod
    def for_config(cls, config: Any) -> ChunkEvents | None:
        """For the config that LangChain has made; None if its release is built otherwise than we know."""
        stream = getattr(config["callbacks"], "handlers", config["callbacks"])[-1]
        if (
            is_event_stream(stream)
            and _loop_of(stream)
            and config["run_id"] in getattr(stream, "is_tapped", ())
        ):
            return cls(stream, config["run_id"])
        return None

    def put(self, chunk: Any) -> None:
        self._stream.is_tapped.pop(self._run_id, None)  # Only the first tap of a run makes events.
        show_chunk(self._stream, self._run_id, chunk)

    @coroutine
    def hand_over(self, run: Run, live: bool) -> Generator[Any, None, None]:
        """Give the reader a turn, in which it may leave, or look at a value that the next node changes."""
        if monotonic() - self._step_began > BRIEF_SECONDS:
            yield from run.on_loop().__await__()
        if run.cancelled:
            raise RunCancelled
        self._step_began = monotonic()


class _Courier:
    """Stands for an event stream's loop, which it wakes once for all the events that come meanwhile."""

    def __init__(self, loop: AbstractEventLoop) -> None:
        self._loop, self.is_closed = loop, loop.is_closed
        self._waiting: deque[tuple[Callable[[Any], object], Any]] = deque()
        self._is_due = False

    def call_soon_threadsafe(self, put: Callable[[Any], object], event: Any) -> None:
        self._waiting.append((put, event))
        if running_loop() is self._loop:
            self._deliver()
        elif not self._is_due:
            self._is_due = True
            self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._is_due = False
        while self._waiting:
            put, event = self._waiting.popleft()
            put(event)
