"""The node that runs the tools which a model has asked for."""

# ruff: noqa: E402 (the check comes first, so that a missing package is explained)
from wireloop.graph.interop import let_tools_return_commands, require_langchain

require_langchain("ToolNode")

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as make_tool
from pydantic import ValidationError

from wireloop.config import state_graph_task
from wireloop.errors import GraphBubbleUp
from wireloop.graph.message_forms import to_message
from wireloop.kernel.interrupts import rejects_answer
from wireloop.kernel.overlap import Overlap
from wireloop.kernel.run import Run
from wireloop.kernel.task import current_task
from wireloop.prebuilt.injection import InjectedState, InjectedStore, Injections, ToolRuntime
from wireloop.prebuilt.routing import messages_of, tools_condition
from wireloop.prebuilt.runnable_node import RunnableNode, call
from wireloop.prebuilt.tool_errors import (
    TOOL_CALL_ERROR_TEMPLATE,
    HandleErrors,
    ToolInvocationError,
    error_policy,
    explain_bad_arguments,
)
from wireloop.prebuilt.tool_results import Reply, node_result, replies_in
from wireloop.runtime import Runtime
from wireloop.unsupported import refuse_keywords

__all__ = [
    "TOOL_CALL_ERROR_TEMPLATE",
    "InjectedState",
    "InjectedStore",
    "ToolInvocationError",
    "ToolNode",
    "ToolRuntime",
    "tools_condition",
]

let_tools_return_commands()


class ToolNode(RunnableNode):
    """Runs the calls of the last AI message, all at once, and answers each with a `ToolMessage`.

    A state in gives `{messages_key: [...]}` out, and a list of messages gives a list. A list of tool calls,
    as a `Send` may carry, works too. The model is told of unknown tools and bad arguments. A tool's own
    exception fails the node, unless `handle_tool_errors` is True, a text, exception classes or a function.
    """

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        name: str = "tools",
        tags: list[str] | None = None,
        handle_tool_errors: HandleErrors = explain_bad_arguments,
        messages_key: str = "messages",
        **unsupported: Any,
    ) -> None:
        refuse_keywords("ToolNode", [keyword for keyword, value in unsupported.items() if value is not None])
        self.name, self.tags, self._messages_key = name, tags, messages_key
        self.tools_by_name = _by_name(tools)
        self._injections = {name: Injections(tool) for name, tool in self.tools_by_name.items()}
        self._caught, self._word_error = error_policy(handle_tool_errors)

    async def work(self, run: Run, input: Any, config: RunnableConfig | None) -> Any:
        task_config: RunnableConfig | None = getattr(current_task(), "config", None)
        if config is None or config is not task_config:  # A task's has every key already.
            config = ensure_config(config)
        if self.tags:
            config = {**config, "tags": [*config["tags"], *self.tags]}
        calls = input if _is_list_of_calls(input) else self._last_calls(input)
        key = None if isinstance(input, list) and calls is not input else self._messages_key
        if len(calls) == 1:
            return node_result(await self._answer(run, calls[0], input, config, key), key)
        return node_result(await self._answer_all(run, calls, input, config, key), key)

    def _last_calls(self, input: Any) -> list[ToolCall]:
        for message in map(to_message, reversed(messages_of(input, self._messages_key))):
            if message.type == "ai":
                return message.tool_calls  # type: ignore[no-any-return]
        raise ValueError(
            f"No AIMessage found in the input of {self.name!r}, so there are no tool calls to run."
        )

    async def _answer_all(
        self, run: Run, calls: list[ToolCall], input: Any, config: RunnableConfig, key: str | None
    ) -> list[Reply]:
        """Overlap the calls, in such a way that no resume can give one call what belongs to another."""
        task = current_task()
        first_child = task.reserve_children(len(calls)) if task else 0
        # The first call that asked a question is the one reported, so in turn it is the first to be answered.
        in_turn = bool(task and task.answers)
        replies: list[list[Reply]] = [[] for _ in calls]
        pauses: dict[int, GraphBubbleUp] = {}

        async def answer(number: int) -> None:
            if in_turn and pauses:
                return
            try:
                with task.branch(first_child + number) if task else nullcontext():
                    replies[number] = await self._answer(run, calls[number], input, config, key)
            except GraphBubbleUp as pause:
                pauses[number] = pause

        overlap = Overlap(run, answer, 1 if in_turn else config.get("max_concurrency"))
        await overlap.run_all(list(range(len(calls))), on_loop=run.is_async)
        if pauses:
            raise pauses[min(pauses)]
        return [reply for some in replies for reply in some]

    async def _answer(
        self, run: Run, request: ToolCall, input: Any, config: RunnableConfig, key: str | None
    ) -> list[Reply]:
        name = request["name"]
        tool = self.tools_by_name.get(name)
        if tool is None:
            names = ", ".join(self.tools_by_name)
            return [_failure(request, f"Error: {name} is not a valid tool, try one of [{names}].")]
        if not run.is_async and getattr(tool, "coroutine", None) and not getattr(tool, "func", True):
            raise NotImplementedError(f"The tool {name!r} is async, so use ainvoke or astream.")
        config = {**config, "metadata": {**config["metadata"], "lc_tool_call_id": request["id"]}}
        injections = self._injections.get(name) or Injections(tool)
        given = {
            argument: value
            for argument, value in request["args"].items()
            if argument not in injections.hidden
        }
        arguments = given
        if injections.wanted:
            state = _graph_state() if _is_list_of_calls(input) else input
            runtime = partial(self._runtime, request, state, config)
            arguments = given | injections.values(state, self._messages_key, runtime)
        try:
            try:
                returned = await _run_tool(
                    run, tool, {**request, "args": arguments, "type": "tool_call"}, config
                )
            except ValidationError as error:
                if rejects_answer(error):
                    raise
                raise ToolInvocationError(name, error, given, injections.hidden) from error
            return replies_in(returned, request, key)
        except self._caught as error:
            if isinstance(error, GraphBubbleUp) or rejects_answer(error):
                raise
            return [_failure(request, self._word_error(error))]

    def _runtime(self, request: ToolCall, state: Any, config: RunnableConfig) -> ToolRuntime:
        task = state_graph_task()
        # Outside a graph, a test may supply a runtime under the key that LangGraph's users know.
        runtime = config["configurable"].get("__pregel_runtime") or (task.runtime() if task else Runtime())
        return ToolRuntime(
            state=state,
            context=runtime.context,
            config=config,
            stream_writer=runtime.stream_writer,
            tool_call_id=request["id"],
            store=runtime.store,
            tools=list(self.tools_by_name.values()),
            execution_info=runtime.execution_info,
        )


def _by_name(tools: Sequence[BaseTool | Callable[..., Any]]) -> dict[str, BaseTool]:
    found: dict[str, BaseTool] = {}
    for given in listed_tools(tools):
        tool = given if isinstance(given, BaseTool) else make_tool(given)
        if found.setdefault(tool.name, tool) is not tool:
            warnings.warn(f"Two tools are named {tool.name!r}; only the last can be called.", stacklevel=3)
            found[tool.name] = tool
    return found


def listed_tools(tools: Any) -> list[Any]:
    if isinstance(tools, BaseTool) or callable(tools):
        raise TypeError("`tools` must be a list of tools, even if there is only one.")
    return list(tools)


async def _run_tool(run: Run, tool: BaseTool, request: ToolCall, config: RunnableConfig) -> Any:
    task = current_task()
    if task is None or "tool_start" not in task.run.wanted:
        return await call(run, tool, request, config)
    facts = {"call": id(request), "tool": tool.name, "tool_call_id": request["id"], "error": None}
    task.emit("tool_start", data=facts)
    try:
        return await call(run, tool, request, config)
    except BaseException as error:
        facts = facts | {"error": None if isinstance(error, GraphBubbleUp) else type(error).__name__}
        raise
    finally:
        task.emit("tool_end", data=facts)


def _is_list_of_calls(input: Any) -> bool:
    last = input[-1] if isinstance(input, list) and input else None
    return isinstance(last, dict) and last.get("type") == "tool_call"


def _graph_state() -> Any:
    task = state_graph_task()
    return task.read_state() if task else {}


def _failure(request: ToolCall, text: str) -> ToolMessage:
    return ToolMessage(text, name=request["name"], tool_call_id=request["id"], status="error")
