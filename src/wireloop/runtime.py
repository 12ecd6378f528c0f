"""What a node can know about the run that it is part of."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, TypeVar

from wireloop.config import running_task
from wireloop.lazy import offer, on_first_use
from wireloop.typing import ContextT, Subscriptable
from wireloop.values import Value

if TYPE_CHECKING:
    from wireloop.store.base import BaseStore
    from wireloop.types import StreamWriter

__all__ = ["ExecutionInfo", "RunControl", "Runtime", "get_runtime"]

Context = TypeVar("Context")


class _Frozen(Value):
    def __setattr__(self, name: str, value: object) -> NoReturn:
        from dataclasses import FrozenInstanceError

        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def _replace(self, fields: dict[str, Any]) -> Self:
        return type(self)(**(self._as_dict() | fields))

    def _as_dict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self._values(), strict=True))


class ExecutionInfo(_Frozen):
    """Which task this is, and which attempt at it."""

    checkpoint_id: str
    checkpoint_ns: str
    task_id: str
    thread_id: str | None
    run_id: str | None
    node_attempt: int
    node_first_attempt_time: float | None
    _fields = tuple(__annotations__)

    def __init__(
        self,
        checkpoint_id: str,
        checkpoint_ns: str,
        task_id: str,
        thread_id: str | None = None,
        run_id: str | None = None,
        node_attempt: int = 1,
        node_first_attempt_time: float | None = None,
    ) -> None:
        vars(self).update(
            checkpoint_id=checkpoint_id,
            checkpoint_ns=checkpoint_ns,
            task_id=task_id,
            thread_id=thread_id,
            run_id=run_id,
            node_attempt=node_attempt,
            node_first_attempt_time=node_first_attempt_time,
        )

    def patch(self, **fields: Any) -> Self:
        """A copy with those fields changed."""
        return self._replace(fields)


class RunControl:
    """Pass one as `control=` to stop a run from outside, between two steps."""

    drain_reason: str | None = None

    def request_drain(self, reason: str = "shutdown") -> None:
        """Let the current step finish and be saved, then raise `GraphDrained`. Safe from any thread."""
        self.drain_reason = reason

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None


def _do_nothing(*_: object) -> None:
    pass


class Runtime(_Frozen, Subscriptable, Generic[ContextT]):
    """Given to a node that has a parameter named `runtime`."""

    context: ContextT
    """The call's `context=`, as an instance of the graph's context schema."""
    store: BaseStore | None
    stream_writer: StreamWriter
    """Puts a chunk on the `custom` stream."""
    heartbeat: Callable[[], None]
    """Restarts the clock of an idle timeout."""
    previous: Any
    """In an entrypoint, what the thread's last call saved."""
    execution_info: ExecutionInfo | None
    server_info: None
    control: RunControl | None
    _fields = tuple(__annotations__)

    def __init__(
        self,
        *,
        context: ContextT | None = None,
        store: BaseStore | None = None,
        stream_writer: StreamWriter = _do_nothing,
        heartbeat: Callable[[], None] = _do_nothing,
        previous: Any = None,
        execution_info: ExecutionInfo | None = None,
        server_info: None = None,
        control: RunControl | None = None,
    ) -> None:
        vars(self).update(
            context=context,
            store=store,
            stream_writer=stream_writer,
            heartbeat=heartbeat,
            previous=previous,
            execution_info=execution_info,
            server_info=server_info,
            control=control,
        )

    @classmethod
    def lazily(cls, describe: Callable[[], ExecutionInfo], **others: Any) -> Self:
        """One whose `execution_info`, which takes a hash and which few nodes read, is made when asked for."""
        others["_describe"] = describe
        object.__setattr__(runtime := object.__new__(cls), "__dict__", others)
        return runtime

    if not TYPE_CHECKING:

        @on_first_use
        def execution_info(self):
            return self._describe()

    def merge(self, other: Runtime[ContextT]) -> Self:
        """A copy with the fields that `other` sets."""
        given = {name: value for name, value in other._as_dict().items() if value is not None}
        return self._replace({name: value for name, value in given.items() if value is not _do_nothing})

    def override(self, **fields: Any) -> Self:
        """A copy with those fields changed."""
        return self._replace(fields)

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None

    @property
    def drain_reason(self) -> str | None:
        return None if self.control is None else self.control.drain_reason


def get_runtime(context_schema: type[Context] | None = None) -> Runtime[Context]:
    """The `Runtime` of the node that is running this code. `context_schema` only types the result."""
    return running_task("get_runtime").runtime()


offer(globals(), {})  # Explains the names that are left out.
