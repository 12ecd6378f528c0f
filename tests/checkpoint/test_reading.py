"""The short cuts that reading takes give what the long way gives, on every saver."""

import asyncio
import copy
import operator
import random
from typing import Annotated, TypedDict

import pytest

from tests.checkpoint.threads import cold, writing
from wireloop.checkpoint import prune
from wireloop.checkpoint.errors import UnknownCheckpointError
from wireloop.checkpoint.records import TaskResult
from wireloop.graph import StateGraph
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


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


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
