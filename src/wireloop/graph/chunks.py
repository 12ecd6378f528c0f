"""The stream modes, each a view of the run's events."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from wireloop.checkpoint.records import RETURN
from wireloop.constants import END, START, TAG_HIDDEN
from wireloop.errors import GraphInterrupt
from wireloop.graph.calls import listed, one_of
from wireloop.graph.layout import ROOT, Values
from wireloop.graph.message_stream import MessageStream
from wireloop.graph.outputs import INTERRUPT, picked, with_interrupts
from wireloop.graph.reducing import Write
from wireloop.graph.run import StepRun
from wireloop.graph.snapshots import checkpoint_chunk, interrupt_dict, result_of
from wireloop.graph.spec import PREVIOUS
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


_MODES = {mode: frozenset({mode}) for mode in _KINDS}


def modes_in(given: Any) -> frozenset[str]:
    if type(given) is str and given in _MODES:
        return _MODES[given]
    for mode in (modes := listed(given)):
        if mode == "tools":
            refuse("stream_mode='tools'")
        one_of("stream mode", mode, _KINDS)
    return frozenset(modes)


@cache
def _kinds_for(modes: frozenset[str], attempts: bool) -> frozenset[str]:
    kinds = [kind for mode in modes for kind in _KINDS[mode]]
    return frozenset([*kinds, "node_retry", "node_error"] if attempts else kinds)


class Chunks:
    """Turns the events of a run into chunks of the chosen modes, and hands each to `put`."""

    attempts = typed = subgraphs = False
    _keys: str | Collection[str] | None = None

    def __init__(self, run: StepRun, modes: frozenset[str], options: Mapping[str, Any]) -> None:
        self.modes = modes
        if options:
            self.attempts = bool(options.get("attempts"))
            self.typed = self.attempts or options.get("version") == "v2"
            self.subgraphs = options.get("subgraphs", False)
            self._keys = options.get("output_keys")
        self._depth = run.depth
        if "messages" in modes:
            self._messages = MessageStream()
        # A subgraph's models must not pass for its node's, so it listens for them even if they are not shown.
        run.listen(self.hear, _kinds_for(modes, self.attempts), nested=self.subgraphs or "messages" in modes)

    def put(
        self,
        run: Any,
        mode: str,
        data: Any,
        event: RunEvent | None = None,
        interrupts: tuple[Interrupt, ...] | None = None,
    ) -> None:
        """Take one chunk of `run`. `interrupts` is not None if it reports a pause."""
        raise NotImplementedError

    def fail(self, error: Exception) -> None:
        """Take what kept a chunk from being made."""
        raise error

    def hear(self, event: RunEvent) -> None:
        run: Any = event.run
        if (self.subgraphs or run.depth == self._depth) and (type(run) is StepRun or event.kind == "custom"):
            try:
                _VIEWS[event.kind](self, run, event)
            except Exception as error:
                self.fail(error)

    def _custom(self, run: StepRun, event: RunEvent) -> None:
        self.put(run, "custom", event.data, event)

    def _message(self, run: StepRun, event: RunEvent) -> None:
        for chunk in self._messages.chunks(event):
            self.put(run, "messages", chunk, event)

    def _failed_attempt(self, run: StepRun, event: RunEvent) -> None:
        data = {
            "id": event.task.id,
            "name": event.node_id,
            "attempt": event.attempt,
            "error": event.exception,
        }
        self.put(run, "attempt_failed", data, event)

    def _breakpoint(self, run: StepRun, event: RunEvent) -> None:
        if run.depth == self._depth:
            self.put(run, "updates", {INTERRUPT: ()}, event, ())

    def _values(self, run: StepRun, event: RunEvent) -> None:
        keys = self._keys_of(run)
        if keys is None or event.data is None or any(key in event.data for key in listed(keys)):
            self._put_values(run, event, event.outputs)

    def _put_values(
        self, run: StepRun, event: RunEvent, values: Values | None, asked: tuple[Interrupt, ...] | None = None
    ) -> None:
        keys = self._keys_of(run)
        data = picked(run.values if values is None else values, keys)
        if self.typed and keys is None:
            state = run.executor.start.spec.view
            known = state.pick(data)
            if (built := state.coerce(known)) is not known:  # A class has no room for other keys.
                data = built
        elif asked and not self.typed:
            data = with_interrupts(data, asked)
        self.put(run, "values", data, event, asked)

    def _keys_of(self, run: StepRun) -> str | Collection[str] | None:
        if self._keys is not None and run.depth == self._depth:
            return self._keys
        layout = run.executor.layout
        if layout.root:
            return ROOT
        if run.stream is None and run.parent is not None and len(run.output_keys) < len(layout.channels):
            return [key for key in layout.channels if key in run.output_keys]  # It was invoked for these.
        return None

    def _task_pause(self, run: StepRun, event: RunEvent) -> None:
        if asked := _questions_of(event.task):
            if "updates" in self.modes:
                self.put(run, "updates", {INTERRUPT: asked}, event, asked)
            if "values" in self.modes:
                self._put_values(run, event, None, asked)

    def _task_end(self, run: StepRun, event: RunEvent) -> None:
        task, modes = event.task, self.modes
        if task.invoker.name == START or task.for_parent or is_hidden(run):
            return
        known = task.replayed or task.cached
        if task.finished and "updates" in modes:
            update = {task.name: _update_of(task.writes, RETURN if task.caller else self._keys_of(run))}
            self.put(run, "updates", update | {"__metadata__": {"cached": True}} if known else update, event)
        if ("tasks" in modes or "debug" in modes) and not known:
            self._put_task_result(run, event)

    def _put_task_result(self, run: StepRun, event: RunEvent) -> None:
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
            self._put_detail(run, event, "tasks", "task_result", payload)

    def _step_start(self, run: StepRun, event: RunEvent) -> None:
        if is_hidden(run):
            return
        for task in sorted(event.data, key=_by_edge) if len(event.data) > 1 else event.data:
            if task.invoker.name != START:
                payload = {"id": task.id, "name": task.name, "input": task.input, "triggers": task.triggers}
                if metadata := _own_metadata(task):
                    payload["metadata"] = metadata
                self._put_detail(run, event, "tasks", "task", payload)

    def _checkpoint(self, run: StepRun, event: RunEvent) -> None:
        self._put_detail(run, event, "checkpoints", "checkpoint", checkpoint_chunk(run, self._keys_of(run)))

    def _put_detail(
        self, run: StepRun, event: RunEvent, mode: str, kind: str, payload: dict[str, Any]
    ) -> None:
        if mode in self.modes:
            self.put(run, mode, payload, event)
        if "debug" in self.modes:
            now = datetime.now(UTC).isoformat()
            wrapped = {"step": event.step, "timestamp": now, "type": kind, "payload": payload}
            self.put(run, "debug", wrapped, event)


_VIEWS: dict[str, Callable[[Chunks, StepRun, RunEvent], None]] = {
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


def is_hidden(run: StepRun) -> bool:
    return run.has_config and TAG_HIDDEN in run.config["tags"]


def _by_edge(task: StepTask) -> bool:
    return task.index is None


def _own_metadata(task: StepTask) -> dict[str, Any]:
    config = task.run.config
    if not (config["metadata"] or config["tags"] or task.invoker.spec.metadata):
        return {}
    given = {**config["metadata"], **(task.invoker.spec.metadata or {})}
    own = {
        key: value for key, value in given.items() if key != "thread_id" and not key.startswith("langgraph_")
    }
    return own | {"tags": [*config["tags"]]} if config["tags"] else own
