"""Each thread is begun on LangGraph, imported, and finished on both; the two must agree."""

import asyncio
import importlib
import operator
import sqlite3
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver as TheirMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver as TheirPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver as TheirSqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver as TheirAsyncSqliteSaver

from wireloop.checkpoint import aimport_threads, import_threads, open_saver
from wireloop.checkpoint.errors import ForeignThreadError
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.errors import JournalError

CONFIG = {"configurable": {"thread_id": "t"}}


def engine(name):
    modules = [importlib.import_module(f"{name}.{part}") for part in ("graph", "types")]
    names = ("StateGraph", "START", "MessagesState", "Send", "Command", "interrupt")
    found = {key: next(getattr(module, key) for module in modules if hasattr(module, key)) for key in names}
    return SimpleNamespace(**found, calls=[])


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    note: str


def add(api, builder, name, questions=0, **options):
    def node(state):
        api.calls.append(name)
        label = f"{name}{state.get('n', '')}"
        return {"log": [[label, *(api.interrupt(f"{label}?{n}") for n in range(questions))]]}

    builder.add_node(name, node, **options)


def two_questions_and_a_sibling(api):
    builder = api.StateGraph(State)
    add(api, builder, "ask", 2)
    add(api, builder, "sibling")
    add(api, builder, "after")
    return builder.add_edge(api.START, "ask").add_edge(api.START, "sibling").add_edge("sibling", "after")


def sends(api):
    builder = api.StateGraph(State)
    add(api, builder, "ask", 1)
    add(api, builder, "work")
    targets = ["work", "ask", "work", "ask"]
    return builder.add_conditional_edges(
        api.START, lambda _: [api.Send(to, {"n": n}) for n, to in enumerate(targets)]
    )


def join_and_deferred(api):
    builder = api.StateGraph(State)
    for name, questions in (("a", 0), ("b", 0), ("ask", 1), ("join", 1)):
        add(api, builder, name, questions)
    add(api, builder, "last", 1, defer=True)
    builder.add_edge(api.START, "a").add_edge(api.START, "b").add_edge("b", "ask").add_edge("a", "last")
    return builder.add_edge(["a", "ask"], "join")


def nested(api, checkpointer=None):
    builder = two_questions_and_a_sibling(api)
    for depth in range(2):
        child = builder.compile(checkpointer=checkpointer)
        builder = api.StateGraph(State).add_node("child", child).add_edge(api.START, "child")
        add(api, builder, f"end{depth}")
        builder.add_edge("child", f"end{depth}")
    return builder


def stateful(api):
    return nested(api, checkpointer=True)


def answer_one(api, graph):
    (first, *_) = sorted(graph.get_state(CONFIG).interrupts, key=lambda asked: asked.value)
    return graph.invoke(api.Command(resume={first.id: first.value + "!"}), CONFIG)


def summary(snapshot):
    questions = sorted(asked.value for asked in snapshot.interrupts)
    return (
        snapshot.values,
        sorted(snapshot.next),
        snapshot.metadata["step"],
        snapshot.metadata["source"],
        questions,
    )


@pytest.mark.filterwarnings("ignore:.*subgraph")
@pytest.mark.parametrize("answered", [0, 1])
@pytest.mark.parametrize("build", [two_questions_and_a_sibling, sends, join_and_deferred, nested, stateful])
def test_a_waiting_run_ends_as_it_would_have_on_langgraph(build, answered):
    them, us = engine("langgraph"), engine("wireloop")
    theirs, ours = build(them).compile(TheirMemorySaver()), build(us).compile(InMemorySaver())
    theirs.invoke({"log": ["go"], "note": "n"}, CONFIG)
    for _ in range(answered):
        answer_one(them, theirs)
    assert import_threads(theirs.checkpointer, ours.checkpointer).copied == ["t"]
    assert [*map(summary, ours.get_state_history(CONFIG))] == [
        *map(summary, theirs.get_state_history(CONFIG))
    ]
    them.calls.clear()
    while ours.get_state(CONFIG).interrupts:
        found, expected = answer_one(us, ours), answer_one(them, theirs)
    assert (found, sorted(us.calls)) == (expected, sorted(them.calls))


def test_branches_times_and_metadata_are_kept_and_the_conversation_goes_on():
    def chat(api, saver):
        builder = api.StateGraph(api.MessagesState).add_node(
            "bot", lambda state: {"messages": [("ai", "hello")]}
        )
        return builder.add_edge(api.START, "bot").compile(saver)

    theirs, ours = chat(engine("langgraph"), TheirMemorySaver()), chat(engine("wireloop"), InMemorySaver())
    theirs.invoke({"messages": ["one"]}, CONFIG | {"metadata": {"user": "ann"}})
    fork = theirs.get_state(CONFIG).config
    theirs.invoke({"messages": ["two"]}, CONFIG)
    theirs.invoke({"messages": ["instead"]}, fork)
    import_threads(theirs.checkpointer, ours.checkpointer)

    def history(graph):
        snapshots = list(graph.get_state_history(CONFIG))
        configs = [None, *(snapshot.config for snapshot in snapshots)]
        return [
            (s.values, s.metadata, datetime.fromisoformat(s.created_at), configs.index(s.parent_config))
            for s in snapshots
        ]

    assert history(ours) == history(theirs)
    ours.update_state(CONFIG, {"messages": ["edit"]})
    said = [message.content for message in ours.invoke({"messages": ["three"]}, CONFIG)["messages"]]
    assert said == ["one", "hello", "instead", "hello", "edit", "three", "hello"]


def test_threads_move_within_the_database_that_langgraph_used(location):
    them, us = engine("langgraph"), engine("wireloop")
    opened = TheirPostgresSaver if "://" in location else TheirSqliteSaver
    with opened.from_conn_string(location) as source, open_saver(location, create=True) as target:
        source.setup()
        theirs, ours = join_and_deferred(them).compile(source), join_and_deferred(us).compile(target)
        theirs.invoke({"log": []}, CONFIG)
        with pytest.raises(ForeignThreadError, match="import_threads"):
            ours.invoke({"log": []}, CONFIG)
        assert import_threads(source, target) == (["t"], [])
        assert import_threads(source, target, ["t"]) == ([], ["t"])
        assert target.thread("t").status == "interrupted"
        for _ in range(3):
            found, expected = answer_one(us, ours), answer_one(them, theirs)
        assert found == expected


def test_an_async_saver_and_one_of_our_own_can_be_the_source(tmp_path):
    first, second = InMemorySaver(), InMemorySaver()

    async def main():
        async with TheirAsyncSqliteSaver.from_conn_string(str(tmp_path / "a.db")) as source:
            await sends(engine("langgraph")).compile(source, interrupt_before=["work"]).ainvoke({}, CONFIG)
            await aimport_threads(source, first)

    asyncio.run(main())
    import_threads(first, second)
    assert second.load("t").next == ("work", "ask", "work", "ask")


def test_a_thread_that_cannot_be_copied_is_named_and_the_others_are_copied(tmp_path):
    from langgraph.channels.delta import DeltaChannel

    class Delta(TypedDict):
        log: Annotated[list, DeltaChannel(lambda old, writes: [*old, *writes])]

    them, target = engine("langgraph"), InMemorySaver()
    with closing(sqlite3.connect(tmp_path / "a.db", check_same_thread=False)) as connection:
        source = TheirSqliteSaver(connection)
        for thread, schema in (("plain", State), ("delta", Delta)):
            builder = them.StateGraph(schema).add_node("a", lambda _: {"log": [1]}).add_edge(them.START, "a")
            builder.compile(source).invoke({"log": []}, {"configurable": {"thread_id": thread}})
        with pytest.raises(JournalError, match=r"'delta': it uses a DeltaChannel"):
            import_threads(source, target)
    assert [info.thread_id for info in target.threads()] == ["plain"]


def test_a_thread_of_the_functional_api_or_of_an_old_format_is_refused_by_name():
    from langgraph.checkpoint.base import empty_checkpoint
    from langgraph.func import entrypoint

    source, target = TheirMemorySaver(), InMemorySaver()
    entrypoint(checkpointer=source)(lambda given: given).invoke(1, CONFIG)
    old = {"configurable": {"thread_id": "old", "checkpoint_ns": ""}}
    source.put(old, empty_checkpoint() | {"v": 1}, {"source": "input", "step": -1}, {})
    with pytest.raises(JournalError, match=r"(?s)'t': .*functional API.*'old': .*format 1"):
        import_threads(source, target)
    assert not target.threads()
