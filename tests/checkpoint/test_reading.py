"""The short cuts that reading takes give what the long way gives, on every saver."""

import asyncio
import copy
import json
import operator
import random
from itertools import product
from typing import Annotated, TypedDict

import pytest

from tests.checkpoint.threads import chat, cold, writing
from wireloop.checkpoint import display, open_saver, prune, timeline
from wireloop.checkpoint.errors import UnknownCheckpointError
from wireloop.checkpoint.log import Log
from wireloop.checkpoint.records import TaskResult
from wireloop.graph import MessagesState, StateGraph
from wireloop.types import interrupt

THREAD = {"configurable": {"thread_id": "t"}}


def write_branches(saver, rng):
    """Returns the values at each checkpoint, by its id."""
    expected = {}
    for call in range(8):
        start = rng.choice([None, *expected]) if rng.random() < 0.5 else None
        with writing(saver, checkpoint_id=start) as writer:
            items = writer.start.values["items"] if writer.start else []
            step = writer.step or 0
            for n in range(rng.randrange(1, 50)):
                step += rng.choices([1, 0, 3, -2], [20, 2, 1, 1])[0]
                result = TaskResult("0", "node", [("items", [[n]])])
                if writer.checkpoint_id and rng.random() < 0.2:
                    writer.record(result)
                items = [*items, [n]]
                values, metadata = {"items": items, "n": n}, None if n else {"call": call % 3}
                writer.commit(values, step=step, results=[result], appended=["items"], metadata=metadata)
                expected[writer.checkpoint_id] = values
    return expected


@pytest.mark.parametrize("seed", range(4))
def test_a_filter_finds_what_a_whole_walk_does_among_branches(saver, seed):
    expected = write_branches(saver, random.Random(seed))
    for keep_last in (None, 30):
        if keep_last:
            prune(saver, keep_last=keep_last)
        whole = [(found.id, found.metadata, found.values) for found in cold(saver).history("t")]
        assert keep_last or len(whole) == len(expected)
        assert all(values == expected[id] for id, _, values in whole)
        steps = range(-3, max(metadata["step"] for _, metadata, _ in whole) + 2, 3)
        for wanted in [{"call": 1}, *({"step": n} for n in steps), *({"step": n, "call": 0} for n in steps)]:
            found = [(found.id, found.metadata, found.values) for found in saver.history("t", filter=wanted)]
            assert found == [entry for entry in whole if wanted.items() <= entry[1].items()]


def write_short_calls(saver, rng):
    """Their values and results spell what their metadata does, so that a search of the bytes is misled."""
    ids = [None]
    for call in range(60):
        with writing(saver, checkpoint_id=rng.choice(ids) if rng.random() < 0.15 else None) as writer:
            metadata = {"user": rng.choice("aabc"), "seat": rng.choice([0, True, 1, 7, 7.0, "7", None])}
            for n in range(rng.choice([1, 2, 3, 3, 80 * (call % 20 == 5)])):
                decoy = {"user": rng.choice("abcd"), "seat": 7, "source": "update"}
                if writer.checkpoint_id and rng.random() < 0.3:
                    writer.record_error("0", "node", "update", extra=decoy)
                writer.commit(
                    {"n": n, "decoy": decoy if rng.random() < 0.2 else "." * 300 * (call % 2)},
                    step=(writer.step or 0) + 1,
                    source=rng.choice(["loop", "loop", "input", "update"]),
                    metadata=None if n or rng.random() < 0.2 else metadata,
                )
                ids.append(writer.checkpoint_id)


FILTERS = [
    *({"user": user} for user in ("a", "c", "d", None)),
    *({"seat": seat} for seat in (0, 1, True, 7, 7.0, "7")),
    *({"source": source} for source in ("update", "loop", "fork")),
    {"user": "b", "seat": 7, "source": "input"},
]


@pytest.mark.parametrize("seed", range(3))
def test_a_filter_finds_what_a_whole_walk_does_among_many_short_calls(saver, seed):
    write_short_calls(saver, random.Random(seed))
    for keep_last in (None, 100):
        if keep_last:
            prune(saver, keep_last=keep_last)
        whole = [(found.id, found.metadata, found.values) for found in cold(saver).history("t")]
        for wanted, skipped, limit in product(FILTERS, (0, len(whole) // 2), (None, 2)):
            before = whole[skipped - 1][0] if skipped else None
            history = cold(saver).history("t", filter=wanted, before=before, limit=limit)
            expected = [
                entry for entry in whole[skipped:] if all(entry[1].get(key) == wanted[key] for key in wanted)
            ]
            assert [(found.id, found.metadata, found.values) for found in history] == expected[:limit]


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_each_checkpoint_is_the_same_read_alone_and_names_its_parent(saver, durability):
    rng, parents, expected = random.Random(0), {}, {}
    for _ in range(25):
        claim = saver.claim("t", durability)
        writer = claim.writer("", rng.choice([None, None, *expected][-6:]) if rng.random() < 0.5 else None)
        values, parent = writer.start.values if writer.start else {}, writer.checkpoint_id
        for n in range(rng.randrange(1, 25)):
            change = {rng.choice("abc"): "." * rng.choices([n, 400], [12, 1])[0]}
            writer.commit(change, step=(writer.step or 0) + 1)
            values = values | change
            if durability == "async":
                parents[writer.checkpoint_id], expected[writer.checkpoint_id] = parent, values
                parent = writer.checkpoint_id
        parents.setdefault(writer.checkpoint_id, parent)
        expected[writer.checkpoint_id] = values
        claim.close("done")
    assert {found.id: found.parent_id for found in cold(saver).history("t")} == parents
    assert {id: cold(saver).load("t", checkpoint_id=id).values for id in expected} == expected


@pytest.mark.parametrize(
    ("read", "most"),
    [
        (lambda saver, middle: saver.load("unknown") is None, 1),
        (lambda saver, middle: saver.load("counter").values == {"n": 299}, 1),
        (lambda saver, middle: saver.load("counter", checkpoint_id=middle).parent_id, 1),
        (lambda saver, middle: len([*saver.history("counter", before=middle, limit=10)]) == 10, 1),
        (lambda saver, middle: not [*saver.history("counter", filter={"user": "b"})], 1),
        (lambda saver, middle: len(saver.load("chat").values["messages"]) == 100, 2),
        (lambda saver, middle: not [*saver.history("calls", filter={"call": "none"})], 2),
    ],
)
def test_a_read_takes_few_queries(location, monkeypatch, read, most):
    with open_saver(location, create=True) as saver:
        with writing(saver, "counter") as writer, writer.batch():
            for n in range(300):
                writer.commit({"n": n}, step=n, metadata=None if n else {"user": "a"})
        with writing(saver, "calls") as writer, writer.batch():
            for n in range(100):
                writer.commit({"n": n}, step=n, metadata={"call": str(n)})
        chat(saver, 100, "chat")
        middle = saver.find_step("counter", 150)
        queries, query = [], saver.database.query
        monkeypatch.setattr(saver.database, "query", lambda *given: queries.append(given) or query(*given))
        assert read(cold(saver), middle)
        assert 0 < len(queries) <= most


@pytest.mark.parametrize(
    "read",
    [
        lambda saver: len([*saver.history("t", filter={"source": "input"})]) == 100,
        lambda saver: [found.trace for found in [*saver.history("t")][::-1]] == [()] * 600,
        lambda saver: prune(saver, keep_last=500).checkpoints == 100,
    ],
    ids=["by source", "oldest first", "pruning"],
)
def test_a_long_read_fetches_each_record_a_few_times_at_most(location, monkeypatch, read):
    with open_saver(location, create=True) as saver:
        with writing(saver) as writer, writer.batch():
            for n in range(600):
                writer.commit({"n": n}, step=n, source="loop" if n % 6 else "input")
        pages, fetch = [], saver.storage.read
        monkeypatch.setattr(saver.storage, "read", lambda *given: pages.append(fetch(*given)) or pages[-1])
        assert read(cold(saver))
        assert sum(map(len, pages)) < 4 * 600


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


def test_listing_the_newest_checkpoints_of_all_namespaces_replays_only_those(saver, monkeypatch):
    child = StateGraph(MessagesState).add_node("idle", lambda _: None).set_entry_point("idle").compile()
    graph = StateGraph(MessagesState).add_node("child", child).set_entry_point("child").compile(saver)
    for _ in range(8):
        graph.invoke({"messages": ["hello"]}, THREAD)
    everything, replayed, state = [*saver.list(THREAD)], set(), Log.state
    monkeypatch.setattr(Log, "state", lambda log, *given: replayed.add(log.info.ns) or state(log, *given))
    assert [*cold(saver).list(THREAD, limit=2)] == everything[:2]
    assert replayed == {"", saver.namespaces("t")[-1]}


@pytest.mark.parametrize("seed", range(3))
def test_all_threads_are_listed_newest_first_however_their_runs_have_ended(saver, seed, monkeypatch):
    rng, written, running = random.Random(seed), [], {}
    for step in range(60):
        thread = str(rng.randrange(12))
        claim = running.pop(thread, None) or saver.claim(thread)
        writer = claim.writer(rng.choice(["", "", "child"]))
        writer.commit({"n": step}, step=step)
        written.append((writer.checkpoint_id, thread))
        writer.close()
        if (ending := rng.choice(["done", "interrupted", "running", "taken over"])) == "running":
            running[thread] = claim
        elif ending == "taken over":
            claim.park()
            saver.claim(thread).close("deleted")
        else:
            claim.close(ending)
    listed = [
        (found.checkpoint["id"], found.config["configurable"]["thread_id"]) for found in saver.list(None)
    ]
    assert listed == sorted(written, reverse=True)
    for first_look in range(6):
        monkeypatch.setattr("wireloop.checkpoint.listing._FIRST_LOOK", first_look)
        assert [found.checkpoint["id"] for found in saver.list(None)] == [id for id, _ in listed]
    for claim in running.values():
        claim.close("done")


def test_the_newest_checkpoints_are_listed_without_reading_old_threads(saver, monkeypatch):
    for thread in "abcdefgh":
        chat(saver, 2, thread)
    read, tail = [], saver.storage.tail
    monkeypatch.setattr(
        saver.storage, "tail", lambda thread, *rest: read.append(thread) or tail(thread, *rest)
    )
    assert [found.config["configurable"]["thread_id"] for found in saver.list(None, limit=3)] == [*"hhg"]
    assert read == [*"hg"]


def test_the_newest_checkpoints_are_listed_without_the_whole_list_of_threads(location, monkeypatch):
    with open_saver(location, create=True) as saver:
        for thread in range(40):
            chat(saver, 1, str(thread))
        monkeypatch.setattr(saver.storage, "threads", None)
        listed = [found.config["configurable"]["thread_id"] for found in saver.list(None, limit=3)]
    assert listed == ["39", "38", "37"]


@pytest.mark.parametrize("first_look", [1, 32])
@pytest.mark.parametrize("limit", [None, 5])
@pytest.mark.parametrize("has_ended", [True, False])
def test_a_list_stays_in_order_while_an_old_thread_is_written(
    saver, limit, has_ended, first_look, monkeypatch
):
    monkeypatch.setattr("wireloop.checkpoint.listing._FIRST_LOOK", first_look)
    for thread in "abc":
        chat(saver, 2, thread)
    expected, listing = [*saver.list(None, limit=limit)], saver.list(None, limit=limit)
    first, claim = next(listing), saver.claim("a")
    for writer in claim.writer(), claim.writer("child"):
        for step in range(2, 9):
            writer.commit({"n": step}, step=step)
    if has_ended:
        claim.close("done")
    assert [first, *listing] == expected
    claim.close("done")


def test_a_timeline_renders_each_message_once_however_often_it_is_written(saver, monkeypatch):
    child = StateGraph(MessagesState).add_node("say", lambda _: {"messages": ["hi"]}).set_entry_point("say")
    graph = (
        StateGraph(MessagesState).add_node("child", child.compile()).set_entry_point("child").compile(saver)
    )
    for turn in range(40):
        graph.invoke({"messages": [str(turn)]}, THREAD)
    rendered, all_fields = [], display.all_fields
    monkeypatch.setattr(display, "all_fields", lambda payload: rendered.append(1) or all_fields(payload))
    story = timeline(cold(saver), "t")
    written = [
        task["writes"][0][1] for step in story["steps"] for task in step["tasks"] if task["node"] == "child"
    ]
    assert written == [story["state"]["messages"][:length] for length in range(2, 81, 2)]
    assert len(rendered) < 5 * 80


@pytest.mark.parametrize("width", [40, 60, 200])
def test_the_start_of_a_long_value_is_spelled_as_it_is_in_the_whole(width):
    for value in ([1] * 500, {"rows": [[7] * 300] * 300}):
        assert display.spelled(value, width)[: width + 1] == json.dumps(value)[: width + 1]


def waiting_graph(saver):
    builder = StateGraph(Notes).add_node("note", lambda state: {"notes": [{"seen": []}]})
    builder.add_node("ask", lambda state: interrupt({"options": []}))
    graph = builder.set_entry_point("note").set_entry_point("ask").compile(saver)
    graph.invoke({"notes": [{"seen": []}]}, THREAD)
    return graph


def test_changing_a_snapshot_changes_no_other(saver):
    graph = waiting_graph(saver)
    expected = copy.deepcopy([graph.get_state(THREAD), *graph.get_state_history(THREAD)])
    for _ in range(3):
        for position, state in enumerate([graph.get_state(THREAD), *graph.get_state_history(THREAD)]):
            assert state == expected[position]
            for note in state.values["notes"]:
                note["seen"].append(1)
            state.metadata["parents"]["x"] = state.config["configurable"]["thread_id"] = "x"
            for task in state.tasks:
                if task.result:
                    task.result["notes"][0]["seen"].append(2)
                for asked in task.interrupts:
                    asked.value["options"].append(3)
        saver.load("t").values["notes"].clear()


def test_many_reads_at_once_each_get_their_own_outcome(saver):
    graph = waiting_graph(saver)
    unknown = {"configurable": {"thread_id": "t", "checkpoint_id": "none"}}

    async def read_all():
        return await asyncio.gather(*map(graph.aget_state, [THREAD, unknown] * 20), return_exceptions=True)

    outcomes = asyncio.run(read_all())
    assert outcomes[::2] == [graph.get_state(THREAD)] * 20
    assert {*map(type, outcomes[1::2])} == {UnknownCheckpointError}


def test_a_thread_may_be_named_by_the_graphs_config_or_at_the_top_of_the_calls(saver):
    graph = waiting_graph(saver)
    expected, other = graph.get_state(THREAD), {"configurable": {"thread_id": "other"}}
    assert graph.get_state({"thread_id": "t"}) == expected
    assert graph.with_config(THREAD).get_state({}) == expected
    assert graph.with_config(other).get_state(THREAD) == expected
    assert graph.with_config(thread_id="other").get_state(THREAD) == expected
