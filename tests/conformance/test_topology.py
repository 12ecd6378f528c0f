"""Recorded NeoGraph runs. WIRELOOP_CASES names another folder of them."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from tests.conformance.topology_script import Script
from wireloop.errors import GraphValidationError

FOLDER = Path(os.environ.get("WIRELOOP_CASES") or Path(__file__).with_name("topology"))
CASES = {path.stem: json.loads(path.read_bytes()) for path in sorted(FOLDER.glob("*.json"))}


def call_async(graph, method, *args, **options):
    return asyncio.run(getattr(graph, f"a{method}")(*args, **options))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("options", [{}, {"call": call_async}], ids=["sync", "async"])
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "topology" in case])
def test_topology_gives_neographs_results(name, options, saver):
    case = CASES[name]
    if case.get("load_error"):
        with pytest.raises(GraphValidationError):
            Script(case["topology"])
        return
    script = Script(case["topology"], saver, **options)
    for number, call in enumerate(case["calls"]):
        outcome = script.call(call)
        assert outcome.get("error") == call["expect"].get("error"), f"call {number}: {script.error!r}"
        assert {key: outcome.get(key) for key in call["expect"]} == call["expect"], f"call {number}"
