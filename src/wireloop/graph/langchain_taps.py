"""The callback handlers through which a task hears the LangChain models that it calls."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from uuid import UUID
from weakref import ref

from langchain_core.callbacks import BaseCallbackHandler, CallbackManager

from wireloop.constants import TAG_NOSTREAM
from wireloop.graph.message_stream import RelayedToken, shown_metadata

if TYPE_CHECKING:
    from wireloop.kernel.task import Task


class ModelTap(BaseCallbackHandler):
    """Turns model calls into the task's events, and every callback into a sign that the task is alive."""

    run_inline = True
    is_tap = True

    def __init__(self, task: Task) -> None:
        self._task = ref(task)  # The task holds its config, which holds this.
        self._calls: dict[UUID, tuple[dict[str, Any], dict[str, Any] | None]] = {}
        """For each call under way: its facts for events, and its metadata if its messages are streamed."""
        kinds = [listener.kinds for listener in task.run.listeners]
        self._relays_text = any("token" in wanted and "message" not in wanted for wanted in kinds)

    def on_chat_model_start(self, *_: Any, run_id: UUID, **about: Any) -> None:
        metadata = about.get("metadata") or {}
        tags = [tag for tag in about.get("tags") or () if not tag.startswith("seq:step")]
        facts = {
            "call": run_id.hex,
            "provider": metadata.get("ls_provider"),
            "model": metadata.get("ls_model_name"),
            "temperature": metadata.get("ls_temperature"),
            "max_tokens": metadata.get("ls_max_tokens"),
        }
        task = self._task()
        shown = None if task is None or TAG_NOSTREAM in tags else shown_metadata(task, metadata, tags)
        self._calls[run_id] = facts, shown
        self._write("model_start", facts)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        metadata = self._calls[run_id][1] if run_id in self._calls else None
        if metadata is None or chunk is None:
            return self._note_activity()
        self._write("message", (chunk.message, metadata, False))
        if self._relays_text and chunk.text:
            self._write("token", RelayedToken(chunk.text))

    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        if run_id not in self._calls:  # A completion model, which makes no messages.
            return self._note_activity()
        facts, metadata = self._calls.pop(run_id)
        message = response.generations[0][0].message
        if metadata is not None:
            self._write("message", (message, metadata, True))
        usage = getattr(message, "usage_metadata", None) or {}
        counts = {
            key: usage[key] for key in ("input_tokens", "output_tokens", "total_tokens") if key in usage
        }
        if counts and (task := self._task()):
            task.run.add_usage(counts)
        details = message.response_metadata
        reason = details.get("finish_reason") or details.get("stop_reason")
        reply = {
            "response_id": details.get("id"),
            "response_model": details.get("model_name"),
            "finish_reasons": [reason] if reason else [],
        }
        self._write("model_end", {**facts, **reply, **counts, "error": None})

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if run_id in self._calls:
            self._write("model_end", {**self._calls.pop(run_id)[0], "error": type(error).__name__})

    def _write(self, kind: str, data: Any) -> None:
        if task := self._task():
            task.write(kind, data)

    def _note_activity(self, *_: Any, **__: Any) -> None:
        if task := self._task():
            task.note_activity()

    on_llm_start = on_chain_start = on_chain_end = on_tool_start = on_tool_end = _note_activity
    on_retriever_start = on_retriever_end = on_retry = on_custom_event = _note_activity


class StreamingTap(ModelTap):
    """A model's `invoke` streams if some handler has these two methods."""

    def tap_output_iter(self, run_id: UUID, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


def with_tap(callbacks: Any, task: Task) -> Any:
    """A config's "callbacks", with a tap for `task` in place of any for the tasks around it."""
    tap = StreamingTap(task) if "message" in task.run.wanted else ModelTap(task)
    # Always a manager: LangChain joins lists, and would then call a handler once for each that it is in.
    if isinstance(callbacks, list):
        callbacks = CallbackManager([*callbacks], [*callbacks])
    manager = callbacks.copy()
    for handler in callbacks.handlers:
        if isinstance(handler, ModelTap):
            manager.remove_handler(handler)
    manager.add_handler(tap, inherit=True)
    return manager
