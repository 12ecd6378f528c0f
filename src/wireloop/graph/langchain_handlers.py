"""Calls LangChain's callback handlers, each where LangChain would, with as few moves as that allows.

In an async run LangChain makes an asyncio Task for each event and handler, and sends each event of a sync
handler to a thread and back. Here the run itself goes to the handlers' place, and stays while it can.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from functools import partial
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks.manager import ahandle_event, handle_event
from langchain_core.tracers.langchain import LangChainTracer

from wireloop.errors import RunCancelled
from wireloop.graph.langchain_events import has_courier, is_event_stream, show_chunk

if TYPE_CHECKING:
    from wireloop.kernel.run import Run

Telling = Coroutine[Any, Any, None]

START, END, ERROR = _EVENTS = "on_chain_start", "on_chain_end", "on_chain_error"
_AWAITED, _ON_LOOP, _OFF_LOOP = "awaited", "on the loop", "off the loop"


class Audience:
    """The handlers of a chain run."""

    def __init__(self, handlers: Sequence[Any], is_async: bool) -> None:
        self._handlers = [*handlers]
        self._streams = [handler for handler in handlers if is_event_stream(handler)]
        self._queues_late = not all(map(has_courier, self._streams))
        self._called: list[Any] = [
            _Unawaited(handler) if is_event_stream(handler) else handler for handler in handlers
        ]
        # Event streams and our own taps may be called anywhere.
        others = [one for one in handlers if not (is_event_stream(one) or hasattr(one, "is_tap"))]
        self._tapping = [handler for handler in others if hasattr(handler, "tap_output_aiter")]
        self.tracer = next((handler for handler in others if isinstance(handler, LangChainTracer)), None)
        places = {*map(_place_of, others)} if is_async else set()
        self._place = _AWAITED if len(places) > 1 else next(iter(places), None)

    async def tell(self, run: Run, event: str, *arguments: Any, **facts: Any) -> None:
        place = self._place
        if place is _OFF_LOOP and event is ERROR and run.is_on_loop():
            place = _AWAITED  # The error may be a cancellation, after which the run must not need a thread.
        if place is _OFF_LOOP:
            await run.off_loop()
        elif place is not None:
            try:
                await run.on_loop()
            except (asyncio.CancelledError, RunCancelled):
                if event is not START:  # Else a tracer would show the chain run as going on for ever.
                    await _see_through(run, partial(self._await_all, event, arguments, facts))
                raise
        if place is _AWAITED:
            told = self._await_all(event, arguments, facts)
            await (told if event is START else asyncio.shield(told))
        else:
            handle_event(self._called, event, "ignore_chain", *arguments, **facts)

    def _await_all(self, event: str, arguments: Sequence[Any], facts: dict[str, Any]) -> Telling:
        return ahandle_event(self._handlers, event, "ignore_chain", *arguments, **facts)

    async def let_streams_catch_up(self, run: Run) -> None:
        """Have `astream_events` yield what it has been told, since async code may go on to block the loop."""
        if self._streams and self._place is not _AWAITED and run.is_on_loop():
            if self._queues_late:
                await asyncio.sleep(0)
            await asyncio.sleep(0)  # The reader wakes.

    async def show_as_chunk(self, run: Run, run_id: Any, output: Any) -> None:
        """Let `astream_events` and its like make their `on_chain_stream` event of a node's result."""
        for stream in self._streams:
            show_chunk(stream, run_id, output)
        for handler in self._tapping:
            await run.on_loop()
            async for _ in handler.tap_output_aiter(run_id, _only(output)):
                pass


async def _see_through(run: Run, tell: Callable[[], Telling]) -> None:
    """Tell on the loop, for a cancelled run that is back there, or that was left behind on its thread."""
    if run.is_on_loop():
        await asyncio.shield(tell())
    elif not (loop := run.event_loop()).is_closed():
        asyncio.run_coroutine_threadsafe(tell(), loop)


def _place_of(handler: Any) -> str:
    """Where an async run calls `handler`."""
    if any(iscoroutinefunction(getattr(handler, event, None)) for event in _EVENTS):
        return _AWAITED
    return _ON_LOOP if handler.run_inline else _OFF_LOOP


class _Unawaited:
    """The handler behind `astream_events`, whose coroutines never wait and may run on any thread."""

    def __init__(self, handler: Any) -> None:
        self.ignore_chain, self.raise_error = handler.ignore_chain, handler.raise_error
        for event in _EVENTS:
            setattr(self, event, _at_once(getattr(handler, event)))


def _at_once(method: Callable[..., Any]) -> Callable[..., None]:
    def call(*arguments: Any, **facts: Any) -> None:
        for _ in method(*arguments, **facts).__await__():
            raise RuntimeError("This release of langchain-core waits in its event stream's handler.")

    return call


async def _only(chunk: Any) -> AsyncIterator[Any]:
    yield chunk
