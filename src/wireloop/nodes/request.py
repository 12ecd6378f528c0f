"""Builds the body of a chat completion request."""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from wireloop.nodes.reply import ModelError

_ROLES: dict[Any, str] = {"human": "user", "ai": "assistant"}


def request_body(
    messages: str | Sequence[Any],
    *,
    images: Sequence[Any] = (),
    image_labels: Sequence[str] = (),
    image_detail: str = "low",
    image_mime: str = "image/png",
    response_format: Any = None,
    tools: Sequence[Mapping[str, Any]] | None = None,
    n: int = 1,
    **parameters: Any,
) -> dict[str, Any]:
    """Other `parameters`, such as `temperature`, go to the server as they are."""
    sent = [_message(message) for message in ([messages] if isinstance(messages, str) else messages)]
    if len(images):
        _attach(sent, images, image_labels, image_detail, image_mime)
    body = {
        "messages": sent,
        "n": None if n == 1 else n,
        "response_format": _response_format(response_format),
        "tools": [*map(_tool, tools or ())] or None,
        **parameters,
    }
    return {key: value for key, value in body.items() if value is not None}


def _message(message: Any) -> dict[str, Any]:
    if isinstance(message, str):
        return {"role": "user", "content": message}
    if isinstance(message, tuple):
        message = dict(zip(("role", "content"), message, strict=True))
    elif not isinstance(message, Mapping):
        from langchain_core.messages import convert_to_openai_messages

        message = convert_to_openai_messages([message])[0]
    # A state's messages also carry ids and usage, which servers refuse.
    sent = {key: message[key] for key in ("content", "name", "tool_call_id") if message.get(key) is not None}
    if calls := message.get("tool_calls"):
        sent["tool_calls"] = [_tool_call(call) for call in calls]
    role = message.get("role", message.get("type"))
    return {"role": _ROLES.get(role, role), **sent}


def _tool(tool: Any) -> Mapping[str, Any]:
    if not isinstance(tool, Mapping):
        raise ModelError(
            f"A tool is described by a dict with 'name', 'description' and 'parameters', not by {tool!r:.80}."
        )
    return tool if "type" in tool else {"type": "function", "function": tool}


def _tool_call(call: Mapping[str, Any]) -> Mapping[str, Any]:
    if "function" in call:
        return call
    function = {"name": call["name"], "arguments": json.dumps(call["args"])}
    return {"id": call["id"], "type": "function", "function": function}


def _response_format(given: Any) -> Any:
    if not given:
        return None
    if isinstance(given, str):
        return {"type": given}
    if hasattr(given, "model_json_schema"):
        given = given.model_json_schema()
    if given.get("type") in ("text", "json_object", "json_schema"):
        return given
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": given}}


def _attach(
    messages: list[dict[str, Any]], images: Sequence[Any], labels: Sequence[str], detail: str, mime: str
) -> None:
    """Add the images, each after its label, to the user's last message."""
    if not messages or messages[-1].get("role") != "user":
        messages.append({"role": "user", "content": []})
    content = messages[-1].get("content") or []
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
    for image, label in zip_longest(images, labels[: len(images)]):
        if label:
            parts.append({"type": "text", "text": str(label)})
        parts.append({"type": "image_url", "image_url": {"url": _data_url(image, mime), "detail": detail}})
    messages[-1]["content"] = parts


def _data_url(image: Any, mime: str) -> str:
    """From an array, a PIL image, a file's bytes, their base64, or a URL."""
    if isinstance(image, str):
        return image if image.startswith(("data:", "https://", "http://")) else f"data:{mime};base64,{image}"
    data = image if isinstance(image, bytes | bytearray) else _encode(image, mime)
    return f"data:{mime};base64,{base64.b64encode(data).decode()}"


def _encode(image: Any, mime: str) -> bytes:
    from PIL import Image

    if not isinstance(image, Image.Image):
        if str(getattr(image, "dtype", "")) != "uint8":
            found = f"an array of {image.dtype}" if hasattr(image, "dtype") else f"a {type(image).__name__}"
            raise ModelError(
                f"An image must be a uint8 array, a PIL image, bytes or base64 text, not {found}."
            )
        image = Image.fromarray(image)
    file_format = mime.removeprefix("image/").upper()
    if file_format not in ("PNG", "JPEG", "WEBP", "GIF"):
        raise ModelError(
            f"'image_mime' must be image/png, image/jpeg, image/webp or image/gif, not {mime!r}."
        )
    buffer = io.BytesIO()
    (image.convert("RGB") if file_format == "JPEG" else image).save(buffer, file_format)
    return buffer.getvalue()
