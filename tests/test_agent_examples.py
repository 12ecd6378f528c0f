"""The agent examples, run as a reader would run them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.model_server import ModelServer, Say

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(example, folder, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    command = [sys.executable, EXAMPLES / example, *arguments]
    return subprocess.check_output(command, cwd=folder, env=environment | variables, text=True).strip()


@pytest.mark.parametrize(
    ("answer", "outcome"), [("yes", "Order A17 is refunded."), ("no", "The refund of A17 was declined.")]
)
def test_a_refund_waits_for_an_answer_from_another_process(tmp_path, answer, outcome):
    assert run("approval_agent.py", tmp_path) == "Refund order A17?"
    assert run("approval_agent.py", tmp_path, answer) == outcome


def test_the_refund_agent_works_with_a_model_behind_an_endpoint(tmp_path):
    with ModelServer(Say(tool_calls=[("refund", {"order": "B2"})]), Say("All done.")) as server:
        variables = {"OPENAI_BASE_URL": server.url, "OPENAI_MODEL": "scripted"}
        assert run("approval_agent.py", tmp_path, **variables) == "Refund order B2?"
        assert run("approval_agent.py", tmp_path, "yes", **variables) == "All done."
    reply = {"role": "tool", "content": "Order B2 is refunded.", "tool_call_id": "call_1_0"}
    assert server.requests[-1]["messages"][-1] == reply


def test_map_reduce_counts_the_words_of_all_documents(tmp_path):
    assert run("map_reduce.py", tmp_path) == "[('the', 4), ('loop', 3)]"


def test_the_planner_leads_the_loop_along_the_shortest_route(tmp_path):
    route = "down down right right right up up right right right down down left"
    assert run("planner_loop.py", tmp_path) == route
