"""Reports one run to LangChain's callbacks and to the `messages` stream."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from contextvars import ContextVar
from typing import Any

from wireloop.graph.message_forms import is_message, new_message_id, uses_langchain
from wireloop.types import Command

Config = dict[str, Any]
Body = Coroutine[Any, Any, Any]
Emit = Callable[[tuple[Any, dict[str, Any]]], None]


class SeenMessages:
    """The messages that a stream's reader has, because they were streamed or were some node's input."""

    def __init__(self) -> None:
        self.ids: set[str] = set()
        self._scanned: dict[object, list[Any]] = {}

    def note_input(self, state: Any) -> None:
        for key, items in _lists_in(state):
            scanned = self._scanned.get(key, ())
            start = len(scanned) if items[: len(scanned)] == scanned else 0
            ids = [item.id for item in items[start:] if is_message(item)]
            self.ids.update(ids)
            if ids and None not in ids:  # A message with no id may be given one later.
                self._scanned[key] = list(items)

    def is_new(self, message: Any) -> bool:
        """Whether the reader lacks `message`, which from now on has an id and counts as seen."""
        if message.id is None:
            message.id = new_message_id()
        if message.id in self.ids:
            return False
        self.ids.add(message.id)
        return True


_seen: ContextVar[SeenMessages | None] = ContextVar("wireloop_seen_messages", default=None)


class Watch:
    def __init__(self, *, reported: bool, messages: bool, on_loop: bool) -> None:
        self._reported, self._on_loop = reported, on_loop
        self._seen = (_seen.get() or SeenMessages()) if messages else None

    async def graph(self, name: str, config: Config, input: Any, body: Body) -> Any:
        return await self.step(config.pop("run_name", None) or name, config, input, body)

    async def step(self, name: str, config: Config, input: Any, body: Body, tag: str | None = None) -> Any:
        if not self._reported:
            return await body
        from wireloop.graph.langchain_callbacks import report

        return await report(name, config, input, body, tag, self._on_loop)

    async def node(self, name: str, config: Config, input: Any, body: Body, emit: Emit) -> Any:
        tag = f"graph:step:{config['metadata']['langgraph_step']}"
        seen = self._seen
        if seen is None:
            return await self.step(name, config, input, body, tag)
        seen.note_input(input)
        inherited = config.get("callbacks")
        if uses_langchain():
            from wireloop.graph.langchain_callbacks import with_token_tap

            config["callbacks"] = with_token_tap(inherited, seen, emit)
        try:
            result = await self.step(name, config, input, body, tag)
        finally:
            config["callbacks"] = inherited
        for message in messages_in(result):
            if seen.is_new(message):
                emit((message, config["metadata"]))
        return result


def messages_in(result: Any) -> Iterator[Any]:
    """The message objects in what a node returned."""
    if isinstance(result, Command):
        yield from messages_in(result.update)
    elif isinstance(result, list | tuple) and any(isinstance(item, Command) for item in result):
        for item in result:
            yield from messages_in(item)
    else:
        for _, items in _lists_in(result):
            yield from filter(is_message, items)


def _lists_in(state: Any) -> Iterator[tuple[object, list[Any]]]:
    """Each place in a state or an update where messages may be, as a list."""
    if is_message(state) or isinstance(state, list | tuple):
        state = {None: state}
    elif not isinstance(state, dict):
        fields = getattr(type(state), "model_fields", None) or getattr(state, "__dataclass_fields__", ())
        state = {name: getattr(state, name) for name in fields}
    for key, value in state.items():
        if isinstance(value, list):
            yield key, value
        elif isinstance(value, tuple):
            yield key, list(value)
        elif is_message(value):
            yield key, [value]
