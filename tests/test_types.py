import dataclasses
import pickle
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from wireloop.checkpoint.codec import dumps, loads
from wireloop.types import Command, GraphOutput, Overwrite, Send

VALUES = [
    Send("a", (1,), timeout=2),
    Command(update=(("a", 1),), goto=Send("a", 1)),
    Overwrite(1),
    GraphOutput(1),
]


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_a_value_is_equal_after_pickling_storing_or_replacing(value):
    for copy in (pickle.loads(pickle.dumps(value)), loads(dumps(value)), dataclasses.replace(value)):
        assert (copy, hash(copy)) == (value, hash(value))
        assert copy is not value


def test_a_repr_shows_what_was_given():
    assert (
        repr(Command(resume=False, goto=Send("a", 1))) == "Command(resume=False, goto=Send(node='a', arg=1))"
    )


def test_types_take_as_few_subscripts_as_programs_give():
    from wireloop.graph.state import CompiledStateGraph, StateGraph
    from wireloop.types import Checkpointer, StreamPart, ValuesStreamPart

    assert isinstance(StateGraph[dict](dict), StateGraph)
    assert CompiledStateGraph[dict, None].__origin__ is CompiledStateGraph
    assert ValuesStreamPart[int] in StreamPart[str, int].__args__
    assert isinstance(True, Checkpointer)


PROGRAM = """
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, assert_type

from wireloop import Graph
from wireloop.func import entrypoint, task
from wireloop.graph import END, START, MessagesState, StateGraph
from wireloop.graph.state import CompiledStateGraph
from wireloop.runtime import Runtime
from wireloop.types import Command, RetryPolicy, Send, StateSnapshot

class State(TypedDict):
    n: int

@dataclass
class Answer:
    text: str

def node(state: State, runtime: Runtime[Answer]) -> Command[Literal["b"]]:
    assert_type(runtime.context.text, str)
    return Command(goto="c")  # error

async def fan_out(state: State) -> list[Send]:
    return [Send("b", state)]

def takes_nothing() -> None: ...

builder = StateGraph(State, Answer, output_schema=Answer)
builder.add_node(node, retry_policy=RetryPolicy()).add_conditional_edges(START, fan_out, {1: END})
builder.add_node("child", StateGraph(MessagesState).compile())
builder.add_node("dataflow", Graph())
builder.add_node("b", takes_nothing)  # error
builder.add_node("b", node, retry=RetryPolicy())  # error
builder.add_edge(node, END)  # error
graph = builder.compile()
assert_type(graph, CompiledStateGraph[State, Answer, State, Answer])
graph.invoke({"n": "one"})  # error
graph.invoke({"n": 1}, durability="never")  # error
assert_type(graph.invoke({"n": 1}, version="v2").value, Answer)
assert_type(graph.get_state({}), StateSnapshot)
for part in graph.stream({"n": 1}, version="v2"):
    if part["type"] == "updates":
        assert_type(part["data"], dict[str, Any])

@task
def double(x: int) -> int:
    return 2 * x

@task(retry_policy=RetryPolicy())
async def shout(text: str) -> str:
    return text

@entrypoint()
async def flow(x: int) -> str:
    assert_type(double(x).result(), int)
    double("one")  # error
    return await shout("a")

flow.invoke("one")  # error
"""


def test_mypy_finds_a_users_mistakes_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(textwrap.dedent(PROGRAM))
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--follow-imports=silent",
        str(tmp_path / "program.py"),
    ]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    report = result.stdout + result.stderr
    found = {int(line) for line in re.findall(r"program.py:(\d+): error", report)}
    assert found == {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# error")}, report
