"""What a `@task` returns to a caller that is off the event loop."""

from __future__ import annotations

from collections.abc import Generator
from concurrent.futures import Future
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from wireloop.graph.call_task import CallTask
    from wireloop.graph.subtasks import Calls

T = TypeVar("T")


class _BuildsBase:
    """Stands for `Future._condition`, which all of the base's methods and `futures.wait` take first."""

    def __get__(self, future: TaskFuture[Any] | None, _: type) -> Any:
        return self if future is None else future._build_base()


class TaskFuture(Future[T]):
    """The outcome of a `@task` call: take it with `result()`, or await it.

    Most are never waited on, so the state of a `Future`, which costs more than the call, is built on demand.
    """

    __slots__ = (
        "_calls",
        "_error",
        "_has_base",
        "_has_ended",
        "_lock",
        "_value",
        "is_read",
        "is_taken",
        "task",
    )

    _condition: Any = _BuildsBase()

    def __init__(self, task: CallTask, lock: Lock, calls: Calls | None) -> None:
        self.task = task
        self._lock = lock
        self._calls = calls
        """What runs the call on the thread that asks for its result, if that is allowed."""
        self._error: BaseException | None = None
        self._has_base = self._has_ended = self.is_taken = self.is_read = False

    def result(self, timeout: float | None = None) -> T:
        self.is_read = True
        if not self.is_taken and timeout is None and self._calls is not None:
            self._calls.run_here(self)
        if self._has_ended and self._error is None and not self._has_base:  # A base may lag behind.
            return self._value
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.is_read = True
        return super().exception(timeout)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

    def take(self) -> bool:
        """Whether this thread is the one to run the call, and then to `end` it."""
        with self._lock:
            if self.is_taken:
                return False
            self.is_taken = True
            if not self._has_base:
                return True
        return self.set_running_or_notify_cancel()

    def end(self, error: BaseException | None = None) -> None:
        with self._lock:
            self._error = error
            if error is None:
                self._value: T = self.task.value
            del self.task  # The caller may keep the future for long.
            self._has_ended = True
            if not self._has_base:
                return
        self._settle(self)

    def _settle(self, base: Future[T]) -> None:
        if self._error is None:
            base.set_result(self._value)
        else:
            base.set_exception(self._error)

    def _build_base(self) -> Any:
        with self._lock:
            if not self._has_base:
                base: Future[T] = Future()
                if self._has_ended:
                    self._settle(base)
                elif self.is_taken:
                    base.set_running_or_notify_cancel()
                # The condition comes last, since whoever finds it goes on to the rest.
                vars(self).update(sorted(vars(base).items(), key=lambda pair: pair[0] == "_condition"))
                self._has_base = True
        return vars(self)["_condition"]
