"""Keeps a read of the journal off the event loop."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from wireloop.forking import after_fork
from wireloop.kernel import workers
from wireloop.kernel.waiting import settle

T = TypeVar("T")

_MOST_WORKERS = 4
_on_workers: set[asyncio.Future[None]] = set()

after_fork(_on_workers.clear)


async def read_off_loop(read: Callable[[], T]) -> T:
    """As `asyncio.to_thread`, in half the time if one of the kernel's workers may take it."""
    if len(_on_workers) >= _MOST_WORKERS:  # The kernel's pool has no bound, and the loop's has.
        return await asyncio.to_thread(read)
    outcomes: list[workers.Outcome] = []
    back: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def finish(outcome: workers.Outcome) -> None:
        outcomes.append(outcome)
        _on_workers.discard(back)
        settle(back)

    worker = workers.borrow()
    _on_workers.add(back)
    worker.submit(partial(copy_context().run, read), finish)
    await back
    result: T = outcomes[0].unwrap()
    return result
