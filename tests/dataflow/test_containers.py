"""Containers, and the checkpoints that `restore_step` goes back to."""

import threading

import numpy
import pytest

from tests.dataflow.running import LOG, chain, log_and_add, looping
from wireloop import RunError
from wireloop.dataflow.containers import clone


def writing(*writes):
    """A node that makes each write, as (state, function of the step, key)."""

    def write(inputs, ctx):
        for name, make, key in writes:
            ctx.graph_state.write(name, make(ctx.step), key=key and key(ctx.step))
        return inputs

    return write


def after(steps, states, node):
    executor = looping(steps, states, a=node).run({"x": 0}).executor
    return executor, executor.containers["graph_state"]


def test_only_the_newest_hundred_checkpoints_are_kept():
    executor, box = after(250, LOG, log_and_add)
    assert executor.get_checkpoints() == list(range(151, 251))
    assert not executor.restore_step(150)
    assert executor.restore_step(151)
    assert (box.read("log"), executor.step_counter, executor.get_checkpoints()) == ([*range(151)], 151, [151])


def test_a_state_written_long_ago_is_still_in_the_oldest_checkpoint():
    def write_once(inputs, ctx):
        if ctx.step in (0, 149):
            ctx.graph_state.write("v", ctx.step)
        return inputs

    executor, box = after(150, {"v": {}}, write_once)
    executor.restore_step(51)
    assert box.read("v") == 0


@pytest.mark.parametrize("max_size", [None, 3])
def test_an_item_is_copied_for_checkpoints_at_most_once(max_size):
    copied = []

    class Item(int):
        def __deepcopy__(self, memo):
            copied.append(self)
            return self

    states = {"log": {"type": "accumulator", "config": {"max_size": max_size}}}
    executor, box = after(40, states, writing(("log", Item, None)))
    assert copied == list(range(40))
    for step in (37, 20, 2):
        executor.restore_step(step)
        assert box.read("log") == list(range(step))[-(max_size or step) :]


def test_a_change_made_in_place_reaches_later_checkpoints_only():
    def grow(inputs, ctx):
        ctx.graph_state.read("v")["seen"].append(ctx.step)
        return inputs

    executor, box = after(3, {"v": {"config": {"initial_value": {"seen": []}}}}, grow)
    for _ in range(2):
        executor.restore_step(2)
        assert box.read("v") == {"seen": [0, 1]}
        box.read("v")["seen"].clear()


def test_a_change_through_a_kept_reference_reaches_later_checkpoints():
    def grow(inputs, ctx):
        if ctx.kept is None:
            ctx.kept = []
            ctx.graph_state.write("v", ctx.kept)
        ctx.kept.append(ctx.step)
        return inputs

    executor, box = after(4, {"v": {}}, grow)
    executor.restore_step(3)
    assert box.read("v") == [0, 1, 2]


@pytest.mark.parametrize("is_kept", [False, True])
def test_an_idle_value_is_copied_once_however_many_steps_pass(is_kept):
    copies = []

    class Item(int):
        def __deepcopy__(self, memo):
            copies.append(self)
            return Item(self)

    def write_once(inputs, ctx):
        if ctx.step == 0:
            ctx.graph_state.write("v", value := [Item(7)])
            ctx.kept = is_kept and value
        return inputs

    executor, box = after(20, {"v": {}}, write_once)
    assert len(copies) == 1
    executor.restore_step(15)
    assert box.read("v") == [7]


def test_an_array_changed_now_and_then_through_a_kept_reference_is_right_in_each_checkpoint():
    grid = numpy.zeros(2)

    def mark(inputs, ctx):
        if ctx.step == 0:
            ctx.graph_state.write("v", grid)
        grid[0] = ctx.step // 2
        return inputs

    executor, box = after(6, {"v": {}}, mark)
    assert [executor.restore_step(step) and box.read("v")[0] for step in (5, 4, 3, 2)] == [2, 1, 1, 0]


def test_a_refused_write_leaves_no_partition():
    _, box = after(1, {"n": {"type": "counter"}}, writing())
    with pytest.raises(TypeError):
        box.write("n", None, key="k")
    assert box.to_dict() == {"n": 0}


def test_a_restore_drops_later_partitions_and_brings_back_evicted_ones():
    executor, box = after(
        3, {"n": {"type": "counter"}}, writing(("n", lambda step: 5, lambda step: f"k{step}"))
    )
    box.evict("k0")
    assert box.read("n", key="k0") == 0
    executor.restore_step(2)
    assert box.to_dict() == {"n": 0, "__keyed__": {"n": {"k0": 5, "k1": 5}}}


def test_a_signal_from_the_host_resets_every_partition():
    states = {"log": {"type": "accumulator", "lifetime": "episode", "config": {"initial_value": [[0]]}}}
    executor, box = after(1, states, writing(("log", str, None), ("log", str, lambda step: "k")))
    box.read("log")[0].append("changed in place")
    executor.broadcast_signal("episode_reset")
    assert box.to_dict() == {"log": [[0]], "__keyed__": {"log": {"k": [[0]]}}}


def test_a_value_that_cannot_be_copied_is_left_out_with_one_warning():
    graph = looping(
        3, {"lock": {}, "n": {}}, a=writing(("lock", lambda _: threading.Lock(), None), ("n", int, None))
    )
    result = graph.run({"x": 0})
    box = result.executor.containers["graph_state"]
    lock = box.read("lock")
    assert [warning.code for warning in result.warnings] == ["not_checkpointed"]
    assert result.executor.restore_step(1)
    assert (box.read("n"), box.read("lock")) == (0, lock)


def test_a_missing_grant_or_state_is_named():
    with pytest.raises(RunError, match="has no grant to a container 'memory'"):
        chain(a=lambda inputs, ctx: ctx.containers["memory"]).run({"x": 0})
    with pytest.raises(KeyError, match="has no state 'lag'; it has 'log'"):
        after(1, LOG, log_and_add)[1].read("lag")


def test_clone_keeps_cycles_and_shared_parts():
    shared = [1]
    value = {"a": shared, "b": (shared,), "flat": (1, "x")}
    value["self"] = value
    copy = clone(value)
    assert copy["self"] is copy
    assert copy["a"] is copy["b"][0] is not shared
    assert (copy["a"], copy["flat"]) == ([1], (1, "x"))
