"""The one model client: for `llmCall`, for a `StateGraph` node, or on its own.

It makes one attempt. Retrying is the engine's job, so that there is one layer of retries, which waits
without blocking other nodes and tells the readers of a stream which tokens to discard.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from wireloop.kernel.driver import run_sync
from wireloop.kernel.task import Task, current_task
from wireloop.nodes.profiles import Endpoint, find_endpoint
from wireloop.nodes.reply import Draft, ModelError, ModelUnavailableError, Reply
from wireloop.nodes.request import request_body

__all__ = ["ChatModel", "ModelError", "ModelUnavailableError", "Reply"]

OnToken = Callable[[str], object]
ENDPOINT_KEYS = ("base_url", "api_base", "api_key", "api_key_env")


class ChatModel:
    """A chat model at any OpenAI-compatible endpoint. Its `settings` are defaults for each call.

    Called from inside a node, it streams `token` events to whoever listens, and adds to the run's usage.
    """

    def __init__(self, profile: str | None = None, **settings: Any) -> None:
        self.settings = {"profile": profile, **settings}

    def complete(
        self, messages: str | Sequence[Any], *, on_token: OnToken | None = None, **settings: Any
    ) -> Reply:
        """As `acomplete`, for sync code."""
        return run_sync(self.acomplete(messages, on_token=on_token, **settings))

    async def acomplete(
        self, messages: str | Sequence[Any], *, on_token: OnToken | None = None, **settings: Any
    ) -> Reply:
        """Ask once. Raises `ModelUnavailableError` if another attempt may succeed, else `ModelError`.

        `settings` are `profile`, `model`, `images`, `image_labels`, `tools`, `response_format`, and any
        parameter of the chat completions API.
        """
        settings = self.settings | settings
        # As a parameter of the request, a key would be sent to a server that it is not meant for.
        if key := next((key for key in (*ENDPOINT_KEYS, "timeout") if key in settings), None):
            raise ModelError(
                f"{key!r} is no setting of a call. Put it in a profile of your profiles.toml and name that, "
                "or set OPENAI_BASE_URL and OPENAI_API_KEY."
            )
        endpoint = find_endpoint(settings.pop("profile"))
        if not (model := settings.pop("model", None) or endpoint.model):
            raise ModelError(
                "No model is named. Set 'model' on the node or in the profile, or set OPENAI_MODEL."
            )
        if endpoint.is_openai and "max_tokens" in settings:
            # OpenAI's reasoning models refuse the older name, which is the only one that many servers know.
            settings["max_completion_tokens"] = settings.pop("max_tokens")
        call = _Call(endpoint, request_body(messages, model=model, **settings), current_task(), on_token)
        return (await call.perform()).read_as(settings.get("response_format"))


class _Call:
    def __init__(self, endpoint: Endpoint, body: dict[str, Any], task: Task | None, on_token: OnToken | None):
        self.endpoint, self.body, self.task, self.on_token = endpoint, body, task, on_token
        self.draft = Draft()
        self.facts = {
            "call": os.urandom(8).hex(),
            "provider": "openai",
            "server_address": endpoint.host,
            "model": body["model"],
            "temperature": body.get("temperature"),
            "max_tokens": body.get("max_tokens") or body.get("max_completion_tokens"),
        }

    async def perform(self) -> Reply:
        from wireloop.nodes.transport import post

        task = self.task
        # Tokens also show an idle timeout that the node is alive.
        streams = bool(self.on_token or (task and ("token" in task.run.wanted or task.invoker.timeout)))
        self._emit("model_start")
        try:
            await post(self.endpoint, self.body, self._take, stream=streams)
            reply = self.draft.finish()
        except BaseException as error:
            if isinstance(error, ModelError):
                text = f"The model {self.body['model']!r} at {self.endpoint.address} {error}"
                error.args = (self.endpoint.conceal(text)[:1000],)
            self._end(type(error).__name__)
            raise
        self._end(None)
        return reply

    def _take(self, chunk: Any) -> None:
        if token := self.draft.add(chunk):
            if self.task is not None:
                self.task.write("token", token)
            if self.on_token is not None:
                self.on_token(token)

    def _end(self, error: str | None) -> None:
        draft = self.draft
        if self.task is not None and draft.usage:
            self.task.run.add_usage(draft.usage)
        response = {
            "response_id": draft.id,
            "response_model": draft.model,
            "finish_reasons": draft.finish_reasons,
        }
        self._emit("model_end", **response, **draft.usage, error=error)

    def _emit(self, kind: str, **facts: Any) -> None:
        if self.task is not None:
            self.task.emit(kind, data=self.facts | facts)
