"""The one event type that leaves the kernel, and those who listen to it."""

from __future__ import annotations

from _thread import RLock
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from operator import attrgetter
from typing import TYPE_CHECKING, Any
from weakref import ref

if TYPE_CHECKING:
    from logging import Logger

    from wireloop.kernel.run import Run

# What a listener gets unless it names its own kinds.
KINDS = frozenset(
    {
        "graph_start",
        "graph_complete",
        "graph_error",
        "node_start",
        "node_finish",
        "node_error",
        "node_retry",
        "node_interrupt",
        "step_end",
        "custom",
        "token",
        "model_start",
        "model_end",
        "viewer_data",
        "warning",
    }
)
_OF_TASK = ("kind", "step", "namespace", "node_id", "node_type", "node_label", "parent_node_id")
_read_of_task = attrgetter(*_OF_TASK)
_LIVE = ("run", "task", "exception")


class RunEvent:
    """Something that happened in a run. Values are live, so do not change them; unused fields are None."""

    kind: str
    step: int
    namespace: tuple[str, ...] = ()
    """The tasks that this graph runs inside, outermost first."""
    run: Run | None = None
    task: Any = None
    """The `Task` concerned: the same object in every event of one firing."""
    graph_name: str | None = None
    node_count: int | None = None
    node_id: str | None = None
    node_type: str | None = None
    node_label: str | None = None
    parent_node_id: str | None = None
    attempt: int | None = None
    inputs: Any = None
    outputs: Any = None
    cached: bool | None = None
    log: list[dict[str, Any]] | None = None
    duration_ms: float | None = None
    error: str | None = None
    exception: BaseException | None = None
    scope_id: str | None = None
    status: str | None = None
    terminated: bool | None = None
    metrics: Any = None
    data: Any = None
    """What is particular to the kind: a chunk, a warning, the questions asked, a retry's delay."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.__dict__ = fields

    def to_dict(self) -> dict[str, Any]:
        """The fields that are set, without the live run, task and exception."""
        fields = self._fields()
        return {name: value for name, value in fields.items() if value is not None and name not in _LIVE}

    def _fields(self) -> dict[str, Any]:
        return vars(self)

    def __repr__(self) -> str:
        return f"RunEvent({', '.join(f'{name}={value!r}' for name, value in self.to_dict().items())})"


class TaskEvent(RunEvent):
    """It reads what never changes from its task, if it is asked for that."""

    if not TYPE_CHECKING:
        step = property(attrgetter("task.step"))
        run = property(attrgetter("task.run"))
        namespace = property(attrgetter("task.run.namespace"))
        node_id = property(attrgetter("task.name"))
        node_type = property(attrgetter("task.invoker.node_type"))
        node_label = property(attrgetter("task.invoker.label"))
        parent_node_id = property(attrgetter("task.parent_node_id"))

    def _fields(self) -> dict[str, Any]:
        return dict(zip(_OF_TASK, _read_of_task(self), strict=True)) | vars(self)


OnEvent = Callable[[RunEvent], object]


def kinds_of(callback: OnEvent) -> Collection[str]:
    """The kinds that a callback names, as a set or a tuple. A mock's or a recorder's `kinds` is neither."""
    kinds = getattr(callback, "kinds", None)
    return kinds if isinstance(kinds, set | frozenset | tuple) and kinds else KINDS


def combine(*callbacks: OnEvent) -> OnEvent:
    """One `on_event` that serves several plain ones, each with the kinds that it asks for."""
    wishes = [(callback, kinds_of(callback)) for callback in callbacks]

    def on_event(event: RunEvent) -> None:
        for callback, kinds in wishes:
            if event.kind in kinds:
                callback(event)

    vars(on_event)["kinds"] = {kind for _, kinds in wishes for kind in kinds}
    return on_event


def logger() -> Logger:
    import logging

    return logging.getLogger("wireloop")


class Listener:
    """Hands events to a callback, plain or async, one at a time. Its errors are logged and change nothing."""

    def __init__(self, callback: OnEvent, kinds: Collection[str], run: Run, nested: bool = True) -> None:
        self.callback, self.kinds = callback, kinds
        self.nested = nested
        """Whether it also hears of the runs inside `run`."""
        self._lock = RLock()
        self.unawaited: deque[tuple[RunEvent, Awaitable[object]]] = deque()
        self._is_awaiting = False
        """Touched only on the loop, which thus never waits for a lock that a callback holds."""
        self._owner = ref(run)

    def hear(self, event: RunEvent) -> None:
        with self._lock:
            try:
                reply = self.callback(event)
            except Exception:
                self._report(event)
                return
            if reply is not None and isinstance(reply, Awaitable) and (run := self._owner()):
                self._await_later(event, reply, run)

    def _await_later(self, event: RunEvent, reply: Awaitable[object], run: Run) -> None:
        import asyncio

        from wireloop.kernel.ctrl_c import ctrl_c_deferred

        with ctrl_c_deferred():
            self.unawaited.append((event, reply))
            if not run.event_loop().is_closed():
                asyncio.run_coroutine_threadsafe(self._await_replies(), run.event_loop())

    async def _await_replies(self) -> None:
        import asyncio

        if self._is_awaiting:
            return
        self._is_awaiting = True
        try:
            while self.unawaited:
                event, reply = self.unawaited[0]
                try:
                    await reply
                except (Exception, asyncio.CancelledError):  # The run waits for the later replies anyway.
                    self._report(event)
                finally:
                    self.unawaited.popleft()
        finally:
            self._is_awaiting = False
            if run := self._owner():
                run.wake()

    def _report(self, event: RunEvent) -> None:
        logger().exception("The on_event callback failed on a %s event; the run goes on.", event.kind)
