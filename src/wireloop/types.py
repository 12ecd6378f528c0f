"""The values that programs pass to a graph and get back from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Final, Generic, Literal, NamedTuple, TypeAlias

from wireloop.kernel.interrupts import Interrupt, interrupt
from wireloop.kernel.policies import CachePolicy, RetryPolicy, TimeoutPolicy
from wireloop.typing import Durability, Subscriptable, ValueT
from wireloop.unsupported import refuse_import
from wireloop.values import Value

__all__ = [
    "All",
    "CachePolicy",
    "Checkpointer",
    "Command",
    "Durability",
    "GraphOutput",
    "Interrupt",
    "Overwrite",
    "PregelTask",
    "RetryPolicy",
    "Send",
    "StateSnapshot",
    "StateUpdate",
    "StreamMode",
    "StreamPart",
    "StreamWriter",
    "TimeoutPolicy",
    "interrupt",
]

All = Literal["*"]
StreamMode = Literal["values", "updates", "custom", "messages", "tasks", "checkpoints", "debug"]
StreamWriter = Callable[[Any], None]

if TYPE_CHECKING:
    from datetime import timedelta

    from wireloop.checkpoint.base import BaseCheckpointSaver
    from wireloop.stream_parts import *  # noqa: F403
    from wireloop.stream_parts import StreamPart

    Checkpointer: TypeAlias = BaseCheckpointSaver | bool | None
else:

    def __getattr__(name: str) -> Any:
        """Build the names that serve only in annotations when they are asked for."""
        if name == "Checkpointer":
            from wireloop.checkpoint.base import BaseCheckpointSaver

            return BaseCheckpointSaver | bool | None
        refuse_import(f"{__name__}.{name}")
        if name.endswith(("StreamPart", "Payload", "CheckpointTask")):
            from wireloop import stream_parts

            return getattr(stream_parts, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class Send(Value):
    """Runs `node` once in the next step with `arg` as its whole input. `timeout` replaces the node's own."""

    __slots__ = _fields = __match_args__ = ("node", "arg", "timeout")

    def __init__(
        self, node: str, arg: Any, *, timeout: float | timedelta | TimeoutPolicy | None = None
    ) -> None:
        self.node = node
        self.arg = arg
        self.timeout = None if timeout is None else TimeoutPolicy.coerce(timeout)

    def _shows(self, field: str) -> bool:
        return field != "timeout" or self.timeout is not None


class Command(Value, Subscriptable, Generic[ValueT]):
    """From a node: write `update` and also go to `goto`. As a call's input: continue, answering `resume`.

    With `graph=Command.PARENT`, a subgraph's node ends the subgraph and acts in the graph that called it.
    Annotate a node with `-> Command[Literal["a", "b"]]` to have its targets checked and drawn.
    """

    PARENT: Final = "__parent__"
    _fields = ("graph", "update", "resume", "goto")

    def __init__(
        self,
        *,
        graph: str | None = None,
        update: Any = None,
        resume: Any = None,
        goto: Send | ValueT | Sequence[Send | ValueT] = (),
    ) -> None:
        self.graph = graph
        self.update = update
        self.resume = resume
        self.goto = goto

    def _shows(self, field: str) -> bool:
        value = getattr(self, field)
        return bool(value) if field == "goto" else value is not None


class Overwrite(Value):
    """A write that bypasses the key's reducer and beats the other writes of its step."""

    __slots__ = _fields = __match_args__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


def overwritten(write: Any) -> tuple[bool, Any]:
    """Whether a write to a reducer key is an `Overwrite`, or its JSON form, and the value that it carries."""
    if isinstance(write, Overwrite):
        return True, write.value
    if isinstance(write, dict):
        if len(write) == 1 and "__overwrite__" in write:
            return True, write["__overwrite__"]
        if write.keys() == {"type", "value"} and write["type"] == "__overwrite__":
            return True, write["value"]
    return False, write


class GraphOutput(Value, Subscriptable, Generic[ValueT]):
    """What `invoke(..., version="v2")` returns: the output, and the questions that paused the run."""

    __slots__ = _fields = __match_args__ = ("value", "interrupts")

    def __init__(self, value: ValueT, interrupts: tuple[Interrupt, ...] = ()) -> None:
        self.value = value
        self.interrupts = interrupts


class PregelTask(NamedTuple):
    """One task of the step that follows a checkpoint."""

    id: str
    name: str
    path: tuple[Any, ...]
    error: Any = None
    """The `repr` of the exception that it failed with."""
    interrupts: tuple[Interrupt, ...] = ()
    state: dict[str, Any] | StateSnapshot | None = None
    """For a subgraph, the config that reads its state, or with `subgraphs=True` that state."""
    result: Any = None
    """Its writes, once it has finished."""


class StateSnapshot(NamedTuple):
    """A thread at one checkpoint."""

    values: Any
    next: tuple[str, ...]
    """The nodes that would run if the thread went on from here."""
    config: dict[str, Any]
    """Names this checkpoint to `invoke`, `get_state` and `update_state`."""
    metadata: dict[str, Any] | None
    created_at: str | None
    parent_config: dict[str, Any] | None
    tasks: tuple[PregelTask, ...]
    interrupts: tuple[Interrupt, ...]
    """The questions that are still open."""


class StateUpdate(NamedTuple):
    """One update for `bulk_update_state`, applied as if `as_node` had returned `values`."""

    values: Any
    as_node: str | None = None
    task_id: str | None = None
