"""Reports a graph, its nodes and its routers to LangChain's callbacks, as chain runs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks import AsyncCallbackManager, CallbackManager
from langchain_core.utils.uuid import uuid7
from langsmith.run_helpers import _set_tracing_context

from wireloop.graph.configs import TASK_KEY
from wireloop.graph.langchain_handlers import END, ERROR, START, Audience

if TYPE_CHECKING:
    from wireloop.graph.run import StepRun


async def report(
    run: StepRun,
    name: str,
    config: dict[str, Any],
    input: Any,
    work: Callable[[], Awaitable[Any]],
    step: int | None = None,
    *,
    awaits: object = False,
    is_call: bool = False,
    audience: Audience | None = None,
) -> Any:
    """Await `work()` as a chain run, which is the parent of the runs that `config` reaches meanwhile.

    `step` is given for a node, and for a `@task`, which `is_call` and takes the tag of its caller's children.
    `work` `awaits` if it runs the user's coroutine. `audience` is the graph's, if its nodes share it.
    """
    inherited = manager = config.get("callbacks")
    kind: Any = AsyncCallbackManager if run.is_async else CallbackManager
    own_tags = [] if step is None or is_call else [f"graph:step:{step}"]
    if config is run.config or is_call or audience is None or "lc_versions" in config["metadata"]:
        # LangChain looks for tracers that the calling code has set up, and merges that one key in depth.
        thread = {"thread_id": run.thread_id} if run.thread_id else {}
        manager = kind.configure(
            inherited,
            inheritable_tags=config["tags"],
            inheritable_metadata={"ls_integration": "langgraph", **thread, **config["metadata"]},
        )
        audience = Audience(manager.handlers, run.is_async)
        tags, metadata = own_tags + manager.tags, manager.metadata
        passed_on = {**manager.inheritable_metadata}
        if config is run.config:
            is_shared = manager.handlers == manager.inheritable_handlers
            run.watch = partial(report, audience=audience if is_shared else None)
    else:
        assert manager is not None
        tags, metadata = own_tags + manager.tags, manager.metadata | config["metadata"]
        passed_on = metadata.copy()

    run_id = config.get("run_id") or uuid7()
    facts = {"run_id": run_id, "parent_run_id": manager.parent_run_id, "tags": tags}
    await audience.tell(
        run, START, None, input, **facts, metadata=metadata, name=config.get("run_name") or name
    )
    if step is not None and audience.tracer is not None:
        task = config["configurable"][TASK_KEY]()
        task.on_enter = partial(_trace_under, audience.tracer.run_map.get(str(run_id)), task.on_enter)
    handlers, shared_tags = manager.inheritable_handlers, manager.inheritable_tags
    config["callbacks"] = kind(
        [*handlers],
        [*handlers],
        run_id,
        tags=[*shared_tags] if step is None else ["seq:step:1", *shared_tags],
        inheritable_tags=[*shared_tags],
        metadata=passed_on,
        inheritable_metadata=passed_on.copy(),
    )
    try:
        if awaits and run.is_async:
            await audience.let_streams_catch_up(run)
        output = await work()
    except GeneratorExit:  # Nobody drives this coroutine any more, so it may not wait.
        raise
    except BaseException as error:
        try:
            if config is run.config and run.stream is not None and isinstance(error, Exception):
                await run.stream.hand_over_last(run)
        finally:
            await audience.tell(run, ERROR, error, **facts)
        raise
    finally:
        config["callbacks"] = inherited
    if step is not None and run.is_async:
        await audience.show_as_chunk(run, run_id, output)
    await audience.tell(run, END, output, **facts)
    return output


def _trace_under(traced: Any, also: Callable[[], object] | None) -> None:
    """Make a node's run LangSmith's current one, for `@traceable` and `get_current_run_tree`."""
    if also is not None:
        also()
    if traced is not None:
        _set_tracing_context({"parent": traced})
