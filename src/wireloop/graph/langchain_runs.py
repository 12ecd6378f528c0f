"""Reports a graph, its nodes and its routers to LangChain's callbacks, as chain runs."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks import AsyncCallbackManager, CallbackManager

if TYPE_CHECKING:
    from wireloop.kernel.run import Run


async def report(
    run: Run,
    name: str,
    config: dict[str, Any],
    input: Any,
    work: Callable[[], Awaitable[Any]],
    step: int | None = None,
    is_call: bool = False,
) -> Any:
    """Await `work()` as a chain run, which is the parent of the runs that `config` reaches meanwhile.

    `step` is given for a node, and for a `@task`, which `is_call` and takes the tag of its caller's children.
    """
    inherited = config.get("callbacks")
    kind: Any = AsyncCallbackManager if run.is_async else CallbackManager
    thread = {"thread_id": run.thread_id} if run.thread_id else {}
    manager = kind.configure(
        inherited,
        inheritable_tags=config["tags"],
        local_tags=None if step is None or is_call else [f"graph:step:{step}"],
        inheritable_metadata={"ls_integration": "langgraph", **thread, **config["metadata"]},
    )
    name = config.get("run_name") or name
    chain = await _tell(run, manager.on_chain_start, None, input, name=name, run_id=config.get("run_id"))
    config["callbacks"] = chain.get_child(None if step is None else "seq:step:1")
    try:
        output = await work()
    except GeneratorExit:  # Nobody drives this coroutine any more, so it may not wait.
        raise
    except BaseException as error:
        await _tell(run, chain.on_chain_error, error)
        raise
    finally:
        config["callbacks"] = inherited
    if step is not None and run.is_async:
        await _tell(run, _show_as_chunk, chain, output)
    await _tell(run, chain.on_chain_end, output)
    return output


async def _tell(run: Run, notify: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call the handlers; in an async run on the caller's loop, to which async handlers belong."""
    if not run.is_async:
        return notify(*arguments, **options)
    await run.on_loop()
    return await notify(*arguments, **options)


async def _show_as_chunk(chain: Any, output: Any) -> None:
    """Let `astream_events` make its `on_chain_stream` event of a node's result."""

    async def only_chunk() -> AsyncIterator[Any]:
        yield output

    for handler in chain.handlers:
        if hasattr(handler, "tap_output_aiter"):
            async for _ in handler.tap_output_aiter(chain.run_id, only_chunk()):
                pass
