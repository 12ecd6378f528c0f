import asyncio
from dataclasses import dataclass
from itertools import product
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.prebuilt import create_react_agent as create_langgraph_agent
from pydantic import BaseModel

from tests.prebuilt.fakes import Scripted, both_ways, call
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.checkpoint.sqlite import SqliteSaver
from wireloop.graph import add_messages
from wireloop.managed import RemainingSteps
from wireloop.prebuilt import create_react_agent
from wireloop.prebuilt.chat_agent_executor import AgentState, AgentStatePydantic
from wireloop.store.memory import InMemoryStore
from wireloop.types import Command, interrupt

THREAD = {"configurable": {"thread_id": "t"}}
QUESTION = {"messages": "2+3?"}


class Answer(BaseModel):
    answer: str


@dataclass
class DataclassState:
    messages: Annotated[list, add_messages]
    remaining_steps: RemainingSteps = 25


def add(a: int, b: int) -> int:
    """Add."""
    return a + b


def adder():
    return Scripted(replies=[[call("add", a=2, b=3), call("add", "2", a=1, b=1)], "It is 5"])


def contents(messages):
    return [message.content for message in messages]


@both_ways
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_agent_loops_until_the_model_answers(way, version):
    agent = create_react_agent(adder(), [add], version=version, name="calc", response_format=Answer)
    state = way.invoke(agent, QUESTION)
    assert contents(state["messages"]) == ["2+3?", "", "5", "2", "It is 5"]
    assert state["messages"][-1].name == "calc"
    assert state["structured_response"] == Answer(answer="It is 5")


def prompt_from_store(state, config, *, store):
    return [store.get(("prompts",), config["configurable"]["thread_id"]).value["text"], *state["messages"]]


@both_ways
@pytest.mark.parametrize(
    "prompt",
    [
        "Be brief",
        SystemMessage("Be brief"),
        prompt_from_store,
        lambda state: SystemMessage("Be brief") + state["messages"],
        ChatPromptTemplate([("system", "Be brief"), ("placeholder", "{messages}")]),
    ],
)
def test_the_prompt_reaches_the_model_and_stays_out_of_the_conversation(way, prompt):
    model, store = Scripted(replies=["5"]), InMemoryStore()
    store.put(("prompts",), "t", {"text": "Be brief"})
    state = way.invoke(create_react_agent(model, [], prompt=prompt, store=store), QUESTION, THREAD)
    assert contents(model.prompts[0]) == ["Be brief", "2+3?"]
    assert contents(state["messages"]) == ["2+3?", "5"]


@both_ways
@pytest.mark.parametrize("schema", [AgentState, AgentStatePydantic, DataclassState])
def test_a_hook_can_trim_what_the_model_sees(way, schema):
    model = Scripted(replies=["5"])
    agent = create_react_agent(
        model, [add], state_schema=schema, pre_model_hook=lambda _: {"llm_input_messages": ["short"]}
    )
    assert contents(way.invoke(agent, QUESTION)["messages"]) == ["2+3?", "5"]
    assert contents(model.prompts[0]) == ["short"]


@both_ways
def test_a_call_that_the_later_hook_answers_is_not_run(way):
    def veto(state):
        return {
            "messages": [ToolMessage("refused", tool_call_id="1")] if state["messages"][-1].tool_calls else []
        }

    state = way.invoke(create_react_agent(adder(), [add], post_model_hook=veto), QUESTION)
    assert contents(state["messages"]) == ["2+3?", "", "refused", "2", "It is 5"]


@both_ways
def test_a_return_direct_tool_ends_the_run_even_beside_another(way):
    model = Scripted(replies=[[call("add", a=2, b=3), call("final", "2", a=1, b=1)]])
    agent = create_react_agent(model, [add, tool("final", return_direct=True)(add)])
    assert contents(way.invoke(agent, QUESTION)["messages"]) == ["2+3?", "", "5", "2"]


def test_an_agent_that_runs_out_of_steps_says_so():
    agent = create_react_agent(Scripted(replies=[[call("add", a=1, b=1)]]), [add])
    last = agent.invoke(QUESTION, {"recursion_limit": 6})["messages"][-1]
    assert last.content == "Sorry, need more steps to process this request."


@both_ways
def test_the_model_can_be_picked_for_each_call(way):
    agent = create_react_agent(lambda state, runtime: Scripted(replies=[runtime.context]), [])
    assert way.invoke(agent, QUESTION, context="large")["messages"][-1].content == "large"


def test_an_async_picker_needs_an_async_call():
    async def pick(state, runtime):
        return Scripted(replies=["5"])

    agent = create_react_agent(pick, [])
    assert asyncio.run(agent.ainvoke(QUESTION))["messages"][-1].content == "5"
    with pytest.raises(RuntimeError, match="ainvoke"):
        agent.invoke(QUESTION)


@both_ways
def test_a_call_that_finished_is_not_repeated_when_its_sibling_is_approved(way):
    ran = []

    def add(a: int, b: int) -> int:
        """Add."""
        if a == 1:
            interrupt("Approve?")
        ran.append(a)
        return a + b

    agent = create_react_agent(adder(), [add], checkpointer=InMemorySaver())
    way.invoke(agent, QUESTION, THREAD)
    assert way.invoke(agent, Command(resume=True), THREAD)["messages"][-1].content == "It is 5"
    assert ran == [2, 1]


def test_the_journal_of_a_tool_loop_grows_in_proportion(tmp_path):
    def size_after(turns):
        replies = [[call("add", str(turn), a=turn, b=1)] for turn in range(turns)]
        with SqliteSaver.from_conn_string(str(path := tmp_path / f"{turns}.db")) as saver:
            agent = create_react_agent(Scripted(replies=[*replies, "done"]), [add], checkpointer=saver)
            agent.invoke(QUESTION, THREAD)
        return path.stat().st_size

    assert size_after(200) < 5 * size_after(50)


def test_a_key_given_in_the_config_is_not_saved():
    agent = create_react_agent(adder(), [add], checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "t", "user": "ada", "OPENAI_API_KEY": "sk-secret"}}
    agent.invoke({"messages": "2+3?"}, config)
    assert agent.get_state(config).metadata.keys() == {"user", "source", "step", "parents"}


def test_mistakes_in_setting_up_are_named():
    with pytest.raises(ValueError, match=r"bound to the tools \['other'\], but the agent has \['add'\]"):
        create_react_agent(adder().bind_tools([tool("other")(add)]), [add])
    with pytest.raises(ValueError, match="structured_response"):
        create_react_agent(adder(), [add], state_schema=AgentState, response_format=Answer)
    with pytest.raises(ValueError, match="do not have a corresponding ToolMessage"):
        create_react_agent(adder(), [add]).invoke({"messages": AIMessage("", tool_calls=[call("add")])})


@pytest.mark.filterwarnings("ignore:create_react_agent has been moved")
@pytest.mark.parametrize(("tools", "before", "after", "form"), list(product([[], [add]], *[[0, 1]] * 3)))
def test_every_shape_is_drawn_as_langgraph_draws_it(tools, before, after, form):
    options = {
        "pre_model_hook": (lambda state: None) if before else None,
        "post_model_hook": (lambda state: None) if after else None,
        "response_format": Answer if form else None,
    }
    ours, theirs = (make(adder(), tools, **options) for make in (create_react_agent, create_langgraph_agent))
    assert ours.get_graph().draw_mermaid() == theirs.get_graph().draw_mermaid()
