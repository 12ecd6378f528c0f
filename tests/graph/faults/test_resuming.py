"""An answer reaches its own question, once, and finished work is neither lost nor repeated."""

import asyncio
import uuid

import pytest

from tests.graph.faults.support import THREAD, State, build, history, in_turn, questions
from wireloop.cache.memory import InMemoryCache
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.errors import EmptyInputError, UnknownInterruptError
from wireloop.func import task
from wireloop.graph import START, StateGraph
from wireloop.types import CachePolicy, Command, Send, interrupt

pytestmark = pytest.mark.filterwarnings("ignore:The subgraph .* returns its whole state")

OTHER_THREAD = {"configurable": {"thread_id": "other"}}


def asking(*payloads):
    return lambda state: {"log": [interrupt(payload) for payload in payloads]}


@pytest.fixture(params=["root", "subgraph"])
def place(request):
    """Gives a node as it is, or inside a subgraph."""
    return (
        (lambda node: node)
        if request.param == "root"
        else lambda node: build("S>inner", inner=node).compile()
    )


@pytest.mark.parametrize("answer", [False, 0, "", {}], ids=repr)
def test_a_falsy_answer_is_delivered_but_none_is_refused(invoke, place, answer):
    graph = build("S>a", a=place(asking("?"))).compile(InMemorySaver())
    invoke(graph, {}, THREAD)
    with pytest.raises(EmptyInputError):
        invoke(graph, Command(resume=None), THREAD)
    assert questions(graph.get_state(THREAD).interrupts).keys() == {"?"}
    assert repr(invoke(graph, Command(resume=answer), THREAD)["log"]) == repr([answer])


def test_an_id_answers_only_its_own_question_and_only_once(invoke, place, saver):
    graph = build("S>a", a=place(asking("one", "two"))).compile(saver)
    first = questions(invoke(graph, {}, THREAD)["__interrupt__"])["one"]
    second = questions(invoke(graph, Command(resume={first: 1}), THREAD)["__interrupt__"])["two"]
    before = history(graph)
    for stale in (first, "0" * 32):
        with pytest.raises(UnknownInterruptError, match=stale):
            invoke(graph, Command(resume={stale: "wrong"}), THREAD)
    assert history(graph) == before
    with pytest.warns(UserWarning, match=first):
        assert invoke(graph, Command(resume={first: "wrong", second: 2}), THREAD)["log"] == [1, 2]


def test_an_answer_with_no_question_warns_raises_or_continues(invoke, saver):
    builder = build("S>a a>b")
    graph = builder.compile(saver, interrupt_before=["b"])
    with pytest.raises(ValueError, match="other"):
        invoke(graph, Command(resume="yes"), OTHER_THREAD)
    assert saver.threads() == []
    invoke(graph, {}, THREAD)
    assert invoke(graph, Command(resume="yes"), THREAD) == {"log": ["a", "b"]}
    with pytest.warns(UserWarning, match="unused"):
        assert invoke(graph, Command(resume="yes"), THREAD) == {"log": ["a", "b"]}
    assert builder.ran == ["a", "b"]


def test_racing_questions_never_get_each_others_answers(place, saver):
    orders = ["xy", "yx", "xy", "yx"]

    async def node(state):
        async def ask(name):
            return name, interrupt(name)

        return {"value": dict(await asyncio.gather(*map(ask, orders.pop())))}

    graph = build("S>a", a=place(node)).compile(saver)
    result = asyncio.run(graph.ainvoke({}, THREAD))
    while "__interrupt__" in result:
        answers = {id: payload.upper() for payload, id in questions(result["__interrupt__"]).items()}
        result = asyncio.run(graph.ainvoke(Command(resume=answers), THREAD))
    assert result["value"] == {"x": "X", "y": "Y"}


def test_questions_asked_in_turn_are_matched_by_position_whatever_their_payload(invoke):
    payloads = iter(range(9))
    graph = build("S>a", a=lambda state: {"log": [interrupt(next(payloads)) for _ in "12"]}).compile(
        InMemorySaver()
    )
    results = [invoke(graph, given, THREAD) for given in ({}, Command(resume="x"), Command(resume="y"))]
    assert results[-1] == {"log": ["x", "y"]}


def test_answering_an_old_checkpoint_again_makes_a_branch(invoke, place, saver):
    graph = build("S>a", a=place(asking("?"))).compile(saver)
    invoke(graph, {}, THREAD)
    paused = graph.get_state(THREAD).config
    invoke(graph, Command(resume="yes"), THREAD)
    first_branch = graph.get_state(THREAD).config
    assert invoke(graph, Command(resume="no"), paused)["log"] == ["no"]
    assert graph.get_state(first_branch).values["log"] == ["yes"]
    assert graph.get_state(THREAD).values["log"] == ["no"]


def test_the_state_lists_exactly_what_is_open_after_each_answer(invoke, saver):
    child = build("S>early early>late", late=asking("b1"))
    builder = build("S>a S>b S>done", a=asking("a1", "a2"), b=child.compile())
    graph = builder.compile(saver)
    invoke(graph, {}, THREAD)
    for answered, left, upcoming in [
        ("a1", {"a2", "b1"}, ("a", "b")),
        ("b1", {"a2"}, ("a",)),
        ("a2", set(), ()),
    ]:
        invoke(
            graph, Command(resume={questions(graph.get_state(THREAD).interrupts)[answered]: answered}), THREAD
        )
        state = graph.get_state(THREAD)
        assert (questions(state.interrupts).keys(), state.next) == (left, upcoming)
    assert state.values["log"] == ["a1", "a2", "early", "b1", "done"]
    assert (builder.ran, child.ran) == (["done"], ["early"])


@pytest.mark.parametrize("as_node", ["ask", None])
def test_an_edit_keeps_a_finished_sibling_with_its_writes_and_edges(invoke, saver, as_node):
    builder = build(
        "S>first first>ask first>sibling sibling>after", ask=lambda s: s.get("value") or interrupt("?")
    )
    graph = builder.compile(saver)
    invoke(graph, {}, THREAD)
    graph.update_state(THREAD, {"value": {"log": ["edited"]}}, as_node=as_node)
    assert [entry for entry in invoke(graph, None, THREAD)["log"] if entry != "edited"] == builder.ran
    assert builder.ran == ["first", "sibling", "after"]


@pytest.mark.parametrize("goto", ["target", Send("target", {})], ids=["goto", "send"])
def test_an_edit_that_withdraws_pending_tasks_warns_by_name(saver, goto):
    graph = build("S>a", a=lambda state: Command(goto=goto), target=print).compile(
        saver, interrupt_after=["a"]
    )
    graph.invoke({}, THREAD)
    with pytest.warns(UserWarning, match="'target'"):
        graph.update_state(THREAD, {"value": 1})
    assert graph.get_state(THREAD).next == ()


def test_a_task_whose_router_failed_is_unfinished_and_routes_when_continued(invoke, saver):
    builder = build("S>a S>b", after=None).add_conditional_edges("a", in_turn(ValueError("once"), "after"))
    graph = builder.compile(saver)
    with pytest.raises(ValueError, match="once"):
        invoke(graph, {}, THREAD)
    assert "a" in graph.get_state(THREAD).next
    assert invoke(graph, None, THREAD)["log"] == ["a", "b", "after"]


def test_a_replay_from_a_subgraphs_checkpoint_goes_on_from_there(invoke, saver):
    child = build("S>a a>b b>c")
    graph = build("S>child", child=child.compile()).compile(saver)
    invoke(graph, {}, THREAD)
    inside = next(state for state in history(graph) if state.next == ("child",)).tasks[0].state
    before_b = next(state for state in graph.get_state_history(inside) if state.next == ("b",))
    assert invoke(graph, None, before_b.config)["log"] == ["a", "b", "c"]
    assert child.ran == ["a", "b", "c", "b", "c"]


def test_a_thread_that_waits_in_a_renamed_node_is_refused_and_left_for_the_old_graph(invoke, saver):
    old = build("S>a a>ask", ask=asking("?")).compile(saver)
    invoke(old, {}, THREAD)
    before = history(old)
    with pytest.raises(ValueError, match="'ask'"):
        invoke(build("S>a a>renamed", renamed=asking("?")).compile(saver), Command(resume="yes"), THREAD)
    assert history(old) == before
    grown = build("S>other other>ask ask>more", ask=asking("?")).compile(saver)
    assert invoke(grown, Command(resume="yes"), THREAD)["log"] == ["a", "yes", "more"]


@pytest.mark.parametrize("deferred_first", [False, True])
def test_a_half_filled_join_completes_after_its_defer_flag_changes(invoke, saver, deferred_first):
    def graph(defer):
        builder = build("S>a a>ask", ask=asking("?")).add_node(
            "join", lambda state: {"log": ["join"]}, defer=defer
        )
        return builder.add_edge(["a", "ask"], "join").compile(saver)

    invoke(graph(deferred_first), {}, THREAD)
    assert invoke(graph(not deferred_first), Command(resume="yes"), THREAD)["log"] == ["a", "yes", "join"]


def cached(node, cache, saver=None):
    builder = StateGraph(State).add_node("n", node, cache_policy=CachePolicy()).add_edge(START, "n")
    return builder.compile(saver, cache=cache)


def test_a_cache_entry_belongs_to_its_callable_and_to_its_exact_input(invoke):
    def make(label):
        return lambda state: {"log": [label, repr(state["value"])]}

    cache = InMemoryCache()
    for label in "ab":
        graph = cached(make(label), cache)
        for value in (1, 1.0, True, "1", [1], (1,), {1: 2}, {"1": 2}):
            assert invoke(graph, {"value": value})["log"] == [label, repr(value)]


def test_a_result_that_used_an_answer_is_not_cached(invoke, place):
    graph = cached(place(asking("approve?")), InMemoryCache(), InMemorySaver())
    invoke(graph, {}, THREAD)
    assert invoke(graph, Command(resume="yes"), THREAD)["log"] == ["yes"]
    assert "__interrupt__" in invoke(graph, {}, OTHER_THREAD)


def test_a_paused_subgraph_resumes_after_a_sibling_wrote_the_parents_own_value(invoke, saver):
    child = build("S>ask S>write", ask=asking("?"), write=lambda state: {"value": "same"}).compile()
    graph = build("S>child", child=lambda state: child.invoke({"log": []})).compile(saver)
    invoke(graph, {"value": "same"}, THREAD)
    assert invoke(graph, Command(resume="yes"), THREAD) == {"log": ["yes"], "value": "same"}


def ask_anew():
    return interrupt({"asked": uuid.uuid4()})


async def ask_anew_async():
    return ask_anew()


async def ask_in_a_task():
    return await asyncio.create_task(asyncio.to_thread(ask_anew))


@pytest.mark.parametrize(
    "ask",
    [
        lambda: asyncio.to_thread(ask_anew),
        lambda: asyncio.wait_for(ask_anew_async(), 30),
        lambda: asyncio.gather(ask_in_a_task()),
    ],
    ids=["thread", "wait_for", "nested"],
)
def test_a_lone_helper_gets_its_answer_though_its_payload_differs(ask):
    async def node(state):
        return {"value": await ask()}

    graph = build("S>a", a=node).compile(InMemorySaver())
    asyncio.run(graph.ainvoke({}, THREAD))
    assert asyncio.run(graph.ainvoke(Command(resume="yes"), THREAD))["value"] in ("yes", ["yes"])


def test_a_sync_node_that_asks_on_its_own_loop_gets_its_answer(invoke):
    graph = build("S>a", a=lambda state: {"value": asyncio.run(ask_anew_async())}).compile(InMemorySaver())
    invoke(graph, {}, THREAD)
    assert invoke(graph, Command(resume="yes"), THREAD)["value"] == "yes"


@pytest.mark.parametrize("on_thread", [False, True])
def test_a_helper_that_overtakes_another_does_not_take_its_answer(on_thread):
    got = {}

    def ask(name):
        got[name] = interrupt(name)

    async def ask_after(name, before, done):
        await before.wait()
        try:
            await asyncio.to_thread(ask, name) if on_thread else ask(name)
        finally:
            done.set()

    async def node(state):
        start, overtaken = asyncio.Event(), asyncio.Event()
        start.set()
        slow = asyncio.create_task(ask_after("x", overtaken, asyncio.Event()))
        quick = asyncio.create_task(ask_after("y", start, overtaken))
        try:
            await slow
        finally:
            quick.exception()

    graph = build("S>a", a=node).compile(InMemorySaver())
    assert asyncio.run(graph.ainvoke({}, THREAD))["__interrupt__"][0].value == "x"
    asyncio.run(graph.ainvoke(Command(resume="for x"), THREAD))
    assert got == {"x": "for x"}


def test_none_is_an_answer_when_it_is_given_by_id(invoke, place, saver):
    graph = build("S>a", a=place(asking("?"))).compile(saver)
    asked = invoke(graph, {}, THREAD)["__interrupt__"][0]
    assert invoke(graph, Command(resume={asked.id: None}), THREAD) == {"log": [None]}


@pytest.mark.parametrize("asker", ["subgraph", "task"])
def test_a_result_is_not_cached_if_an_earlier_call_answered_for_it(invoke, asker):
    flaky = in_turn(ValueError(), None)

    def with_task(state):
        return {"value": task(lambda: interrupt("?"))().result()} | (flaky(state) or {})

    child = build("S>ask ask>flaky", ask=lambda state: {"value": interrupt("?")}, flaky=flaky).compile()
    builder = build("").add_node("a", child if asker == "subgraph" else with_task, cache_policy=CachePolicy())
    graph = builder.add_edge("__start__", "a").compile(InMemorySaver(), cache=InMemoryCache())
    invoke(graph, {}, THREAD)
    with pytest.raises(ValueError):
        invoke(graph, Command(resume="approved"), THREAD)
    assert invoke(graph, None, THREAD)["value"] == "approved"
    assert "__interrupt__" in invoke(graph, {}, {"configurable": {"thread_id": "other"}})


def test_an_answer_for_a_renamed_node_of_a_subgraph_leaves_the_question_open(invoke, saver):
    def deployed(name):
        inner = build(f"S>{name}", **{name: asking("?")}).compile()
        return build("S>outer", outer=build("S>middle", middle=inner).compile()).compile(saver)

    asked = invoke(deployed("old"), {}, THREAD)["__interrupt__"]
    with pytest.raises(ValueError, match="'old'"):
        invoke(deployed("new"), Command(resume="refused"), THREAD)
    assert list(deployed("old").get_state(THREAD).interrupts) == asked
    assert invoke(deployed("old"), Command(resume="yes"), THREAD)["log"] == ["yes"]
