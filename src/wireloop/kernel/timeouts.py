"""The run and idle clocks of one attempt."""

import asyncio
from collections.abc import Generator
from math import inf
from time import monotonic
from types import coroutine
from typing import Any, Literal

from wireloop.errors import NodeTimeoutError
from wireloop.kernel.driver import relay
from wireloop.kernel.task import Task


class _Alarm:
    """Ends `scope` at the earlier of a task's two deadlines."""

    __slots__ = ("_idle_limit", "_loop", "_run_end", "_scope", "_task", "handle", "kind")

    def __init__(self, policy: Any, task: Task, scope: asyncio.Timeout, began: float) -> None:
        self._task, self._scope, self._loop = task, scope, task.run.event_loop()
        self._run_end = began + (policy.run_timeout or inf)
        self._idle_limit = policy.idle_timeout or inf
        self.handle = self._loop.call_later(self._next_deadline() - monotonic(), self._check)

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


@coroutine
def _resume(attempt: Generator[Any, None, Any], request: object) -> Generator[Any, None, Any]:
    """Await the rest of `attempt`, which has got as far as `request`."""
    try:
        yield request
    except BaseException as thrown:
        attempt = relay(attempt, error=thrown)
    return (yield from attempt)


async def within(policy: Any, task: Task, attempt: Generator[Any, None, Any]) -> Any:
    """Await `attempt`; on expiry cancel it, drop whatever it still does, and raise `NodeTimeoutError`.

    `policy` is a `TimeoutPolicy` in seconds.
    """
    task.expired = False
    began = task.active_at = monotonic()
    try:
        request = attempt.send(None)
    except StopIteration as done:  # No alarm can ring until it first waits.
        return done.value
    alarm = _Alarm(policy, task, scope := asyncio.Timeout(None), began)
    try:
        async with scope:
            value = await _resume(attempt, request)
    except Exception:
        if not task.expired:
            raise
    finally:
        alarm.handle.cancel()
    if task.expired:
        limits = {"run_timeout": policy.run_timeout, "idle_timeout": policy.idle_timeout}
        raise NodeTimeoutError(task.name, monotonic() - began, kind=alarm.kind, **limits)
    return value
