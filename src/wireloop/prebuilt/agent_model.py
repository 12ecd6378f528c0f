"""The nodes in which a prebuilt agent calls its model."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableSequence
from langchain_core.tools import BaseTool

from wireloop.config import get_config
from wireloop.graph.callee import Callee
from wireloop.graph.interop import from_provider
from wireloop.graph.message_forms import to_message
from wireloop.kernel.run import Run
from wireloop.prebuilt.routing import field
from wireloop.prebuilt.runnable_node import RunnableNode, call, call_blocking
from wireloop.runtime import Runtime, get_runtime

Model = Runnable[Any, Any]
Prompt = str | SystemMessage | Callable[..., Any] | Runnable[Any, Any]


class ModelChoice:
    """An agent's model with its tools bound, or the function that picks a model for each turn."""

    def __init__(
        self, model: Any, tools: Sequence[BaseTool], provider_tools: Sequence[dict[str, Any]]
    ) -> None:
        if isinstance(model, str):
            model = from_provider("chat_models", "init_chat_model", model)
        if isinstance(model, Runnable):
            if not _has_tools(model, tools, len(provider_tools)) and (tools or provider_tools):
                model = model.bind_tools([*tools, *provider_tools])  # type: ignore[attr-defined]
        elif not callable(model):
            raise TypeError(
                f"`model` must be a chat model, or a function of (state, runtime), not {model!r:.80}."
            )
        self._model = model

    async def pick(self, run: Run, state: Any) -> Model:
        model: Model
        if isinstance(self._model, Runnable):
            model = self._model
        elif not iscoroutinefunction(self._model):
            model = await call_blocking(run, self._model, state, get_runtime())
        elif run.is_async:
            model = await self._model(state, get_runtime())
        else:
            raise RuntimeError(
                "The function given as `model` is async, so use the agent's ainvoke or astream."
            )
        return model


def _chat_step(model: Model) -> Model:
    steps = model.steps if isinstance(model, RunnableSequence) else ()
    return next((step for step in steps if isinstance(step, RunnableBinding | BaseChatModel)), model)


def _has_tools(model: Model, tools: Sequence[BaseTool], provider_tool_count: int) -> bool:
    """Whether the user has bound tools to the model; they must then be the agent's."""
    step = _chat_step(model)
    if not isinstance(step, RunnableBinding) or "tools" not in step.kwargs:
        return False
    bound = [field(spec, "function") or spec for spec in step.kwargs["tools"]]
    missing = {tool.name for tool in tools} - {field(spec, "name") for spec in bound}
    if missing or len(bound) != len(tools) + provider_tool_count:
        raise ValueError(
            f"The model is bound to the tools {[field(spec, 'name') for spec in bound]}, but the agent has "
            f"{[tool.name for tool in tools]}. They must match; or pass the model unbound."
        )
    return True


class CallModel(RunnableNode):
    """The node "agent": prompts the model with the conversation and adds its reply."""

    name = "call_model"

    def __init__(self, choice: ModelChoice, prompt: Prompt | None, author: str | None) -> None:
        self._choice, self._author = choice, author
        prompt = SystemMessage(prompt) if isinstance(prompt, str) else prompt
        self._preamble = [prompt] if isinstance(prompt, SystemMessage) else []
        self._prompt = None if prompt is None or self._preamble else Callee(prompt, "The agent's prompt")

    async def work(self, run: Run, input: Any, config: RunnableConfig | None) -> Any:
        state = input
        if trimmed := field(state, "llm_input_messages"):
            state = _with_messages(state, [to_message(message) for message in trimmed])
        messages = field(state, "messages")
        _check_calls_are_answered(messages)
        model = await self._choice.pick(run, state)
        if self._prompt is None:
            prompt = [*self._preamble, *messages]
        elif isinstance(prompt := await _ask(run, self._prompt, state), Runnable):
            prompt = await call(run, prompt, state, config)  # Adding messages together gives a template.
        reply = await call(run, model, prompt, config)
        reply.name = self._author
        remaining = field(state, "remaining_steps")
        if remaining is not None and remaining < 2 and field(reply, "tool_calls"):
            reply = AIMessage("Sorry, need more steps to process this request.", id=reply.id)
        return {"messages": [reply]}


class StructureResponse(RunnableNode):
    """The last node of an agent with a `response_format`: has the model fill in that schema."""

    name = "generate_structured_response"

    def __init__(self, choice: ModelChoice, response_format: Any) -> None:
        self._choice = choice
        self._preamble, self._schema = [], response_format
        if isinstance(response_format, tuple):
            self._preamble, self._schema = [SystemMessage(response_format[0])], response_format[1]

    async def work(self, run: Run, input: Any, config: RunnableConfig | None) -> Any:
        model = _chat_step(await self._choice.pick(run, input))
        model = model.bound if isinstance(model, RunnableBinding) else model
        if not isinstance(model, BaseChatModel):
            raise TypeError(f"`response_format` needs a chat model, but `model` is a {type(model).__name__}.")
        messages = [*self._preamble, *field(input, "messages")]
        return {
            "structured_response": await call(
                run, model.with_structured_output(self._schema), messages, config
            )
        }


async def _ask(run: Run, prompt: Callee, state: Any) -> Any:
    """Call a prompt function or Runnable, with the extra parameters that a node may ask for."""
    runtime: Runtime[Any] = get_runtime()
    offered = {
        "config": get_config(),
        "runtime": runtime,
        "store": runtime.store,
        "writer": runtime.stream_writer,
    }
    extras = {name: offered.get(name) for name in prompt.wants}
    if run.is_async and prompt.coroutine is not None:
        return await prompt.coroutine(state, **extras)
    if prompt.function is None:
        raise TypeError("The function given as `prompt` is async, so use the agent's ainvoke or astream.")
    return await call_blocking(run, partial(prompt.function, **extras), state)


def _with_messages(state: Any, messages: list[Any]) -> Any:
    if isinstance(state, dict):
        return {**state, "messages": messages}
    state = copy(state)
    object.__setattr__(state, "messages", messages)
    return state


def _check_calls_are_answered(messages: Sequence[Any]) -> None:
    if messages is None:
        raise ValueError("The agent has no messages to answer. Call it with {'messages': [...]}.")
    unanswered = {}
    for message in messages:
        kind = getattr(message, "type", None)
        if kind == "ai":
            for request in message.tool_calls:
                unanswered[request["id"]] = request
        elif kind == "tool":
            unanswered.pop(message.tool_call_id, None)
    if unanswered:
        raise ValueError(
            "Found AIMessages with tool_calls that do not have a corresponding ToolMessage: "
            f"{[*unanswered.values()][:3]}. Providers reject these. If the thread was paused, continue it "
            "with None or Command(resume=...) in place of new input."
        )
