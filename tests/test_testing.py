import operator
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest

from tests.checkpoint.workloads import WORKLOADS, answer
from tests.dataflow import running
from wireloop.graph import START, MessagesState, StateGraph
from wireloop.runtime import Runtime
from wireloop.testing import crash_test


class State(TypedDict):
    log: Annotated[list, operator.add]


def chain(*nodes, schema=State):
    return StateGraph(schema).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile()


@pytest.mark.parametrize("workload", WORKLOADS)
def test_both_schedulers_survive_a_crash_at_every_write(workload):
    report = crash_test(*WORKLOADS[workload](lambda label: None), answer=answer)
    assert report, report
    assert len(report.crashes) == 2 * report.writes > 60


def test_only_the_node_in_flight_runs_twice():
    def first(state):
        return {"log": [1]}

    def second(state):
        return {"log": [2]}

    report = crash_test(chain(first, second), {"log": []})
    repeats = [(crash.landed, crash.ran_twice) for crash in report.crashes if crash.ran_twice]
    assert (bool(report), report.outputs) == (True, {"log": [1, 2]})
    assert repeats == [(False, ["first"]), (False, ["second"])]


@pytest.mark.parametrize("is_careful", [True, False])
def test_a_side_effect_that_repeats_is_reported_unless_it_uses_the_tasks_key(is_careful):
    charges = {}

    def charge(state, runtime: Runtime):
        charges[runtime.execution_info.task_id if is_careful else len(charges)] = 5

    report = crash_test(
        chain(charge), {"log": []}, result=lambda _: {"paid": sum(charges.values())}, reset=charges.clear
    )
    assert (bool(report), report.ran_twice) == (is_careful, ["charge"])
    assert is_careful or "(charge ran twice): result['paid'] is 10, not 5" in str(report)


def test_random_message_ids_are_no_difference():
    def reply(state):
        return {"messages": [("ai", "hello")]}

    assert crash_test(chain(reply, schema=MessagesState), {"messages": ["hi"]})


def test_a_graph_that_fails_unbroken_raises_its_own_error():
    def broken(state):
        raise KeyError("missing")

    with pytest.raises(KeyError, match="missing"):
        crash_test(chain(broken), {"log": []})


def test_a_crash_that_a_node_hears_of_second_hand_is_a_crash_too():
    def call(inputs, _):
        with suppress(BaseException):
            inner.run({"x": 0})
        return inputs

    inner = running.chain(same=lambda inputs, _: inputs)
    report = crash_test(running.chain(call=call), {"x": 0})
    assert report, report
