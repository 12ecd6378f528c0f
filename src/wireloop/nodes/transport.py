"""Sends a chat completion request with the openai SDK, and sorts its failures into lasting and passing."""

from __future__ import annotations

import asyncio
import json
import os
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from wireloop.errors import MissingExtraError
from wireloop.forking import after_fork
from wireloop.nodes.profiles import Endpoint
from wireloop.nodes.reply import ModelError, ModelUnavailableError

try:
    import openai
except ModuleNotFoundError as error:
    raise MissingExtraError("A model call", "llm") from error

MAX_RETRY_AFTER = 600.0
"""A server that asks for a longer wait has failed the call: a run must not hang unseen for hours."""
CONNECT_SECONDS = 10.0

_Key = tuple[asyncio.AbstractEventLoop, Endpoint]
_clients: dict[_Key, tuple[openai.AsyncOpenAI, AsyncGenerator[None, None]]] = {}
after_fork(_clients.clear)


async def post(
    endpoint: Endpoint, body: dict[str, Any], take: Callable[[Any], None], *, stream: bool
) -> None:
    """Hand the response, or each chunk of it, to `take` as plain JSON."""
    chunks = _chunks(endpoint, body, stream)
    try:
        async for chunk in chunks:
            take(chunk)
    finally:
        await chunks.aclose()


async def _chunks(endpoint: Endpoint, body: dict[str, Any], stream: bool) -> AsyncGenerator[Any, None]:
    client = await _client(endpoint)
    if stream:
        body = {**body, "stream": True, "stream_options": {"include_usage": True}}
    try:
        # Plain JSON, since the SDK's typed chunks cost more than all else that a token goes through.
        response = await client.post(
            "/chat/completions",
            body=body,
            cast_to=object,
            stream=stream,
            stream_cls=openai.AsyncStream[object],
        )
        if isinstance(response, openai.AsyncStream):
            async with response:
                async for chunk in response:
                    yield chunk
        else:
            yield response
        return
    except Exception as error:
        failure = _explain(error, endpoint)
    raise failure  # Outside the handler: the SDK's error holds the request, and with it the key.


def _explain(error: Exception, endpoint: Endpoint) -> ModelError:
    if isinstance(error, openai.APIStatusError):
        return _refusal(error)
    if isinstance(error, openai.APITimeoutError) or "Timeout" in type(error).__name__:
        if "ConnectTimeout" in type(error.__cause__).__name__:
            return ModelUnavailableError("could not be reached: it did not accept a connection in time.")
        return ModelUnavailableError(f"was silent for {endpoint.timeout:g} s.")
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
        return ModelUnavailableError(f"sent a reply that is not JSON: {error}")
    if isinstance(error, TypeError | ValueError):
        return ModelError(f"cannot be sent this request: {error}")
    if isinstance(error, openai.APIError) and not isinstance(error, openai.APIConnectionError):
        is_lasting = error.type == "invalid_request_error" or error.code == "insufficient_quota"
        return (ModelError if is_lasting else ModelUnavailableError)(f"failed in mid-answer: {error.message}")
    cause = error.__cause__ or error
    return ModelUnavailableError(f"could not be reached, or hung up: {str(cause) or type(cause).__name__}")


def _refusal(error: openai.APIStatusError) -> ModelError:
    status = error.status_code
    detail = error.body.get("message") if isinstance(error.body, dict) else None
    message = f"answered HTTP {status}: {detail or error.body or 'no reason given'}"
    may_pass = (status in (408, 409, 429) or status >= 500) and error.code != "insufficient_quota"
    if not {"true": True, "false": False}.get(error.response.headers.get("x-should-retry", ""), may_pass):
        return ModelError(message)
    wait = _retry_after(error.response.headers)
    if wait is not None and wait > MAX_RETRY_AFTER:
        return ModelError(
            f"{message} It asks for a wait of {wait:.0f} s, over the limit of {MAX_RETRY_AFTER:.0f}."
        )
    failure = ModelUnavailableError(message)
    failure.retry_after = wait
    return failure


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            return max(0.0, float(headers[name]) * unit)
        except (KeyError, ValueError):
            continue
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, mktime_tz(date) - time.time()) if date else None


async def _client(endpoint: Endpoint) -> openai.AsyncOpenAI:
    """This event loop's client for the endpoint, so that calls share connections."""
    key = asyncio.get_running_loop(), endpoint
    if key not in _clients:
        for other in list(_clients):
            if other[0].is_closed():
                _clients.pop(other, None)
        client = _new_client(endpoint)
        _clients[key] = client, (closer := _close_with_loop(key, client))
        await anext(closer)
    return _clients[key][0]


def _new_client(endpoint: Endpoint) -> openai.AsyncOpenAI:
    # Whatever it is not given, the SDK takes from the environment, and would send to any server.
    api_key = endpoint.api_key or "unused"
    headers: dict[str, Any] = {}
    if endpoint.is_foreign:
        custom = [
            line.partition(":")[0].strip() for line in os.getenv("OPENAI_CUSTOM_HEADERS", "").split("\n")
        ]
        names = ["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)]
        headers = {name: openai.omit for name in names if name.lower() != "authorization"}
        headers["Authorization"] = f"Bearer {api_key}"
    return openai.AsyncOpenAI(
        base_url=endpoint.base_url,
        api_key=api_key,
        default_headers=headers,
        timeout=openai.Timeout(endpoint.timeout, connect=min(endpoint.timeout, CONNECT_SECONDS)),
        max_retries=0,
    )


async def _close_with_loop(key: _Key, client: openai.AsyncOpenAI) -> AsyncGenerator[None, None]:
    """A loop has no shutdown callback, but it closes its suspended async generators before it ends."""
    try:
        yield
    finally:
        _clients.pop(key, None)
        await client.close()
