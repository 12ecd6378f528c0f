"""The forms that a chat message may take, and their conversion to message objects.

A message object is LangChain's if the program has imported langchain-core, and a `Message` otherwise.
"""

from functools import lru_cache
from os import urandom
from typing import Any

from wireloop.checkpoint.codec import register_codec
from wireloop.graph.interop import uses_langchain

_TYPE_OF_ROLE = {
    "user": "human",
    "human": "human",
    "assistant": "ai",
    "ai": "ai",
    "system": "system",
    "developer": "system",
    "tool": "tool",
    "function": "function",
    "remove": "remove",
}
_OPENAI_ROLE = {"human": "user", "ai": "assistant"}
_UUID_VARIANT = dict(zip("0123456789abcdef", "89ab" * 4, strict=True))

WHOLE_CLASSES: set[type] = set()
"""The classes of LangChain's whole messages, as opposed to chunks, that have been met so far."""


class Message(dict[str, Any]):
    """A chat message of a program without langchain-core: a dict whose keys are attributes too."""

    __slots__ = ()

    @property
    def type(self) -> str:
        """LangChain's name for the role: "human", "ai", "system" or "tool"."""
        return _TYPE_OF_ROLE[self["role"]]

    @property
    def id(self) -> Any:
        return self.get("id")  # Every merge asks, and `__getattr__` is many times slower.

    def __getattr__(self, key: str) -> Any:
        if key in self:
            return self[key]
        if key == "name":
            return None
        if key == "tool_calls" and self.type == "ai":
            return []
        raise AttributeError(f"This message has no {key!r}; its keys are {', '.join(self)}.")

    def __setattr__(self, key: str, value: Any) -> None:
        self[key] = value

    def pretty_print(self) -> None:
        """Print the role as a heading, and then the content."""
        print(f" {self.type.title()} Message ".center(80, "="), self["content"], sep="\n\n")


register_codec(Message, dict, Message, name="message")


def is_message(value: Any) -> bool:
    """Whether `value` is a message object or a chunk of one, as opposed to a string, pair or dict."""
    return _is_message_class(value.__class__)


@lru_cache(maxsize=1024)
def _is_message_class(cls: type) -> bool:
    if issubclass(cls, Message):
        return True
    if not uses_langchain():
        return False
    from langchain_core.messages import BaseMessage

    return issubclass(cls, BaseMessage)


def to_message(item: Any) -> Any:
    """Give `item` as a whole message object; one that already is comes back itself."""
    if type(item) in WHOLE_CLASSES:
        return item
    if not uses_langchain():
        return item if isinstance(item, Message) else _to_plain_message(item)
    from langchain_core.messages import (
        BaseMessage,
        BaseMessageChunk,
        convert_to_messages,
        message_chunk_to_message,
    )

    if isinstance(item, BaseMessage) and not isinstance(item, BaseMessageChunk):
        if len(WHOLE_CLASSES) < 1024:
            WHOLE_CLASSES.add(item.__class__)
        return item
    if isinstance(item, dict) and "content" not in item and _has_no_need_of_content(item):
        item = {**item, "content": ""}
    return message_chunk_to_message(convert_to_messages([item])[0])


def to_messages(items: list[Any]) -> list[Any]:
    """`to_message` of each item. A saved conversation needs none, as a look at its classes tells."""
    if WHOLE_CLASSES.issuperset(map(type, items)):
        return items
    return [*map(to_message, items)]


def _has_no_need_of_content(fields: dict[str, Any]) -> bool:
    return "tool_calls" in fields or role_of(fields) == "remove"


def role_of(fields: dict[str, Any]) -> str | None:
    """The role of a dict that describes a message, and None for any other dict."""
    role = fields.get("role", fields.get("type"))
    return role if isinstance(role, str) and role in _TYPE_OF_ROLE else None


def _to_plain_message(item: Any) -> Message:
    if isinstance(item, str):
        return Message(role="user", content=item, id=None)
    if isinstance(item, tuple | list) and len(item) == 2:
        item = {"role": item[0], "content": item[1]}
    if not isinstance(item, dict):
        raise ValueError(
            f"Expected a message, but found {type(item).__name__} {item!r:.80}. "
            "Give a string, a (role, content) pair, or a dict with 'role' and 'content'."
        )
    role = role_of(item)
    if role is None:
        raise ValueError(f"The message {item!r:.80} needs a 'role', one of {', '.join(_TYPE_OF_ROLE)}.")
    if "content" not in item and not _has_no_need_of_content(item):
        raise ValueError(f"The message {item!r:.80} has no 'content'.")
    message = Message(role=_OPENAI_ROLE.get(role, role), content=item.get("content") or "", id=None)
    message.update((key, value) for key, value in item.items() if key not in ("role", "type", "content"))
    if "tool_calls" in message:
        message["tool_calls"] = [*map(_to_tool_call, message["tool_calls"] or ())]
    return message


def _to_tool_call(call: dict[str, Any]) -> dict[str, Any]:
    """A call in OpenAI's form takes LangChain's, so that a program reads it alike with and without that."""
    if "function" not in call:
        return call
    import json

    name, arguments = call["function"]["name"], call["function"]["arguments"] or "{}"
    args = json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments
    return {"name": name, "args": args, "id": call.get("id"), "type": "tool_call"}


def to_chunk(text: str, id: str) -> Any:
    """A piece of a model's answer, as a message object."""
    if not uses_langchain():
        return Message(role="assistant", content=text, id=id)
    from langchain_core.messages import AIMessageChunk

    return AIMessageChunk(content=text, id=id)


def to_openai_format(message: Any) -> list[Any]:
    """Rewrite a message's content as OpenAI's blocks. Tool results in it become messages of their own."""
    from langchain_core.messages import convert_to_messages, convert_to_openai_messages

    parts = convert_to_messages(convert_to_openai_messages([message]))
    for number, part in enumerate(parts):
        # Derived, not random, so that a replay of the write gives the same ids.
        part.id = f"{message.id}-{number}" if number else message.id
    return [message] if parts == [message] else parts


def new_message_id() -> str:
    """A random UUID, as `uuid.uuid4` gives in three times as long."""
    digits = urandom(16).hex()
    variant = _UUID_VARIANT[digits[16]]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"
