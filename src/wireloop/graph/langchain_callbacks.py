"""LangChain's callbacks, both ways: the runs that a graph reports, and the tokens that it hears of."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler, CallbackManager
from langchain_core.outputs import LLMResult

from wireloop.constants import TAG_NOSTREAM
from wireloop.kernel.driver import running_loop

if TYPE_CHECKING:
    from wireloop.graph.watch import Body, Config, Emit, SeenMessages


async def report(name: str, config: Config, input: Any, body: Body, tag: str | None, on_loop: bool) -> Any:
    """Await `body` as a chain run, which meanwhile is the parent of the runs that `config` is passed to."""
    inherited = config.get("callbacks")
    on_loop = on_loop and running_loop() is not None
    kind: Any = AsyncCallbackManager if on_loop else CallbackManager
    manager = kind.configure(
        inherited,
        inheritable_tags=config.get("tags"),
        local_tags=[tag] if tag else None,
        inheritable_metadata=config.get("metadata"),
    )
    run = manager.on_chain_start(None, input, name=name, run_id=config.pop("run_id", None))
    run = await run if on_loop else run
    config["callbacks"] = run.get_child()
    try:
        output = await body
    except BaseException as error:
        ending = run.on_chain_error(error)
        if on_loop:
            await ending
        raise
    finally:
        config["callbacks"] = inherited
    ending = run.on_chain_end(output)
    if on_loop:
        await ending
    return output


def with_token_tap(callbacks: Any, seen: SeenMessages, emit: Emit) -> Any:
    tap = TokenTap(seen, emit)
    if callbacks is None or isinstance(callbacks, list):
        return [*(handler for handler in callbacks or () if not isinstance(handler, TokenTap)), tap]
    manager = callbacks.copy()
    for handler in [handler for handler in manager.handlers if isinstance(handler, TokenTap)]:
        manager.remove_handler(handler)
    manager.add_handler(tap, inherit=True)
    return manager


class TokenTap(BaseCallbackHandler):
    """Hears the chat models that one task calls."""

    run_inline = True

    def __init__(self, seen: SeenMessages, emit: Emit) -> None:
        self._seen, self._emit = seen, emit
        self._metadata: dict[UUID, dict[str, Any]] = {}

    # A model's `invoke` streams only if some handler has these two.
    def tap_output_iter(self, run_id: UUID, output: Any) -> Any:
        return output

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        return output

    def on_chat_model_start(
        self, *_: Any, run_id: UUID, tags: Any = None, metadata: Any = None, **__: Any
    ) -> None:
        tags = [tag for tag in tags or () if not tag.startswith("seq:step")]
        if TAG_NOSTREAM not in tags:
            self._metadata[run_id] = {**metadata, "tags": tags} if tags else metadata

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **_: Any) -> None:
        message = getattr(chunk, "message", None)
        if message is not None and (metadata := self._metadata.get(run_id)) is not None:
            self._seen.is_new(message)
            self._emit((message, metadata))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        metadata = self._metadata.pop(run_id, None)
        if metadata is not None and response.generations and response.generations[0]:
            message = getattr(response.generations[0][0], "message", None)
            if message is not None and self._seen.is_new(message):
                self._emit((message, metadata))
