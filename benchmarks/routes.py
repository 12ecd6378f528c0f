"""The thread routes over HTTP on loopback, beside the bare routes of `bare_server.py` on the same journal."""

import json
import operator
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Annotated, Any, TypedDict
from urllib.parse import urlsplit

from benchmarks.bare_server import FLOWS, LONG, STATE_GRAPHS
from benchmarks.harness import FLOOR_FACTOR, OURS, Row, race, within
from tests.server import graphs
from tests.server.serving import ROOT, serve_command
from wireloop.checkpoint import open_saver
from wireloop.graph import END, StateGraph

BARE, LISTENING = "a bare route", "a bare route with an idle listener"
SIZES = (100, 1000)
SHORT_STATE, LONG_STATE, APPROVAL = STATE_GRAPHS

Send = Callable[..., Any]


class Chat(TypedDict):
    log: Annotated[list[dict[str, str]], operator.add]
    length: int


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        journal = Path(folder, "runs.db")
        _fill(journal)
        files = [graph.save(Path(folder, name)) for name, graph in FLOWS.items()]
        served = (*files, *STATE_GRAPHS, "--nodes", graphs.__name__, "--db", journal)
        server = stack.enter_context(serve_command(folder, *served))
        command = [sys.executable, "-m", "benchmarks.bare_server", journal]
        bare = stack.enter_context(subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE))
        stack.callback(bare.terminate)
        ports = {OURS: urlsplit(server.base).port, BARE: int(bare.stdout.readline())}
        senders = {name: partial(_send, port, server.token) for name, port in ports.items()}
        yield from _reading(senders)
        yield from _running({**senders, LISTENING: partial(senders[BARE], listens=True)})


def _reading(senders: dict[str, Send]) -> Iterator[Row]:
    def row(workload: str, path: str, check: Callable[[Any], bool]) -> Row:
        figures = _race(senders, lambda send: send(path), check)
        return Row(workload, "ms", figures, within(FLOOR_FACTOR, BARE))

    for n in SIZES:
        yield row(f"listing {n:,} threads", f"?limit={n}", lambda got, n=n: len(got["threads"]) == n)
        yield row(f"a thread of {n:,} messages", f"/of-{n}", lambda got, n=n: len(got["outputs"]["log"]) == n)
        path = f"/of-{n}/history?limit={2 * n}"
        yield row(f"the history of {n:,} steps", path, lambda got, n=n: got["steps"][-1]["step"] == n)


def _running(senders: dict[str, Send]) -> Iterator[Row]:
    """The server shows each node's latest firing, so it listens to every run. The second floor does too."""

    def starting(graph: str, **fields: Any) -> Callable[[Send], Any]:
        return lambda send: send("", graph=graph, wait=True, **fields)

    def answered(send: Send) -> Any:
        thread_id = starting(APPROVAL, inputs={"item": "tea"})(send)["thread_id"]
        return send(f"/{thread_id}/answer", graph=APPROVAL, answer=True, wait=True)

    counting = {"inputs": {"n": 0}, "step_budget": LONG}
    workloads = {
        "a StateGraph run of 3 steps": (starting(SHORT_STATE, **counting), 3),
        f"a StateGraph run of {LONG:,} steps": (starting(LONG_STATE, **counting), LONG),
        "a dataflow run of 3 iterations": (starting("short.json"), 3),
        f"a dataflow run of {LONG:,} iterations": (starting("long.json"), LONG),
        "a run that asks, and its answer": (answered, ["drafted", "approved", "bought"]),
    }
    for workload, (request, result) in workloads.items():
        figures = _race(senders, request, lambda got, result=result: result in got["outputs"].values())
        yield Row(workload, "ms", figures, within(FLOOR_FACTOR, LISTENING), within(FLOOR_FACTOR, BARE))


def _race(senders: dict[str, Send], request: Callable[[Send], Any], check: Callable[[Any], bool]) -> dict:
    contenders = {name: partial(request, send) for name, send in senders.items()}
    return race(contenders, check, unit="ms", batches=6, batch_seconds=0.02)


def _send(port: int, token: str, path: str, **fields: Any) -> Any:
    """On a new connection, with the client whose own time is least. Fields make it a POST."""
    method, body = ("POST", json.dumps(fields).encode()) if fields else ("GET", None)
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, f"/api/threads{path}", body, {"Authorization": f"Bearer {token}"})
        return json.load(connection.getresponse())


def _fill(journal: Path) -> None:
    builder = StateGraph(Chat).add_node("say", lambda _: {"log": [{"role": "user", "content": "x" * 200}]})
    builder.add_conditional_edges("say", lambda state: "say" if len(state["log"]) < state["length"] else END)
    with open_saver(journal, create=True) as saver:
        graph = builder.set_entry_point("say").compile(saver)
        lengths = dict.fromkeys(range(max(SIZES)), 3) | {f"of-{n}": n for n in SIZES}
        for thread, length in lengths.items():
            config = {"configurable": {"thread_id": thread}, "recursion_limit": length + 1}
            graph.invoke({"length": length}, config)
