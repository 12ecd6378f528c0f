"""What every saver promises. Each test runs on memory, SQLite and Postgres."""

import asyncio
import copy
import enum
import gc
import json
import random
import threading
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.checkpoint.test_changes import edit
from tests.checkpoint.threads import chat, cold, message, stored_bytes, writing
from tests.checkpoint.values import EXAMPLES, Box, Dog, exactly
from wireloop.checkpoint import open_saver, prune, timeline, waiting_nodes
from wireloop.checkpoint.codec import freeze
from wireloop.checkpoint.errors import (
    ThreadBusyError,
    ThreadTakenError,
    UnknownCheckpointError,
    UnknownThreadError,
    UnstorableValueError,
)
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.checkpoint.records import Question, TaskResult
from wireloop.errors import BadInputError, JournalError

Text = enum.StrEnum("Text", ["A"])
every_durability = pytest.mark.parametrize("durability", ["async", "sync", "exit"])


@every_durability
def test_values_come_back_exactly_wherever_they_are_stored(saver, durability):
    with writing(saver, durability=durability) as writer:
        writer.commit(EXAMPLES, step=0, frontier=freeze(EXAMPLES), metadata={"run": (1,)})
        writer.record(TaskResult("0", "a", [("new", EXAMPLES)], EXAMPLES))
        writer.record_interrupts("1", "b", [Question("q1", 1), Question("q2", EXAMPLES)])
        writer.record_answers("1", "b", {"q1": EXAMPLES})
    head = cold(saver).load("t")
    done, asking = head.tasks.values()
    (question,) = asking.interrupts
    places = (
        head.values,
        head.frontier,
        done.result.writes[0][1],
        done.result.extra,
        question.value,
        asking.answers["q1"],
    )
    assert [exactly(value) for value in places] == [exactly(EXAMPLES)] * 6
    assert head.metadata == {"run": (1,), "source": "loop", "step": 0}


def test_an_unknown_thread_is_empty_and_claiming_it_creates_nothing(saver):
    with writing(saver) as writer:
        assert writer.start is None
    assert (saver.load("t"), saver.thread("t"), saver.threads(), list(saver.history("t"))) == (
        None,
        None,
        [],
        [],
    )


def test_an_unknown_checkpoint_is_refused(saver):
    chat(saver, 2)
    chat(saver, 2, "other")
    for wrong in ("nonsense", saver.load("other").id):
        with pytest.raises(UnknownCheckpointError, match=wrong):
            saver.load("t", checkpoint_id=wrong)


def test_a_refused_value_stores_nothing_and_the_writer_goes_on(saver):
    with writing(saver) as writer:
        writer.commit({"a": [1]}, step=0)
        with pytest.raises(UnstorableValueError, match=r"b\[0\] from node 'n'"):
            writer.commit({"a": [1, 2], "b": [len]}, step=1, results=[TaskResult("0", "n", [])])
        writer.commit({"a": [1, 3]}, step=1, appended=["a"])
    assert [found.values for found in cold(saver).history("t")] == [{"a": [1, 3]}, {"a": [1]}]


def test_with_on_refusal_the_run_goes_on_unrecorded(saver):
    refusals = []
    saver.on_refusal = lambda thread, error: refusals.append(thread)
    with writing(saver) as writer:
        for step, value in enumerate([1, len, 2, len]):
            writer.commit({"a": value}, step=step)
    assert (refusals, saver.thread("t").status, saver.load("t").values) == (["t"], "unrecorded", {"a": 1})
    assert "Cannot store a" in saver.thread("t").note


def test_a_batch_is_stored_whole_or_not_at_all(saver):
    with writing(saver) as writer:
        writer.commit({"a": [0]}, step=0)
        with pytest.raises(UnstorableValueError), writer.batch():
            writer.commit({"a": [0, 1]}, step=1)
            writer.record(TaskResult("0", "n", [("a", len)]))
        with writer.batch():
            for step in range(1, 251):
                writer.commit({"n": step}, step=step)
            assert saver.load("t").step == 0
    assert cold(saver).load("t").values == {"a": [0], "n": 250}


def test_the_open_step_keeps_results_errors_questions_and_answers(saver):
    with writing(saver, status="failed") as writer:
        writer.commit({"log": []}, step=0, next=["a", "b", "c"])
        writer.record(TaskResult("a", "a", [("log", ["a"])], duration=0.5, attempts=2))
        writer.record_error("b", "b", "ValueError()")
        writer.record_interrupts("c", "c", [Question("q", "ok?")])
        writer.stop("failed", ["b", "c"])
    with writing(saver) as writer:
        a, b, c = writer.start.tasks.values()
        assert writer.start.values == {"log": []}
        assert (a.result.writes, a.duration, a.attempts) == ([("log", ["a"])], 0.5, 2)
        assert (b.error, c.interrupts, writer.start.stop.nodes) == (
            "ValueError()",
            (Question("q", "ok?"),),
            ("b", "c"),
        )
        writer.record_answers("c", "c", {"q": False})
        assert (saver.load("t").tasks["c"].interrupts, saver.load("t").tasks["c"].answers) == (
            (),
            {"q": False},
        )
        writer.record_interrupts("c", "c", [Question("q", "again?")])
        assert saver.load("t").tasks["c"].answers == {}
        results = [a.result, TaskResult("b", "b", [("log", ["b"])]), TaskResult("c", "c", [])]
        writer.commit({"log": ["a", "b"]}, step=1, results=results, appended=["log"])
    head, paused = cold(saver).history("t")
    assert (head.values, head.trace, head.tasks, head.parent_id) == (
        {"log": ["a", "b"]},
        ("a", "b", "c"),
        {},
        paused.id,
    )
    assert all(task.result for task in paused.tasks.values())
    assert paused.tasks["c"].asked == (Question("q", "again?"),)


def test_going_back_to_a_checkpoint_starts_a_step_of_its_own(saver):
    with writing(saver) as writer:
        writer.commit({"n": 0}, step=0)
        paused = writer.checkpoint_id
        writer.record_answers("a", "a", {"q": "yes"})
        writer.commit({"n": 1}, step=1)
    with writing(saver, checkpoint_id=paused) as writer:
        writer.record_answers("a", "a", {"q": "no"})
    with writing(saver) as writer:
        assert (writer.start.id, writer.start.tasks["a"].answers) == (paused, {"q": "no"})
        writer.commit({"n": 2}, step=1)
    second, first, root = saver.history("t")
    assert (second.values, first.values, root.tasks["a"].answers) == ({"n": 2}, {"n": 1}, {"q": "yes"})
    assert saver.find_step("t", 1) == second.id
    assert timeline(saver, "t")["steps"][0]["tasks"][0]["answers"] == {"q": "no"}


def test_exit_durability_stores_one_checkpoint_and_its_open_step(saver):
    chat(saver, 2)
    with writing(saver, durability="exit") as writer:
        stored = writer.start.id
        for step in (2, 3):
            writer.record(TaskResult("old", "a", []))
            writer.commit({"n": step}, step=step, removed=["messages"])
        writer.record(TaskResult("new", "a", [("n", 9)]))
        assert saver.load("t").id == stored
        last = writer.checkpoint_id
    head = cold(saver).load("t")
    assert (head.id, head.parent_id, head.step, head.values, list(head.tasks)) == (
        last,
        stored,
        3,
        {"n": 3},
        ["new"],
    )


@every_durability
def test_a_change_in_place_is_stored_when_the_call_ends(saver, durability):
    items = [{"seen": False}]
    with writing(saver, durability=durability) as writer:
        writer.commit({"items": items}, step=0)
        items[0]["seen"] = True
        writer.commit({"items": [*items, 2]}, step=1, appended=["items"])
    assert cold(saver).load("t").values == next(saver.history("t")).values == {"items": [{"seen": True}, 2]}
    with writing(saver) as writer:
        writer.commit({"n": 1}, step=2)
    history = [found.values["items"] for found in cold(saver).history("t")]
    assert history[0] == [{"seen": True}, 2]
    assert durability == "exit" or history[-1] == [{"seen": False}]


def test_a_change_in_place_by_the_open_step_stays_out_of_history(saver):
    items = []
    with writing(saver) as writer:
        writer.commit({"items": items}, step=0)
        items.append(1)
        writer.stop("node_interrupt", ["a"])
    assert (saver.load("t").values, next(saver.history("t")).values) == ({"items": [1]}, {"items": []})


def test_a_write_is_not_lost_when_the_list_that_it_extends_was_shortened_in_place(saver):
    with writing(saver) as writer:
        writer.commit({"items": ["a", "b"]}, step=0)
        result = TaskResult("0", "n", [("items", ["c"])])
        writer.commit({"items": ["a", "c"]}, step=1, results=[result], appended=["items"])
        assert saver.load("t").values == {"items": ["a", "c"]}


def test_a_change_in_place_is_found_in_a_long_list(saver):
    items = [Box(n) for n in range(100)]
    with writing(saver) as writer:
        writer.commit({"items": items}, step=0)
        items[50].tags.append("seen")
        items[51] = {"content": 51, "tags": []}
    assert exactly(cold(saver).load("t").values["items"]) == exactly(items)


@pytest.mark.parametrize(
    ("before", "after"),
    [(1, 1.0), (1, True), (0.0, -0.0), (0, False), (b"a", bytearray(b"a")), ("a", Text.A), ({}, Counter())],
    ids=repr,
)
def test_a_change_in_place_to_an_equal_value_is_found_at_any_depth(before, after):
    saver = InMemorySaver()
    values = {
        "list": [before] * 50,
        "dicts": [{"x": before} for _ in range(50)],
        "objects": [Box(before) for _ in range(50)],
        "models": [Dog(name=before) for _ in range(50)],
        "order": [{"a": 1, "b": 1} for _ in range(50)],
        "given": [Dog.model_construct(set(), name=1) for _ in range(50)],
    }
    with writing(saver) as writer:
        writer.commit(values, step=0)
        values["list"][7] = values["dicts"][7]["x"] = values["objects"][7].content = after
        values["models"][7].name = after
        values["order"][7]["a"] = values["order"][7].pop("a")
        values["given"][7].name = 1
    assert exactly(cold(saver).load("t").values) == exactly(values)


def test_reading_again_gives_new_values_and_sees_what_another_process_did(location):
    with open_saver(location, create=True) as saver, open_saver(location) as other:

        def read():
            for _ in range(4):
                head = saver.load("t")
                seen = head and (len(head.values["messages"]), head.parent_id is not None, bool(head.stop))
                if head:
                    head.values["messages"].clear()
            return seen

        chat(other, 2)
        assert read() == (2, True, False)
        chat(other, 1)
        assert read() == (3, True, False)
        with writing(other) as writer:
            writer.stop("interrupted", ["talk"])
        assert read() == (3, True, True)
        prune(other, keep_last=1)
        assert read() == (3, False, True)
        other.delete_thread("t")
        assert read() is None


def stop_often(saver, times):
    with writing(saver) as writer:
        for number in range(times):
            writer.stop(f"stop {number}", ["talk"])


@pytest.mark.parametrize(
    "meddle",
    [
        pytest.param(lambda other: None, id="nothing"),
        pytest.param(lambda other: chat(other, 1), id="a step"),
        pytest.param(lambda other: stop_often(other, 1), id="a record"),
        pytest.param(lambda other: stop_often(other, 20), id="many records"),
        pytest.param(lambda other: prune(other, keep_last=1), id="pruning"),
        pytest.param(lambda other: (chat(other, 9), prune(other, keep_last=1)), id="steps and pruning"),
        pytest.param(lambda other: (other.delete_thread("t"), chat(other, 3)), id="a new thread"),
    ],
)
def test_the_first_read_after_a_run_sees_what_another_process_did(location, meddle):
    with open_saver(location, create=True) as saver, open_saver(location) as other:
        chat(saver, 3)
        meddle(other)
        ours, theirs = (
            (head.id, head.parent_id, head.stop, head.metadata, head.values)
            for head in (saver.load("t"), cold(other).load("t"))
        )
        assert ours == theirs
        assert chat(saver, 1) == cold(other).load("t").values["messages"]


def test_a_thread_that_crashed_just_now_is_not_old(saver, monkeypatch):
    with monkeypatch.context() as long_ago:
        long_ago.setattr("wireloop.checkpoint.claim.time_ns", lambda: 1000)
        chat(saver, 1)
    saver.claim("t").writer().commit({"n": 1}, step=1, next=["talk"])
    gc.collect()  # The claim goes without being closed.
    assert prune(saver, older_than=timedelta(days=1), unfinished=True) == (0, 0, [])


def test_a_thread_can_be_pruned_again_when_an_old_checkpoint_was_spared_for_a_child(saver):
    claim = saver.claim("t")
    root = claim.writer()
    root.commit({"n": 0}, step=0, next=["child"])
    claim.writer("child:1", parent=root).commit({"n": 0}, step=0, next=["ask"])
    for step in (1, 2):
        root.commit({"n": step}, step=step, next=["child"])
    claim.close("interrupted")
    for keep_last in (1, 5):
        prune(saver, keep_last=keep_last)
        assert [found.step for found in saver.history("t")] == [2, 0]


def test_ctrl_c_in_the_middle_of_a_commit_leaves_the_thread_at_the_one_before(saver, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    chat(saver, 1)
    with writing(saver) as writer:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("wireloop.checkpoint.writer.pack", interrupted)
            writer.commit({"messages": []}, step=1)
        with pytest.raises(JournalError, match="cut short"):
            writer.record(TaskResult("0", "talk", []))
    assert chat(saver, 1) == [message(0), message(1)]


def test_pruning_counts_steps_not_firings(saver):
    with writing(saver) as writer:
        for firing in range(12):
            writer.commit({"n": firing}, step=firing // 3)
    prune(saver, keep_last=2)
    assert [found.step for found in saver.history("t")] == [3, 3, 3, 2, 2, 2]


def test_an_amendment_changes_the_open_checkpoint(saver):
    with writing(saver) as writer:
        writer.commit({"a": [1], "b": 1}, step=0, next=["x"])
        writer.amend({"a": [1, 2]}, removed=["b"], next=["y"], frontier=freeze((1,)))
    (head,) = cold(saver).history("t")
    assert (head.values, head.next, head.frontier) == ({"a": [1, 2]}, ("y",), (1,))
    with writing(saver) as writer:
        writer.commit({"a": [1, 2, 3]}, step=1, appended=["a"])
    assert cold(saver).load("t").values == {"a": [1, 2, 3]}


def test_what_a_reader_changes_reaches_nobody_else(saver):
    messages = chat(saver, 2)
    saver.load("t").values["messages"][0].clear()
    assert saver.load("t").values == {"messages": messages}


def test_a_finished_call_keeps_no_reference_to_its_values(saver):
    box = Box([])
    reference = weakref.ref(box)
    with writing(saver) as writer:
        writer.commit({"box": box}, step=0, results=[TaskResult("0", "a", [("box", box)])])
    del box
    gc.collect()
    assert reference() is None


def random_step(writer, state, step, rng):
    """Commit one step of some random kind, and return the new state."""
    state = copy.deepcopy(state)
    kind = rng.choice(["append", "merge", "edit", "count", "count", "count", "large", "remove", "text"])
    items = [rng.random() for _ in range(rng.randrange(3))]
    key, write, hints = kind, None, {}
    if kind == "append":
        write, hints = items, {"appended": [key]}
        state[key] = state.get(key, [])[-30:] + items
        hints = hints if len(state[key]) < 30 else {}
    elif kind == "merge":
        write = {str(rng.randrange(9)): items}
        state[key], hints = state.get(key, {}) | write, {"merged": {key: write}}
    elif kind == "edit":
        edit(write := state.setdefault(key, {}), rng)
    elif kind == "text":
        write = "word " * 4
        state[key] = state.get(key, "")[-300:] + write
    elif kind == "remove":
        key = rng.choice(["append", "merge", "text", "count"])
        state.pop(key, None)
        hints = {"removed": [key]}
    elif kind == "count" or rng.random() < 0.9:
        key, write, state["count"] = "count", step, step
    else:
        write = state[key] = message(step)
    result = TaskResult("0", "node", [(key, write)])
    if rng.random() < 0.3:
        writer.record(result)
    writer.commit({key: state[key]} if key in state else {}, step=step, results=[result], **hints)
    return state


def test_every_past_state_can_be_read_through_snapshots_forks_and_pruning(saver):
    rng = random.Random(7)
    expected = {}
    for call in range(30):
        back = rng.choice(list(expected)) if expected and rng.random() < 0.2 else None
        durability = rng.choice(["async", "async", "async", "exit"])
        with writing(cold(saver) if call % 2 else saver, durability=durability, checkpoint_id=back) as writer:
            state, made = writer.start.values if writer.start else {}, {}
            for _ in range(rng.randrange(1, 70)):
                state = random_step(writer, state, (writer.step or 0) + 1, rng)
                made = (made if durability != "exit" else {}) | {
                    writer.checkpoint_id: exactly(dict(sorted(state.items())))
                }
        expected |= made
        if call % 10 == 9:
            found = {one.id: exactly(dict(sorted(one.values.items()))) for one in cold(saver).history("t")}
            assert list(found.items()) == sorted(expected.items(), reverse=True)
            for entry in timeline(saver, "t")["steps"][::7]:
                assert saver.find_step("t", entry["step"]) == entry["checkpoint_id"]
            prune(saver, keep_last=150)
            expected = dict(sorted(expected.items())[-150:])


def test_history_is_paged_and_filtered(saver):
    for user in "ab":
        with writing(saver) as writer:
            for n in range(3):
                writer.commit({}, step=(writer.step or 0) + 1, metadata=None if n else {"user": user})

    def steps(**selection):
        return [found.step for found in cold(saver).history("t", **selection)]

    assert steps(limit=2) == [6, 5]
    assert steps(before=saver.find_step("t", 4), limit=2) == [3, 2]
    assert steps(filter={"user": "a"}) == [3, 2, 1]
    assert steps(limit=0) == []


def test_history_can_start_before_a_checkpoint_of_another_namespace(saver):
    claim = saver.claim("t")
    root, child = claim.writer(), claim.writer("child")
    child.commit({}, step=0)
    child.stop("before", ["a"])
    root.commit({}, step=0)
    root.commit({}, step=1)
    child.commit({}, step=1)
    claim.close("done")
    assert [found.step for found in saver.history("t", "child", before=root.checkpoint_id)] == [0]


GROWTH = {
    "a known reducer": lambda old, new: (old + new, new, {"appended": ["key"]}),
    "a reducer of the user's": lambda old, new: (old + new, new, {}),
    "a reducer that prepends": lambda old, new: (new + old, new, {}),
    "the whole list": lambda old, new: (whole := old + new, whole, {}),
    "the whole list, recorded first": lambda old, new: (old + new, old + new, {}),
}


@pytest.mark.parametrize("way", GROWTH)
def test_a_growing_list_is_stored_about_once(saver, way):
    with writing(saver) as writer:
        items = []
        writer.commit({}, step=-1)
        for step in range(150):
            items, write, hints = GROWTH[way](items, [message(step)])
            result = TaskResult("0", "a", [("key", write)])
            if "recorded" in way:
                writer.record(result)
            writer.commit({"key": items}, step=step, results=[result], **hints)
    assert cold(saver).load("t").values == {"key": items}
    assert stored_bytes(saver) < 150_000 * (2.2 if "prepends" in way else 1.2)


def test_loading_reads_about_the_state_and_an_unchanged_key_is_stored_once(saver, monkeypatch):
    with writing(saver) as writer, writer.batch():
        writer.commit({"document": "x" * 500_000}, step=0)
        for step in range(1, 5000):
            writer.commit({"n": step}, step=step)
    assert stored_bytes(saver) < 500_000 + 5000 * 50
    counts, read = [], saver.storage.read
    monkeypatch.setattr(
        saver.storage, "read", lambda *arguments: counts.append(arguments[2]) or read(*arguments)
    )
    assert cold(saver).load("t").values == {"document": "x" * 500_000, "n": 4999}
    assert saver.load("t", checkpoint_id=saver.find_step("t", 1234)).values["n"] == 1234
    assert sum(counts) < 400


@pytest.mark.parametrize("hints", [{}, {"appended": ["key"]}])
def test_input_is_stored_once(saver, hints):
    given = [message(n) for n in range(10)]
    with writing(saver) as writer:
        writer.commit({"~input:key": given}, step=-1)
        result = TaskResult("0", "__start__", [("key", given)])
        writer.commit({"key": [*given]}, step=0, results=[result], removed=["~input:key"], **hints)
    applied, unapplied = cold(saver).history("t")
    assert (applied.values, unapplied.tasks["0"].result.writes) == ({"key": given}, [("key", given)])
    assert stored_bytes(saver) < 11_000


def call_child(claim, root, ns, messages):
    child = claim.writer(ns, parent=root)
    child.commit({"messages": list(messages)}, step=0, next=["inner"])
    return child


def test_a_child_graph_does_not_store_its_parents_state_again(saver):
    messages = chat(saver, 50)
    before = stored_bytes(saver)
    claim = saver.claim("t")
    root = claim.writer()
    call_child(claim, root, "sub:1", [*messages, "more"])
    root.commit({"messages": []}, step=50)
    claim.close("done")
    assert stored_bytes(saver) < before + 300
    assert cold(saver).load("t", "sub:1").values == {"messages": [*messages, "more"]}
    assert saver.namespaces("t") == ["", "sub:1"]


def test_a_child_graph_can_be_read_while_its_parents_checkpoint_is_still_held(saver):
    messages = chat(saver, 5)
    claim = saver.claim("t")
    root = claim.writer()
    root.commit({"messages": messages[1:]}, step=5, hold=True)
    call_child(claim, root, "sub:1", messages[1:])
    assert cold(saver).load("t", "sub:1").values == {"messages": messages[1:]}
    claim.close("done")


def test_a_child_whose_first_write_failed_leans_on_the_state_that_it_is_called_from_again(saver):
    messages = chat(saver, 5)
    claim = saver.claim("t")
    root = claim.writer()
    saver.storage.create_log(claim.lease, "sub:1", ("", root.start.number))
    root.commit({"messages": messages[1:]}, step=5)
    call_child(claim, root, "sub:1", messages[1:])
    claim.close("done")
    assert cold(saver).load("t", "sub:1").values == {"messages": messages[1:]}


def test_a_second_writer_is_refused_and_reads_do_not_wait(saver):
    with writing(saver) as writer:
        writer.commit({"n": 1}, step=0)
        for intrude in (saver.claim, saver.delete_thread):
            with pytest.raises(ThreadBusyError, match="'t'"):
                intrude("t")
        assert (saver.load("t").values, saver.thread("t").status) == ({"n": 1}, "running")
    with pytest.raises(ThreadTakenError, match="has ended"):
        writer.commit({"n": 2}, step=1)


def test_a_parked_claim_gives_way_and_then_writes_nothing(saver):
    claim = saver.claim("t")
    writer = claim.writer()
    writer.commit({"messages": []}, step=0)
    claim.park()
    messages = chat(saver, 1)
    for go_on in (claim.unpark, lambda: writer.commit({"messages": None}, step=1)):
        with pytest.raises(ThreadTakenError, match="taken over"):
            go_on()
    claim.close("failed")
    assert (saver.load("t").values, saver.thread("t").status) == ({"messages": messages}, "done")


def test_of_racing_threads_one_writes_at_a_time_and_no_turn_is_lost(saver):
    start = threading.Barrier(6)

    def take_turns(_):
        start.wait()
        wins = 0
        for _ in range(15):
            try:
                wins += bool(chat(saver, 2))
            except ThreadBusyError:
                pass
        return wins

    with ThreadPoolExecutor(6) as pool:
        wins = sum(pool.map(take_turns, range(6)))
    assert cold(saver).load("t").values["messages"] == [message(n) for n in range(2 * wins)]


def test_threads_are_listed_newest_first_in_pages(saver):
    for n in range(70):
        with writing(saver, n, status="failed" if n % 10 == 0 else "done") as writer:
            writer.commit({}, step=n)
    assert [info.thread_id for info in saver.threads()] == [str(n) for n in reversed(range(70))]
    assert [info.step for info in saver.threads(limit=2, offset=3)] == [66, 65]
    assert [info.step for info in saver.threads(status="failed", limit=2, offset=1)] == [50, 40]
    assert saver.thread(7)[3:6] == (7, "demo", "stategraph")


def test_a_deleted_thread_starts_afresh(saver):
    chat(saver, 3)
    kept = chat(saver, 2, "other")
    saver.delete_thread("t")
    assert (saver.thread("t"), len(chat(saver, 1)), saver.load("other").values) == (
        None,
        1,
        {"messages": kept},
    )


def test_a_copy_goes_its_own_way(saver):
    messages = chat(saver, 3)
    saver.copy_thread("t", "copy")
    assert (saver.thread("copy").status, len(chat(saver, 1, "copy"))) == ("done", 4)
    assert saver.load("t").values == {"messages": messages}
    with pytest.raises(BadInputError, match="exists already"):
        saver.copy_thread("t", "copy")
    with pytest.raises(UnknownThreadError):
        saver.copy_thread("missing", "new")


def test_langgraphs_reading_methods_work_sync_and_async(saver):
    claim = saver.claim("t")
    root = claim.writer()
    root.commit({"a": 1, "~private": 2}, step=0)
    call_child(claim, root, "sub:1", [])
    root.commit({"a": 2}, step=1)
    claim.close("done")
    config = {"configurable": {"thread_id": "t"}}

    async def read():
        assert saver.get_tuple(config) == await saver.aget_tuple(config)
        return [found async for found in saver.alist(config)]

    listed = asyncio.run(read())
    assert listed == list(saver.list(None))
    assert [found.checkpoint["channel_values"] for found in listed] == [{"a": 2}, {"messages": []}, {"a": 1}]
    assert listed[0].parent_config == listed[2].config
    assert list(saver.list(config, before=listed[0].config, limit=1)) == [listed[1]]
    with pytest.raises(NotImplementedError, match="update_state"):
        saver.put(config, {}, {}, {})


def test_the_timeline_needs_none_of_the_users_classes(saver):
    with writing(saver, status="interrupted") as writer:
        writer.commit({}, step=0, next=["a"])
        result = TaskResult("0", "a", [("box", Box(1))], duration=0.25, attempts=3)
        writer.commit(
            {"box": Box(1), "~own": 1}, step=1, results=[result], next=["ask"], barriers={"join": {"a"}}
        )
        writer.record_interrupts("0", "ask", [Question("q", {1: 2})])
        writer.stop("node_interrupt", ["ask"])
    shown = json.loads(json.dumps(timeline(saver, "t")))
    assert shown["state"] == {"box": {"$type": "tests.checkpoint.values.Box", "content": 1, "tags": []}}
    assert shown["interrupts"] == [{"id": "q", "value": {"1": 2}, "node": "ask", "ns": ""}]
    assert (shown["status"], shown["next"], shown["barriers"]) == ("interrupted", ["ask"], {"join": ["a"]})
    first, second = shown["steps"]
    assert (first["tasks"][0]["duration"], first["tasks"][0]["attempts"]) == (0.25, 3)
    assert (second["trace"], second["changed"]) == (["a"], ["box"])
    assert timeline(saver, "t", step=0)["state"] == {}
    assert list(waiting_nodes(saver)) == [("t", ["ask"])]
    with pytest.raises(UnknownCheckpointError, match="no step 5"):
        timeline(saver, "t", step=5)


def test_pruning_by_age_spares_threads_that_wait_or_run(saver):
    chat(saver, 1, "finished")
    with writing(saver, "waiting", status="interrupted") as writer:
        writer.commit({}, step=0)
    chat(saver, 1, "running")
    with writing(saver, "running"):
        assert prune(saver, older_than=timedelta(days=1)) == (0, 0, [])
        assert prune(saver, older_than=timedelta()) == (1, 0, ["running"])
    assert {info.thread_id for info in saver.threads()} == {"waiting", "running"}
    assert prune(saver, older_than=timedelta(), unfinished=True).threads == 2


def test_pruning_history_keeps_the_open_step_and_its_child_graph(saver):
    messages = chat(saver, 5)
    claim = saver.claim("t")
    root = claim.writer()
    call_child(claim, root, "old:1", messages).commit({}, step=1)
    root.commit({}, step=5, next=["sub", "sibling"])
    call_child(claim, root, "sub:2", messages)
    root.commit({}, step=6, source="fork", next=["sub", "sibling"])
    root.record(TaskResult("1", "sibling", [("messages", [*messages, 1])]))
    claim.close("interrupted")
    prune(saver, keep_last=1)
    head = cold(saver).load("t")
    assert (head.values, head.parent_id) == ({"messages": messages}, None)
    assert head.tasks["1"].result.writes == [("messages", [*messages, 1])]
    assert (saver.namespaces("t"), saver.load("t", "sub:2").values) == (["", "sub:2"], {"messages": messages})
    assert (saver.thread("t").status, [found.step for found in saver.history("t")]) == ("interrupted", [6, 5])
