"""A ReAct agent: a model and its tools, in a loop until the model answers."""

# ruff: noqa: E402 (the check comes first, so that a missing package is explained)
from wireloop.graph.interop import require_langchain

require_langchain("create_react_agent")

from collections.abc import Callable, Sequence
from dataclasses import is_dataclass, make_dataclass
from typing import Annotated, Any, Literal, NotRequired, get_type_hints

from langchain_core.messages import BaseMessage
from langchain_core.tools import BaseTool
from pydantic import BaseModel, create_model
from typing_extensions import TypedDict

from wireloop.constants import END, START
from wireloop.graph.message import add_messages
from wireloop.graph.state import CompiledStateGraph, StateGraph
from wireloop.managed import RemainingSteps
from wireloop.prebuilt.agent_model import CallModel, ModelChoice, Prompt, StructureResponse
from wireloop.prebuilt.routing import field
from wireloop.prebuilt.tool_node import ToolNode, listed_tools
from wireloop.store.base import BaseStore
from wireloop.types import Checkpointer, Send
from wireloop.unsupported import refuse_keywords

StructuredResponse = dict[str, Any] | BaseModel
StateSchemaType = type[Any]


class AgentState(TypedDict):
    """The state of a prebuilt agent. Subclass it to add keys."""

    messages: Annotated[Sequence[BaseMessage], add_messages]
    remaining_steps: NotRequired[RemainingSteps]


class AgentStateWithStructuredResponse(AgentState):
    structured_response: StructuredResponse


class AgentStatePydantic(BaseModel):
    messages: Annotated[Sequence[BaseMessage], add_messages]
    remaining_steps: RemainingSteps = 25


class AgentStateWithStructuredResponsePydantic(AgentStatePydantic):
    structured_response: StructuredResponse


def create_react_agent(
    model: Any,
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] | ToolNode,
    *,
    prompt: Prompt | None = None,
    response_format: Any = None,
    pre_model_hook: Any = None,
    post_model_hook: Any = None,
    state_schema: StateSchemaType | None = None,
    context_schema: type[Any] | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    interrupt_before: list[str] | None = None,
    interrupt_after: list[str] | None = None,
    debug: bool = False,
    version: Literal["v1", "v2"] = "v2",
    name: str | None = None,
    **unsupported: Any,
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """A graph whose node "agent" calls `model`, and whose node "tools" runs what the model asks for.

    `model` is a chat model, or a function of `(state, runtime)` that returns one with its tools bound.
    `prompt` is a system message, or a function or Runnable from the state to the model's input. The hooks
    are nodes before and after "agent"; the first may write `llm_input_messages` to change what the model
    sees and not the conversation. With `response_format`, a last call fills that schema in as
    `structured_response`. In "v2" each tool call is a task of its own, so one can wait for approval while
    the others finish, once.
    """
    refuse_keywords("create_react_agent", unsupported)
    if version not in ("v1", "v2"):
        raise ValueError(f"version must be 'v1' or 'v2', not {version!r}.")
    schema = _checked_schema(state_schema, structured=response_format is not None)
    provider_tools = []
    if not isinstance(tools, ToolNode):
        given = listed_tools(tools)
        provider_tools = [tool for tool in given if isinstance(tool, dict)]
        tools = ToolNode([tool for tool in given if not isinstance(tool, dict)])
    choice = ModelChoice(model, list(tools.tools_by_name.values()), provider_tools)
    first = "agent" if pre_model_hook is None else "pre_model_hook"
    last = END if response_format is None else "generate_structured_response"

    builder: StateGraph[Any, Any, Any, Any] = StateGraph(schema, context_schema)
    agent_schema = schema if pre_model_hook is None else _with_model_input(schema)
    builder.add_node("agent", CallModel(choice, prompt, name), input_schema=agent_schema)
    if tools.tools_by_name:
        builder.add_node("tools", tools)
    if pre_model_hook is not None:
        builder.add_node("pre_model_hook", pre_model_hook).add_edge("pre_model_hook", "agent")
    if post_model_hook is not None:
        builder.add_node("post_model_hook", post_model_hook).add_edge("agent", "post_model_hook")
    if response_format is not None:
        builder.add_node(last, StructureResponse(choice, response_format))
    final_tools = {tool.name for tool in tools.tools_by_name.values() if tool.return_direct}
    _connect(builder, first, last, final_tools, task_per_call=version == "v2")
    return builder.compile(
        checkpointer,
        store=store,
        interrupt_before=interrupt_before,
        interrupt_after=interrupt_after,
        debug=debug,
        name=name,
    )


def _connect(
    builder: StateGraph[Any, Any, Any, Any],
    first: str,
    last: str,
    final_tools: set[str],
    *,
    task_per_call: bool,
) -> None:
    """Add the edges of an agent. `first` begins each turn, and `last` follows the answer.

    The routers are plain functions that only read data, which spares them a thread hop in an async run.
    """

    def should_continue(state: Any) -> str | list[Send]:
        calls = field(field(state, "messages")[-1], "tool_calls")
        if not calls:
            return last
        return _sends(calls) if task_per_call else "tools"

    def post_model_hook_router(state: Any) -> str | list[Send]:
        """Run the calls that the hook has not answered itself."""
        messages = field(state, "messages")
        answered = {message.tool_call_id for message in messages if message.type == "tool"}
        calls = next((message.tool_calls for message in reversed(messages) if message.type == "ai"), ())
        if pending := [call for call in calls if call["id"] not in answered]:
            return _sends(pending)
        return first if messages[-1].type == "tool" else last

    def route_tool_responses(state: Any) -> str:
        """End if any call of this turn, this task's or a sibling's, is to a `return_direct` tool."""
        for message in reversed(field(state, "messages")):
            if message.type != "tool":
                calls = field(message, "tool_calls") or ()
                return END if any(call["name"] in final_tools for call in calls) else first
            if message.name in final_tools:
                return END
        return first

    builder.add_edge(START, first)
    reviewed = "post_model_hook" in builder.nodes
    if "tools" not in builder.nodes:
        builder.add_edge("post_model_hook" if reviewed else "agent", last)
        return
    if reviewed:
        builder.add_conditional_edges("post_model_hook", post_model_hook_router, [first, "tools", last])
    else:
        builder.add_conditional_edges("agent", should_continue, ["tools", last])
    if final_tools:
        builder.add_conditional_edges("tools", route_tool_responses, [first, END])
    else:
        builder.add_edge("tools", first)


def _sends(calls: list[dict[str, Any]]) -> list[Send]:
    # The call alone: with the state, the journal would hold the conversation once for every call.
    return [Send("tools", [{**call, "type": "tool_call"}]) for call in calls]


def _checked_schema(schema: type[Any] | None, *, structured: bool) -> type[Any]:
    default = AgentStateWithStructuredResponse if structured else AgentState
    if schema is None:
        return default
    if missing := get_type_hints(default).keys() - get_type_hints(schema).keys():
        raise ValueError(f"Missing required key(s) {missing} in state_schema; subclass {default.__name__}.")
    return schema


def _with_model_input(schema: type[Any]) -> Any:
    """`schema` with the key that `pre_model_hook` may write."""
    name, key = f"{schema.__name__}WithModelInput", "llm_input_messages"
    if issubclass(schema, BaseModel):
        return create_model(name, __base__=schema, llm_input_messages=(list[Any] | None, None))
    if is_dataclass(schema):
        return make_dataclass(name, [(key, list[Any] | None, None)], bases=(schema,))
    return TypedDict(name, {**get_type_hints(schema, include_extras=True), key: list[Any]})  # type: ignore[operator]
