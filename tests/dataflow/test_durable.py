"""Journaled runs: resuming, questions, going back, forks, and what is stored."""

import os
import threading
from collections import Counter

import pytest
from pydantic import BaseModel, ValidationError

from tests.checkpoint.threads import stored_bytes
from tests.dataflow.running import (
    LOG,
    add_one,
    both_ways,
    branches,
    chain,
    doing,
    finish,
    independent,
    log_and_add,
    looping,
)
from tests.waiting import PATIENCE
from wireloop import FireList, FireSpec, Graph, Node, Port, RunError, interrupt, register_node
from wireloop.checkpoint import timeline
from wireloop.checkpoint.base import BaseCheckpointSaver
from wireloop.checkpoint.errors import ThreadBusyError, UnknownThreadError, UnstorableValueError
from wireloop.checkpoint.memory import InMemorySaver, MemoryStorage
from wireloop.checkpoint.sqlite import SqliteSaver
from wireloop.dataflow.history import read_step
from wireloop.errors import BadInputError, RunCancelled, UnknownInterruptError
from wireloop.kernel.task import current_task
from wireloop.types import Command


@pytest.fixture
def thread():
    return {"checkpointer": InMemorySaver(), "thread_id": "t"}


class Calls(Counter):
    def counting(self, name, function=add_one):
        def counted(inputs, ctx):
            self[name] += 1
            return function(inputs, ctx)

        return counted


def failing_once(at_step=0):
    failed = []

    def fail(inputs, ctx):
        ctx.tries = (ctx.tries or 0) + 1
        if ctx.step == at_step and not failed:
            failed.append(ctx.executor.idempotency_key)
            raise OSError("not now")
        assert (ctx.executor.idempotency_key in failed) == (ctx.step == at_step)
        return inputs

    return fail


def ask(inputs, ctx):
    return {"value": interrupt(f"after {inputs['value']}?")}


@both_ways
def test_a_failed_run_resumes_from_just_before_the_failure(mode, saver):
    calls, thread = Calls(), {"checkpointer": saver, "thread_id": "t"}
    graph = looping(4, LOG, a=calls.counting("a", log_and_add), b=failing_once(at_step=2))
    with pytest.raises(RunError) as caught:
        finish(graph, mode, {"x": 0}, **thread)
    assert caught.value.result["y"] == 2
    stored = timeline(saver, "t")
    assert (stored["status"], stored["next"]) == ("failed", ["b"])
    assert read_step(saver, "t").failure.error == "not now"
    result = finish(graph, mode, **thread)
    assert (result["y"], result.containers["graph_state"]["log"], calls) == (4, [0, 1, 2, 3], {"a": 4})
    assert (result.node_state("b"), saver.thread("t").status) == ({"tries": 4}, "done")


def test_a_stopped_run_resumes_from_just_before_the_stop(thread):
    def stop_at_two(inputs, ctx):
        if ctx.step == 2:
            ctx.executor.stop()
        return add_one(inputs, ctx)

    calls = Calls()
    graph = looping(5, a=calls.counting("a", stop_at_two))
    assert (graph.run({"x": 0}, **thread)["y"], thread["checkpointer"].thread("t").status) == (2, "stopped")
    assert (graph.run(**thread)["y"], calls) == (5, {"a": 5})


@pytest.mark.parametrize(("write", "fired"), [(2, {"a": 1}), (3, {"a": 1, "b": 1})])
def test_a_stop_that_comes_during_a_commit_takes_hold_before_the_next_firing(write, fired):
    class Stopping(MemoryStorage):
        def append(self, lease, log, first, rows, sync):
            if first == write:
                executor.stop()
            super().append(lease, log, first, rows, sync)

    calls, thread = Calls(), {"checkpointer": BaseCheckpointSaver(Stopping()), "thread_id": "t"}
    graph = looping(2, a=calls.counting("a"), b=calls.counting("b"))
    executor = graph.executor({"x": 0}, **thread)
    assert (executor.run().status, calls) == ("stopped", fired)
    assert (graph.run(**thread)["y"], calls) == (4, {"a": 2, "b": 2})


@pytest.mark.parametrize("on_event", [None, lambda event: None])
def test_a_node_that_finishes_while_its_run_is_cancelled_is_not_run_again(on_event, thread):
    def cancel_once(inputs, ctx):
        if calls["a"] == 1:
            current_task().run.cancel()
        return add_one(inputs, ctx)

    calls = Calls()
    graph = looping(2, a=calls.counting("a", cancel_once))
    with pytest.raises(RunCancelled):
        graph.run({"x": 0}, on_event=on_event, **thread)
    assert (graph.run(**thread)["y"], calls) == (2, {"a": 2})


def test_the_same_inputs_continue_a_thread_and_others_start_a_new_run(thread):
    calls = Calls()
    graph = looping(2, LOG, a=calls.counting("a", log_and_add))
    assert [graph.run(inputs, **thread)["y"] for inputs in ({"x": 0}, {"x": 0}, None)] == [2, 2, 2]
    assert calls == {"a": 2}
    assert graph.run({"x": 10}, **thread).containers == {"graph_state": {"log": [10, 11]}}
    assert graph.run(from_step=1, **thread)["y"] == 12
    with pytest.raises(BadInputError, match="other inputs"):
        graph.run({"x": 0}, from_step=1, **thread)


@both_ways
@pytest.mark.parametrize("answer", [0, False, "", {}])
def test_a_question_pauses_the_run_and_any_answer_resumes_it(mode, answer, thread):
    calls = Calls()
    graph = chain(a=calls.counting("a"), b=ask)
    paused = finish(graph, mode, {"x": 0}, **thread)
    assert (paused.status, [question.value for question in paused.interrupts]) == (
        "interrupted",
        ["after 1?"],
    )
    assert finish(graph, mode, **thread).interrupts == paused.interrupts
    assert (finish(graph, mode, resume=answer, **thread)["y"], calls) == (answer, {"a": 1})


def test_each_question_in_a_loop_gets_its_own_answer_once(saver):
    thread = {"checkpointer": saver, "thread_id": "t"}
    graph = looping(2, a=lambda inputs, ctx: {"value": [inputs["value"], interrupt(1), interrupt(2)]})
    (first,) = graph.run({"x": 0}, **thread).interrupts
    assert timeline(saver, "t")["interrupts"] == [{"id": first.id, "value": 1, "node": "a", "ns": ""}]
    graph.run(resume={first.id: "p"}, **thread)
    with pytest.raises(UnknownInterruptError):
        graph.run(resume={first.id: "again"}, **thread)
    graph.run(Command(resume="q"), **thread)
    (last,) = graph.run(resume="r", **thread).interrupts
    assert graph.run(resume={last.id: None}, **thread)["y"] == [[0, "p", "q"], "r", None]
    with pytest.warns(UserWarning, match="went unused"):
        graph.run(resume="late", **thread)
    assert graph.run(from_step=1, resume="R", **thread).interrupts[0].value == 2
    assert graph.run(resume="S", **thread)["y"] == [[0, "p", "q"], "R", "S"]


def test_an_answer_outlives_a_failure_of_its_node(thread):
    fail = failing_once()
    graph = chain(a=lambda inputs, ctx: fail(ask(inputs, ctx), ctx))
    graph.run({"x": 0}, **thread)
    with pytest.raises(RunError):
        graph.run(resume="yes", **thread)
    assert graph.run(**thread)["y"] == "yes"


def test_an_answer_that_fails_validation_leaves_the_question_open(thread):
    class Verdict(BaseModel):
        ok: bool

    graph = chain(a=lambda inputs, ctx: {"value": interrupt("ok?", response_schema=Verdict).ok})
    (question,) = graph.run({"x": 0}, **thread).interrupts
    with pytest.raises(ValidationError):
        graph.run(resume={"ok": "perhaps"}, **thread)
    assert graph.run(resume={question.id: {"ok": True}}, **thread)["y"] is True


@register_node
class Asking(Node):
    node_type = "test__asking"

    def forward(self, inputs, ctx):
        return {"value": interrupt(self.node_id)}


def test_each_child_of_a_fire_list_gets_its_own_answer(thread):
    specs = [FireSpec("test__asking")] * 2
    graph = chain(
        a=doing(lambda inputs, ctx: FireList(specs), aggregate=lambda self, results: {"value": results})
    )
    assert graph.run({"x": 0}, **thread).interrupts[0].value == "a::dyn0"
    assert graph.run(resume=1, **thread).interrupts[0].value == "a::dyn1"
    assert graph.run(resume=2, **thread)["y"] == [{"value": 1}, {"value": 2}]


def test_an_answer_to_an_unknown_thread_creates_nothing(thread):
    with pytest.raises(UnknownThreadError):
        chain(a=ask).run(resume="yes", **thread)
    assert not thread["checkpointer"].threads()


@both_ways
@pytest.mark.parametrize("halt", [ask, failing_once], ids=["question", "failure"])
def test_independent_nodes_that_finished_ahead_of_a_halt_are_not_run_again(mode, halt, thread):
    calls, reached = Calls(), threading.Event()
    halting = ask if halt is ask else halt()

    def slow(inputs, ctx):
        assert reached.wait(PATIENCE)
        return halting(inputs, ctx)

    last = calls.counting("c", lambda inputs, ctx: reached.set() or inputs)
    graph = branches([independent(slow)], [independent(calls.counting("b")), independent(last)])
    try:
        answer = finish(graph, mode, {"x": 0}, **thread) and {"resume": 0}
    except RunError:
        answer = {}
    events = []
    assert finish(graph, mode, on_event=events.append, **answer, **thread)["y"] == [1]
    finished = [event.node_id for event in events if event.kind == "node_finish"]
    assert [node_id for node_id in finished if node_id[0] == "n"] == ["n0_0", "n1_0", "n1_1"]
    assert calls == {"b": 1, "c": 1}


def test_going_back_rewinds_the_whole_run_and_takes_a_changed_config(thread):
    class Stride(doing(add_one)):
        def forward(self, inputs, ctx):
            ctx.seen = [*(ctx.seen or []), inputs["value"]]
            ctx.graph_state.write("log", inputs["value"])
            return {"value": inputs["value"] + self.config.get("by", 1)}

    graph = looping(4, LOG, a=Stride)
    graph.run({"x": 0}, **thread)
    graph.node("a").set(by=10)
    fork = graph.run(from_thread="t", from_step=1, **thread | {"thread_id": "fork"})
    assert (fork["y"], fork.node_state("a")["seen"]) == (31, [0, 1, 11, 21])
    assert graph.run(**thread)["y"] == 4
    rewound = graph.run(from_step=2, **thread)
    assert (rewound["y"], rewound.containers["graph_state"]["log"]) == (22, [0, 1, 2, 12])
    assert graph.run(from_step=0, **thread)["y"] == 40
    with pytest.raises(BadInputError, match="no step 9"):
        graph.run(from_step=9, **thread)


def test_a_restore_in_a_journaled_run_is_stored(thread):
    def restore_once(event):
        if event.kind == "step_end" and event.step == 3 and not restored:
            restored.append(executor.restore_step(1))

    restored, graph = [], looping(4, LOG, a=log_and_add)
    executor = graph.executor({"x": 0}, on_event=restore_once, **thread)
    assert (
        executor.run().containers == graph.run(**thread).containers == {"graph_state": {"log": [0, 3, 4, 5]}}
    )


def test_any_step_can_be_read_without_the_graph(thread):
    looping(3, LOG, a=log_and_add).run({"x": 0}, **thread)
    step = read_step(thread["checkpointer"], "t", 2)
    assert (step.containers, step.steps_done, step.outputs) == ({"graph_state": {"log": [0, 1]}}, 2, {})
    assert [(firing.node, firing.writes) for firing in step.firings] == [
        ("iter_in", []),
        ("a", [("value", 2)]),
        ("iter_out", []),
    ]
    assert read_step(thread["checkpointer"], "t").outputs == {"y": 3}


@pytest.mark.parametrize(("kinds", "commits"), [(None, 1), ({"node_start"}, 1), ({"viewer_data"}, 2)])
def test_pivots_and_unwatched_viewers_are_in_the_history_but_cost_no_commit(thread, kinds, commits):
    def listen(event):
        pass

    listen.kinds = kinds
    graph = looping(3, a=add_one)
    graph.node("a").out("value") >> graph.add("textViewer", id="view").in_("text")
    graph.run({"x": 0}, on_event=kinds and listen, **thread)
    saver = thread["checkpointer"]
    assert "view" in [firing.node for firing in read_step(saver, "t", 2).firings]
    assert [checkpoint.step for checkpoint in saver.history("t")] == sorted([0, *[1, 2, 3] * commits, 4])[
        ::-1
    ]


def test_a_thread_that_waits_on_a_missing_node_is_refused_and_left_as_it_was(thread):
    chain(approve=ask).run({"x": 0}, **thread)
    with pytest.raises(BadInputError, match=r"waits on the node 'approve'.*Did you mean 'approval'"):
        chain(approval=ask).run(resume="yes", **thread)
    assert chain(approve=ask).run(resume="yes", **thread)["y"] == "yes"


def test_a_value_that_cannot_be_stored_is_refused_before_the_next_node(thread):
    calls = Calls()
    graph = chain(a=lambda inputs, ctx: {"value": {"db": [threading.Lock()]}}, b=calls.counting("b"))
    with pytest.raises(UnstorableValueError, match=r'\["db"\]\[0\] from node .a.*lock'):
        graph.run({"x": 0}, **thread)
    assert not calls
    assert chain(a=add_one, b=add_one).run(**thread)["y"] == 2


def test_what_a_finished_node_changed_in_place_outlives_a_pause_and_what_the_asker_changed_does_not(thread):
    def note(inputs, ctx):
        ctx.graph_state.write("log", {"seen": False})
        return {"value": ["made"]}

    def edit(inputs, ctx):
        ctx.graph_state.read("log")[0]["seen"] = True
        inputs["value"].append("edited")
        return {"value": 0}

    def confirm(inputs, ctx):
        inputs["value"].append("asked")
        return {"value": [*inputs["value"], interrupt("?")]}

    graph = chain(note=note, edit=edit)
    asker = graph.add(doing(confirm), id="confirm")
    graph.node("note").out("value") >> asker.in_("value")
    asker.out("value") >> graph.graph_out("z").in_("value")
    memory = graph.container("graph_state", states={"log": {"type": "accumulator"}})
    for node_id in ("note", "edit"):
        graph.grant(graph.node(node_id), memory)
    graph.run({"x": 0}, **thread)
    result = graph.run(resume="yes", **thread)
    assert result["z"] == ["made", "edited", "asked", "yes"]
    assert result.containers["graph_state"]["log"] == [{"seen": True}]


def test_a_thread_has_one_writer(thread):
    def rival(inputs, ctx):
        with pytest.raises(ThreadBusyError):
            graph.run(**thread)
        return inputs

    graph = chain(a=rival)
    assert graph.run({"x": 3}, **thread)["y"] == 3


def test_awkward_names_and_partition_keys_come_back_exactly(thread):
    keys = [1, "1", ("a/b", 2), "%2F"]

    def write(inputs, ctx):
        for key in keys:
            ctx.graph_state.write("a/b", key, key=key)
        return inputs

    graph = looping(1, {"a/b": {}}, **{"x/%y": write})
    assert graph.run({"x": 0}, **thread).containers == graph.run(**thread).containers


# Transient ports


def camera(calls):
    take = calls.counting("camera", lambda inputs, ctx: {"value": threading.Lock()})
    return doing(take, outputs=[Port("value", transient=True)])


def test_a_resume_that_needs_a_transient_value_goes_back_to_make_it(thread):
    calls = Calls()
    graph = looping(
        2, a=calls.counting("a"), b=camera(calls), c=lambda inputs, ctx: {"value": interrupt("ok?")}
    )
    graph.run({"x": 0}, **thread)
    graph.run(resume=5, **thread)
    result = graph.run(resume=7, **thread)
    assert (result["y"], calls) == (7, {"a": 2, "camera": 4})
    assert {warning.code for warning in result.warnings} == {"went_back"}


def test_a_transient_value_that_has_been_used_is_not_made_again(thread):
    calls = Calls()
    graph = chain(a=camera(calls), b=lambda inputs, ctx: {"value": 1}, c=ask)
    graph.run({"x": 0}, **thread)
    assert (graph.run(resume=2, **thread)["y"], calls) == (2, {"camera": 1})


def test_a_carried_transient_value_costs_one_iteration_at_most(thread):
    calls, fail = Calls(), failing_once(at_step=5)
    graph = looping(7, a=lambda inputs, ctx: {"value": 0}, b=fail, c=camera(calls))
    with pytest.raises(RunError):
        graph.run({"x": 0}, **thread)
    assert (graph.run(**thread).steps, calls) == (7, {"camera": 7})


def test_a_transient_value_is_refused_by_name_if_its_step_was_not_stored(thread):
    graph = chain(a=add_one, b=camera(Calls()), c=ask)
    graph.run({"x": 0}, durability="exit", **thread)
    with pytest.raises(BadInputError, match="transient value at port 'value' of node 'c'"):
        graph.run(resume=1, **thread)


def test_a_transient_input_must_be_given_again(thread):
    graph = chain(
        a=doing(lambda inputs, ctx: {"value": interrupt("ok?")}, inputs=[Port("value", transient=True)])
    )
    graph.run({"x": threading.Lock()}, **thread)
    with pytest.raises(BadInputError, match="transient value at port 'value' of node 'in_x'"):
        graph.run(resume=1, **thread)
    assert graph.run({"x": threading.Lock()}, resume=1, **thread)["y"] == 1


# Size


def kilobyte(step):
    return f"{step:04}" * 256


def return_the_whole_list(inputs, ctx):
    return {"value": [*(inputs["value"] or []), kilobyte(ctx.step)]}


def append_to_own_state(inputs, ctx):
    ctx.seen = [*(ctx.seen or []), kilobyte(ctx.step)]
    return inputs


def append_to_a_container(inputs, ctx):
    ctx.graph_state.write("log", kilobyte(ctx.step))
    return inputs


@pytest.mark.parametrize("node", [return_the_whole_list, append_to_own_state, append_to_a_container])
def test_storage_grows_with_what_the_run_produced(node, tmp_path):
    with SqliteSaver(tmp_path / "runs.db") as saver:
        looping(300, LOG, a=node).run({"x": 0}, checkpointer=saver, thread_id="t")
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 6 * 300 * 1024


def test_a_value_is_stored_once_however_many_ports_hold_it(thread):
    text = os.urandom(50_000).hex()
    graph = chain(a=lambda inputs, ctx: {"value": [text]})
    for number in range(20):
        graph.node("a").out("value") >> graph.add(doing(lambda inputs, ctx: None), id=f"n{number}").in_(
            "value"
        )
    graph.run({"x": 0}, **thread)
    assert stored_bytes(thread["checkpointer"]) < 2.2 * len(text)  # The output has a copy of its own.


def test_a_change_in_place_reaches_the_state_and_the_container_that_hold_the_same_object(thread):
    def make(inputs, ctx):
        ctx.kept = ["made"]
        ctx.graph_state.write("last", ctx.kept)
        return {"value": ctx.kept}

    graph = looping(
        1, {"last": {}}, a=make, b=lambda inputs, ctx: inputs["value"].append("edited") or inputs, c=ask
    )
    graph.run({"x": 0}, **thread)
    result = graph.run(resume=1, **thread)
    assert result.node_state("a")["kept"] == result.containers["graph_state"]["last"] == ["made", "edited"]


@pytest.mark.parametrize("wire_type", ["ANY", "LIST[ANY]"])
@pytest.mark.parametrize("through", ["input", "ctx", "container"])
def test_a_change_in_place_reaches_the_port_at_which_the_object_waits(through, wire_type, thread):
    def make_then_edit(inputs, ctx):
        if inputs["value"] == 0:
            made = {"edited": False}
            if through == "ctx":
                ctx.made = made
            elif through == "container":
                ctx.graph_state.write("made", made)
            return {"made": made, "value": made if through == "input" else None}
        (inputs["value"] or ctx.made or ctx.graph_state.read("made"))["edited"] = True
        return {"go": True}

    graph = chain(a=doing(make_then_edit, outputs=["value", "made", "go"]))
    maker = graph.node("a")
    graph.grant(maker, graph.container("graph_state", states={"made": {}}))
    waiter = doing(
        lambda inputs, ctx: interrupt("?") and {"value": inputs["made"]},
        inputs=[Port("made", wire_type), Port("go")],
    )
    graph.add(waiter, id="b").out("value") >> graph.graph_out("z").in_("value")
    maker.out("value") >> maker.in_("value")
    for port in ("made", "go"):
        maker.out(port) >> graph.node("b").in_(port)
    graph.run({"x": 0}, **thread)
    edited = {"edited": True}
    assert graph.run(resume="yes", **thread)["z"] == (edited if wire_type == "ANY" else [edited])


def test_a_change_to_an_item_reaches_the_slot_that_fed_it_to_a_list_port(thread):
    def count(inputs, ctx):
        if ctx.step == 2:
            interrupt("?")
        inputs["value"][0]["visits"] += 1
        return {"value": inputs["value"][0]["visits"]}

    graph = Graph(step_budget=3)
    loop = graph.loop(init=["tasks"], carry=["x"])
    counter = graph.add(doing(count, inputs=[Port("value", "LIST[ANY]")]))
    loop.seed("tasks", graph.graph_in("tasks").out("value"))
    loop.iter_in.out("init_tasks") >> counter.in_("value")
    loop.carry("x", counter.out("value"))
    loop.final("x") >> graph.graph_out("y").in_("value")
    graph.run({"tasks": [{"visits": 0}]}, **thread)
    assert graph.run(resume="yes", **thread)["y"] == 3


def waiting_at(wire_type, value, handle="value"):
    graph = chain(a=lambda inputs, ctx: {"value": value})
    waiter = graph.add(
        doing(lambda inputs, ctx: interrupt("?") and inputs, inputs=[Port("value", wire_type)]), id="b"
    )
    graph.node("a").out(handle) >> waiter.in_("value")
    waiter.out("value") >> graph.graph_out("z").in_("value")
    return graph


@pytest.mark.parametrize(
    ("value", "handle", "items"),
    [(["a", "b"], "value", ["a", "b"]), ("a", "value", ["a"]), ("a", "default", [{"value": "a"}])],
)
def test_a_port_that_has_become_a_list_gathers_what_it_held(value, handle, items, thread):
    waiting_at("ANY", value, handle).run({"x": 0}, **thread)
    assert waiting_at("LIST[ANY]", value, handle).run(resume="yes", **thread)["z"] == items


def test_a_port_that_holds_items_and_is_no_longer_a_list_is_refused(thread):
    waiting_at("LIST[ANY]", "a").run({"x": 0}, **thread)
    with pytest.raises(BadInputError, match="the LIST port 'value' of node 'b'"):
        waiting_at("ANY", "a").run(resume="yes", **thread)
    assert waiting_at("LIST[ANY]", "a").run(resume="yes", **thread)["z"] == ["a"]


def test_a_run_that_may_outlive_its_journal_gathers_values_that_cannot_be_stored(thread):
    lock, refusals = threading.Lock(), []
    thread["checkpointer"].on_refusal = lambda thread_id, error: refusals.append(str(error))
    graph = branches([add_one], [lambda inputs, ctx: {"value": lock}], [add_one])
    assert graph.run({"x": 0}, **thread)["y"] == [1, lock, 1]
    assert ["from node 'n1_0'" in refusal for refusal in refusals] == [True]


def test_ports_that_held_one_object_still_do_after_a_resume(thread):
    def edit(inputs, ctx):
        inputs["value"].append(interrupt("?"))
        return {"value": 0}

    graph = chain(make=lambda inputs, ctx: {"value": ["made"]}, edit=edit)
    reader = graph.add(doing(lambda inputs, ctx: {"value": [*inputs["value"]]}), id="read")
    graph.node("make").out("value") >> reader.in_("value")
    reader.out("value") >> graph.graph_out("z").in_("value")
    graph.run({"x": 0}, **thread)
    assert graph.run(resume="edited", **thread)["z"] == ["made", "edited"]


@both_ways
def test_answering_an_earlier_step_again_makes_a_branch_and_keeps_the_first(mode, saver):
    graph, thread = looping(1, a=ask), {"checkpointer": saver, "thread_id": "t"}
    finish(graph, mode, {"x": 0}, **thread)
    assert finish(graph, mode, resume="yes", **thread)["y"] == "yes"
    first = saver.load("t")
    assert finish(graph, mode, from_step=0, resume="no", **thread)["y"] == "no"
    assert saver.load("t", "", first.id).values == first.values


@register_node
class Child(Node):
    node_type = "test__stored_child"
    calls = Counter()

    def forward(self, inputs, ctx):
        value = inputs["value"]
        self.calls[value] += 1
        if value == "crash" and self.calls[value] == 1:
            raise KeyboardInterrupt
        if value == "log":
            ctx.graph_state.write("log", value)
        return {"value": threading.Lock() if value == "lock" else value}


def spawning(values):
    def spawn(inputs, ctx):
        return FireList([FireSpec("test__stored_child", {"value": value}) for value in values])

    Child.calls.clear()
    return doing(spawn, aggregate=lambda self, results: {"value": len(results)})


@both_ways
def test_a_crash_among_children_repeats_only_those_that_left_no_whole_result(mode, saver):
    graph = looping(2, LOG, a=spawning(["one", "log", "lock", "two", "crash"]))
    thread = {"checkpointer": saver, "thread_id": "t"}
    with pytest.raises(KeyboardInterrupt):
        finish(graph, mode, {"x": 0}, **thread)
    result = finish(graph, mode, **thread)
    assert Child.calls == {"one": 2, "two": 2, "log": 3, "lock": 3, "crash": 3}
    assert (result["y"], result.containers["graph_state"]["log"]) == (5, ["log", "log"])
    assert not [name for name in saver.load("t").values if name.startswith("~child")]


def test_a_child_whose_spec_has_changed_since_the_crash_runs(thread):
    graph = chain(a=spawning(values := ["one", "crash"]))
    with pytest.raises(KeyboardInterrupt):
        graph.run({"x": 0}, **thread)
    values[0] = "other"
    graph.run(**thread)
    assert Child.calls == {"one": 1, "other": 1, "crash": 2}


def test_a_loop_that_an_edit_has_made_the_primary_one_keeps_its_count(thread):
    def in_series(order):
        graph = Graph()
        loops = {name: graph.loop(carry=["x"], id=name, out_id=f"{name}_end") for name in order}
        source = graph.graph_in("x").out("value")
        for name, body in (("first", add_one), ("second", lambda i, ctx: interrupt("?") and add_one(i, ctx))):
            loop = loops[name]
            loop.iter_in.set(step_budget=3)
            loop.seed("x", source)
            node = graph.add(doing(body), id=f"{name}_body")
            for slot in ("init_x", "iterout_x"):
                loop.iter_in.out(slot) >> node.in_("value")
            loop.carry("x", node.out("value"))
            source = loop.final("x")
        source >> graph.graph_out("y").in_("value")
        return graph

    in_series(["first", "second"]).run({"x": 0}, **thread)
    results = [in_series(["second", "first"]).run(resume="yes", **thread) for _ in range(3)]
    assert [result.outputs for result in results] == [{}, {}, {"y": 6}]
