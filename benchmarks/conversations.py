"""Chats on SQLite that carry their whole conversation along, turn after turn, beside LangGraph."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TypedDict

from langchain_core.messages import AIMessage, HumanMessage

from benchmarks.graph_workloads import START, chain_of, new_thread
from benchmarks.harness import OURS, THEIRS, Row, race, within
from benchmarks.storage import APIS, FIVE_TIMES, SQLITE, THIRTY_TIMES, Files

TURNS = 30
TEXT = "word " * 60

Turn = Callable[[list, dict], list]
"""Takes the conversation so far and a thread's config, and returns it with two more messages."""


class Request(TypedDict):
    history: list
    reply: AIMessage


def reply(_):
    return {"messages": [AIMessage(TEXT)]}


def chat_state(api):
    return import_module(f"{api.package}.graph").MessagesState


def saying(graph) -> Turn:
    return lambda _, thread: graph.invoke({"messages": [HumanMessage(TEXT)]}, thread)["messages"]


def in_the_state(api, saver) -> Turn:
    return saying(chain_of(api, reply, 1, chat_state(api), checkpointer=saver))


def in_the_input(api, saver) -> Turn:
    graph = chain_of(api, reply, 1, chat_state(api), checkpointer=saver)
    return lambda said, thread: graph.invoke({"messages": [*said, HumanMessage(TEXT)]}, thread)["messages"]


def in_a_question(api, saver) -> Turn:
    def ask(state):
        return api.interrupt({"review": state["messages"]}) and reply(state)

    graph = chain_of(api, ask, 1, chat_state(api), checkpointer=saver)
    say = saying(graph)
    return lambda said, thread: say(said, thread) and graph.invoke(api.Command(resume=1), thread)["messages"]


def in_sends(api, saver) -> Turn:
    builder = api.StateGraph(chat_state(api)).add_node(
        "work", lambda arg: reply(arg) if arg["n"] == 0 else {}
    )
    builder.add_conditional_edges(START, lambda state: [api.Send("work", state | {"n": n}) for n in range(3)])
    return saying(builder.compile(checkpointer=saver))


def in_a_subgraph(api, saver) -> Turn:
    child = chain_of(api, lambda _: {"reply": AIMessage(TEXT)}, 1, Request)

    def call(state):
        return {"messages": [child.invoke({"history": state["messages"]})["reply"]]}

    return saying(chain_of(api, call, 1, chat_state(api), checkpointer=saver))


def in_a_task(api, saver) -> Turn:
    func = import_module(f"{api.package}.func")

    @func.task
    def answer(said):
        return [*said, AIMessage(TEXT)]

    @func.entrypoint(checkpointer=saver)
    def chat(message, *, previous=None):
        return answer([*(previous or []), message]).result()

    return lambda _, thread: chat.invoke(HumanMessage(TEXT), thread)


PLACES = {
    "only in the state": in_the_state,
    "in each input": in_the_input,
    "in each question": in_a_question,
    "in three Sends": in_sends,
    "in a subgraph's input": in_a_subgraph,
    "in a @task's result": in_a_task,
}


def talk(turn: Turn, turns: int) -> list:
    said, thread = [], new_thread()
    for _ in range(turns):
        said = turn(said, thread)
    return said


def rows() -> Iterator[Row]:
    logging.getLogger("langgraph").setLevel(logging.ERROR)  # It warns of each class that it reads back.
    with tempfile.TemporaryDirectory() as folder, ExitStack() as open_savers:
        files = Files(Path(folder), open_savers)
        for place, make in PLACES.items():
            turns = {engine: make(APIS[engine], files.saver(engine)) for engine in (OURS, THEIRS)}
            calls = {engine: partial(talk, turn, TURNS) for engine, turn in turns.items()}
            figures = race(calls, lambda said: len(said) == 2 * TURNS, per=TURNS, batches=3)
            name = f"{TURNS} turns with the conversation {place}"
            yield Row(f"{name}; per turn", "µs", figures, FIVE_TIMES, THIRTY_TIMES)
            sizes = {OURS: size(make, files, 10 * TURNS), f"{TURNS} turns": size(make, files, TURNS)}
            yield Row(
                "the same at ten times as many; file size per turn",
                "bytes",
                sizes,
                within(1.1, f"{TURNS} turns"),
            )


def size(make, files: Files, turns: int) -> float:
    with SQLITE[OURS].from_conn_string(path := files.path()) as saver:
        talk(make(APIS[OURS], saver), turns)
    return Path(path).stat().st_size / turns
