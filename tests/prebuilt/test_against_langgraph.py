"""The same agent programs on LangGraph and on wireloop, with ChatOpenAI talking to a scripted server."""

import asyncio
import re
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated

import pytest
from langchain_core.messages import RemoveMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from tests.model_server import ModelServer, Say

pytestmark = [
    pytest.mark.filterwarnings("ignore:create_react_agent has been moved"),
    pytest.mark.filterwarnings("ignore:Pydantic serializer warnings"),
]

RANDOM_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


def engine(package):
    modules = ("graph", "func", "prebuilt", "types", "checkpoint.memory")
    return SimpleNamespace(**{name.split(".")[0]: import_module(f"{package}.{name}") for name in modules})


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


class Total(BaseModel):
    total: int


def prebuilt_agent(lib, model):
    agent = lib.prebuilt.create_react_agent(
        model, [add], prompt="Be exact.", response_format=Total, name="calc"
    )
    script = [Say(tool_calls=[("add", {"a": 2, "b": 3})]), Say("It is five."), Say('{"total": 5}')]
    return agent, [{"messages": "2+3?"}], script


def hand_built_agent_whose_model_makes_mistakes(lib, model):
    def agent(state):
        return {"messages": [model.bind_tools([add]).invoke(state["messages"])]}

    builder = (
        lib.graph.StateGraph(lib.graph.MessagesState).add_node(agent).add_node(lib.prebuilt.ToolNode([add]))
    )
    builder.set_entry_point("agent").add_conditional_edges("agent", lib.prebuilt.tools_condition)
    calls = [("add", {"a": 1, "b": 1}), ("add", {"a": "one"}), ("multiply", {})]
    script = [Say("Let me see.", tool_calls=calls), Say("Two, I think.")]
    return builder.add_edge("tools", "agent").compile(), [{"messages": [("user", "1+1?")]}], script


def agent_that_waits_for_approval(lib, model):
    @tool
    def pay(amount: int, call: Annotated[str, InjectedToolCallId]):
        """Pay."""
        reply = ToolMessage(f"Paid {amount}: {lib.types.interrupt({'pay': amount})}", tool_call_id=call)
        return lib.types.Command(update={"messages": [reply]})

    agent = lib.prebuilt.create_react_agent(model, [pay], checkpointer=lib.checkpoint.InMemorySaver())
    inputs = [{"messages": [{"role": "user", "content": "Pay 9."}]}, lib.types.Command(resume="approved")]
    return agent, inputs, [Say(tool_calls=[("pay", {"amount": 9})]), Say("It is paid.")]


def chat_with_a_subagent_that_forgets(lib, model):
    def forget(state):
        return {"messages": [RemoveMessage(id=message.id) for message in state["messages"][:-1]]}

    builder = lib.graph.StateGraph(lib.graph.MessagesState)
    builder.add_sequence([("helper", lib.prebuilt.create_react_agent(model, [add])), forget])
    graph = builder.set_entry_point("helper").compile(lib.checkpoint.InMemorySaver())
    return graph, [{"messages": "Hello"}, {"messages": "Again"}], [Say("Hi there."), Say("Hi once more.")]


def supervisor_that_hands_off(lib, model):
    @tool
    def to_math(
        state: Annotated[lib.graph.MessagesState, lib.prebuilt.InjectedState],
        call: Annotated[str, InjectedToolCallId],
    ):
        """Hand over."""
        messages = [*state["messages"], ToolMessage("Over to you.", tool_call_id=call)]
        return lib.types.Command(goto="math", update={"messages": messages}, graph=lib.types.Command.PARENT)

    builder = lib.graph.StateGraph(lib.graph.MessagesState).set_entry_point("boss")
    builder.add_node(lib.prebuilt.create_react_agent(model, [to_math], name="boss"))
    builder.add_node(lib.prebuilt.create_react_agent(model, [add], name="math"))
    script = [Say(tool_calls=[("to_math", {})]), Say(tool_calls=[("add", {"a": 2, "b": 3})]), Say("Five.")]
    return builder.compile(lib.checkpoint.InMemorySaver()), [{"messages": "2+3?"}], script


def workflow_of_tasks(lib, model):
    helper = lib.prebuilt.create_react_agent(model, [add])

    @lib.func.task
    def draft(topic):
        return model.invoke(topic)

    @lib.func.task
    def check(text):
        return helper.invoke({"messages": text})["messages"][-1].content

    @lib.func.entrypoint(checkpointer=lib.checkpoint.InMemorySaver())
    def write(topic):
        return check(draft(topic).result().content).result()

    return write, ["tea"], [Say("Tea is hot."), Say("It is.")]


def comparable(value):
    """Plain data, with the type of each object."""
    if isinstance(value, BaseModel):
        return type(value).__name__, comparable(value.model_dump())
    if isinstance(value, dict):
        return sorted((key, comparable(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return type(value).__name__, [comparable(item) for item in value]
    if type(value).__name__ == "Interrupt":
        return "Interrupt", value.value, value.id
    return repr(value)


def play(package, program, call):
    """What the caller got and what the model was sent, with random ids numbered in order of appearance."""
    with ModelServer() as server:
        model = ChatOpenAI(model="scripted", base_url=server.url, api_key="none", max_retries=0)
        graph, inputs, script = program(engine(package), model)
        server.script.extend(script)

        async def turns():
            return [chunk for given in inputs for chunk in await call(graph, given)]

        chunks = asyncio.run(turns())
        assert not server.script
    numbers = {}
    return [
        RANDOM_ID.sub(lambda found: f"#{numbers.setdefault(found[0], len(numbers))}", repr(comparable(chunk)))
        for chunk in [*chunks, *server.requests]
    ]


STREAM = {"stream_mode": ["messages", "updates", "values"], "subgraphs": True}


def config_for(graph):
    """One task at a time, for a fixed order; but LangGraph's entrypoint needs a worker beside its tasks'."""
    limit = 4 if "write" in graph.nodes else 1
    return {"configurable": {"thread_id": "t"}, "tags": ["shop"], "max_concurrency": limit}


async def invoke(graph, given):
    return [await asyncio.to_thread(graph.invoke, given, config_for(graph))]


async def ainvoke(graph, given):
    return [await graph.ainvoke(given, config_for(graph))]


async def stream(graph, given):
    return await asyncio.to_thread(list, graph.stream(given, config_for(graph), **STREAM))


async def astream(graph, given):
    return [chunk async for chunk in graph.astream(given, config_for(graph), **STREAM)]


@pytest.mark.parametrize("call", [invoke, ainvoke, stream, astream])
@pytest.mark.parametrize(
    "program",
    [
        prebuilt_agent,
        hand_built_agent_whose_model_makes_mistakes,
        agent_that_waits_for_approval,
        chat_with_a_subagent_that_forgets,
        supervisor_that_hands_off,
        workflow_of_tasks,
    ],
)
def test_messages_chunks_and_requests_are_equal(program, call):
    assert play("wireloop", program, call) == play("langgraph", program, call)
