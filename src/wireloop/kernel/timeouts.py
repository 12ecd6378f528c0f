"""The run and idle clocks of one attempt."""

import asyncio
from collections.abc import Awaitable
from math import inf
from time import monotonic
from typing import Any, Literal

from wireloop.errors import NodeTimeoutError
from wireloop.kernel.task import Task


class _Alarm:
    """Ends `scope` at the earlier of a task's two deadlines."""

    __slots__ = ("_idle_limit", "_loop", "_run_end", "_scope", "_task", "began", "handle", "kind")

    def __init__(self, policy: Any, task: Task, scope: asyncio.Timeout) -> None:
        self._task, self._scope, self._loop = task, scope, task.run.event_loop()
        self.began = task.active_at = monotonic()
        self._run_end = self.began + (policy.run_timeout or inf)
        self._idle_limit = policy.idle_timeout or inf
        self.handle = self._loop.call_later(self._next_deadline() - self.began, self._check)

    def _next_deadline(self) -> float:
        idle_end = self._task.active_at + self._idle_limit
        self.kind: Literal["run", "idle"] = "run" if self._run_end <= idle_end else "idle"
        return self._run_end if self.kind == "run" else idle_end

    def _check(self) -> None:
        # A heartbeat only notes the time, from any thread; the alarm finds out here.
        if (left := self._next_deadline() - monotonic()) > 0:
            self.handle = self._loop.call_later(left, self._check)
        else:
            self._task.expired = True
            self._scope.reschedule(self._loop.time())


async def within(policy: Any, task: Task, attempt: Awaitable[Any]) -> Any:
    """Await `attempt`; on expiry cancel it, drop whatever it still does, and raise `NodeTimeoutError`.

    `policy` is a `TimeoutPolicy` in seconds.
    """
    task.expired = False
    alarm = _Alarm(policy, task, scope := asyncio.Timeout(None))
    try:
        async with scope:
            value = await attempt
    except Exception:
        if not task.expired:
            raise
    finally:
        alarm.handle.cancel()
    if task.expired:
        limits = {"run_timeout": policy.run_timeout, "idle_timeout": policy.idle_timeout}
        raise NodeTimeoutError(task.name, monotonic() - alarm.began, kind=alarm.kind, **limits)
    return value
