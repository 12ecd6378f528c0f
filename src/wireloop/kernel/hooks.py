"""Shell hooks: what they are, which ones match, and what their replies do."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wireloop.errors import BadInputError
from wireloop.kernel.jsonable import summarise
from wireloop.kernel.suggest import did_you_mean
from wireloop.values import Value

if TYPE_CHECKING:
    from wireloop.kernel.run import Run
    from wireloop.kernel.task import Task

PRE, POST = "PreNodeExecute", "PostNodeExecute"
GRAPH_EVENTS = {"graph_start": "GraphStart", "graph_complete": "GraphComplete", "graph_error": "GraphError"}
EVENTS = (PRE, POST, *GRAPH_EVENTS.values())

_PAYLOAD_FIELDS = {
    "graph_start": ("graph_name", "node_count"),
    "graph_complete": ("step", "terminated"),
    "graph_error": ("error",),
}
_FIELD_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "event": ((str,), "text"),
    "command": ((str,), "text"),
    "match_node_type": ((str,), "text"),
    "match_node_id": ((str, type(None)), "text or null"),
    "timeout_ms": ((int, float), "a number"),
    "enabled": ((bool,), "true or false"),
}


class Hook(Value):
    """A command that gets an event as JSON on its standard input, and may reply on its output."""

    _fields = tuple(_FIELD_TYPES)

    def __init__(
        self,
        event: str,
        command: str,
        match_node_type: str = "*",
        match_node_id: str | None = None,
        timeout_ms: float = 1000,
        enabled: bool = True,
    ) -> None:
        self.event, self.command, self.timeout_ms, self.enabled = event, command, timeout_ms, enabled
        self.match_node_type, self.match_node_id = match_node_type, match_node_id
        for name, (types, expected) in _FIELD_TYPES.items():
            if type(found := getattr(self, name)) not in types:
                raise BadInputError(f"a hook's '{name}' must be {expected}, not {found!r:.60}.")
        if self.event not in EVENTS:
            advice = did_you_mean(self.event, EVENTS) or f" The events are {', '.join(EVENTS)}."
            raise BadInputError(f"a hook names the unknown event {self.event!r}.{advice}")
        if not 0 < self.timeout_ms < 2**31:
            raise BadInputError(
                f"a hook's 'timeout_ms' must be above 0 and below 2**31, not {self.timeout_ms}."
            )

    @classmethod
    def parse(cls, given: object) -> Hook:
        """Make a hook of its JSON form. Keys that editors add are ignored, but a misspelt one is refused."""
        if isinstance(given, Hook):
            return given
        if not isinstance(given, Mapping):
            raise BadInputError(f"a hook must be an object with 'event' and 'command', not {given!r:.60}.")
        absent = [name for name in _FIELD_TYPES if name not in given]
        for key in given.keys() - _FIELD_TYPES.keys():
            if advice := did_you_mean(key, absent, cutoff=0.8):
                raise BadInputError(f"a hook has the unknown key {key!r}.{advice}")
        for needed in ("event", "command"):
            if needed in absent:
                raise BadInputError(f"a hook has no '{needed}'.")
        fields = {name: given[name] for name in _FIELD_TYPES if name in given}
        for name in ("match_node_type", "timeout_ms"):  # A null `enabled` could mean either.
            if fields.get(name) is None:
                fields.pop(name, None)
        return cls(**fields)

    def matches(self, node_type: str | None, node_id: str | None) -> bool:
        """Whether this hook applies to that node, or, given None, to an event of the whole graph."""
        pattern = self.match_node_type
        if not self.enabled:
            return False
        if self.match_node_id:
            return self.match_node_id == node_id
        if node_type is not None and pattern.endswith("__*"):
            return node_type.startswith(pattern[:-1])
        return pattern in ("*", node_type)


def parse_hooks(given: object, source: str = "global_hooks") -> tuple[Hook, ...]:
    """Make hooks of a list of their JSON forms, or raise `BadInputError` naming the entry at fault."""
    if not isinstance(given, list | tuple):
        raise BadInputError(f"{source}: expected a list of hooks, found {given!r:.60}.")
    hooks = []
    for position, entry in enumerate(given, 1):
        try:
            hooks.append(Hook.parse(entry))
        except BadInputError as error:
            raise BadInputError(f"{source}: entry {position}: {error}") from None
    return tuple(hooks)


def load_hooks(path: str | os.PathLike[str]) -> tuple[Hook, ...]:
    from wireloop.kernel.files import read_json

    return parse_hooks(read_json(path), str(path))


def hooks_for_node(hooks: Iterable[Hook], node_type: str, node_id: str) -> tuple[Hook, ...]:
    return tuple(hook for hook in hooks if hook.event in (PRE, POST) and hook.matches(node_type, node_id))


class NodeHooks:
    """The hooks around one node, in the order in which they run."""

    def __init__(self, hooks: Sequence[Hook]) -> None:
        self.pre = [hook for hook in hooks if hook.event == PRE]
        self.post = [hook for hook in hooks if hook.event == POST]

    async def before(self, task: Task) -> bool:
        """Let the hooks change the task's input. False if one blocks the node."""
        if not self.pre:
            return True
        changes = await _ask_about(task, self.pre, inputs=summarise(task.shown_inputs()))
        if changes:
            task.modify_inputs(changes)
            task.cache_key, task.cached = None, False
        return changes is not None

    async def after(self, task: Task, value: Any) -> Any:
        """The node's value, or what the hooks put in its place."""
        if not self.post:
            return value
        outputs = summarise(task.shown_outputs(value))
        return await _ask_about(task, self.post, outputs=outputs, error=None) or value

    async def after_raising(self, task: Task, error: str | None) -> None:
        if self.post:
            await _ask_about(task, self.post, outputs={} if error is None else {"error": error}, error=error)


async def announce(run: Run, kind: str, graph_hooks: Sequence[Hook] = (), **facts: Any) -> None:
    """Run the hooks of `graph_start`, `graph_complete` or `graph_error`, then emit that event.

    The run's global hooks hear only of the outermost graph.
    """
    candidates = (*(run.hooks if run.parent is None else ()), *graph_hooks)
    if hooks := [
        hook for hook in candidates if hook.event == GRAPH_EVENTS[kind] and hook.matches(None, None)
    ]:
        known = {"step": run.step, **facts}
        await _ask(
            run, hooks, {"node_type": None, **{name: known.get(name) for name in _PAYLOAD_FIELDS[kind]}}
        )
    run.emit(kind, **facts)
    await run.deliver_events()


async def _ask_about(task: Task, hooks: Sequence[Hook], **facts: Any) -> dict[str, Any] | None:
    return await _ask(task.run, hooks, {"node_type": task.invoker.node_type, "node_id": task.name, **facts})


async def _ask(run: Run, hooks: Sequence[Hook], facts: dict[str, Any]) -> dict[str, Any] | None:
    """Run `hooks` in turn, and return their merged changes, or None if one blocks."""
    from wireloop.kernel.commands import HookFailure, ask_command

    await run.off_loop()
    merged: dict[str, Any] = {}
    for hook in hooks:
        try:
            changes = ask_command(hook.command, {"event": hook.event, **facts}, hook.timeout_ms / 1000)
        except HookFailure as failure:
            message = f"The {hook.event} hook `{hook.command}` {failure} The run goes on without it."
            run.warn("hook_failed", message, facts.get("node_id"))
            continue
        if changes is None:
            return None
        merged |= changes
    return merged
