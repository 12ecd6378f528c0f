"""Random topologies give the same results here and on neograph-engine. WIRELOOP_SEEDS runs more of them."""

import logging
import os
import random

import pytest

from tests.conformance.test_topology import call_async
from tests.conformance.topology_script import Script
from tests.graph.topology import random_topologies
from tests.graph.topology.neograph_script import NeoGraphScript
from wireloop.errors import GraphRecursionError, GraphValidationError, InvalidUpdateError

SEEDS = range(int(os.environ.get("WIRELOOP_SEEDS", 150)))

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def failed_in_a_first_step(saver):
    heads = [saver.load("t", namespace) for namespace in saver.namespaces("t")]
    return any(head.source == "input" and head.stop and head.stop.phase == "failed" for head in heads)


def subgraphs_in(topology):
    for name, config in topology["nodes"].items():
        if "definition" in config:
            yield name
            yield from subgraphs_in(config["definition"])


def first_difference(ours, topology, calls, log):
    theirs, subgraphs = NeoGraphScript(topology), set(subgraphs_in(topology))
    for number, call in enumerate(calls):
        log.clear()
        found, expected = ours.call(call), theirs.call(call)
        retries = [record.args for record in log if record.msg.startswith("Retrying")]
        if GraphRecursionError in {type(ours.error), *(type(error) for *_, error in retries)}:
            break  # NeoGraph takes a subgraph that ran out of steps for finished.
        if "ancestry crosses" in str(theirs.error):
            break  # NeoGraph cannot resume a run that was started over a paused one.
        if abs(found.get("values", {}).get("total") or 0) >= 2**63:
            break  # NeoGraph rounds such an integer to a float.
        if "values" in expected and "values" in found and not found["trace"]:
            expected["values"] = (
                found["values"] | expected["values"]
            )  # It leaves out ephemeral channels here.
        if found != expected:
            return f"call {number}: {found} ({ours.error!r}), not {expected}"
        if isinstance(ours.error, InvalidUpdateError):
            break  # NeoGraph replays a rejected result for ever, while wireloop runs its node again.
        if "error" in found and failed_in_a_first_step(ours.graph.checkpointer):
            break  # NeoGraph has saved nothing by then, while wireloop can resume.
        if any(name in subgraphs and attempt >= 2 for name, _, attempt, _ in retries):
            break  # NeoGraph's next resume loses its place in the subgraph, as the test below shows.
    return None


def test_random_topologies_run_as_on_neograph(caplog):
    caplog.set_level(logging.INFO, "wireloop")
    for seed in SEEDS:
        rng = random.Random(seed)
        topology, calls = random_topologies.topology(rng), random_topologies.calls(rng)
        ours = Script(topology, call=call_async) if seed % 4 == 0 else Script(topology)
        assert first_difference(ours, topology, calls, caplog.records) is None, f"seed {seed}"


@pytest.mark.parametrize(("failures", "on_neograph"), [(1, ["yes"]), (2, [])])
def test_an_answer_reaches_a_retried_subgraph_although_neograph_drops_it_after_two_retries(
    failures, on_neograph
):
    def lone(node, **more):
        edges = [{"from": "__start__", "to": "only"}]
        return {"channels": {"log": {"reducer": "append"}}, "nodes": {"only": node}, "edges": edges, **more}

    inner = lone({"type": "script", "fail": failures, "ask": "log"})
    retry_policy = {"max_retries": 2, "initial_delay_ms": 0}
    topology = lone({"type": "subgraph", "definition": inner}, retry_policy=retry_policy)
    for script, expected in ((Script(topology), ["yes"]), (NeoGraphScript(topology), on_neograph)):
        assert script.call({"op": "run"})["status"] == "interrupted"
        assert script.call({"op": "resume", "value": "yes"})["values"]["log"] == expected


def loads(script, topology, refusal):
    try:
        script(topology)
    except refusal as error:
        return None if "not registered" in str(error) else False  # NeoGraph finds these only when it runs.
    return True


def test_damaged_topologies_are_refused_as_on_neograph():
    verdicts = []
    for seed in SEEDS:
        rng = random.Random(seed)
        topology = random_topologies.damaged(rng, random_topologies.topology(rng, depth=2))
        verdicts.append(verdict := loads(Script, topology, GraphValidationError))
        assert verdict is None or verdict == loads(NeoGraphScript, topology, Exception), f"seed {seed}"
    assert True in verdicts and False in verdicts
