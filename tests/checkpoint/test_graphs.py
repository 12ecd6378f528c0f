"""Storage faults as a graph's user meets them."""

import asyncio
import dataclasses
import json
import operator
import signal
import subprocess
import sys
import threading
import warnings
from itertools import pairwise
from pathlib import Path
from typing import Annotated, TypedDict

import pytest

from tests.checkpoint.test_databases import drop_connections, lose_first_replies
from tests.checkpoint.threads import cold, stored_bytes, writing
from wireloop import workers
from wireloop.checkpoint import open_saver, prune, timeline
from wireloop.checkpoint.errors import (
    StorageError,
    ThreadTakenError,
    UnreadableValueError,
    UnstorableValueError,
)
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.checkpoint.postgres import PostgresSaver
from wireloop.func import task
from wireloop.graph import END, START, MessagesState, StateGraph
from wireloop.testing import run_to_end
from wireloop.types import Command, RetryPolicy, Send, interrupt

CONFIG = {"configurable": {"thread_id": "t"}}
EXAMPLES = Path(__file__).parents[2] / "examples"


class Log(TypedDict):
    log: Annotated[list, operator.add]


def loop(node, steps, saver, schema=Log):
    builder = StateGraph(schema).add_node("a", node).add_edge(START, "a")
    return builder.add_conditional_edges(
        "a", lambda state: "a" if len(state["log"]) < steps else END
    ).compile(saver)


@dataclasses.dataclass
class Ticket:
    number: int


def test_a_class_that_has_gone_is_named_and_storage_is_untouched(saver, monkeypatch):
    graph = loop(lambda state: {"log": [Ticket(1)]}, 1, saver)
    graph.invoke({"log": []}, CONFIG)
    before = stored_bytes(saver)
    with monkeypatch.context() as without:
        without.setitem(sys.modules, __name__, None)
        for use in (graph.get_state, lambda config: graph.invoke({"log": []}, config)):
            with pytest.raises(UnreadableValueError, match=r"log\[0\].*Ticket"):
                use(CONFIG)
        assert timeline(saver, "t")["state"]["log"][0]["number"] == 1
    assert (stored_bytes(saver), graph.get_state(CONFIG).values) == (before, {"log": [Ticket(1)]})


def test_a_new_process_reads_messages_of_classes_that_langchain_has_yet_to_load(tmp_path):
    from langchain_core.messages import ToolMessage

    builder = StateGraph(MessagesState).add_node(
        "a", lambda _: {"messages": [ToolMessage("", tool_call_id="1")]}
    )
    with open_saver(tmp_path / "a.db", create=True) as saver:
        builder.add_edge(START, "a").compile(saver).invoke({"messages": []}, CONFIG)
    read = "import langchain_core, wireloop.checkpoint as c; print(c.open_saver('a.db').load('t').values)"
    assert "ToolMessage(" in subprocess.check_output([sys.executable, "-c", read], cwd=tmp_path, text=True)


def test_turns_through_a_subgraph_store_each_message_a_few_times_at_most(saver):
    child = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": [("ai", "a" * 1000)]})
    graph = StateGraph(MessagesState).add_node("child", child.add_edge(START, "reply").compile())
    graph = graph.add_edge(START, "child").compile(saver)
    sizes = []
    for _ in range(40):
        graph.invoke({"messages": ["q" * 1000]}, CONFIG)
        sizes.append(stored_bytes(saver))
    assert sizes[-1] < 2.1 * sizes[19] < 20 * 2.1 * 6000


def test_handing_a_conversation_from_agent_to_agent_stores_only_what_is_new(saver):
    def hand_over(state):
        update = {"messages": [*state["messages"], ("ai", "a" * 1000)]}
        return Command(graph=Command.PARENT, update=update, goto=END)

    child = StateGraph(MessagesState).add_node(hand_over).add_edge(START, "hand_over").compile()
    graph = StateGraph(MessagesState).add_node("child", child).add_edge(START, "child").compile(saver)
    sizes = []
    for _ in range(40):
        graph.invoke({"messages": ["q" * 1000]}, CONFIG)
        sizes.append(stored_bytes(saver))
    assert sizes[-1] < 2.1 * sizes[19]


@pytest.mark.parametrize("stateful", [None, True])
def test_a_conversation_that_is_passed_whole_in_and_out_stores_only_what_is_new(saver, stateful):
    def hand_over(state):
        update = {"messages": [*state["messages"], ("ai", interrupt("?"))]}
        return Command(graph=Command.PARENT, update=update, goto=END)

    child = StateGraph(MessagesState).add_node(hand_over).add_edge(START, "hand_over").compile(stateful)
    graph = StateGraph(MessagesState).add_node("child", child).add_edge(START, "child").compile(saver)
    sizes, messages, said = [], [], []
    for turn in range(24):
        said += f"{turn:q>1000}", f"{turn:a>1000}"
        graph.invoke({"messages": [*messages, said[-2]]}, CONFIG)
        messages = graph.invoke(Command(resume=said[-1]), CONFIG)["messages"]
        sizes.append(stored_bytes(cold(saver)))
    assert sizes[-1] < 2.15 * sizes[11]
    inputs = [*graph.get_state_history(CONFIG, filter={"source": "input"})][::-1]
    for turn, state in enumerate(inputs):
        assert [one.content for one in state.values["messages"]] == said[: 2 * turn]
        assert [one.content for one in state.tasks[0].result["messages"]] == said[: 2 * turn + 1]
    assert graph.invoke(None, inputs[-1].config)["messages"] == messages[:-1]
    child_ns = saver.namespaces("t")[1 if stateful else -2]
    handed = [task.result for found in saver.history("t", child_ns) for task in found.tasks.values()]
    assert max(len(value) for one in handed if one for _, value in one.writes) == len(said)


def test_an_input_is_the_same_after_the_key_that_it_repeats_has_grown(saver):
    first = [f"{n:>100}" for n in range(9)]
    with writing(saver) as writer:
        writer.commit({"log": first[:-1]}, step=0)
        writer.commit({"log": first}, step=1)
        writer.commit({"~input:log": first}, step=2)
        writer.commit({"log": [*first, 1]}, step=3)
        writer.commit({"log": [2, *first], "~more:log": [*first, 1, 3]}, step=4)
    for _ in range(2):
        values = saver.load("t").values
        assert values == {"log": [2, *first], "~input:log": first, "~more:log": [*first, 1, 3]}
        cold(saver)


@pytest.mark.filterwarnings("ignore:The subgraph")
def test_commands_for_the_parent_outlast_a_siblings_question(saver):
    def hand_over(state):
        calls.append(1)
        updates = [{"log": [*state["log"], "a:b"]}, {}, None, [("log", ["pair"])], {"log": ["last"]}]
        return [Command(graph=Command.PARENT, update=update) for update in updates]

    child = StateGraph(Log).add_node(hand_over).add_node("ask", lambda _: interrupt("?") and None)
    child = child.add_edge(START, "hand_over").add_edge(START, "ask").compile()
    graph, calls = StateGraph(Log).add_node("child", child).add_edge(START, "child").compile(saver), []
    graph.invoke({"log": ["x" * 400]}, CONFIG)
    cold(saver)
    assert graph.invoke(Command(resume=1), CONFIG) == {"log": ["x" * 400] * 2 + ["a:b", "pair", "last"]}
    assert calls == [1]


def test_what_sends_have_in_common_is_stored_once_and_comes_back_to_each(saver):
    def spread(state):
        return [Send("work", {"n": n, **state, "own": [n // 50]}) for n in range(100)]

    def work(arg):
        return {"log": [(interrupt("?") if arg["n"] == 70 else 0) or (*arg, len(arg["log"][0]), *arg["own"])]}

    graph = StateGraph(Log).add_node("work", work).add_conditional_edges(START, spread).compile(saver)
    graph.invoke({"log": ["x" * 100_000]}, CONFIG)
    assert stored_bytes(saver) < 250_000
    cold(saver)
    log = graph.invoke(Command(resume=0), CONFIG)["log"]
    assert log[1:] == [("n", "log", "own", 100_000, n // 50) for n in range(100)]


def test_sends_may_share_a_value_under_a_key_that_equals_only_itself(saver):
    arg = {float("nan"): ["shared"]}
    builder = StateGraph(Log).add_node("work", lambda arg: {"log": [*arg.values()]})
    graph = builder.add_conditional_edges(START, lambda _: [Send("work", arg)] * 2).compile(saver)
    graph.invoke({"log": []}, CONFIG, interrupt_before=["work"])
    cold(saver)
    assert graph.invoke(None, CONFIG) == {"log": [["shared"]] * 2}


def test_a_run_goes_on_through_dropped_connections(postgres_url):
    def work(state):
        drop_connections(postgres_url)
        return {"log": [len(state["log"])]}

    with PostgresSaver.from_conn_string(postgres_url + "&application_name=dropped") as saver:
        graph = loop(work, 3, saver)
        assert graph.invoke({"log": []}, CONFIG) == graph.get_state(CONFIG).values == {"log": [0, 1, 2]}
        assert len(list(graph.get_state_history(CONFIG))) == 5


def threads_that_use(database, monkeypatch):
    threads = set()
    for name in ("query", "run", "transaction"):
        use = getattr(database, name)
        monkeypatch.setattr(
            database, name, lambda *given, use=use: threads.add(threading.get_ident()) or use(*given)
        )
    return threads


@pytest.mark.parametrize("durability", ["async", "sync"])
def test_each_step_is_committed_before_the_next_and_off_the_event_loop(location, durability, monkeypatch):
    async def work(state):
        return {"log": [len(other.load("t").values["log"])]}

    with open_saver(location, create=True) as saver, open_saver(location) as other:
        threads = threads_that_use(saver.database, monkeypatch)
        final = asyncio.run(loop(work, 4, saver).ainvoke({"log": []}, CONFIG, durability=durability))
    assert final == {"log": [0, 1, 2, 3]}
    assert threads and threading.get_ident() not in threads


def sending(work, width, saver):
    builder = StateGraph(Log).add_node("work", work)
    builder.add_conditional_edges(START, lambda state: [Send("work", item) for item in range(width)])
    return builder.compile(saver)


def hold_results(saver, monkeypatch, ran, may_store):
    """Once a node has run, storage takes nothing until it `may_store`."""
    append = saver.storage.append

    def slow_append(*given):
        assert not ran or may_store.wait(10)
        append(*given)

    monkeypatch.setattr(saver.storage, "append", slow_append)


def test_async_siblings_share_a_few_threads_for_their_results(location, monkeypatch):
    ran, may_store = [], threading.Event()

    async def work(item):
        ran.append(item)
        if item == 299:
            may_store.set()
        return {"log": [item]}

    with open_saver(location, create=True) as saver:
        hold_results(saver, monkeypatch, ran, may_store)
        threads, borrowed, borrow = threads_that_use(saver.database, monkeypatch), [], workers.borrow
        monkeypatch.setattr(workers, "borrow", lambda: borrowed.append(1) or borrow())
        final = asyncio.run(sending(work, 300, saver).ainvoke({"log": []}, CONFIG))
    assert final == {"log": [*range(300)]}
    assert threading.get_ident() not in threads
    assert len(borrowed) < 20


@pytest.mark.parametrize("delay", [0, 0.2])
@pytest.mark.parametrize("ending", ["a failure", "a refused value", "a cancellation"])
def test_async_siblings_that_wait_to_be_stored_are_kept(location, monkeypatch, ending, delay):
    ran, may_store = [], threading.Event()

    async def work(item):
        ran.append(item)
        await asyncio.sleep(0.005 * item)  # The first result's write has begun before the others finish.
        if item == 5 and not may_store.is_set():
            asyncio.get_running_loop().call_later(delay, may_store.set)
            if ending == "a refused value":
                return {"log": [may_store]}
            if ending == "a failure":
                raise ValueError
            calls[0].cancel()
            await asyncio.Event().wait()
        return {"log": [item]}

    async def first_call():
        calls.append(asyncio.current_task())
        await graph.ainvoke({"log": []}, CONFIG)

    with open_saver(location, create=True) as saver:
        graph, calls = sending(work, 6, saver), []
        hold_results(saver, monkeypatch, ran, may_store)
        with pytest.raises((ValueError, UnstorableValueError, asyncio.CancelledError)):
            asyncio.run(first_call())
        assert asyncio.run(graph.ainvoke(None, CONFIG)) == {"log": [*range(6)]}
    assert ran == [*range(6), 5]


@pytest.mark.parametrize(("durability", "synced"), [("async", 1), ("sync", 4), ("exit", 1)])
def test_how_many_commits_wait_for_the_disk(tmp_path, durability, synced):
    with open_saver(tmp_path / "a.db", create=True) as saver:
        graph, statements = loop(lambda state: {"log": [1]}, 3, saver), []
        saver.database._link.connection.set_trace_callback(statements.append)
        graph.invoke({"log": []}, CONFIG, durability=durability)
    level, levels, in_transaction = "FULL", [], False
    for statement in map(str.strip, statements):
        if statement.startswith("PRAGMA synchronous"):
            level = statement.split()[-1]
        elif statement.startswith("BEGIN"):
            in_transaction = True
        elif statement == "COMMIT" or (statement.startswith(("INSERT", "UPDATE")) and not in_transaction):
            in_transaction = False
            levels.append(level)
    assert (levels[-1], levels.count("FULL")) == ("FULL", synced)


@pytest.mark.parametrize("workload", ["super-steps", "dataflow"])
def test_a_thread_that_is_pruned_at_every_pause_ends_the_same(saver, workload):
    from tests.checkpoint.workloads import WORKLOADS, answer

    began, usual = [], []
    expected = run_to_end(*WORKLOADS[workload](usual.append), saver, "whole", answer=answer).outputs

    def prune_and_answer(question):
        prune(saver, keep_last=1, thread_ids=["t"])
        return answer(question)

    assert (
        run_to_end(*WORKLOADS[workload](began.append), saver, "t", answer=prune_and_answer).outputs
        == expected
    )
    assert sorted(began) == sorted(usual)
    assert stored_bytes(saver) < stored_bytes(saver, "whole") / 2


DIES_IN_MID_EPISODE = """
import os, signal, sys
from wireloop import Graph
from wireloop.checkpoint import open_saver
from wireloop.dataflow import load_nodes

def die(event):
    if event.kind == "node_finish" and event.node_type == "gym__step" and event.step == 5:
        os.kill(os.getpid(), signal.SIGKILL)

load_nodes("doorkey_nodes.py")
saver = open_saver(sys.argv[1], create=True)
Graph.load("doorkey.json").run({"seed": 3}, checkpointer=saver, thread_id="t", on_event=die)
"""


def test_doorkey_killed_in_mid_episode_resumes_to_the_same_outputs(tmp_path):
    def wireloop(command, *options):
        target = ["doorkey.json", "--nodes", "doorkey_nodes.py", "--json"]
        shown = subprocess.check_output(
            [sys.executable, "-m", "wireloop", command, *target, *options], cwd=EXAMPLES
        )
        return json.loads(shown)["outputs"]

    database = str(tmp_path / "a.db")
    killed = subprocess.run([sys.executable, "-c", DIES_IN_MID_EPISODE, database], cwd=EXAMPLES)
    with open_saver(database) as saver:
        assert (killed.returncode, saver.thread("t").status) == (-signal.SIGKILL, "crashed")
    assert wireloop("resume", "--db", database, "--thread", "t") == wireloop("run", "--input", "seed=3")


def late_barrier(sources, saver, **options):
    names = [f"source{number:04}" for number in range(sources)]
    builder = StateGraph(Log).add_node("join", lambda state: {"log": ["joined"]})
    for earlier, name in pairwise([START, *names]):
        builder.add_node(name, lambda state: None).add_edge(earlier, name)
    return builder.add_edge(names, "join").compile(saver, **options)


def test_a_barrier_whose_sources_arrive_singly_stores_each_arrival_once():
    sizes = []
    for sources in (50, 500):
        saver = InMemorySaver()
        assert late_barrier(sources, saver).invoke({"log": []}, CONFIG) == {"log": ["joined"]}
        sizes.append(stored_bytes(saver))
    assert sizes[1] < 12 * sizes[0]


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_the_arrivals_at_a_barrier_outlast_a_pause_pruning_and_a_fork(saver, durability):
    graph = late_barrier(4, saver, interrupt_before=["source0002"])
    graph.invoke({"log": []}, CONFIG, durability=durability)
    prune(saver, keep_last=1)
    paused = graph.get_state(CONFIG).config
    assert [*cold(saver).load("t").barriers.values()] == [["source0000", "source0001"]]
    for config in (CONFIG, paused):
        assert graph.invoke(None, config, durability=durability) == {"log": ["joined"]}
        assert cold(saver).load("t").values == {"log": ["joined"]}


def test_siblings_that_end_together_are_each_stored_or_refused_on_their_own(saver):
    together, ran, refused = threading.Barrier(8, timeout=30), [], [len]

    def work(number):
        ran.append(number)
        if refused:
            together.wait()
        return {"log": [*refused] if number == 5 and refused else [number]}

    builder = StateGraph(Log).add_node("work", work)
    graph = builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(8)]).compile(saver)
    with pytest.raises(UnstorableValueError, match="from node 'work'"):
        graph.invoke({"log": []}, CONFIG)
    refused.clear()
    assert graph.invoke(None, CONFIG) == {"log": [*range(8)]}
    assert ran[8:] == [5]


def test_a_retried_caller_runs_the_subgraph_of_its_task_again(saver):
    failures = [ConnectionError()]

    def flaky(state):
        if failures:
            raise failures.pop()
        return {"log": ["done"]}

    child = StateGraph(Log).add_node("flaky", flaky).add_edge(START, "flaky").compile()
    call = task(lambda: child.invoke({"log": []}))
    retry = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(Log).add_node("a", lambda state: call().result(), retry_policy=retry)
    assert builder.add_edge(START, "a").compile(saver).invoke({"log": []}, CONFIG) == {"log": ["done"]}


def test_a_one_step_run_takes_three_round_trips_and_is_stored_before_its_node_runs(postgres_url):
    with PostgresSaver(postgres_url) as saver, PostgresSaver(postgres_url) as other:
        graph = loop(lambda state: {"log": [other.load("t").step]}, 1, saver)
        saver.claim("earlier").close("done")
        execute, statements = saver.database._execute, []
        saver.database._execute = lambda *arguments: statements.append(arguments[1]) or execute(*arguments)
        assert graph.invoke({"log": []}, CONFIG) == {"log": [0]}
        assert len(statements) == 3
        assert ([found.step for found in other.history("t")], other.thread("t").status) == (
            [1, 0, -1],
            "done",
        )


def test_a_last_step_whose_reply_was_lost_lands_once_with_the_release(postgres_url, monkeypatch):
    with PostgresSaver(postgres_url) as saver:
        saver.setup()
        lose_first_replies(saver, monkeypatch)
        assert loop(lambda state: {"log": [1]}, 2, saver).invoke({"log": []}, CONFIG) == {"log": [1, 1]}
        assert ([found.step for found in saver.history("t")], saver.thread("t").status) == (
            [2, 1, 0, -1],
            "done",
        )


def assert_last_step_is_refused(location, meddling, error):
    with open_saver(location, create=True) as saver:
        graph = loop(lambda state: {"log": [saver.database.execute(meddling)]}, 1, saver)
        with pytest.raises(error):
            graph.invoke({"log": []}, CONFIG)
        assert saver.database.query("SELECT id FROM {prefix}records WHERE id % 1024 = 3") == []


def test_a_last_step_does_not_land_once_its_claim_is_gone(location):
    assert_last_step_is_refused(location, "UPDATE {prefix}threads SET owner = 'another:1'", ThreadTakenError)


def test_a_last_step_is_not_built_on_steps_that_a_crashed_server_forgot(postgres_url):
    assert_last_step_is_refused(postgres_url, "DELETE FROM {prefix}records", StorageError)


def test_the_last_step_is_kept_when_the_warning_of_a_change_in_place_is_an_error(saver):
    def spoil(state):
        state["log"][0].append(len)
        return {"log": ["last"]}

    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="not stored"):
        loop(spoil, 2, saver).invoke({"log": [[]]}, CONFIG)
    assert cold(saver).load("t").values == {"log": [[], "last"]}


def test_a_run_that_goes_on_unrecorded_from_its_first_step_keeps_its_input(saver):
    class Spoilt(TypedDict):
        log: Annotated[list, lambda left, right: [len]]

    saver.on_refusal = lambda thread, error: None
    assert loop(lambda state: None, 1, saver, Spoilt).invoke({"log": [1]}, CONFIG) == {"log": [len]}
    assert (saver.thread("t").status, saver.load("t").source) == ("unrecorded", "input")


def test_the_input_is_stored_before_a_router_at_the_start_runs(saver):
    builder = StateGraph(Log).add_node("input", lambda state: {"log": ["stored"]})
    builder.add_conditional_edges(START, lambda state: saver.load("t").source)
    assert builder.compile(saver).invoke({"log": []}, CONFIG) == {"log": ["stored"]}


@pytest.mark.parametrize("nested", [False, True])
def test_each_checkpoint_has_the_edits_of_a_node_that_hands_back_the_whole_conversation(saver, nested):
    def revise(state):
        turn = len(state["messages"]) - 20
        if turn % 2:
            state["messages"][turn].content = f"revised in turn {turn}"
        return {"messages": [*state["messages"], ("ai", "more")]}

    if nested:
        revise = StateGraph(MessagesState).add_node("inner", revise).add_edge(START, "inner").compile()
    builder = StateGraph(MessagesState).add_node("a", revise).add_edge(START, "a")
    builder.add_conditional_edges("a", lambda state: "a" if len(state["messages"]) < 25 else END)
    graph = builder.compile(saver)
    graph.invoke({"messages": [("user", "a long question " * 20)] * 20}, CONFIG)
    revised = [
        [at for at, message in enumerate(state.values["messages"]) if "revised" in message.content]
        for state in graph.get_state_history(CONFIG)
    ]
    assert revised == [[1, 3], [1, 3], [1], [1], [], [], []]


def test_input_that_a_reducer_changes_in_place_is_stored_as_it_was_applied(saver):
    def marked(_, write):
        write.append("seen")
        return write

    graph = loop(lambda state: None, 0, saver, TypedDict("Marked", {"log": Annotated[list, marked]}))
    graph.invoke({"log": ["given"]}, CONFIG)
    assert [state.values["log"] for state in graph.get_state_history(CONFIG)][:2] == [["given", "seen"]] * 2


def test_a_write_that_the_reducer_ignores_is_not_replayed_into_the_list(saver):
    class Sparse(TypedDict):
        log: Annotated[list, lambda log, write: [*log, *filter(None, write or ())]]

    builder = StateGraph(Sparse).add_edge(START, "a").add_edge(START, "b")
    graph = (
        builder.add_node("a", lambda _: {"log": None}).add_node("b", lambda _: {"log": ["b"]}).compile(saver)
    )
    graph.invoke({"log": ["x" * 300]}, CONFIG)
    assert graph.copy({"checkpointer": cold(saver)}).get_state(CONFIG).values == {"log": ["x" * 300, "b"]}
