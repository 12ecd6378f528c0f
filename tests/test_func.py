import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading

import pytest

from wireloop.cache.memory import InMemoryCache
from wireloop.checkpoint.errors import UnstorableValueError
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.errors import NodeTimeoutError, RunCancelled
from wireloop.func import entrypoint, task
from wireloop.graph import START, StateGraph
from wireloop.kernel.task import current_task
from wireloop.types import CachePolicy, Command, RetryPolicy, interrupt

THREAD = {"configurable": {"thread_id": "t"}}
AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


@pytest.fixture
def echo():
    """A task that returns its argument, and keeps those that it has run on in `echo.ran`."""

    @task
    def echo(value):
        echo.ran.append(value)
        return value

    echo.ran = []
    return echo


def questions(result):
    return {question.value: question.id for question in result["__interrupt__"]}


def test_results_are_saved_and_not_computed_again(invoke, saver, echo):
    @entrypoint(saver)
    def flow(values):
        results = [future.result() for future in [echo(value) for value in values]]
        return results, interrupt("?")

    invoke(flow, [None, False, (1,)], THREAD)
    assert invoke(flow, Command(resume="yes"), THREAD) == ([None, False, (1,)], "yes")
    assert len(echo.ran) == 3


def test_a_failure_is_continued_after_the_tasks_that_finished(invoke, saver, echo):
    errors = [ValueError("once")]

    @task
    def shaky():
        if errors:
            raise errors.pop()
        return "fine"

    @entrypoint(saver)
    def flow(given):
        return echo(given).result(), shaky().result()

    with pytest.raises(ValueError, match="task 'shaky', called by 'flow'"):
        invoke(flow, 1, THREAD)
    assert (invoke(flow, None, THREAD), echo.ran) == ((1, "fine"), [1])


def test_previous_is_the_last_result_or_what_it_saved(invoke, saver):
    @entrypoint(saver)
    def total(amount, *, previous):
        return entrypoint.final(value=previous, save=(previous or 0) + amount)

    assert [invoke(total, amount, THREAD) for amount in (1, 2, 3)] == [None, 1, 3]
    assert total.get_state(THREAD).values == 3
    total.update_state(THREAD, 100)
    assert invoke(total, 1, THREAD) == 100


def test_a_resumed_entrypoint_gets_its_input_as_it_was_given(invoke, saver):
    @entrypoint(saver)
    def flow(items):
        items.append("added")
        return items, interrupt("?")

    invoke(flow, ["given"], THREAD)
    assert invoke(flow, Command(resume="yes"), THREAD) == (["given", "added"], "yes")


def test_blocking_tasks_overlap_and_may_wait_on_each_other(invoke):
    meeting = threading.Barrier(40, timeout=30)
    meet = task(meeting.wait)
    flow = entrypoint()(lambda count: sorted(future.result() for future in [meet() for _ in range(count)]))
    assert invoke(flow, 40) == list(range(40))


def test_a_task_starts_though_nobody_asks_for_its_result(invoke):
    started = threading.Event()

    @entrypoint()
    def flow(given):
        futures = [task(started.set)()]
        return started.wait(30), len(concurrent.futures.wait(futures).done)

    assert invoke(flow, 1) == (True, 1)


@pytest.mark.parametrize("awaits", [False, True])
def test_max_concurrency_bounds_tasks_and_their_own_tasks_still_run(awaits, echo):
    alone = threading.Lock()

    @task
    def exclusive(value):
        assert alone.acquire(blocking=False)
        try:
            return echo(value).result()
        finally:
            alone.release()

    async def awaiting(count):
        return await asyncio.gather(*map(exclusive, range(count)))

    flow = entrypoint()(awaiting if awaits else lambda n: [f.result() for f in [*map(exclusive, range(n))]])
    assert asyncio.run(flow.ainvoke(20, {"max_concurrency": 1})) == list(range(20))


def test_the_questions_of_parallel_tasks_are_all_reported_and_answered_by_id(invoke, saver):
    @task
    def ask(name):
        return interrupt(f"{name} 1"), interrupt(f"{name} 2")

    flow = entrypoint(saver)(lambda names: [future.result() for future in [*map(ask, names)]])
    asked = questions(invoke(flow, "ab", THREAD))
    for answered, left in [("b 1", {"a 1", "b 2"}), ("b 2", {"a 1"}), ("a 1", {"a 2"})]:
        asked = questions(invoke(flow, Command(resume={asked[answered]: answered.upper()}), THREAD))
        assert asked.keys() == left == {question.value for question in flow.get_state(THREAD).interrupts}
    assert invoke(flow, Command(resume="A 2"), THREAD) == [("A 1", "A 2"), ("B 1", "B 2")]


def test_calls_from_racing_coroutines_never_get_each_others_results(echo):
    orders = [["b", "a"], ["a", "b"]]

    @entrypoint(InMemorySaver())
    async def flow(given):
        async def fetch(name):
            return name, await echo(name)

        results = dict(await asyncio.gather(*map(fetch, orders.pop())))
        interrupt("?")
        return results

    asyncio.run(flow.ainvoke(1, THREAD))
    assert asyncio.run(flow.ainvoke(Command(resume="on"), THREAD)) == {"a": "a", "b": "b"}
    assert len(echo.ran) == 2


@pytest.mark.parametrize("awaits", [False, True])
def test_racing_calls_keep_their_results_in_a_task_that_is_lent_a_retry_policy(awaits, echo):
    orders = [["b", "a"], ["a", "b"]]

    def conclude(results):
        if orders:
            raise ConnectionError
        return dict(results)

    @task
    def fetch_all():
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            calls = {name: pool.submit(contextvars.copy_context().run, echo, name) for name in orders.pop()}
        return conclude([(name, call.result().result()) for name, call in calls.items()])

    @task
    async def afetch_all():
        async def fetch(name):
            return name, await echo(name)

        return conclude(await asyncio.gather(*map(fetch, orders.pop())))

    flow = entrypoint(retry_policy=AT_ONCE)(lambda _: (afetch_all if awaits else fetch_all)().result())
    assert (flow.invoke(0), sorted(echo.ran)) == ({"a": "a", "b": "b"}, ["a", "b"])


def test_a_retried_caller_keeps_its_finished_tasks_and_lends_them_its_policy(invoke, echo):
    errors = {"flow": [ConnectionError()], "shaky": [ConnectionError()] * 2}

    def fail(name):
        if errors[name]:
            raise errors[name].pop()

    @entrypoint(retry_policy=AT_ONCE)
    def flow(given):
        echo(given).result()
        task(fail)("shaky").result()
        fail("flow")
        return "done"

    assert (invoke(flow, 1), echo.ran) == ("done", [1])


def test_a_graphs_node_may_call_tasks_and_their_updates_come_while_it_runs():
    seen = threading.Event()
    double = task(lambda value: 2 * value, name="double")

    def node(state):
        return {"n": double(state["n"]).result(), "live": seen.wait(30)}

    chunks = StateGraph(dict).add_node(node).add_edge(START, "node").compile().stream({"n": 2})
    assert next(chunks) == {"double": 4}
    seen.set()
    assert list(chunks) == [{"node": {"n": 4, "live": True}}]


def test_a_graph_run_by_a_task_pauses_and_streams_under_the_task_and_its_caller(saver):
    child = (
        StateGraph(dict).add_node("ask", lambda state: {"n": interrupt("?")}).add_edge(START, "ask").compile()
    )
    one = task(lambda: child.invoke({}), name="one")

    @entrypoint(saver)
    def flow(given):
        return one().result()

    flow.invoke(1, THREAD)
    chunks = flow.stream(Command(resume=1), THREAD, subgraphs=True)
    assert [([part.partition(":")[0] for part in ns], chunk) for ns, chunk in chunks] == [
        (["flow", "one"], {"ask": {"n": 1}}),
        ([], {"one": {"n": 1}}),
        ([], {"flow": {"n": 1}}),
    ]


def test_a_cached_task_is_keyed_by_its_arguments(invoke):
    ran, cache = [], InMemoryCache()

    @task(cache_policy=CachePolicy(key_func=lambda text, loud=False: text))
    def shout(text, loud=False):
        return ran.append(text)

    flow = entrypoint(cache=cache)(lambda texts: [shout(text, loud=True).result() for text in texts])
    invoke(flow, "aba")
    shout.clear_cache(cache)
    invoke(flow, "a")
    assert ran == ["a", "b", "a"]


def test_a_result_that_rests_on_a_tasks_answer_is_not_cached():
    ask = task(lambda: interrupt("?"))
    flow = entrypoint(InMemorySaver(), cache=InMemoryCache(), cache_policy=CachePolicy())(
        lambda x: ask().result()
    )
    flow.invoke(1, THREAD)
    assert flow.invoke(Command(resume="yes"), THREAD) == "yes"
    assert "__interrupt__" in flow.invoke(1, {"configurable": {"thread_id": "other"}})


def test_a_task_sees_the_callers_context_variables_and_the_engines_parameters(invoke):
    variable = contextvars.ContextVar("variable")

    @task
    def look(config, label, *, runtime):
        return label, variable.get(), config["metadata"]["langgraph_node"], runtime.context

    @entrypoint()
    def flow(given):
        variable.set(given)
        return look(label="seen").result()

    assert invoke(flow, "mine", context="context") == ("seen", "mine", "look", "context")


def test_an_async_task_can_time_out_and_can_be_called_from_sync_code(invoke):
    @task(timeout=0.01)
    async def forever():
        await asyncio.Event().wait()

    with pytest.raises(NodeTimeoutError, match="'forever'"):
        invoke(entrypoint()(lambda given: forever().result()), 1)


def test_cancelling_the_call_cancels_its_async_tasks():
    async def scenario():
        started, ended = asyncio.Event(), []

        @task
        async def forever():
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                ended.append(True)

        @entrypoint()
        async def flow(given):
            forever()

        call = asyncio.create_task(flow.ainvoke(1))
        await started.wait()
        call.cancel()
        await asyncio.wait([call])
        return call.cancelled(), ended

    assert asyncio.run(scenario()) == (True, [True])


def test_a_call_made_while_handling_an_error_still_waits_for_its_tasks_and_pauses():
    flow = entrypoint(InMemorySaver())(lambda given: task(interrupt)("?") and "done")
    try:
        raise ValueError
    except ValueError:
        assert questions(flow.invoke(1, THREAD)).keys() == {"?"}


def test_a_cancelled_run_settles_every_future_and_starts_no_more_tasks(echo):
    outcomes = []

    @entrypoint()
    def flow(count):
        current_task().run.cancel()
        futures = [*map(echo, range(count))]
        outcomes.extend(type(future.exception(30)) for future in reversed(futures))

    with contextlib.suppress(RunCancelled):
        flow.invoke(100)
    assert (outcomes, echo.ran) == ([RunCancelled] * 100, [])


def test_a_tasks_future_works_with_the_standard_library_before_and_after_it_ends(echo):
    @task
    def hold(gate):
        return gate.wait(5)

    @task
    def fail():
        raise KeyError("no")

    @entrypoint()
    def flow(_):
        ended, called_back = echo("early"), []
        ended.result()
        ended.add_done_callback(called_back.append)
        held, failed = hold(gate := threading.Event()), fail()
        with pytest.raises(TimeoutError):
            held.result(0.02)
        assert (ended.done(), held.done(), ended.cancel(), called_back) == (True, False, False, [ended])
        gate.set()
        done, pending = concurrent.futures.wait([ended, held, failed])
        assert (len(done), pending, repr(failed.exception())) == (3, set(), "KeyError('no')")
        return held.result()

    assert flow.invoke(0) is True


@pytest.mark.parametrize(
    "order", [list, reversed, concurrent.futures.as_completed], ids=["in order", "reversed", "as completed"]
)
def test_each_of_many_calls_runs_once_however_their_results_are_taken(order, echo):
    @entrypoint(InMemorySaver())
    def flow(count):
        return sorted(future.result() for future in order([*map(echo, range(count))]))

    assert flow.invoke(5_000, THREAD) == sorted(echo.ran) == [*range(5_000)]


def test_a_failure_that_nobody_asked_for_is_warned_of(invoke):
    flow = entrypoint()(lambda given: task(int)(given) and "done")
    with pytest.warns(UserWarning, match="'int' failed with ValueError"):
        assert invoke(flow, "text") == "done"


def test_an_unstorable_result_is_refused_by_the_tasks_name(invoke):
    flow = entrypoint(InMemorySaver())(
        lambda given: bool(task(lambda: threading.Lock(), name="lock")().result())
    )
    with pytest.raises(UnstorableValueError, match="'lock'"):
        invoke(flow, 1, THREAD)


def test_a_command_that_an_entrypoint_returns_is_its_value():
    child = entrypoint()(lambda state: Command(update={"n": 1}))
    assert child.invoke({}) == Command(update={"n": 1})
    assert StateGraph(dict).add_node("a", child).add_edge(START, "a").compile().invoke({}) == {"n": 1}


def generator(given):
    yield given


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: task(print)(), RuntimeError, r"outside of an entrypoint.*print\.func"),
        (lambda: entrypoint(generator), TypeError, "parentheses"),
        (lambda: entrypoint()(generator), NotImplementedError, "writer"),
        (lambda: entrypoint()(lambda: None), ValueError, "at least one parameter"),
        (lambda: task(timeout=1)(generator), ValueError, "only supported for async"),
        (lambda: task(retry=AT_ONCE), NotImplementedError, "retry_policy"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
