import asyncio
import threading

import pytest
from pydantic import BaseModel, ValidationError

from tests.graph.running.support import (
    THREAD,
    Flaky,
    Inner,
    Runs,
    State,
    asks,
    chain,
    fails,
    logs,
    questions,
    saved,
    side_by_side,
)
from tests.waiting import PATIENCE
from wireloop.cache.memory import InMemoryCache
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.errors import GraphRecursionError, ParentCommand
from wireloop.func import entrypoint, task
from wireloop.graph import START, StateGraph
from wireloop.types import CachePolicy, Command, Send, interrupt

NEW = {"log": []}


def calling(child):
    return lambda state: {"log": child.invoke({"value": 0})["steps"]}


def asking_child(runs, **options):
    return chain(Inner, x=runs.counting("x", logs("x", "steps")), y=asks("?", "steps")).compile(**options)


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("checkpointer", [None, True])
def test_a_paused_subgraph_goes_on_from_its_own_head(way, saver, checkpointer, durability):
    runs = Runs()
    graph = way(chain(a=calling(asking_child(runs, checkpointer=checkpointer))).compile(saver))
    [asked] = graph.invoke(NEW, THREAD, durability=durability)["__interrupt__"]
    assert graph.get_state(THREAD, subgraphs=True).tasks[0].state[:2] == (
        {"steps": ["x"], "value": 0},
        ("y",),
    )
    assert graph.invoke(Command(resume={asked.id: "y"}), THREAD, durability=durability) == {"log": ["x", "y"]}
    assert runs == {"x": 1}


def test_a_subgraph_that_saves_nothing_starts_again_and_still_gets_its_answer(way):
    runs = Runs()
    graph = way(saved(chain(a=calling(asking_child(runs, checkpointer=False)))))
    [asked] = graph.invoke(NEW, THREAD)["__interrupt__"]
    assert (graph.invoke(Command(resume={asked.id: "y"}), THREAD), runs) == ({"log": ["x", "y"]}, {"x": 2})


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_subgraph_that_had_finished_does_not_run_again_when_its_caller_does(way, durability):
    runs = Runs()
    first = calling(chain(Inner, x=runs.counting("x", logs("x", "steps"))).compile())
    graph = way(saved(chain(a=lambda state: {"log": [*first(state)["log"], interrupt("?")]})))
    graph.invoke(NEW, THREAD, durability=durability)
    assert (graph.invoke(Command(resume="a"), THREAD), runs) == ({"log": ["x", "a"]}, {"x": 1})


def test_a_stateful_subgraph_runs_anew_after_a_breakpoint_before_it(way):
    child = chain(Inner, x=logs("x", "steps")).compile(checkpointer=True)
    graph = way(saved(chain(a=calling(child)), interrupt_before=["a"]))
    for _ in range(2):
        graph.invoke(NEW, THREAD)
        output = graph.invoke(None, THREAD)
    assert output == {"log": ["x", "x", "x"]}


def test_a_replay_gives_a_stateful_subgraph_the_state_that_it_had_then(way, saver):
    graph = way(
        chain(a=calling(chain(Inner, x=logs("x", "steps")).compile(checkpointer=True))).compile(saver)
    )
    for _ in range(3):
        graph.invoke(NEW, THREAD)
    _, second, first = (snapshot for snapshot in graph.get_state_history(THREAD) if snapshot.next == ("a",))
    assert graph.invoke(None, second.config) == {"log": ["x"] * 3}
    assert graph.invoke(None, first.config) == {"log": ["x"]}


@pytest.mark.parametrize("checkpointer", [None, True])
def test_parallel_calls_of_one_subgraph_each_get_their_own_answer(way, checkpointer):
    child = chain(Inner, x=lambda state: {"value": (state["value"], interrupt(state["value"]))})
    child = child.compile(checkpointer=checkpointer)
    builder = StateGraph(State).add_node("a", lambda item: {"log": [child.invoke({"value": item})["value"]]})
    graph = way(saved(builder.add_conditional_edges(START, lambda state: [Send("a", n) for n in (1, 2)])))
    answers = {asked.id: asked.value * 10 for asked in graph.invoke(NEW, THREAD)["__interrupt__"]}
    assert graph.invoke(Command(resume=answers), THREAD) == {"log": [(1, 10), (2, 20)]}


def test_an_edited_subgraph_takes_the_next_bare_answer(way):
    graph = way(saved(chain(a=calling(asking_child(Runs())))))
    graph.invoke(NEW, THREAD)
    graph.update_state(graph.get_state(THREAD).tasks[0].state, {"steps": ["edit"]})
    assert graph.invoke(Command(resume="y"), THREAD) == {"log": ["x", "edit", "y"]}


@pytest.mark.parametrize("checkpointer", [None, True])
def test_a_subgraphs_question_can_be_answered_again_at_the_old_checkpoint(way, checkpointer):
    runs = Runs()
    graph = way(saved(chain(a=calling(asking_child(runs, checkpointer=checkpointer)))))
    graph.invoke(NEW, THREAD)
    paused = graph.get_state(THREAD).config
    assert graph.invoke(Command(resume="yes"), THREAD) == {"log": ["x", "yes"]}
    assert (graph.invoke(Command(resume="no"), paused), runs) == ({"log": ["x", "no"]}, {"x": 1})


def test_a_question_stays_open_when_its_sibling_in_the_subgraph_fails(way):
    child = side_by_side(Inner, x=asks("?", "steps"), y=fails(1, logs("y", "steps"))).compile()
    graph = way(saved(chain(a=calling(child))))
    with pytest.raises(Flaky):
        graph.invoke(NEW, THREAD)
    [asked] = graph.get_state(THREAD).interrupts
    assert graph.invoke(Command(resume={asked.id: "x"}), THREAD) == {"log": ["x", "y"]}


def test_an_answer_that_a_subgraph_refuses_leaves_its_question_open(way):
    class Amount(BaseModel):
        euros: int

    child = chain(Inner, x=lambda state: {"steps": [interrupt("?", response_schema=Amount).euros]}).compile()
    graph = way(saved(chain(a=calling(child))))
    graph.invoke(NEW, THREAD)
    with pytest.raises(ValidationError):
        graph.invoke(Command(resume={"euros": "many"}), THREAD)
    assert questions(graph.invoke(None, THREAD)) == ["?"]
    assert graph.invoke(Command(resume={"euros": 3}), THREAD) == {"log": [3]}


def test_a_command_for_the_parent_waits_out_a_siblings_question(way):
    runs = Runs()
    hand_up = runs.counting(
        "x", lambda state: Command(graph=Command.PARENT, update={"log": ["up"]}, goto="b")
    )
    child = side_by_side(Inner, x=hand_up, y=asks("?", "steps")).compile()
    graph = way(saved(chain(a=child).add_node("b", logs("b"))))
    graph.invoke({"value": 0}, THREAD)
    assert (graph.invoke(Command(resume="y"), THREAD)["log"], runs) == (["up", "b"], {"x": 1})


def test_a_command_for_the_parent_of_a_root_is_raised(way):
    with pytest.raises(ParentCommand):
        way(chain(a=lambda state: Command(graph=Command.PARENT, goto="b")).compile()).invoke(NEW)


def test_a_config_carries_the_nesting_into_a_bare_thread(way):
    child = chain(Inner, x=lambda state, runtime: {"steps": [runtime.context]}).compile()

    def node(state, config):
        outputs = []
        thread = threading.Thread(target=lambda: outputs.append(child.invoke({}, config)))
        thread.start()
        thread.join()
        return {"log": outputs[0]["steps"]}

    graph = saved(chain(a=node))
    assert way(graph).invoke(NEW, THREAD, context="given") == {"log": ["given"]}
    assert len(graph.checkpointer.namespaces("t")) == 2


def test_a_call_with_its_own_thread_id_is_a_root(way):
    child = chain(Inner, x=logs("x", "steps")).compile(InMemorySaver())
    graph = way(saved(chain(a=lambda state: {"value": child.invoke({}, {"thread_id": "own"})["steps"]})))
    graph.invoke(NEW, THREAD)
    assert graph.invoke(NEW, THREAD)["value"] == ["x", "x"]


@pytest.mark.parametrize("checkpointer", [None, InMemorySaver()])
def test_a_graph_that_calls_itself_for_ever_is_stopped_by_name(way, checkpointer):
    graph = chain(a=lambda state: graph.invoke(state)).compile(checkpointer)
    with pytest.raises(GraphRecursionError, match=r"nested more than 50 deep, at node 'a'"):
        way(graph).invoke(NEW, THREAD, on_event=lambda event: None)


def test_a_failing_sibling_cancels_a_subgraph_of_sync_nodes_between_its_steps():
    begun = threading.Event()
    endless = chain(Inner, x=lambda state: begun.set()).add_edge("x", "x").compile()

    async def fail(state):
        await asyncio.to_thread(begun.wait, PATIENCE)
        raise Flaky

    with pytest.raises(Flaky):
        asyncio.run(
            side_by_side(a=endless, b=fail).compile().ainvoke({"value": 0}, {"recursion_limit": 10**12})
        )


@pytest.mark.parametrize("keeps", [None, True])
def test_a_node_reads_its_subgraphs_state_with_its_own_config(way, keeps):
    child = chain(Inner, step=logs("inner", "steps")).compile(keeps)

    def node(state, config):
        child.invoke({}, config)
        return {"value": child.get_state(config).values}

    assert way(saved(chain(node=node))).invoke({}, THREAD)["value"] == {"steps": ["inner"]}


def test_a_subgraph_does_not_borrow_its_parents_cache(way):
    runs = Runs()
    child = StateGraph(Inner).add_node("a", runs.counting("a", logs(1, "steps")), cache_policy=CachePolicy())
    graph = way(chain(child=child.add_edge(START, "a").compile()).compile(cache=InMemoryCache()))
    graph.invoke({})
    graph.invoke({})
    assert runs["a"] == 2


def test_a_command_for_the_parent_ends_no_task_in_the_stream(way):
    child = chain(Inner, leave=lambda state: Command(graph=Command.PARENT, update={"value": 1})).compile()
    chunks = way(chain(child=child).compile()).stream({}, stream_mode="tasks", subgraphs=True)
    assert [chunk["name"] for _, chunk in chunks if "result" in chunk] == ["child"]


def sending_twice(node):
    builder = StateGraph(State).add_node("a", node)
    return saved(builder.add_conditional_edges(START, lambda state: [Send("a", n) for n in (1, 2)]))


@pytest.mark.parametrize("overlap", [True, False])
@pytest.mark.parametrize("between", [None, True, "nothing"])
def test_parallel_sends_each_keep_their_own_state_in_a_stateful_subgraph(way, overlap, between):
    both = threading.Barrier(2 if overlap else 1, timeout=PATIENCE)

    def note(state):
        both.wait()
        return {"steps": [state["value"]]}

    child = inner = chain(Inner, x=note).compile(checkpointer=True)
    if between != "nothing":
        child = chain(m=lambda state: {"value": inner.invoke(state)["steps"]}).compile(checkpointer=between)
    key = "steps" if child is inner else "value"
    graph = way(sending_twice(lambda item: {"log": [child.invoke({"value": item})[key]]}))
    graph.invoke(NEW, THREAD)
    assert graph.invoke(NEW, THREAD) == {"log": [[1], [2], [1, 1], [2, 2]]}


def test_a_send_that_holds_what_an_earlier_one_needs_gets_through_its_stateful_subgraph(way):
    child = chain(Inner, x=lambda state: {"steps": [state["value"]]}).compile(checkpointer=True)
    second_is_done = threading.Event()

    def use(item):
        assert item == 2 or second_is_done.wait(PATIENCE)
        steps = child.invoke({"value": item})["steps"]
        second_is_done.set()
        return {"log": [steps]}

    assert way(sending_twice(use)).invoke(NEW, THREAD) == {"log": [[1], [2]]}


def test_sends_that_take_turns_share_the_state_of_a_stateful_subgraph(way):
    child = chain(Inner, x=lambda state: {"steps": [state["value"]]}).compile(checkpointer=True)
    graph = way(sending_twice(lambda item: {"log": [child.invoke({"value": item})["steps"]]}))
    assert graph.invoke(NEW, THREAD | {"max_concurrency": 1}) == {"log": [[1], [1, 2]]}


def test_each_parallel_call_of_a_stateful_subgraph_is_read_and_edited_apart(way):
    child = chain(Inner, x=logs("x", "steps"), y=asks("?", "steps")).compile(checkpointer=True)
    graph = way(sending_twice(lambda item: {"log": [child.invoke({"value": item})["steps"]]}))
    graph.invoke(NEW, THREAD)
    assert [task.state.values["value"] for task in graph.get_state(THREAD, subgraphs=True).tasks] == [1, 2]
    graph.update_state(graph.get_state(THREAD).tasks[1].state, {"steps": ["edit"]})
    answers = {asked.id: "yes" for asked in graph.invoke(None, THREAD)["__interrupt__"]}
    assert graph.invoke(Command(resume=answers), THREAD) == {"log": [["x", "yes"], ["x", "edit", "yes"]]}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("pauses", [False, True])
def test_parallel_calls_of_a_task_use_a_stateful_subgraph_in_the_order_of_the_calls(is_async, pauses):
    child = chain(Inner, x=lambda state: {"steps": [interrupt(state["value"]) if pauses else state["value"]]})
    child, last_has_begun = child.compile(checkpointer=True), threading.Event()

    @task
    def use(number):
        if number == 2:
            last_has_begun.set()
        assert last_has_begun.wait(PATIENCE)
        return child.invoke({"value": number})["steps"]

    def main(_):
        return [future.result() for future in [use(number) for number in range(3)]]

    async def amain(_):
        return await asyncio.gather(*[use(number) for number in range(3)])

    flow = entrypoint(checkpointer=InMemorySaver())(amain if is_async else main)

    def call(input):
        return asyncio.run(flow.ainvoke(input, THREAD)) if is_async else flow.invoke(input, THREAD)

    output = call("go")
    if pauses:
        answers = {asked.id: asked.value for asked in output["__interrupt__"]}
        assert call(Command(resume=answers)) == [[0], [1], [2]]
    else:
        assert output == [[0], [0, 1], [0, 1, 2]]
