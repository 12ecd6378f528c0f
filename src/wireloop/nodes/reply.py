"""What a model answered, put together from a whole response or from a stream's chunks."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from wireloop.errors import WireloopError


class ModelError(WireloopError, RuntimeError):
    """A model call failed, and would fail again. As a `RuntimeError`, it is not retried by default."""


class ModelUnavailableError(ModelError, ConnectionError):
    """A model call failed, but may succeed later. As a `ConnectionError`, it is retried by default."""

    retry_after: float | None = None
    """The seconds that the server asked to be left alone."""


@dataclass
class Reply:
    """A model's answer. All but `texts` and `usage` describe the first of several."""

    texts: list[str]
    message: dict[str, Any] = field(default_factory=dict)
    """The answer as a message, to append to a conversation."""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    """`{id, name, args}` for each tool that the model wants called."""
    parsed: Any = None
    """The text as JSON, or as the pydantic model, that `response_format` asked for."""
    finish_reason: str | None = None
    usage: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.message:
            self.message = {"role": "assistant", "content": self.text}
            if self.tool_calls:
                self.message["tool_calls"] = self.tool_calls

    @property
    def text(self) -> str:
        return self.texts[0]

    def read_as(self, response_format: Any) -> Reply:
        """Set `parsed`, if structured output was asked for."""
        if response_format and response_format not in ("text", {"type": "text"}) and not self.tool_calls:
            parse = getattr(response_format, "model_validate_json", json.loads)
            self.parsed = _parse(parse, self.text, "answer", self.finish_reason)
        return self


@dataclass
class _ToolCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)


@dataclass
class _Choice:
    content: list[str] = field(default_factory=list)
    refusal: str = ""
    tool_calls: list[_ToolCall] = field(default_factory=list)
    open_calls: dict[Any, _ToolCall] = field(default_factory=dict)
    """For each index, the call that its next piece continues."""
    finish_reason: str | None = None

    def add_call(self, index: Any, id: str, function: dict[str, Any]) -> None:
        call, name = self.open_calls.get(index), _text(function, "name")
        # Some servers give every call the same index, or none.
        if call is None or (name and id and call.id not in ("", id)):
            self.tool_calls.append(call := _ToolCall())
            self.open_calls[index] = call
        call.id, call.name = call.id or id, name or call.name
        call.arguments.append(_text(function, "arguments"))


class Draft:
    """A reply in the making. A whole response counts as one chunk."""

    def __init__(self) -> None:
        self.choices: dict[int, _Choice] = defaultdict(_Choice)
        self.usage: dict[str, int] = {}
        self.id: str | None = None
        self.model: str | None = None

    def add(self, chunk: Any) -> str:
        """Take in a chunk, and return the text that it adds to the first answer."""
        try:
            self.id, self.model = chunk.get("id") or self.id, chunk.get("model") or self.model
            if usage := chunk.get("usage"):
                read, written = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
                self.usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
            return "".join([self._add_choice(choice) for choice in chunk.get("choices") or ()])
        except (AttributeError, TypeError, ValueError):
            raise ModelUnavailableError(f"sent something other than a chat completion: {chunk!r}") from None

    def _add_choice(self, data: dict[str, Any]) -> str:
        index = int(data.get("index") or 0)
        choice, part = self.choices[index], data.get("delta") or data.get("message") or {}
        # A whole message is complete even from a server that gives no reason.
        choice.finish_reason = data.get("finish_reason") or (
            "stop" if data.get("message") else choice.finish_reason
        )
        choice.refusal += _text(part, "refusal")
        choice.content.append(text := _text(part, "content"))
        for position, piece in enumerate(part.get("tool_calls") or ()):
            choice.add_call(piece.get("index", position), _text(piece, "id"), piece.get("function") or {})
        return text if index == 0 else ""

    @property
    def finish_reasons(self) -> list[str]:
        return [reason for _, choice in sorted(self.choices.items()) if (reason := choice.finish_reason)]

    def finish(self) -> Reply:
        choices = [choice for _, choice in sorted(self.choices.items())]
        if not choices or len(self.finish_reasons) < len(choices):
            raise ModelUnavailableError("ended its reply before the answer was complete.")
        first = choices[0]
        if first.refusal or first.finish_reason == "content_filter":
            raise ModelError(f"refused to answer: {first.refusal or 'its content filter stopped it.'}")
        texts = ["".join(choice.content) for choice in choices]
        reply = Reply(texts, finish_reason=first.finish_reason, usage=self.usage)
        for call in first.tool_calls:
            arguments = "".join(call.arguments) or "{}"
            args = _parse(json.loads, arguments, f"call of {call.name!r}", first.finish_reason)
            reply.tool_calls.append({"id": call.id, "name": call.name, "args": args})
            function = {"name": call.name, "arguments": arguments}
            reply.message.setdefault("tool_calls", []).append(
                {"id": call.id, "type": "function", "function": function}
            )
        return reply


def _text(data: dict[str, Any], key: str) -> str:
    value = data.get(key) or ""
    if not isinstance(value, str):
        raise TypeError(key)
    return value


def _parse(parse: Any, text: str, what: str, finish_reason: str | None) -> Any:
    try:
        return parse(text)
    except (ValueError, RecursionError) as error:
        cause = "it was cut short; raise max_tokens" if finish_reason == "length" else error
        raise ModelError(
            f"The model's {what} is not the JSON that was asked for ({cause}): {text!r:.200}"
        ) from None
