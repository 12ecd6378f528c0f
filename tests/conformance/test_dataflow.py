"""Runs every JSON case in `dataflow/`, or in the folder that WIRELOOP_CASES names."""

import asyncio
import json
import os
from pathlib import Path

import pytest

import tests.dataflow.probes  # noqa: F401  (registers the cases' node types)
from tests.postgres import STORES, fresh_saver
from wireloop import Graph
from wireloop.errors import GraphValidationError, RunError

FOLDER = Path(os.environ.get("WIRELOOP_CASES") or Path(__file__).with_name("dataflow"))
CASES = sorted(FOLDER.glob("*.json"))

each_case = pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)


def test_there_are_cases():
    assert CASES, f"{FOLDER} has no .json files"


@each_case
@pytest.mark.parametrize("mode", ["run", "arun"])
def test_case(path, mode):
    case = json.loads(path.read_bytes())
    assert_expected(case["expect"], outcome_of(case, mode))
    # A run that nobody watches calls its nodes directly, and must end alike.
    if "stop_at_firing" not in case.get("options", {}):
        assert_expected(without_order(case["expect"]), outcome_of(case, mode, listen=False))


@each_case
@pytest.mark.parametrize("store", STORES)
def test_case_on_a_journal(path, store, tmp_path):
    case = json.loads(path.read_bytes())
    with fresh_saver(store, tmp_path) as saver:
        for mode in ("run", "arun"):
            assert_expected(case["expect"], outcome_of(case, mode, checkpointer=saver, thread_id=mode))
        if case["expect"].get("status") == "done":
            stored = outcome_of(case, "run", checkpointer=saver, thread_id="run")
            assert stored["order"] == []
            assert_expected(without_order(case["expect"]), stored)


def without_order(expected):
    return {key: value for key, value in expected.items() if key not in ("order", "firings")}


def assert_expected(expected, found):
    if expected.get("error") in found.get("codes", ()):
        found["error"] = expected["error"]
    assert as_json({key: found.get(key, "(not reported)") for key in expected}) == as_json(expected)


def as_json(value):
    """Text, so that `true` differs from `1`."""
    return json.dumps(value, indent=1, sort_keys=True)


def outcome_of(case, mode, listen=True, **journal):
    options = case.get("options", {})
    order = []

    def on_event(event):
        if event.kind == "node_start":
            order.append(event.node_id)
            if len(order) == options.get("stop_at_firing"):
                executor.stop()

    try:
        graph = Graph.from_dict(case["graph"], allow_hooks=True)
        executor = graph.executor(
            case.get("inputs"),
            on_event=on_event if listen else None,
            step_budget_override=options.get("step_budget"),
            global_hooks=options.get("global_hooks", ()),
            **journal,
        )
    except GraphValidationError as error:
        return {"status": "invalid", "codes": [issue.code for issue in error.issues]}
    kind = None
    try:
        result = executor.run() if mode == "run" else asyncio.run(executor.arun())
    except RunError as error:
        result, kind = error.result, error.kind
    recorders = [node.id for node in graph.flat.nodes if node.type == "probe__record"]
    return {
        "status": result.status,
        "error": kind,
        "failed": [failure.node_id for failure in result.node_errors],
        "steps": result.steps,
        "terminated": result.terminated,
        "order": order,
        "firings": len(order),
        "outputs": result.outputs,
        "records": {node_id: result.node_state(node_id).get("seen", []) for node_id in recorders},
        "containers": result.containers,
        "checkpoints": executor.get_checkpoints(),
        "after": [act(executor, action) for action in options.get("after", ())],
    }


def act(executor, action):
    facts = {}
    if "restore" in action:
        ok = executor.restore_step(action["restore"])
        facts = {"ok": ok, "steps": executor.step_counter, "checkpoints": executor.get_checkpoints()}
    else:
        container, state, value = action["write"]
        executor.containers[container].write(state, value)
    return {**facts, "containers": {name: box.to_dict() for name, box in executor.containers.items()}}
