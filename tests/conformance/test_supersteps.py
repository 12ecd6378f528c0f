"""Recorded StateGraph runs. WIRELOOP_CASES names another folder of them."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from tests.conformance.superstep_player import Player, canonical
from tests.postgres import STORES, fresh_saver

FOLDER = Path(os.environ.get("WIRELOOP_CASES") or Path(__file__).with_name("supersteps"))
FILES = {path.stem: json.loads(path.read_bytes()) for path in sorted(FOLDER.glob("*.json"))}
CASES = {name: case for name, case in FILES.items() if "calls" in case and "graph" in case}
RUNS = [
    (name, way, store)
    for name, case in CASES.items()
    for way in (["async"] if case.get("async_only") else ["sync", "async"])
    for store in (STORES if case["graph"].get("saver") else STORES[:1])
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "way", "store"), RUNS)
def test_state_graph_gives_the_recorded_results(name, way, store, tmp_path):
    with fresh_saver(store, tmp_path) as saver, asyncio.Runner() as loop:
        player = Player(CASES[name]["graph"], saver, loop if way == "async" else None)
        for number, call in enumerate(CASES[name]["calls"]):
            assert canonical(player.observe(call)) == canonical(call["expect"]), f"call {number}"
