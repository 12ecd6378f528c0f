import asyncio
import multiprocessing
import os
import runpy
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.graph.topology.support import document, load
from wireloop.cache.memory import InMemoryCache
from wireloop.checkpoint import timeline
from wireloop.checkpoint.errors import UnknownThreadError, UnstorableValueError
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.errors import BadInputError, GraphRecursionError, InvalidUpdateError, RunCancelled
from wireloop.graph import START, StateGraph, load_topology
from wireloop.graph.topology.document import parse
from wireloop.types import Command, RetryPolicy, Send, interrupt

EXAMPLE = Path(__file__).parents[3] / "examples" / "topology"


def test_the_example_reviews_a_text():
    names = runpy.run_path(str(EXAMPLE / "review_nodes.py"))
    graph = load_topology(
        EXAMPLE / "review.json", node_types=names["NODE_TYPES"], conditions=names["CONDITIONS"]
    )
    assert graph.run({"text": "Add it"}).values["verdict"] == "accepted"
    assert graph.run({"text": "Simply add it"}).values["notes"] == ["avoid 'simply'"]


def test_sync_and_async_siblings_overlap(call):
    meeting = threading.Barrier(3, timeout=30)

    def blocking(state):
        meeting.wait()
        return {"log": "sync"}

    async def awaiting(state):
        await asyncio.to_thread(meeting.wait)
        return {"log": "async"}

    graph = load(document("S>a S>b S>c"), {"a": blocking, "b": awaiting, "c": blocking})
    assert call(graph, "run").values["log"] == ["sync", "async", "sync"]


def test_a_node_gets_the_answers_to_its_interrupts_in_turn(call, saver):
    graph = load(
        document("S>a"),
        {"a": lambda state: {"log": [interrupt("one"), interrupt("two")]}},
        checkpointer=saver,
    )
    assert call(graph, "run", thread_id=1).interrupts[0].value == "one"
    assert call(graph, "resume", 1, False).interrupts[0].value == "two"
    assert [question["value"] for question in timeline(saver, "1")["interrupts"]] == ["two"]
    assert call(graph, "resume", 1, "yes").values["log"] == [False, "yes"]


def test_a_state_graph_inside_a_node_pauses_and_resumes_with_it(call):
    ran = []
    child = StateGraph(dict).add_sequence(
        [("x", lambda s: ran.append("x")), ("y", lambda s: {"v": interrupt("?")})]
    )
    child = child.add_edge(START, "x").compile()
    graph = load(
        document("S>a"), {"a": lambda state: {"log": child.invoke({})["v"]}}, checkpointer=InMemorySaver()
    )
    assert call(graph, "run", thread_id="t").status == "interrupted"
    assert call(graph, "resume", "t", "yes").values["log"] == ["yes"]
    assert ran == ["x"]


def test_a_failure_in_the_first_step_can_be_resumed_and_names_its_node(call, saver):
    outcomes = [{"log": "mended"}, ValueError("broken")]

    def flaky(state):
        if isinstance(outcome := outcomes.pop(), Exception):
            raise outcome
        return outcome

    graph = load(document("S>a"), {"a": flaky}, checkpointer=saver)
    with pytest.raises(ValueError, match="node 'a' in step 1"):
        call(graph, "run", {"log": "given"}, thread_id="t")
    assert saver.thread("t").status == "failed"
    assert call(graph, "resume", "t").values["log"] == ["given", "mended"]


def test_a_run_starts_afresh_on_a_used_thread_and_reads_back_its_own_values(saver):
    graph = load(document("S>a"), {"a": lambda state: {"log": "a"}}, checkpointer=saver)
    graph.run({"log": "first"}, thread_id="t")
    graph.run(thread_id="t")
    assert graph.resume("t").values == {"log": ["a"]}


def test_an_ephemeral_channel_is_never_stored(saver):
    lock = threading.Lock()
    functions = {
        "a": lambda state: {"live": lock},
        "b": lambda state: {"log": "b"},
        "c": lambda s: {"log": bool(s["live"])},
    }
    graph = load(
        document("S>a S>b a>c", {"live": {"persistence": "ephemeral"}}), functions, checkpointer=saver
    )
    assert graph.run(thread_id="t").values == {"log": ["b", True], "live": lock}
    with pytest.raises(BadInputError, match="ephemeral channel 'live'"):
        graph.resume("t")


def test_an_unstorable_value_is_refused_and_the_mended_node_goes_on():
    values = ["mended", threading.Lock()]
    graph = load(document("S>a"), {"a": lambda state: {"log": values.pop()}}, checkpointer=InMemorySaver())
    with pytest.raises(UnstorableValueError):
        graph.run(thread_id="t")
    assert graph.resume("t").values["log"] == ["mended"]


def test_a_cancelled_run_frees_its_thread_and_can_be_resumed(saver):
    def cancel(event):
        if event.kind == "step_end":
            event.run.cancel()

    graph = load(document("S>a a>b"), dict.fromkeys("ab", lambda state: {"log": "ran"}), checkpointer=saver)
    with pytest.raises(RunCancelled):
        graph.run(thread_id="t", on_event=cancel)
    assert saver.thread("t").status == "cancelled"
    assert graph.resume("t")[:2] == ({"log": ["ran", "ran"]}, ["b"])


def test_misuse_of_threads_is_refused():
    functions = {"a": print}
    with pytest.raises(BadInputError, match="needs a checkpointer"):
        load(document("S>a", interrupt_before=["a"]), functions).run()
    graph = load(document("S>a"), functions, checkpointer=(saver := InMemorySaver()))
    with pytest.raises(BadInputError, match="thread_id"):
        graph.run()
    with pytest.raises(UnknownThreadError):
        graph.resume("typo")
    assert saver.threads() == []


def test_a_send_gets_a_private_state_even_from_a_reducer_that_works_in_place():
    def extend(old, new):
        old.extend(new)
        return old

    described = document("S>a a>w", {"items": {"reducer": "extend", "initial": []}})
    described["edges"].pop()
    functions = {
        "a": lambda state: [Send("w", {"items": [i]}) for i in (1, 2)],
        "w": lambda s: {"log": [s["items"]]},
    }
    assert load(described, functions, reducers={"extend": extend}).run().values == {
        "log": [[1], [2]],
        "items": [],
    }


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ({"lgo": 1}, "Did you mean 'log'"),
        (Command(goto="z"), "goto to 'z'"),
        ([Send("z", {})], "Send to 'z'"),
        (7, "returned 7"),
    ],
)
def test_a_bad_result_fails_the_run_by_name(returned, message):
    with pytest.raises(InvalidUpdateError, match=message):
        load(document("S>a"), {"a": lambda state: returned}).run()


def test_a_subgraph_that_never_ends_fails_the_run():
    described = document("S>outer")
    described["nodes"]["outer"] = {"type": "subgraph", "definition": document("S>a a>a")}
    with pytest.raises(GraphRecursionError, match="'outer' did not end within 50"):
        load(described, {"a": lambda state: None}).run()


def test_the_callers_retry_policy_beats_the_documents():
    attempts = []

    def failing(state):
        attempts.append(1)
        raise ConnectionError

    policy = RetryPolicy(initial_interval=0, max_attempts=4, jitter=False)
    graph = load(
        document("S>a", retry_policy={"max_retries": 1}), {"a": failing}, retry_policy_for={"a": policy}.get
    )
    with pytest.raises(ConnectionError):
        graph.run()
    assert len(attempts) == 4


def test_waits_are_whole_milliseconds_and_only_the_first_is_uncapped():
    def waits(**policy):
        retry = parse({"retry_policy": {"max_retries": 4, **policy}}, None).retry
        return [round(retry.delay(failures) * 1000) for failures in (1, 2, 3, 4)]

    assert waits(initial_delay_ms=3, backoff_multiplier=1.5, max_delay_ms=8) == [3, 4, 6, 8]
    assert waits(initial_delay_ms=50, max_delay_ms=8) == [50, 8, 8, 8]


def test_the_cache_serves_only_the_nodes_named():
    ran = []
    functions = {name: lambda state, name=name: ran.append(name) or {"log": name} for name in "ab"}
    graph = load(document("S>a a>b"), functions, cache=InMemoryCache(), cacheable=["a"])
    assert graph.run().values == graph.run().values == {"log": ["a", "b"]}
    assert ran == ["a", "b", "b"]


def test_a_fan_out_runs_on_the_callers_executor(call):
    functions = dict.fromkeys("ab", lambda state: {"log": threading.current_thread().name[:4]})
    with ThreadPoolExecutor(thread_name_prefix="mine") as pool:
        assert call(load(document("S>a S>b"), functions, executor=pool), "run").values["log"] == [
            "mine",
            "mine",
        ]


def test_a_fan_out_can_run_in_other_processes_and_pause_there():
    functions = {
        "a": lambda state: {"log": [os.getpid(), interrupt("?")]},
        "b": lambda state, resume_value: {"log": [os.getpid(), resume_value]},
    }
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        graph = load(document("S>a S>b"), functions, executor=pool, checkpointer=InMemorySaver())
        assert graph.run(thread_id="t").interrupt_node == "a"
        worker = pool.submit(os.getpid).result()
        assert graph.resume("t", "yes").values["log"] == [worker, "yes", worker, None]


def test_events_and_hooks_see_the_run(call):
    events = []
    hook = {
        "event": "PreNodeExecute",
        "command": """echo '{"action": "block"}'""",
        "match_node_id": "b",
        "timeout_ms": 30000,
    }
    graph = load(document("S>a a>b"), {name: lambda state, name=name: {"log": name} for name in "ab"})
    assert call(graph, "run", on_event=events.append, global_hooks=[hook]).values["log"] == ["a"]
    kinds = ["graph_start", "node_start", "node_finish", "step_end", "step_end", "graph_complete"]
    assert [event.kind for event in events] == kinds
    assert (events[2].outputs, events[3].data, events[-1].status) == ({"log": "a"}, {"trace": ["a"]}, "done")
