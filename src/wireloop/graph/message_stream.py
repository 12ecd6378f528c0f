"""The `messages` stream mode: the tokens of models, and whole messages that the reader has not seen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wireloop.graph.message_forms import is_message, new_message_id, to_chunk
from wireloop.graph.node import FromSubgraph
from wireloop.types import Command

if TYPE_CHECKING:
    from wireloop.kernel.events import RunEvent

Chunk = tuple[Any, dict[str, Any]]


class RelayedToken(str):
    """The text of a LangChain chunk, which this stream gets whole in a `message` event."""


class MessageStream:
    """Makes the chunks of one stream from events, which the kernel hands over one at a time."""

    def __init__(self) -> None:
        self._seen: set[str | None] = set()
        """The ids of the messages that were streamed, or were in some node's input."""
        self._scanned: dict[object, list[Any]] = {}

    def chunks(self, event: RunEvent) -> Sequence[Chunk]:
        kind, task = event.kind, event.task
        if kind == "message":
            message, metadata, is_whole = event.data
            return [(message, metadata)] if self._is_new(message) or not is_whole else ()
        if kind == "node_start":
            self._note_input(event.inputs)
            return ()
        if kind == "token":
            if type(event.data) is RelayedToken:
                return ()
            return [(to_chunk(event.data, f"run-{task.id}-{task.attempt}"), shown_metadata(task))]
        chunks = []
        if not (event.cached or task.for_parent):
            for message in _messages_in(event.outputs):
                if self._is_new(message):
                    chunks.append((message, shown_metadata(task)))
        return chunks

    def _note_input(self, state: Any) -> None:
        for key, items in _lists_in(state):
            scanned = self._scanned.get(key)
            if scanned and _begins_with(items, scanned):
                items = items[len(scanned) :]
            elif _has_message(items):
                scanned = self._scanned[key] = []
            else:
                continue
            for item in items:
                if is_message(item):
                    self._seen.add(item.id)
            if None in self._seen:  # A message with no id may be given one later.
                self._seen.remove(None)
            else:
                scanned += items

    def _is_new(self, message: Any) -> bool:
        """Whether the reader lacks `message`, which from now on has an id and counts as seen."""
        if message.id is None:
            message.id = new_message_id()
        if message.id in self._seen:
            return False
        self._seen.add(message.id)
        return True


def shown_metadata(
    task: Any, metadata: dict[str, Any] | None = None, tags: Sequence[str] = ()
) -> dict[str, Any]:
    """What goes with a message. As in LangGraph, "checkpoint_ns" names a task of the root graph."""
    shown = {"ls_integration": "langgraph", **(metadata or task.metadata)}
    while task.run.parent is not None:
        task = task.run.parent
        shown["checkpoint_ns"] = "|".join(task.namespace)
    if tags:
        shown["tags"] = tags
    return shown


def _begins_with(items: list[Any], start: list[Any]) -> bool:
    try:
        return items[: len(start)] == start
    except Exception:  # Arrays and tensors, as in a tool's artifact, have no answer to `==`.
        return False


def _has_message(items: list[Any]) -> bool:
    """A look at one item of each class, since a long list of other things is met again at every step."""
    return any(map(is_message, dict(zip(map(type, items), items, strict=False)).values()))


def _messages_in(update: Any) -> list[Any]:
    """The message objects in a node's result. A subgraph's commands carry only messages that it had."""
    found = []
    for _, items in _lists_in(update):
        if isinstance(items, FromSubgraph):
            continue
        for item in items:
            if isinstance(item, Command):
                for part in items:
                    found += _messages_in(part.update if isinstance(part, Command) else part)
                break
        else:
            found += filter(is_message, items)
    return found


def _lists_in(state: Any) -> list[tuple[object, list[Any]]]:
    """Each place in a state or an update where messages may be, as a list."""
    if type(state) is not dict:
        state = _as_dict(state)
    places = []
    for key, value in state.items():
        if isinstance(value, list):
            places.append((key, value))
        elif isinstance(value, tuple):
            places.append((key, [*value]))
        elif is_message(value):
            places.append((key, [value]))
    return places


def _as_dict(state: Any) -> dict[Any, Any]:
    if is_message(state) or isinstance(state, list | tuple):
        return {None: state}
    if isinstance(state, dict):
        return state
    fields = getattr(type(state), "model_fields", None) or getattr(state, "__dataclass_fields__", ())
    return {name: getattr(state, name) for name in fields}
