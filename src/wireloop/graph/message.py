"""Conversations as state: the `add_messages` reducer and `MessagesState`."""

from _thread import allocate_lock
from bisect import bisect_left
from itertools import compress, count
from operator import attrgetter, is_, is_not
from typing import TYPE_CHECKING, Any, Literal

from wireloop.graph.message_forms import (
    WHOLE_CLASSES,
    Message,
    is_message,
    new_message_id,
    role_of,
    to_message,
    to_messages,
    to_openai_format,
)
from wireloop.unsupported import refuse_import

if TYPE_CHECKING:
    from langchain_core.messages import AnyMessage as AnyMessage

    from wireloop.graph.messages_state import MessagesState

__all__ = ["REMOVE_ALL_MESSAGES", "Message", "MessageReducer", "MessagesState", "add_messages"]

REMOVE_ALL_MESSAGES = "__remove_all__"

_id_of, _type_of = attrgetter("id"), attrgetter("type")
_MANY = 16
"""From this many messages on, passes in C over a write are quicker than a loop."""

Format = Literal["langchain-openai"] | None


class MessageReducer:
    """The type of `add_messages`. A scheduler that finds one uses `stamp` and `merger` in place of calls."""

    __name__ = "add_messages"

    def __init__(self, format: Format = None) -> None:
        self.format = format

    def __call__(self, left: Any = None, right: Any = None, *, format: Format = None) -> Any:
        """Merge `right` into `left`, in a new list: a known id replaces its message and a new one appends.

        Either side is one item or a list of messages, chunks, strings, `(role, content)` pairs or dicts.
        A `RemoveMessage`, or `{"role": "remove", "id": ...}`, deletes. Given only a `format`, this returns
        a reducer that also rewrites content to that format.
        """
        format = format or self.format
        if format not in _REDUCERS:
            raise ValueError(
                f"Unrecognized {format=}. Use 'langchain-openai', or None to leave content as it is."
            )
        if left is None and right is None:
            return _REDUCERS[format]
        left, right = to_messages(_listed(left, "left")), _convert(_listed(right, "right"), format)
        if format is None and _only_appends(left, right):  # One look at each id is cheaper than an index.
            return left + right
        return MessageMerger(format)(left, right)[0]

    def stamp(self, write: Any) -> Any:
        """Give the messages of a write their ids, so that streams, the journal and a replay all agree.

        Message objects are stamped in place; the caller's lists and dicts are left as they are.
        """
        if not isinstance(write, list):
            return _stamp(write)
        return [item if type(item) in WHOLE_CLASSES and item.id else _stamp(item) for item in write]

    def merger(self) -> "MessageMerger":
        """A merger for one state key during one run."""
        return MessageMerger(self.format)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reducer_for, (self.format,)

    def __repr__(self) -> str:
        return f"add_messages(format={self.format!r})" if self.format else "add_messages"


def _reducer_for(format: Format) -> MessageReducer:
    return _REDUCERS[format]


def _stamp(item: Any) -> Any:
    if type(item) not in WHOLE_CLASSES and not is_message(item):
        if isinstance(item, dict):
            return {**item, "id": new_message_id()} if item.get("id") is None and role_of(item) else item
        try:
            item = to_message(item)
        except (ValueError, NotImplementedError):
            return item  # The merge raises this again, where the error can name the key.
    if item.id is None:
        item.id = new_message_id()
    return item


def _listed(side: Any, name: str) -> list[Any]:
    if side is None:
        raise ValueError(f"add_messages needs non-null 'left' and 'right', but '{name}' is None; use [].")
    return side if isinstance(side, list) else [side]


def _convert(items: list[Any], format: Format) -> list[Any]:
    """Whole messages, each with an id."""
    messages = to_messages(items)
    for message in messages:
        if message.id is None:
            message.id = new_message_id()
    if format is None:
        return messages
    return [part for m in messages for part in ([m] if m.type == "remove" else to_openai_format(m))]


def _only_appends(left: list[Any], right: list[Any]) -> bool:
    new = {message.id for message in right if message.type != "remove"}
    return len(new) == len(right) and {None, *new}.isdisjoint(map(_id_of, left))


class MessageMerger:
    """Merges writes into one conversation, and keeps its index of ids from call to call.

    A call costs the size of the write, a shallow copy, and one comparison of two lists by identity. That
    comparison is what makes the index safe when a node has changed the list in place, or a router's preview
    has been merged and thrown away.
    """

    def __init__(self, format: Format) -> None:
        self._format = format
        self._lock = allocate_lock()  # The routers of parallel tasks preview their writes at the same time.
        self._reset()

    def _reset(self) -> None:
        self._messages: list[Any] = []
        self._serials: list[int] = []
        """A rising number for each message. Unlike a position, it outlasts the removal of earlier ones."""
        self._serial_of: dict[str, int] = {}
        self._objects: set[int] = set()

    def _position(self, message_id: str) -> int:
        return bisect_left(self._serials, self._serial_of[message_id])

    def _extend(self, messages: list[Any]) -> None:
        first = self._serials[-1] + 1 if self._serials else 0
        serials = [*range(first, first + len(messages))]
        self._serial_of.update(zip(map(_id_of, messages), serials, strict=True))
        self._objects.update(map(id, messages))
        self._serials += serials
        self._messages += messages

    def _drop(self, position: int) -> None:
        dropped = self._messages.pop(position)
        del self._serials[position]
        self._serial_of.pop(dropped.id, None)
        self._objects.discard(id(dropped))

    def __call__(self, left: Any, *writes: Any) -> tuple[list[Any], int]:
        """Merge each write in turn. Returns the list, and how many of its first items are `left`'s own."""
        if type(left) is not list:
            left = _listed(left, "left")
        with self._lock:
            if not self._remembers(left):
                self._reset()
            kept = len(left) if len(left) == len(self._messages) else self._catch_up(left)
            for write in writes:
                written = _convert(write if type(write) is list else _listed(write, "right"), self._format)
                if len(written) >= len(self._messages) >= _MANY and all(map(is_, self._messages, written)):
                    written = written[len(self._messages) :]  # As when a subgraph hands a conversation back.
                if len(written) >= _MANY and self._are_new(written):
                    self._extend(written)
                    continue
                if self._misleads(written):
                    messages = self._messages
                    self._reset()
                    kept = min(kept, self._catch_up(messages))
                if (touched := self._apply(written)) < kept:
                    kept = touched
            return self._messages.copy(), kept

    def _remembers(self, left: list[Any]) -> bool:
        """Forget what lies past the end of `left`, and say whether the rest is how `left` begins."""
        messages = self._messages
        while len(messages) > len(left):
            self._drop(-1)
        if len(self._serial_of) != len(messages):
            return False
        return messages == (left if len(left) == len(messages) else left[: len(messages)])

    def _are_new(self, written: list[Any]) -> bool:
        return (
            "remove" not in map(_type_of, written)
            and len(ids := {*map(_id_of, written)}) == len(written)
            and self._serial_of.keys().isdisjoint(ids)
            and self._objects.isdisjoint(map(id, written) if self._objects else ())
        )

    def _misleads(self, written: list[Any]) -> bool:
        """Whether the index is wrong about a written message, because an id was changed in place."""
        for message in written:
            if message.id not in self._serial_of:
                if message.type == "remove" or id(message) in self._objects:
                    return True
            elif self._messages[self._position(message.id)].id != message.id:
                return True
        return False

    def _catch_up(self, left: list[Any]) -> int:
        """Take in the rest of `left`, and return how many of its first items needed no conversion."""
        start = len(self._messages)
        given = left[start:]
        converted = _convert(given, self._format)
        self._extend(converted)
        if converted is given:
            return len(left)
        changed = compress(count(start), map(is_not, given, converted))
        return next(changed, len(left))

    def _apply(self, written: list[Any]) -> int:
        """Apply a write, and return the first position that it touched."""
        messages = self._messages
        first_touched = len(messages)
        removed: set[str] = set()
        for number, message in enumerate(written):
            is_known = message.id in self._serial_of
            if message.type == "remove":
                if message.id == REMOVE_ALL_MESSAGES:
                    self._reset()
                    self._apply(written[number + 1 :])
                    return 0
                if not is_known:
                    raise ValueError(
                        f"Attempting to delete a message with an ID that doesn't exist ({message.id!r})."
                    )
                removed.add(message.id)
            elif not is_known:
                self._serial_of[message.id] = serial = self._serials[-1] + 1 if messages else 0
                self._serials.append(serial)
                self._objects.add(id(message))
                messages.append(message)
            else:
                position = self._position(message.id)
                removed.discard(message.id)
                self._objects.discard(id(messages[position]))
                self._objects.add(id(message))
                messages[position] = message
                first_touched = min(first_touched, position)
        return min(first_touched, self._remove(removed)) if removed else first_touched

    def _remove(self, ids: set[str]) -> int:
        """Drop the messages with these ids, and return the position of the first."""
        if len(self._serial_of) == len(self._messages):
            positions = sorted(map(self._position, ids))
        else:  # Some share an id, and the index knows only the last of those.
            positions = [position for position, message in enumerate(self._messages) if message.id in ids]
        for position in reversed(positions):
            self._drop(position)
        return positions[0]


_REDUCERS: dict[Format, MessageReducer] = {
    None: MessageReducer(),
    "langchain-openai": MessageReducer("langchain-openai"),
}

add_messages = _REDUCERS[None]


def __getattr__(name: str) -> Any:
    if name == "MessagesState":
        from wireloop.graph.messages_state import MessagesState

        return MessagesState
    if name == "AnyMessage":
        from wireloop.graph.interop import require_langchain

        require_langchain("AnyMessage")
        from langchain_core.messages import AnyMessage

        return AnyMessage
    refuse_import(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
