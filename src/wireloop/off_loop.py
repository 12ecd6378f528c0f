"""Keeps a call to a database off the event loop."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from wireloop import workers
from wireloop.forking import after_fork

T = TypeVar("T")

_MOST_WORKERS = 4
_on_workers: set[asyncio.Future[workers.Outcome]] = set()

after_fork(_on_workers.clear)


async def off_loop(function: Callable[..., T], *arguments: Any) -> T:
    """As `asyncio.to_thread`, in half the time if one of our own workers may take it."""
    if len(_on_workers) >= _MOST_WORKERS:  # Our pool has no bound, and the loop's has.
        return await asyncio.to_thread(function, *arguments)
    back: asyncio.Future[workers.Outcome] = asyncio.get_running_loop().create_future()
    worker = workers.borrow()
    _on_workers.add(back)
    worker.submit(partial(copy_context().run, function, *arguments), partial(_send_back, back))
    result: T = (await back).unwrap()
    return result


def _send_back(back: asyncio.Future[workers.Outcome], outcome: workers.Outcome) -> None:
    _on_workers.discard(back)
    try:
        back.get_loop().call_soon_threadsafe(_settle, back, outcome)
    except RuntimeError:  # The loop has closed.
        pass


def _settle(back: asyncio.Future[workers.Outcome], outcome: workers.Outcome) -> None:
    if not back.cancelled():
        back.set_result(outcome)
