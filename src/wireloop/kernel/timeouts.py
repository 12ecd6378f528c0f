"""The run and idle clocks of one attempt."""

import asyncio
from collections.abc import Awaitable
from time import monotonic
from typing import Any, Literal, cast

from wireloop.errors import NodeTimeoutError
from wireloop.kernel.policies import TimeoutPolicy
from wireloop.kernel.task import Task


async def within(policy: TimeoutPolicy, task: Task, attempt: Awaitable[Any]) -> Any:
    """Await `attempt`; on expiry cancel it, drop whatever it still does, and raise `NodeTimeoutError`."""
    run_limit, idle_limit = cast(tuple[float | None, float | None], (policy.run_timeout, policy.idle_timeout))
    loop = asyncio.get_running_loop()
    began = task.active_at = monotonic()
    task.expired = False

    def next_deadline() -> tuple[float, Literal["run", "idle"]]:
        run_end = began + (run_limit or float("inf"))
        idle_end = task.active_at + (idle_limit or float("inf"))
        return (run_end, "run") if run_end <= idle_end else (idle_end, "idle")

    deadline, kind = next_deadline()
    alarm: asyncio.TimerHandle

    def check() -> None:
        # A heartbeat only notes the time, from any thread; the alarm finds out here.
        nonlocal alarm, kind
        deadline, kind = next_deadline()
        if (left := deadline - monotonic()) > 0:
            alarm = loop.call_later(left, check)
        else:
            task.expired = True
            scope.reschedule(loop.time())

    alarm = loop.call_later(deadline - began, check)
    try:
        async with asyncio.timeout(None) as scope:
            value = await attempt
    except Exception:
        if not task.expired:
            raise
    finally:
        alarm.cancel()
    if task.expired:
        elapsed = monotonic() - began
        raise NodeTimeoutError(task.name, elapsed, kind=kind, run_timeout=run_limit, idle_timeout=idle_limit)
    return value
