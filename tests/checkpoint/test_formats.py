"""Journals that earlier releases wrote must open and resume.

The fixtures of a released format are never written again. For a new format, run this module to add its own.
"""

import shutil
import subprocess
from pathlib import Path

import psycopg
import pytest

from tests.checkpoint.threads import chat, message, writing
from tests.checkpoint.values import EXAMPLES, exactly
from tests.checkpoint.workloads import WORKLOADS, answer
from tests.postgres import shared_server
from wireloop.checkpoint import open_saver
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.checkpoint.records import Question
from wireloop.checkpoint.sql import FORMAT
from wireloop.testing import run_to_end

FIXTURES = Path(__file__).parent / "fixtures"
SCHEMA = "fixture"


@pytest.fixture(params=sorted(FIXTURES.iterdir()), ids=lambda path: path.name)
def old(request, tmp_path):
    if request.param.suffix == ".sqlite":
        location = shutil.copy(request.param, tmp_path)
    else:
        location = shared_server().url
        with psycopg.connect(location) as connection:
            connection.execute(f"DROP SCHEMA IF EXISTS {SCHEMA} CASCADE; {request.param.read_text()}")
    with open_saver(location, schema=SCHEMA) as saver:
        yield saver


def test_values_and_history_are_read(old):
    values = old.load("values").values
    assert len(values) > 15
    assert exactly(values) == exactly({name: EXAMPLES[name] for name in values})
    assert [found.values["n"] for found in old.history("counter")] == list(reversed(range(80)))
    assert old.load("counter").values["document"] == message(0)
    assert old.load("again").values == {"log": [message(0)], "~input:log": [message(0), 1]}
    assert old.load("again").tasks["0"].interrupts == (Question("id", {"about": [message(0)]}),)
    assert chat(old, 1, "chat") == [message(n) for n in range(3)]


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_waiting_run_resumes(old, workload):
    began = []
    expected = run_to_end(*WORKLOADS[workload](began.append), InMemorySaver(), answer=answer).outputs
    began.clear()
    assert run_to_end(*WORKLOADS[workload](began.append), old, workload, answer=answer).outputs == expected
    assert "read 1" not in began


def fill(saver):
    with writing(saver, "values") as writer:
        writer.commit(EXAMPLES, step=0)
    with writing(saver, "counter") as writer:
        for n in range(80):
            writer.commit({"n": n} if n else {"n": 0, "document": message(0)}, step=n)
    with writing(saver, "again") as writer:
        writer.commit({"log": [message(0)]}, step=0)
        writer.commit({"~input:log": [message(0), 1]}, step=1)
        writer.record_interrupts("0", "ask", [Question("id", {"about": [message(0)]})])
    chat(saver, 2, "chat")
    for name, build in WORKLOADS.items():
        run_to_end(*build(lambda label: None), saver, name)


if __name__ == "__main__":
    with open_saver(FIXTURES / f"format-{FORMAT}.sqlite", create=True) as saver:
        fill(saver)
    with open_saver(shared_server().url, create=True, schema=SCHEMA) as saver:
        fill(saver)
    dump = subprocess.check_output(
        ["pg_dump", "--inserts", "-O", "-n", SCHEMA, shared_server().url], text=True
    )
    statements = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\"))]
    (FIXTURES / f"format-{FORMAT}.postgres.sql").write_text("\n".join(statements) + "\n")
