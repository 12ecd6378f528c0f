"""The shapes of `stream(..., version="v2")`. Testing `part["type"]` narrows a `StreamPart` to one of them."""

from __future__ import annotations

from typing import Any, Generic, Literal, NotRequired, TypeAlias, TypedDict

from wireloop.kernel.interrupts import Interrupt
from wireloop.typing import OutputT, StateT, ValueT


class TaskPayload(TypedDict):
    id: str
    name: str
    input: Any
    triggers: tuple[str, ...]
    metadata: NotRequired[dict[str, Any]]


class TaskResultPayload(TypedDict):
    id: str
    name: str
    error: Any
    interrupts: list[dict[str, Any]]
    result: dict[str, Any]


class CheckpointTask(TypedDict):
    id: str
    name: str
    error: NotRequired[Any]
    result: NotRequired[Any]
    interrupts: NotRequired[tuple[dict[str, Any], ...]]
    state: Any


class CheckpointPayload(TypedDict, Generic[ValueT]):
    config: dict[str, Any]
    parent_config: dict[str, Any] | None
    metadata: dict[str, Any]
    values: ValueT
    next: list[str]
    tasks: list[CheckpointTask]


class DebugPayload(TypedDict, Generic[ValueT]):
    step: int
    timestamp: str
    type: Literal["checkpoint", "task", "task_result"]
    payload: CheckpointPayload[ValueT] | TaskPayload | TaskResultPayload


class ValuesStreamPart(TypedDict, Generic[ValueT]):
    type: Literal["values"]
    ns: tuple[str, ...]
    data: ValueT
    interrupts: tuple[Interrupt, ...]


class UpdatesStreamPart(TypedDict):
    type: Literal["updates"]
    ns: tuple[str, ...]
    data: dict[str, Any]


class MessagesStreamPart(TypedDict):
    type: Literal["messages"]
    ns: tuple[str, ...]
    data: tuple[Any, dict[str, Any]]


class CustomStreamPart(TypedDict):
    type: Literal["custom"]
    ns: tuple[str, ...]
    data: Any


class TasksStreamPart(TypedDict):
    type: Literal["tasks"]
    ns: tuple[str, ...]
    data: TaskPayload | TaskResultPayload


class CheckpointStreamPart(TypedDict, Generic[ValueT]):
    type: Literal["checkpoints"]
    ns: tuple[str, ...]
    data: CheckpointPayload[ValueT]


class DebugStreamPart(TypedDict, Generic[ValueT]):
    type: Literal["debug"]
    ns: tuple[str, ...]
    data: DebugPayload[ValueT]


StreamPart: TypeAlias = (
    CheckpointStreamPart[StateT]
    | DebugStreamPart[StateT]
    | ValuesStreamPart[OutputT]
    | UpdatesStreamPart
    | MessagesStreamPart
    | CustomStreamPart
    | TasksStreamPart
)
