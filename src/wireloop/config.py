"""Lets code anywhere under a node reach what the node could have asked for by parameter."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from wireloop.kernel.task import current_task

if TYPE_CHECKING:
    from wireloop.graph.task import StepTask
    from wireloop.store.base import BaseStore
    from wireloop.types import StreamWriter

__all__ = ["get_config", "get_store", "get_stream_writer"]


def get_config() -> dict[str, Any]:
    """The call's config, with the running task's place in its `metadata`."""
    return running_task("get_config").config


def get_store() -> BaseStore:
    """The store that the graph was compiled with, or None if it has none."""
    return running_task("get_store").run.store  # type: ignore[return-value]


def get_stream_writer() -> StreamWriter:
    """A function that puts a chunk on the `custom` stream. It does nothing if nobody reads that."""
    return partial((current_task() or running_task("get_stream_writer")).write, "custom")


def state_graph_task() -> StepTask | None:
    """The innermost task of a `StateGraph` that this code runs under, if there is one."""
    task = current_task()
    while task is not None and not hasattr(task, "read_state"):
        task = task.run.parent
    return task  # type: ignore[return-value]


def running_task(asker: str) -> StepTask:
    if (task := state_graph_task()) is None:
        raise RuntimeError(
            f"{asker}() was called outside of a running graph's node. In a thread that a node starts, "
            "run the code with contextvars.copy_context().run."
        )
    return task
