"""The stream modes, each a view of the run's events."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from wireloop.constants import END, START, TAG_HIDDEN
from wireloop.errors import GraphInterrupt
from wireloop.graph.calls import listed, one_of
from wireloop.graph.layout import ROOT, Values
from wireloop.graph.message_stream import MessageStream
from wireloop.graph.outputs import INTERRUPT, picked, with_interrupts
from wireloop.graph.reducing import Write
from wireloop.graph.run import StepRun
from wireloop.graph.snapshots import checkpoint_chunk, interrupt_dict, result_of
from wireloop.graph.spec import PREVIOUS, RETURN
from wireloop.graph.task import StepTask
from wireloop.unsupported import refuse

if TYPE_CHECKING:
    from wireloop.kernel.events import RunEvent
    from wireloop.kernel.interrupts import Interrupt

# The kinds of event that each mode is made from.
_KINDS = {
    "values": ("values", "task_pause"),
    "updates": ("task_end", "task_pause", "breakpoint"),
    "custom": ("custom",),
    "messages": ("message", "token", "node_start", "node_finish"),
    "tasks": ("step_start", "task_end"),
    "checkpoints": ("checkpoint",),
    "debug": ("checkpoint", "step_start", "task_end"),
}


def modes_in(given: Any) -> frozenset[str]:
    for mode in (modes := listed(given)):
        if mode == "tools":
            refuse("stream_mode='tools'")
        one_of("stream mode", mode, _KINDS)
    return frozenset(modes)


class Chunks:
    """Turns the events of a run into chunks of the chosen modes, and hands each to `put`."""

    def __init__(self, run: StepRun, modes: frozenset[str], options: Mapping[str, Any]) -> None:
        self.modes = modes
        self.attempts = options.get("attempts", False)
        self.typed = self.attempts or options.get("version") == "v2"
        self.subgraphs = options.get("subgraphs", False)
        self._namespace = run.namespace
        self._keys = options.get("output_keys")
        self.kinds = {kind for mode in modes for kind in _KINDS[mode]}
        if "messages" in modes:
            self._messages = MessageStream()
        if self.attempts:
            self.kinds |= {"node_retry", "node_error"}
        run.listen(self.hear, self.kinds)

    def put(
        self, event: RunEvent, mode: str, data: Any, interrupts: tuple[Interrupt, ...] | None = None
    ) -> None:
        """Take one chunk. `interrupts` is not None if it reports a pause."""
        raise NotImplementedError

    def fail(self, error: Exception) -> None:
        """Take what kept a chunk from being made."""
        raise error

    def hear(self, event: RunEvent) -> None:
        shown = self.subgraphs or event.namespace == self._namespace
        if shown and (type(event.run) is StepRun or event.kind == "custom"):
            try:
                _VIEWS[event.kind](self, event)
            except Exception as error:
                self.fail(error)

    def _custom(self, event: RunEvent) -> None:
        self.put(event, "custom", event.data)

    def _message(self, event: RunEvent) -> None:
        for chunk in self._messages.chunks(event):
            self.put(event, "messages", chunk)

    def _failed_attempt(self, event: RunEvent) -> None:
        data = {
            "id": event.task.id,
            "name": event.node_id,
            "attempt": event.attempt,
            "error": event.exception,
        }
        self.put(event, "attempt_failed", data)

    def _breakpoint(self, event: RunEvent) -> None:
        if event.namespace == self._namespace:
            self.put(event, "updates", {INTERRUPT: ()}, ())

    def _values(self, event: RunEvent) -> None:
        keys = self._keys_of(event)
        if keys is None or event.data is None or any(key in event.data for key in listed(keys)):
            self._put_values(event, event.outputs)

    def _put_values(
        self, event: RunEvent, values: Values | None, asked: tuple[Interrupt, ...] | None = None
    ) -> None:
        run: Any = event.run
        data = picked(run.values if values is None else values, self._keys_of(event))
        if self.typed and self._keys_of(event) is None:
            state = run.executor.start.spec.view
            known = state.pick(data)
            data = (
                data if (built := state.coerce(known)) is known else built
            )  # A class has no room for other keys.
        elif asked and not self.typed:
            data = with_interrupts(data, asked)
        self.put(event, "values", data, asked)

    def _keys_of(self, event: RunEvent) -> str | Collection[str] | None:
        if self._keys is not None and event.namespace == self._namespace:
            return self._keys  # type: ignore[no-any-return]
        run: Any = event.run
        layout = run.executor.layout
        if layout.root:
            return ROOT
        if run.stream is None and run.parent is not None and len(run.output_keys) < len(layout.channels):
            return [key for key in layout.channels if key in run.output_keys]  # It was invoked for these.
        return None

    def _task_pause(self, event: RunEvent) -> None:
        if asked := _questions_of(event.task):
            if "updates" in self.modes:
                self.put(event, "updates", {INTERRUPT: asked}, asked)
            if "values" in self.modes:
                self._put_values(event, None, asked)

    def _task_end(self, event: RunEvent) -> None:
        task, modes = event.task, self.modes
        if _is_hidden(task) or task.for_parent:
            return
        known = task.replayed or task.cached
        if task.finished and "updates" in modes:
            update = {task.name: _update_of(task.writes, RETURN if task.caller else self._keys_of(event))}
            self.put(event, "updates", update | {"__metadata__": {"cached": True}} if known else update)
        if ("tasks" in modes or "debug" in modes) and not known:
            self._put_task_result(event)

    def _put_task_result(self, event: RunEvent) -> None:
        task = event.task
        asked = _questions_of(task)
        if task.signal is None or asked:
            result = result_of(task.writes) if task.finished else {}
            payload = {
                "id": task.id,
                "name": task.name,
                "error": event.exception,
                "result": {END: result[ROOT]} if PREVIOUS in result else result,
                "interrupts": [*map(interrupt_dict, asked)],
            }
            self._put_detail(event, "tasks", "task_result", payload)

    def _step_start(self, event: RunEvent) -> None:
        for task in sorted(event.data, key=_by_edge):
            if not _is_hidden(task):
                payload = {"id": task.id, "name": task.name, "input": task.input, "triggers": task.triggers}
                if metadata := _own_metadata(task):
                    payload["metadata"] = metadata
                self._put_detail(event, "tasks", "task", payload)

    def _checkpoint(self, event: RunEvent) -> None:
        assert isinstance(event.run, StepRun)
        self._put_detail(
            event, "checkpoints", "checkpoint", checkpoint_chunk(event.run, self._keys_of(event))
        )

    def _put_detail(self, event: RunEvent, mode: str, kind: str, payload: dict[str, Any]) -> None:
        if mode in self.modes:
            self.put(event, mode, payload)
        if "debug" in self.modes:
            now = datetime.now(UTC).isoformat()
            self.put(event, "debug", {"step": event.step, "timestamp": now, "type": kind, "payload": payload})


_VIEWS: dict[str, Callable[[Chunks, RunEvent], None]] = {
    "custom": Chunks._custom,
    **dict.fromkeys(_KINDS["messages"], Chunks._message),
    "node_retry": Chunks._failed_attempt,
    "node_error": Chunks._failed_attempt,
    "breakpoint": Chunks._breakpoint,
    "values": Chunks._values,
    "task_pause": Chunks._task_pause,
    "task_end": Chunks._task_end,
    "step_start": Chunks._step_start,
    "checkpoint": Chunks._checkpoint,
}


def _update_of(writes: Collection[Write], keys: str | Collection[str] | None) -> Any:
    if isinstance(keys, str):
        each = [write for key, write in writes if key == keys]
        return each if len(each) > 1 else each[0] if each else None
    if keys is not None:
        writes = [write for write in writes if write[0] in keys]
    update = dict(writes)
    return (update or None) if len(update) == len(writes) else [{key: write} for key, write in writes]


def _questions_of(task: StepTask) -> tuple[Interrupt, ...]:
    return task.signal.interrupts if isinstance(task.signal, GraphInterrupt) else ()


def _is_hidden(task: StepTask) -> bool:
    return task.invoker.name == START or (task.run.has_config and TAG_HIDDEN in task.run.config["tags"])


def _by_edge(task: StepTask) -> bool:
    return task.index is None


def _own_metadata(task: StepTask) -> dict[str, Any]:
    config = task.run.config
    given = {**config["metadata"], **(task.invoker.spec.metadata or {})}
    own = {
        key: value for key, value in given.items() if key != "thread_id" and not key.startswith("langgraph_")
    }
    return own | {"tags": [*config["tags"]]} if config["tags"] else own
