import asyncio
import subprocess
import sys
import threading
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import InjectedToolArg, tool
from langgraph.prebuilt import InjectedState as LangGraphInjectedState
from langgraph.types import Command as LangGraphCommand
from pydantic import BaseModel, ValidationError

from tests.prebuilt.fakes import asking, both_ways, call
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.graph import END, START, MessagesState, StateGraph
from wireloop.prebuilt import InjectedState, InjectedStore, ToolNode, ToolRuntime, tools_condition
from wireloop.store.base import BaseStore
from wireloop.store.memory import InMemoryStore
from wireloop.types import Command, Send, interrupt

THREAD = {"configurable": {"thread_id": "t"}}


class State(MessagesState):
    user: str


def divide(a: int, b: int) -> dict:
    """Divide a by b."""
    return {"résultat": a / b}


async def nap() -> None:
    """Do nothing."""


def graph_of(*tools, **options):
    builder = StateGraph(State).add_node(ToolNode(tools)).add_edge(START, "tools")
    return builder.compile(InMemorySaver(), **options)


def contents(state):
    return [message.content for message in state["messages"] if message.type == "tool"]


@both_ways
def test_the_output_has_the_shape_of_the_input(way):
    node, request = ToolNode([divide]), call("divide", a=1, b=2)
    reply = ToolMessage('{"résultat": 0.5}', name="divide", tool_call_id="1")
    assert way.invoke(node, asking(request)) == {"messages": [reply]}
    assert way.invoke(node, asking(request)["messages"]) == [reply]
    assert way.invoke(node, [request]) == {"messages": [reply]}
    chat = ToolNode([divide], messages_key="chat")
    assert way.invoke(chat, {"chat": asking(request)["messages"]}) == {"chat": [reply]}


def test_a_list_of_texts_becomes_json_and_content_blocks_stay():
    def echo(items: list) -> list:
        """Echo."""
        return items

    blocks = [{"type": "text", "text": "é"}]
    replies = ToolNode([echo]).invoke([call("echo", items=["é"]), call("echo", "2", items=blocks)])
    assert contents(replies) == ['["é"]', blocks]


def test_dict_messages_in_openais_shape_work():
    function = {"name": "divide", "arguments": '{"a": 4, "b": 2}'}
    state = {"messages": [{"role": "assistant", "tool_calls": [{"id": "1", "function": function}]}]}
    assert tools_condition(state) == "tools"
    assert contents(ToolNode([divide]).invoke(state)) == ['{"résultat": 2.0}']
    assert tools_condition([{"role": "assistant", "content": "done"}]) == END


@both_ways
def test_calls_overlap_and_their_replies_keep_their_order(way):
    barrier = threading.Barrier(3, timeout=30)

    def meet(word: str) -> str:
        """Wait for the others."""
        barrier.wait()
        return word

    calls = [call("meet", word, word=word) for word in "abc"]
    assert contents(way.invoke(ToolNode([meet]), asking(*calls))) == ["a", "b", "c"]


@both_ways
def test_the_model_hears_of_its_own_mistakes(way):
    unknown, bad = way.invoke(ToolNode([divide]), [call("add"), call("divide", "2", a="x", b=1)])["messages"]
    assert unknown.content == "Error: add is not a valid tool, try one of [divide]."
    assert "a: Input should be a valid integer" in bad.content
    assert unknown.status == bad.status == "error"


def only_zero(error: ZeroDivisionError | OverflowError) -> str:
    return "not by zero"


def only_keys(error: KeyError) -> str:
    return "no such key"


@both_ways
@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({}, None),
        ({"handle_tool_errors": False}, None),
        ({"handle_tool_errors": KeyError}, None),
        ({"handle_tool_errors": only_keys}, None),
        ({"handle_tool_errors": True}, "Error: ZeroDivisionError('division by zero')\n Please fix"),
        ({"handle_tool_errors": (KeyError, ArithmeticError)}, "Error: ZeroDivisionError"),
        ({"handle_tool_errors": "try again"}, "try again"),
        ({"handle_tool_errors": only_zero}, "not by zero"),
    ],
)
def test_a_tools_own_error_is_caught_only_on_request(way, options, told):
    node, calls = ToolNode([divide], **options), [call("divide", a=1, b=0), call("divide", "2", a=1, b=1)]
    if told is None:
        with pytest.raises(ZeroDivisionError):
            way.invoke(node, calls)
    else:
        assert contents(way.invoke(node, calls))[0].startswith(told)


@both_ways
def test_injected_arguments_are_hidden_from_the_model_and_beat_what_it_sends(way):
    @tool
    def look(
        topic: str,
        user: Annotated[str, InjectedState("user")],
        store: Annotated[BaseStore, InjectedStore()],
        runtime: ToolRuntime[str],
        admin: Annotated[bool, InjectedToolArg] = False,
    ) -> str:
        """Look something up."""
        return f"{user} {store.get((user,), topic).value} {runtime.context} {runtime.tool_call_id} {admin}"

    assert list(look.tool_call_schema.model_fields) == ["topic"]
    store = InMemoryStore()
    store.put(("ada",), "tea", {"milk": True})
    calls = call("look", topic="tea", user="eve", admin=True), call("look", "2", user="eve")
    state = way.invoke(graph_of(look, store=store), asking(*calls) | {"user": "ada"}, THREAD, context="ctx")
    found, refused = contents(state)
    assert found == "ada {'milk': True} ctx 1 False"
    assert "topic: Field required" in refused and "user" not in refused and "ada" not in refused


@both_ways
def test_a_call_made_by_send_still_sees_the_graphs_state(way):
    def who(state: Annotated[dict, InjectedState]) -> str:
        """Name the user."""
        return state["user"]

    builder = StateGraph(State).add_node(ToolNode([who]))
    builder.add_conditional_edges(START, lambda _: Send("tools", [call("who")]))
    assert contents(way.invoke(builder.compile(), {"user": "ada"})) == ["ada"]


@both_ways
def test_a_tool_may_update_the_state_with_a_command_that_answers_its_call(way):
    def rename(name: str, runtime: ToolRuntime) -> Command:
        """Rename the user."""
        reply = ToolMessage("renamed", tool_call_id=runtime.tool_call_id)
        return Command(update={"user": name, "messages": [reply] if name else []})

    graph = graph_of(rename, divide)
    state = way.invoke(graph, asking(call("rename", name="bo"), call("divide", "2", a=1, b=1)), THREAD)
    assert state["user"] == "bo"
    assert [message.name for message in state["messages"][1:]] == ["rename", "divide"]
    with pytest.raises(ValueError, match="matching ToolMessage in the Command of the tool 'rename'"):
        way.invoke(graph, asking(call("rename", name="")), THREAD)


def test_parent_commands_share_their_sends_and_lose_no_update():
    def hand_over(to: str, note: str = "") -> Command:
        """Hand over."""
        return Command(graph=Command.PARENT, goto=[Send(to, 0)], update={"user": note} if note else None)

    calls = [call("hand_over", to="a"), call("hand_over", to="b", note="x"), call("hand_over", to="c")]
    assert ToolNode([hand_over]).invoke(calls) == [
        Command(graph=Command.PARENT, goto=[Send("b", 0)], update={"user": "x"}),
        Command(graph=Command.PARENT, goto=[Send("a", 0), Send("c", 0)]),
    ]


@both_ways
def test_an_approval_never_goes_to_another_call_that_asks_the_same_question(way):
    second_has_asked = threading.Event()

    def pay(to: str) -> str:
        """Pay someone."""
        if to == "first":
            second_has_asked.wait(30)
        try:
            return f"{to}: {interrupt('Approve?')}"
        finally:
            second_has_asked.set()

    graph = graph_of(pay)
    way.invoke(graph, asking(call("pay", to="first"), call("pay", "2", to="second")), THREAD)
    assert len(way.invoke(graph, Command(resume="yes"), THREAD)["__interrupt__"]) == 1
    assert contents(way.invoke(graph, Command(resume="no"), THREAD)) == ["first: yes", "second: no"]


@both_ways
def test_graphs_run_by_parallel_calls_resume_as_themselves_whichever_starts_first(way):
    class Notes(TypedDict):
        topic: str

    def study(notes):
        return {"topic": notes["topic"] + (interrupt("More?") if notes["topic"] == "b" else "")}

    child = StateGraph(Notes).add_node(study).add_edge(START, "study").compile()
    leader, led = ["b"], threading.Event()

    def research(topic: str) -> str:
        """Research a topic."""
        if topic != leader[0]:
            led.wait(30)
        try:
            return child.invoke({"topic": topic})["topic"]
        finally:
            led.set()

    graph = graph_of(research)
    way.invoke(graph, asking(call("research", topic="a"), call("research", "2", topic="b")), THREAD)
    leader[0] = "a"
    led.clear()
    assert contents(way.invoke(graph, Command(resume="!"), THREAD)) == ["a", "b!"]


@both_ways
def test_a_rejected_answer_reaches_the_caller_and_not_the_model(way):
    class Approval(BaseModel):
        approved: bool

    def ask() -> str:
        """Ask."""
        return str(interrupt("Approve?", response_schema=Approval).approved)

    node = ToolNode([ask], handle_tool_errors=True)
    graph = StateGraph(State).add_node(node).add_edge(START, "tools").compile(InMemorySaver())
    way.invoke(graph, asking(call("ask")), THREAD)
    with pytest.raises(ValidationError):
        way.invoke(graph, Command(resume={"approved": "perhaps"}), THREAD)
    assert contents(way.invoke(graph, Command(resume={"approved": True}), THREAD)) == ["True"]


def test_cancelling_the_caller_cancels_every_call():
    async def main():
        everyone_started, cancelled = asyncio.Barrier(3), []

        async def hang(n: int) -> str:
            """Never return."""
            try:
                await everyone_started.wait()
                await asyncio.Event().wait()
            finally:
                cancelled.append(n)

        calls = asking(call("hang", n=1), call("hang", "2", n=2))
        caller = asyncio.create_task(graph_of(hang).ainvoke(calls, THREAD))
        await everyone_started.wait()
        caller.cancel()
        with pytest.raises(asyncio.CancelledError):
            await caller
        assert sorted(cancelled) == [1, 2]

    asyncio.run(main())


def test_a_listener_that_asks_hears_each_call_begin_and_end():
    def listener(event):
        heard.append((event.kind, event.data["tool"], event.data["error"]))

    heard, listener.kinds = [], {"tool_start", "tool_end"}
    with pytest.raises(ZeroDivisionError):
        graph_of(divide).invoke(asking(call("divide", a=1, b=0)), THREAD, on_event=listener)
    assert heard == [("tool_start", "divide", None), ("tool_end", "divide", "ZeroDivisionError")]


def test_it_composes_as_a_runnable():
    fallback = RunnableLambda(lambda state: repr(state["error"]))
    node = ToolNode([divide]).with_fallbacks([fallback], exception_key="error")
    assert node.invoke(asking(call("divide", a=1, b=0))) == "ZeroDivisionError('division by zero')"


def test_langgraphs_own_markers_and_commands_are_refused_by_name():
    def peek(state: Annotated[dict, LangGraphInjectedState]) -> str:
        """Peek."""

    def leave() -> LangGraphCommand:
        """Leave."""
        return LangGraphCommand(goto="x")

    with pytest.raises(TypeError, match=r"'state' of the tool 'peek' is LangGraph's InjectedState"):
        ToolNode([peek])
    with pytest.raises(TypeError, match="LangGraph's Command"):
        ToolNode([leave]).invoke([call("leave")])


def test_inputs_and_options_that_cannot_work_are_named():
    with pytest.raises(ValueError, match="under 'messages'; give `messages_key`"):
        ToolNode([divide]).invoke({"chat": ["hi"]})
    with pytest.raises(ValueError, match="No AIMessage"):
        ToolNode([divide]).invoke(["hi"])
    with pytest.raises(TypeError, match="must be a list of tools"):
        ToolNode(tool(divide))
    with pytest.warns(UserWarning, match="Two tools are named 'divide'"):
        ToolNode([divide, tool("divide")(nap)])
    with pytest.raises(NotImplementedError, match="The tool 'nap' is async"):
        ToolNode([nap]).invoke([call("nap")])
    with pytest.raises(NotImplementedError, match="wrap_tool_call"):
        ToolNode([divide], wrap_tool_call=print)


def test_without_langchain_routing_works_and_the_rest_says_what_to_install():
    program = (
        "import sys; sys.modules['langchain_core'] = None\n"
        "from wireloop.prebuilt import tools_condition\n"
        "print(tools_condition([{'role': 'assistant', 'tool_calls': [1]}]))\n"
        "from wireloop.prebuilt import ToolNode"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout == "tools\n"
    assert "ToolNode needs langchain-core. Install it with `pip install langchain-core`" in ran.stderr
