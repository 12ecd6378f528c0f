"""What a node sees and may do, and how its failures are reported."""

import asyncio
import contextvars
import functools
import gc
import threading
import weakref
from unittest.mock import Mock

import numpy
import pytest

from tests.dataflow.running import (
    LOG,
    add_one,
    both_ways,
    chain,
    doing,
    finish,
    in_a_row,
    log_and_add,
    looping,
)
from tests.waiting import eventually
from wireloop import (
    CachePolicy,
    FireList,
    FireSpec,
    Graph,
    GraphValidationError,
    Node,
    NodeSet,
    Port,
    RetryPolicy,
    RunError,
    StopExecution,
    node,
    register_node,
)
from wireloop.cache.memory import InMemoryCache
from wireloop.config import get_stream_writer
from wireloop.dataflow.plan import Plan
from wireloop.dataflow.registry import register_nodeset


def failure_of(graph, mode="run", inputs=None, **options):
    with pytest.raises(RunError) as caught:
        finish(graph, mode, {"x": 0} if inputs is None else inputs, **options)
    return caught.value


def boom(inputs, ctx):
    raise ValueError("boom")


@both_ways
def test_a_failed_run_raises_with_the_result_and_the_first_exception(mode):
    error = failure_of(chain(a=add_one, b=boom), mode)
    assert (error.kind, str(error)) == ("node_error", "1 node error(s) during run: b@step0: boom")
    assert isinstance(error.__cause__, ValueError)
    assert error.__cause__.__notes__ == ["Raised by node 'b' in step 0."]
    assert [(f.node_id, f.step, f["error"]) for f in error.result.node_errors] == [("b", 0, "boom")]
    assert error.result.executor.status == "error"


def test_the_message_shows_the_first_three_failures():
    graph = looping(5, a=lambda inputs, ctx: {"value": 0, "error": "no"})
    assert str(failure_of(graph)) == "5 node error(s) during run: a@step0: no; a@step1: no; a@step2: no; ..."


def test_a_failure_inside_a_composite_gives_its_path():
    graph = Graph()
    graph.graph_in("x").out("value") >> graph.composite("c", chain(p=boom)).in_("x")
    assert "c__p@step0: boom (in c > p)" in str(failure_of(graph))


def test_a_result_that_is_no_dict_fails_but_none_and_a_null_error_do_not():
    assert "returned 7, of type int" in str(failure_of(chain(a=lambda inputs, ctx: 7)))
    assert chain(a=lambda inputs, ctx: None).run({"x": 0}).outputs == {}
    assert chain(a=lambda inputs, ctx: {"value": 1, "error": None}).run({"x": 0})["y"] == 1


def test_strict_aborts_at_the_first_failure_and_still_ends_the_loop():
    graph = looping(
        9, a=lambda inputs, ctx: {"value": inputs["value"] + 1, "error": "no" if ctx.step == 2 else None}
    )
    result = failure_of(graph, strict=True).result
    assert (result.steps, result["y"], len(result.node_errors)) == (2, 2, 1)


def test_a_stop_that_is_an_array_fails_its_iter_out():
    graph = looping(
        3, a=doing(lambda inputs, ctx: {"value": 1, "stop": numpy.ones(2)}, outputs=["value", "stop"])
    )
    graph.node("a").out("stop") >> graph.node("iter_out").in_("stop")
    assert "iter_out@step1: its 'stop' is neither true nor false" in str(failure_of(graph))


def test_a_stall_names_the_loop_and_what_each_node_lacks():
    graph = looping(3, a=doing(add_one, inputs=[Port("value"), Port("once")]))
    graph.node("in_x").out("value") >> graph.node("a").in_("once")
    error = failure_of(graph)
    assert error.kind == "stalled"
    assert "'iter_in' stalled in its iteration 2: node 'a' has 'value' but lacks 'once'" in str(error)
    assert [(w.code, w.node_id) for w in error.result.warnings] == [("unconsumed", "a")]


def test_an_unfired_node_says_what_it_waits_for():
    graph = chain(a=doing(add_one, inputs=[Port("value"), Port("other")]))
    graph.graph_in("z").out("value") >> graph.node("a").in_("other")
    assert graph.run({"x": 0}).executor.waiting() == {"a": ["other"]}


def test_a_ring_of_graph_outs_after_a_loop_ends_at_the_firing_limit():
    graph = looping(1, a=add_one)
    first, second = graph.graph_out("first"), graph.graph_out("second")
    graph.node("iter_out").out("final_x") >> first.in_("value")
    first.out("value") >> second.in_("value")
    second.out("value") >> first.in_("value")
    assert failure_of(graph).kind == "firing_limit"


def test_a_root_loop_runs_once_even_if_its_body_is_fed_again():
    graph = looping(2, a=add_one)
    back = graph.graph_in("back")
    graph.node("iter_out").out("final_x") >> back.in_("value")
    back.out("value") >> graph.node("a").in_("value")
    result = graph.run({"x": 0})
    assert (result.steps, result["y"]) == (2, 2)


def test_a_loop_without_a_seed_warns_and_emits_nothing():
    result = looping(3, a=add_one).run()
    assert (result.status, result.outputs) == ("done", {})
    assert [(w.code, w.node_id) for w in result.warnings] == [("loop_not_started", "iter_in")]
    with pytest.raises(KeyError, match="'y' took no value"):
        result["y"]


def test_bad_inputs_and_options_are_refused_before_anything_runs():
    graph = chain(a=boom)
    with pytest.raises(GraphValidationError, match="unknown_input"):
        graph.run({"z": 1})
    with pytest.raises(GraphValidationError, match="bad_budget"):
        graph.run(step_budget_override=0)
    with pytest.raises(TypeError, match="Did you mean 'on_event'"):
        graph.run(on_events=print)
    with pytest.raises(ValueError, match="Expected a dict of inputs"):
        graph.run([1])
    wrong = {
        "max_concurrency": 0,
        "on_event": 3,
        "stop_event": True,
        "checkpointer": "a.db",
        "step_delay_ms": "3",
    }
    for name, value in wrong.items():
        with pytest.raises(ValueError, match=f"'{name}' is .*; expected"):
            graph.run(**{name: value})
    with pytest.raises(ValueError, match="give a checkpointer"):
        graph.run(from_step=1)


def test_metrics_are_the_last_that_came_with_done():
    def report(inputs, ctx):
        return {"value": 0, "done": ctx.step < 2, "metrics": {"step": ctx.step}}

    assert looping(4, a=report).run({"x": 0}).metrics == {"step": 1}


def test_ctx_keeps_any_name_and_refuses_the_reserved_ones():
    def use(inputs, ctx):
        assert ctx.unset is None
        assert ctx._executor is ctx.executor
        ctx._private = ctx._run = (ctx._private or 0) + 1
        for name in ("step", "containers", "graph_state", "signal", "executor", "_executor"):
            with pytest.raises(AttributeError):
                setattr(ctx, name, 1)
        return inputs

    assert looping(2, a=use).run({"x": 0}).node_state("a") == {"_private": 2, "_run": 2}


@both_ways
@pytest.mark.parametrize("listener", [None, lambda event: None])
def test_each_firing_has_its_own_context_variables_and_idempotency_key(mode, listener):
    variable, keys = contextvars.ContextVar("variable"), []

    def look(inputs, ctx):
        assert variable.get() == "the caller's"
        variable.set("mine")
        assert ctx.executor.idempotency_key == ctx.executor.idempotency_key
        keys.append(ctx.executor.idempotency_key)
        return inputs

    variable.set("the caller's")
    graph = looping(2, a=look, b=look)
    for _ in range(2):
        finish(graph, mode, {"x": 0}, on_event=listener)
    assert len(set(keys)) == 8


@both_ways
def test_an_async_firing_keeps_its_context_variables_and_key_for_a_task_that_outlives_it(mode):
    variable, keys, left_running = contextvars.ContextVar("variable", default="unset"), [], []

    async def ask_later(executor, go):
        await go.wait()
        return executor.idempotency_key

    async def start(inputs, ctx):
        assert variable.get() == "unset"
        variable.set("mine")
        await asyncio.sleep(0)
        assert variable.get() == "mine"
        keys.append(ctx.executor.idempotency_key)
        left_running.append((go := asyncio.Event(), asyncio.create_task(ask_later(ctx.executor, go))))
        return inputs

    async def collect(inputs, ctx):
        go, task = left_running.pop()
        go.set()
        assert await task == keys[-1] != ctx.executor.idempotency_key
        return inputs

    finish(looping(3, a=start, b=collect), mode, {"x": 0})
    assert len(set(keys)) == 3


@pytest.mark.parametrize("self_wire_first", [False, True])
def test_viewers_count_towards_the_firing_limit_whether_or_not_anybody_watches(self_wire_first):
    def count(inputs, ctx):
        ctx.calls = (ctx.calls or 0) + 1
        return {"value": 0}

    graph = Graph(step_budget=5)
    graph.graph_in("x").out("value") >> (spin := graph.add(doing(count), id="spin")).in_("value")
    targets = [graph.add("actionLog").in_("action"), spin.in_("value")]
    for target in reversed(targets) if self_wire_first else targets:
        spin.out("value") >> target
    assert calls_until_the_limit(graph) == calls_until_the_limit(graph, on_event=lambda event: None)

    graph = Graph(step_budget=5)
    last = in_a_row(graph, graph.graph_in("x").out("value"), {"spin": count, "back": add_one})
    last >> graph.node("spin").in_("value")
    graph.node("spin").out("value") >> graph.add("actionLog").in_("action")
    assert calls_until_the_limit(graph) == calls_until_the_limit(graph, on_event=lambda event: None) == 20


def calls_until_the_limit(graph, **options):
    with pytest.raises(RunError, match="reached its limit") as raised:
        graph.run({"x": 0}, **options)
    return raised.value.result.node_state("spin")["calls"]


def test_a_seed_that_arrives_in_a_later_iteration_is_used_once():
    def body(inputs, ctx):
        ctx.seen = [*(ctx.seen or ()), inputs.get("extra")]
        return {"value": 0, "again": "late"} if ctx.step == 3 else {"value": 0}

    graph = looping(7, a=doing(body, inputs=["value", "extra"], outputs=["value", "again"]))
    graph.node("a").out("again") >> graph.node("iter_in").in_("extra")
    graph.node("iter_in").out("extra") >> graph.node("a").in_("extra")
    assert graph.run({"x": 0}).node_state("a")["seen"] == [None, None, None, None, "late", None, None]


@both_ways
def test_ordinary_sync_nodes_share_one_thread_which_is_not_the_event_loops(mode):
    threads = set()

    def plain(inputs, ctx):
        threads.add(threading.get_ident())
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        return inputs

    async def awaited(inputs, ctx):
        await asyncio.sleep(0)
        assert asyncio.current_task() is not None
        return inputs

    finish(looping(5, a=plain, b=awaited, c=plain, d=plain), mode, {"x": 0})
    assert len(threads) == 1
    assert (threads == {threading.get_ident()}) == (mode == "run")


@both_ways
@pytest.mark.parametrize("is_async", [False, True])
def test_one_instance_is_initialized_once_and_shut_down_even_after_a_failure(mode, is_async):
    calls = []

    def hook(name):
        async def awaited(self):
            calls.append(name)

        return awaited if is_async else lambda self: calls.append(name)

    class Counting(doing(add_one, initialize=hook("initialize"), shutdown=hook("shutdown"))):
        fired = 0

        def forward(self, inputs, ctx):
            self.fired += 1
            calls.append(self.fired)
            return {"value": 0, "error": "no"}

    graph = looping(2, a=Counting)
    for _ in range(2):
        failure_of(graph, mode)
    assert calls == ["initialize", 1, 2, "shutdown"] * 2


@both_ways
def test_an_async_forward_behind_a_sync_decorator_is_awaited(mode):
    async def wait(inputs, ctx):
        await asyncio.sleep(0)
        return {"value": len(ctx.executor.idempotency_key)}

    def thread(inputs, ctx):
        return {"value": (inputs["value"], asyncio._get_running_loop())}

    assert finish(chain(a=lambda inputs, ctx: wait(inputs, ctx), b=thread), mode, {"x": 0})["y"] == (32, None)


def test_a_failed_initialize_fails_the_firing_and_is_not_shut_down():
    def refuse(self):
        raise OSError("no device")

    node = doing(add_one, initialize=refuse, shutdown=lambda self: pytest.fail("shut down"))
    assert "a@step0: no device" in str(failure_of(chain(a=node)))


def test_a_change_to_nested_config_does_not_reach_the_next_run():
    class Greedy(Node):
        output_ports = [Port("value")]

        def forward(self, inputs, ctx):
            self.config["items"].append(1)
            return {"value": len(self.config["items"])}

    graph = Graph()
    graph.add(Greedy, items=[]).out("value") >> graph.graph_out("y").in_("value")
    assert [graph.run()["y"] for _ in range(2)] == [1, 1]


@both_ways
def test_a_retry_sees_the_inputs_as_they_were(mode):
    def flaky(inputs, ctx):
        value, ctx.tries = inputs.pop("value"), (ctx.tries or 0) + 1
        if ctx.tries < 3:
            raise ConnectionError
        return {"value": value}

    kinds = []
    graph = chain(a=doing(flaky, retry_policy=RetryPolicy(initial_interval=0, jitter=False)))
    assert (
        finish(graph, mode, {"x": 5}, on_event=lambda e: e.node_id == "a" and kinds.append(e.kind))["y"] == 5
    )
    assert kinds == ["node_start", "node_retry", "node_retry", "node_finish"]


@both_ways
def test_a_timeout_fails_the_node(mode):
    async def hang(inputs, ctx):
        await asyncio.Event().wait()

    assert "exceeded its run timeout" in str(failure_of(chain(a=doing(hang, timeout=0.01)), mode))


def test_a_cache_entry_belongs_to_the_class_with_its_config():
    calls = []

    class Scale(doing(add_one, cache_policy=CachePolicy())):
        def forward(self, inputs, ctx):
            calls.append(self.config["by"])
            return {"value": inputs["value"] * self.config["by"]}

    graph, cache, results = chain(a=Scale), InMemoryCache(), []
    for factor in (2, 2, 3):
        graph.node("a").set(by=factor)
        results.append(graph.run({"x": 5}, cache=cache)["y"])
    assert (results, calls) == ([10, 10, 15], [2, 3])


@both_ways
def test_events_come_in_order_with_their_fields(mode):
    class Logging(doing(add_one)):
        def forward(self, inputs, ctx):
            self.log("saw", inputs["value"])
            return add_one(inputs, ctx)

    events = []

    async def listen(event):
        await asyncio.sleep(0)
        events.append(event)

    finish(looping(1, LOG, a=Logging), mode, {"x": 0}, on_event=listen)
    firings = [
        (kind, node)
        for node in ("in_x", "iter_in", "a", "iter_out")
        for kind in ("node_start", "node_finish")
    ]
    assert [(e.kind, e.node_id) for e in events] == [
        ("graph_start", None),
        *firings,
        ("step_end", None),
        ("graph_complete", None),
    ]
    finished, boundary = events[6], events[-2]
    assert (finished.inputs, finished.outputs) == ({"value": 0}, {"value": 1})
    assert finished.log == [{"key": "saw", "value": 0}]
    assert (boundary.step, boundary.scope_id, boundary.data["primary"]) == (1, "iter_in", True)
    assert (events[0].node_count, events[-1].terminated) == (5, True)


def test_signals_carry_their_payloads():
    def listen(event):
        signals.append((event.data["name"], event.data["payload"]))

    signals, listen.kinds = [], {"signal"}
    looping(1, a=add_one).run({"x": 0}, on_event=listen)
    assert signals == [
        ("run_start", {"graph_name": ""}),
        ("step_start", {"step": 1, "scope_id": "iter_in"}),
        ("step_end", {"step": 1, "scope_id": "iter_in"}),
        ("run_end", {"step": 1, "terminated": True}),
    ]


def test_a_run_closes_the_resources_that_it_built_and_no_others():
    class Device:
        closed = False

        def close(self):
            self.closed = True

    register_nodeset(NodeSet("test_device", resource=Device, panel="the usual panel"))

    def look_up(inputs, ctx):
        host, name = ctx.executor, "test_device"
        assert host.resource(name) is host.resource(name)
        return {"value": (host.resource(name), host.get_env_panel(name), host.get_server_url(name))}

    graph, own = chain(a=look_up), Device()
    device, *lookups = graph.run({"x": 0})["y"]
    assert (device.closed, lookups) == (True, ["the usual panel", None])
    overrides = {
        "env_panel_overrides": {"test_device": "mine"},
        "server_url_overrides": {"test_device": "url"},
    }
    assert graph.run({"x": 0}, resources={"test_device": own}, **overrides)["y"] == (own, "mine", "url")
    assert not own.closed


@both_ways
def test_a_finished_run_frees_its_values_without_a_garbage_collection(mode):
    class Value:
        pass

    def make(inputs, ctx):
        ctx.kept = value = Value()
        made.append(weakref.ref(value))
        return {"value": value}

    made, graph = [], looping(3, a=make)
    gc.disable()
    try:
        finish(graph, mode, {"x": 0})
        # A worker thread lets go of its job just after it has reported.
        eventually(lambda: [reference() for reference in made] == [None] * 3)
    finally:
        gc.enable()


def test_a_graph_of_ten_thousand_nodes_runs_without_recursion():
    node = doing(add_one, independent=True)
    graph = chain(**{f"n{number}": node for number in range(10_000)})
    graph.node("in_x").out("value") >> graph.add(node).in_("value")
    assert graph.run({"x": 0})["y"] == 10_000


# Dynamic firing


@register_node
class Child(Node):
    node_type = "test__child"

    def forward(self, inputs, ctx):
        assert ctx.used is None
        ctx.used = True
        if ctx.graph_state:
            ctx.graph_state.write("log", self.node_id)
        if self.config.get("raises"):
            raise self.config["raises"]
        return self.config.get("returns", {"value": inputs.get("n"), f"only{inputs.get('n')}": True})


def spawning(*specs, **fields):
    return doing(
        lambda inputs, ctx: FireList(specs, **fields), aggregate=lambda self, results: {"value": results}
    )


def result_of(node, mode="run"):
    graph = Graph()
    graph.add(node).out("default") >> graph.graph_out("y").in_("value")
    return finish(graph, mode)["y"]


@both_ways
def test_children_fire_in_order_with_the_parents_grants_and_events(mode):
    specs = [FireSpec("test__child", {"n": n}, capture_outputs=["value"]) for n in range(2)]
    starts = []
    result = finish(
        looping(2, LOG, a=spawning(*specs)),
        mode,
        {"x": 0},
        on_event=lambda e: (
            e.kind == "node_start" and e.parent_node_id and starts.append((e.node_id, e.parent_node_id))
        ),
    )
    assert result["y"] == [{"value": 0}, {"value": 1}]
    assert starts == [("a::dyn0", "a"), ("a::dyn1", "a")] * 2
    assert result.containers["graph_state"]["log"] == ["a::dyn0", "a::dyn1"] * 2


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ({"kind": "passthrough_last"}, {"value": 1, "only1": True}),
        ({"kind": "passthrough_index", "index": 0}, {"value": 0, "only0": True}),
        ({"kind": "passthrough_index", "index": -1}, {"value": "own"}),
        ({"kind": "merge_all"}, {"value": 1, "only0": True, "only1": True}),
        (
            {"kind": "rename", "inner": {"kind": "passthrough_last"}, "map": {"value": "v"}},
            {"value": "own", "v": 1, "only1": True},
        ),
    ],
)
def test_a_recipe_combines_the_children(recipe, expected):
    specs = [FireSpec("test__child", {"n": n}) for n in range(2)]
    assert result_of(spawning(*specs, aggregator=recipe, spawner_outputs={"value": "own"})) == expected


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (FireSpec("test__child", config={"raises": OSError("boom")}), "a::dyn0 (test__child) failed: boom"),
        (
            FireSpec("test__child", config={"returns": {"error": "boom"}}),
            "a::dyn0 (test__child) failed: boom",
        ),
        (FireSpec("test__child", config={"returns": FireList([])}), "may not"),
        (FireSpec("iterIn"), "works only on wires"),
        (FireSpec("test__chid"), "Did you mean 'test__child'"),
    ],
)
def test_a_bad_child_fails_its_parent_and_skips_the_rest(spec, message):
    error = failure_of(looping(1, LOG, a=spawning(spec, FireSpec("test__child"))))
    assert message in str(error)
    assert [failure.node_id for failure in error.result.node_errors] == ["a"]
    assert "a::dyn1" not in error.result.containers["graph_state"]["log"]


def test_a_child_can_end_the_run():
    node = spawning(FireSpec("test__child", config={"raises": StopExecution()}))
    result = looping(5, LOG, a=log_and_add, b=node).run({"x": 0})
    assert (result.status, result.terminated, result.steps) == ("done", True, 0)


@both_ways
def test_a_callback_with_a_kinds_attribute_of_its_own_hears_everything(mode):
    class Recorder:
        def __init__(self):
            self.kinds = []

        def __call__(self, event):
            self.kinds.append(event.kind)

    recorder, mock = Recorder(), Mock()
    for callback in (recorder, mock):
        finish(chain(a=add_one), mode, {"x": 0}, on_event=callback)
    assert len(recorder.kinds) == mock.call_count == 8


@both_ways
def test_an_async_callback_that_is_cancelled_changes_nothing(mode):
    async def cancelled(event):
        raise asyncio.CancelledError

    def twice(inputs, ctx):
        for _ in range(2):
            get_stream_writer()("chunk")
        return inputs

    assert finish(chain(a=twice), mode, {"x": 1}, on_event=cancelled)["y"] == 1


def test_a_loop_waits_for_a_seed_from_a_series_of_loops_that_had_ended_in_an_earlier_run():
    graph = Graph(step_budget=2)
    source = start = graph.graph_in("x").out("value")
    for name in "abc":
        loop = graph.loop(carry=["x"], init=["y"], id=name, out_id=f"{name}_out")
        body = graph.add(doing(add_one))
        loop.seed("x", source)
        loop.seed("y", start)
        loop.feed("x", body.in_("value"))
        loop.carry("x", body.out("value"))
        source = loop.final("x")
    source >> graph.graph_out("y").in_("value")
    assert [graph.run({"x": 0})["y"] for _ in range(2)] == [6, 6]


@both_ways
@pytest.mark.parametrize("config", [{}, {"by": 1}])
def test_an_async_function_node_behind_a_sync_decorator_is_awaited(mode, config):
    async def add(value, by=1):
        await asyncio.sleep(0)
        return value + by

    @node
    @functools.wraps(add)
    def wrapper(**inputs):
        return add(**inputs)

    graph = Graph()
    added = graph.add(wrapper, **config)
    graph.graph_in("x").out("value") >> added.in_("value")
    added.out("value") >> graph.graph_out("y").in_("value")
    assert finish(graph, mode, {"x": 1})["y"] == 2


@pytest.mark.parametrize(("width", "length", "lead_in"), [(2, 40, 0), (40, 40, 0), (100, 1, 100)])
def test_many_inner_loops_run_without_a_long_search_from_every_pivot(width, length, lead_in, monkeypatch):
    graph, searched, sources_of = Graph(), [], Plan.sources_of

    def loop_around(name, seed, body, budget=1):
        loop = graph.loop(carry=["x"], id=f"in_{name}", out_id=f"out_{name}")
        loop.iter_in.set(step_budget=budget)
        loop.seed("x", seed)
        loop.feed("x", (node := graph.add(doing(add_one))).in_("value"))
        loop.carry("x", body(node.out("value")))
        return loop.final("x")

    def series_side_by_side(source):
        source = in_a_row(graph, source, {f"lead{number}": add_one for number in range(lead_in)})
        total = doing(
            lambda inputs, ctx: {"value": sum(inputs["value"])}, inputs=[Port("value", "LIST[ANY]")]
        )
        join = graph.add(total)
        for side in range(width):
            last = source
            for number in range(length):
                last = loop_around(f"{side}_{number}", last, lambda value: value)
            last >> join.in_("value")
        return join.out("value")

    final = loop_around("outer", graph.graph_in("x").out("value"), series_side_by_side, budget=2)
    final >> graph.graph_out("y").in_("value")
    monkeypatch.setattr(Plan, "sources_of", lambda *given: searched.append(None) or sources_of(*given))
    added = 1 + lead_in + length
    assert graph.run({"x": 0})["y"] == (added * width + added) * width
    assert len(searched) < 5 * len(graph.flat.nodes)
