"""Runs a scheduler, written once as a coroutine, for sync and async callers.

The coroutine is always in one of two places. *On the loop* it is part of an asyncio Task and may
await anything, but must not block. *Off the loop* a thread steps it with `send`; it may block, and
never suspends. It changes place with `Run.on_loop()` and `Run.off_loop()`, which yield `SWITCH`
only when a move is needed. So a sync call of sync nodes meets no event loop, sync nodes under an
async call share one thread hop, and async nodes under an async call meet no thread.

This module is the sync side; `loops` is the asyncio side, and is imported only when needed.
"""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Coroutine, Generator
from contextvars import Context
from types import coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from wireloop.lazy import loaded

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from wireloop.kernel.run import Run

T = TypeVar("T")
Steps = Coroutine[Any, Any, T] | Generator[Any, Any, T]

SWITCH = object()
LEG_ENDED = object()
"""Has the driver return this to its caller, a stream, which drives the coroutine on when it wants more."""
STOPS = (SWITCH, LEG_ENDED)


@coroutine
def signal(token: object) -> Generator[Any, None, None]:
    """Suspend, handing `token` to whoever drives this coroutine."""
    yield token


@coroutine
def relay(
    steps: Steps[Any],
    context: Context | None = None,
    error: BaseException | None = None,
    until: tuple[object, ...] = (),
) -> Generator[Any, None, Any]:
    """Await `steps`, inside `context` if given, and return its result, or its first signal in `until`."""
    while True:
        step: Any = steps.send if error is None else steps.throw
        try:
            request = step(error) if context is None else context.run(step, error)
        except StopIteration as done:
            return done.value
        finally:
            error = None
        if request in until:
            return request
        try:
            yield request
        except BaseException as thrown:
            error = thrown


def advance(steps: Steps[Any]) -> Any:
    """Step `steps` on this thread, and return its result, or its next signal."""
    try:
        return steps.send(None)
    except StopIteration as done:
        return done.value


def drive(steps: Steps[T], run: Run, returns: bool = True, lane: bool = False) -> T:
    """Run `steps` to its end for a sync caller. A `lane` is one strand of a run, not the whole.

    A coroutine that never `returns` a value can end without the cost of a `StopIteration`.
    """
    pressed = False
    try:
        result: Any = advance(steps) if returns else next(steps.__await__(), None)  # type: ignore[union-attr]
        if result is SWITCH:
            from wireloop.kernel.loops import visit_loop

            result = visit_loop(steps, run)
        return result  # type: ignore[no-any-return]
    except KeyboardInterrupt:
        pressed = True
        if getattr(steps, "cr_suspended", False) and not run.cancelled:
            _wind_down(steps, run)
        raise
    finally:
        if (pressed or run.lent_loop is not None) and not lane:
            _tidy(run, pressed)


def _wind_down(steps: Steps[Any], run: Run) -> None:
    """Ctrl-C struck between two places, so `steps` has not heard of it, and has yet to clear up."""
    from contextlib import suppress

    from wireloop.errors import RunCancelled
    from wireloop.kernel.loops import visit_loop

    run.cancel()
    with suppress(RunCancelled):
        visit_loop(steps, run)


def call_async(steps: Steps[T], run: Run) -> Awaitable[T]:
    """Run `steps` to its end for an async caller."""
    run.use_async()
    return loaded("kernel.loops").drive_async(steps, run)  # type: ignore[no-any-return]


def run_sync(awaitable: Awaitable[T]) -> T:
    """Await on a lent loop, from sync code. Unlike `asyncio.run`, this leaves async clients usable."""
    from wireloop.kernel.run import Run

    async def visit() -> T:
        await run.on_loop()
        return await awaitable

    return drive(visit(), run := Run())


def _tidy(run: Run, pressed: bool) -> None:
    from wireloop import workers
    from wireloop.kernel import monitor

    if run.lent_loop is not None:
        run.lent_loop.give_back(retire=pressed)
        run.loop = run.lent_loop = None
    if pressed:
        workers.retire_idle()
        monitor.retire()


def running_loop() -> AbstractEventLoop | None:
    """The event loop running on this thread, found without importing asyncio."""
    try:
        return sys.modules["asyncio"]._get_running_loop() if "asyncio" in sys.modules else None
    except AttributeError:  # Another thread is importing it.
        return None
