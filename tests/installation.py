"""Installs the built wheel as a stranger would, with each extra alone, and has it do its job.

`make test-installation` runs this; it downloads packages, so `make test` does not. Each environment gets
the lowest versions that pyproject.toml allows, where the other tests run on the locked ones.
"""

import json
import os
import re
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.model_server import ModelServer

ROOT = Path(__file__).parent.parent
UV = Path(sys.executable).with_name("uv")
DOORKEY = ["examples/doorkey.json", "--nodes", "examples/doorkey_nodes.py"]
COUNTING = """
from typing import TypedDict
from wireloop.graph import START, StateGraph

State = TypedDict("State", {"seed": int, "score": int})
builder = StateGraph(State).add_node("double", lambda s: {"score": 2 * s["seed"]})
graph = builder.add_edge(START, "double").compile()
"""
pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([UV, "build", "--quiet", "--out-dir", folder, ROOT], check=True)  # By way of the sdist.
    return next(folder.glob("*.whl"))


class Stranger:
    """A new environment and an empty folder, with nothing else on the PATH: no Node, no checkout."""

    def __init__(self, folder, requirement):
        self.folder, self.bin = folder, folder / "env" / "bin"
        subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, folder / "env"], check=True)
        install = [UV, "pip", "install", "--quiet", "--python", self.bin / "python", requirement]
        subprocess.run([*install, *lowest_versions(folder)], check=True, cwd=folder)
        self.environment = {"PATH": str(self.bin), "HOME": str(folder)}
        (folder / "counting.py").write_text(COUNTING)
        self.run("wireloop", "examples")

    def run(self, *command, status=0):
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout) if "--json" in command else done.stdout + done.stderr


def lowest_versions(folder):
    floors = re.findall(r'"([\w-]+)(?:\[[\w,]+\])?>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())
    (folder / "lowest.txt").write_text("".join(f"{name}=={version}\n" for name, version in floors))
    return ["--constraint", folder / "lowest.txt"]


@pytest.fixture
def install(wheel, tmp_path):
    return lambda extra="": Stranger(tmp_path, f"{wheel}[{extra}]" if extra else str(wheel))


def test_the_core_runs_journals_and_evaluates(install):
    user = install()
    for example in ("map_reduce", "planner_loop", "approval_agent"):
        assert user.run("python", f"examples/{example}.py").strip()
    assert "Commands" in user.run("wireloop", "--help")
    ran = user.run("wireloop", "run", "counting.py:graph", "--input", "seed=4", "--db", "runs.db", "--json")
    assert user.run("wireloop", "show", ran["thread_id"], "--db", "runs.db", "--json")["state"]["score"] == 8
    scores = user.run("wireloop", "eval", "counting.py:graph", "--seeds", "0:5", "--out", "scores", "--json")
    assert scores["aggregate_metrics"]["score"] == 4
    assert user.run("wireloop", "run", *DOORKEY, "--dry-run", "--json")["status"] == "done"


@pytest.fixture
def nobody():
    """An address of our own at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_a_missing_extra_names_the_command_that_installs_it(install, nobody):
    user = install()
    user.environment |= {"OPENAI_BASE_URL": f"http://{nobody}/v1", "OPENAI_MODEL": "any"}
    evaluate = ["eval", "counting.py:graph", "--seeds", "0:1", "--out", "scores"]
    commands = {
        "gym": ["wireloop", "run", *DOORKEY, "--input", "seed=0"],
        "llm": ["wireloop", "run", "examples/debate.json", "--input", "question=Tabs?"],
        "server": ["wireloop", "serve", "counting.py:graph"],
        "postgres": ["wireloop", "threads", "--db", f"postgresql://{nobody}/unused"],
        "dask": ["wireloop", *evaluate, "--scheduler", f"tcp://{nobody}"],
        "otel": ["python", "-c", "import wireloop.otel"],
    }
    for extra, command in commands.items():
        done = subprocess.run(command, cwd=user.folder, env=user.environment, capture_output=True, text=True)
        assert done.returncode and f'pip install "wireloop[{extra}]"' in done.stderr, (extra, done.stderr)


def test_a_git_url_installs(tmp_path):
    user = Stranger(tmp_path, f"wireloop @ git+{ROOT.as_uri()}")
    assert (
        user.run("wireloop", "run", "counting.py:graph", "--input", "seed=1", "--json")["outputs"]["score"]
        == 2
    )


def test_gym(install):
    assert install("gym").run("wireloop", "run", *DOORKEY, "--input", "seed=0", "--json")["outputs"][
        "success"
    ]


def test_llm(install):
    user = install("llm")
    with ModelServer(respond=lambda body: "Tabs.") as server:
        user.environment |= {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "unused", "OPENAI_MODEL": "any"}
        ran = user.run("wireloop", "run", "examples/debate.json", "--input", "question=Tabs?", "--json")
    assert ran["outputs"]["verdict"] == "Tabs."


def test_postgres(install, postgres_url):
    user = install("postgres")
    ran = user.run(
        "wireloop", "run", "counting.py:graph", "--input", "seed=2", "--db", postgres_url, "--json"
    )
    assert (
        user.run("wireloop", "show", ran["thread_id"], "--db", postgres_url, "--json")["state"]["score"] == 4
    )


def test_otel(install):
    program = (
        "import counting, wireloop.otel as o; print(counting.graph.invoke({'seed': 3}, on_event=o.Tracing()))"
    )
    assert install("otel").run("python", "-c", program) == "{'seed': 3, 'score': 6}\n"


def test_dask(install):
    program = """if __name__ == "__main__":
        import counting, distributed
        port = "127.0.0.1:0"
        loopback = dict(host="127.0.0.1", dashboard_address=port, worker_dashboard_address=port)
        with distributed.LocalCluster(n_workers=1, protocol="tcp://", **loopback) as cluster:
            print("mean", counting.graph.eval(seeds=range(5), scheduler=cluster.scheduler_address)["score"])
    """
    assert "mean 4.0" in install("dask").run("python", "-c", program)


def test_the_server_has_its_canvas(install):
    user = install("server")
    command = ["wireloop", "serve", "counting.py:graph", "--port", "0", "--token", "secret"]
    with subprocess.Popen(
        command, cwd=user.folder, env=user.environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            address = server.stdout.readline().partition("#")[0]

            def get(path):
                request = urllib.request.Request(address + path, headers={"Authorization": "Bearer secret"})
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                    return response.read().decode()

            script = re.search(r'<script[^>]* src="([^"]+)"', get(""))[1]
            assert len(get(os.path.normpath(script))) > 100_000
            assert json.loads(get("api/navigate/run/status"))["status"] == "idle"
        finally:
            server.terminate()
