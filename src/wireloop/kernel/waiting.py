"""One wait that works on the loop and off it, ended from any thread."""

from __future__ import annotations

from _thread import TIMEOUT_MAX, allocate_lock
from typing import TYPE_CHECKING, Any

from wireloop.kernel.driver import running_loop

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future


class ThreadWaiter:
    def __init__(self) -> None:
        self._asleep = allocate_lock()
        self._asleep.acquire()

    def wake(self) -> None:
        try:
            self._asleep.release()
        except RuntimeError:  # Woken already.
            pass

    def block(self, seconds: float | None = None) -> None:
        self._asleep.acquire(timeout=-1 if seconds is None else min(seconds, TIMEOUT_MAX))

    async def wait(self, seconds: float | None = None) -> None:
        self.block(seconds)


def settle(future: Future[Any]) -> None:
    """End the wait for `future` from any thread, unless it is over or its loop has closed."""
    loop = future.get_loop()
    if running_loop() is not loop:
        try:
            loop.call_soon_threadsafe(_end_wait, future)
        except RuntimeError:
            pass
    else:
        _end_wait(future)


def _end_wait(future: Future[Any]) -> None:
    if not future.done():
        future.set_result(None)


class LoopWaiter:
    def __init__(self, loop: AbstractEventLoop) -> None:
        self._woken = loop.create_future()

    def wake(self) -> None:
        settle(self._woken)

    async def wait(self, seconds: float | None = None) -> None:
        alarm = None if seconds is None else self._woken.get_loop().call_later(seconds, self.wake)
        try:
            await self._woken
        finally:
            if alarm is not None:
                alarm.cancel()


Waiter = ThreadWaiter | LoopWaiter


async def outlast(future: Future[Any]) -> bool:
    """Wait for `future`, and say if this was cancelled meanwhile. anyio cancels again at every await."""
    import asyncio

    cancelled = False
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            cancelled = True
    return cancelled
