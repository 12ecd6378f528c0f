from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.server import graphs
from tests.server.serving import ROOT, data_of, frames_until
from tests.waiting import eventually
from wireloop.checkpoint.sqlite import SqliteSaver
from wireloop.server import runs

COUNTERS = {
    "dataflow": (lambda: graphs.counter(5), None, "result"),
    "state": (lambda: graphs.tally(5), {"n": 0}, "n"),
    "async state": (lambda: graphs.tally(5, is_async=True), {"n": 0}, "n"),
}
ASKERS = {
    "dataflow": (lambda: graphs.single("served__ask"), {"n": 7}, {"approve": 7}, {"value": False}),
    "state": (graphs.approval, {"item": "tea"}, "Buy tea?", {"item": "tea", "log": ["drafted", "refused"]}),
}


@pytest.fixture(params=COUNTERS)
def counting(request, serve):
    """A server whose thread `t` has paused after three of its five steps, and the name of its count."""
    build, inputs, output = COUNTERS[request.param]
    served = {"g": build()}
    server = serve(served)
    server.served = served
    paused = server.post("/threads", thread_id="t", inputs=inputs, steps=3, wait=True)
    assert (paused["status"], paused["step"], paused["outputs"]) == ("paused", 3, None)
    return server, output


def test_a_long_log_shows_its_latest_entries_without_a_gap(serve):
    server = serve({"g": graphs.filming(150)})
    thread_id = server.post("/threads", current=True, wait=True)["thread_id"]
    shown = server.get(f"/threads/{thread_id}/nodes/log")["viewer"]
    assert shown == {"text": [f"at {n}" for n in range(51, 151)]}


def test_a_paused_thread_steps_and_goes_on(counting):
    server, count = counting
    assert server.post("/threads/t/resume", steps=1, wait=True)["step"] == 4
    done = server.post("/threads/t/resume", wait=True)
    assert (done["status"], done["step"], done["outputs"][count]) == ("done", 5, 5)


def test_a_stopped_thread_goes_on_from_where_it_stopped(counting):
    server, count = counting
    assert server.post("/threads/t/stop")["status"] == "stopped"
    assert server.post("/threads/t/resume", wait=True)["outputs"][count] == 5
    fired = server.get(f"/threads/t/nodes/{'add' if count == 'n' else 'count'}")
    assert (fired["firings"], fired["inputs"], fired["outputs"]["n"]) == (5, {"n": 4}, 5)


def test_a_thread_outlives_its_server(counting, serve):
    server, count = counting
    served = server.served
    server.close()
    server = serve(served)
    (listed,) = server.get("/threads")["threads"]
    assert (listed["thread_id"], listed["graph"], listed["status"], listed["step"]) == (
        "t",
        "g",
        "stopped",
        3,
    )
    server.post("/threads/t/resume", wait=True)
    server.close()
    server = serve(served)
    done = server.get("/threads/t")
    assert (done["status"], done["step"], done["outputs"][count]) == ("done", 5, 5)
    fired = server.get(f"/threads/t/nodes/{'add' if count == 'n' else 'count'}")
    assert (fired["firings"], fired["outputs"]["n"]) == (5, 5)


def test_a_rewind_takes_the_whole_run_back(counting):
    server, count = counting
    assert "no step 9" in server.post("/threads/t/resume", 404, from_step=9)
    assert server.get("/threads/t")["status"] == "paused"
    rewound = server.post("/threads/t/resume", from_step=1, steps=0)
    # A state graph begins a new branch with a step of its own, in which nothing runs.
    assert (rewound["status"], rewound["step"]) == ("paused", 2 if count == "n" else 1)
    assert 1 in [entry["value"] for entry in server.get(f"/threads/t/steps/{rewound['step']}")["state"]]
    assert server.post("/threads/t/resume", wait=True)["outputs"][count] == 5
    assert [step["step"] for step in server.get("/threads/t/history")["steps"]][:6] == [0, 1, 2, 3, 4, 5]


def test_a_fork_leaves_the_original_as_it_was(counting):
    server, count = counting
    forked = server.post("/threads/t/fork", from_step=2, new_thread_id="u", wait=True)
    assert (forked["thread_id"], forked["outputs"][count]) == ("u", 5)
    assert (server.get("/threads/t")["status"], server.get("/threads/t")["step"]) == ("paused", 3)
    assert "'u'" in server.post("/threads/t/fork", 409, from_step=2, new_thread_id="u")


def test_any_store_serves_as_the_journal(saver, serve):
    server = serve({"g": graphs.counter(4)}, saver=saver)
    server.post("/threads", thread_id="t", steps=3, wait=True)
    assert server.post("/threads/t/fork", from_step=1, wait=True)["outputs"]["result"] == 4
    assert [thread["status"] for thread in server.get("/threads")["threads"]] == ["done", "paused"]


def test_a_step_shows_what_fired_and_what_changed(counting):
    server, count = counting
    step = server.get("/threads/t/steps/2")
    expected = ("n", 2, 1) if count == "n" else ("memory.total", 3, 1)
    assert expected in [(entry["key"], entry["value"], entry.get("before")) for entry in step["state"]]
    assert 2 in [firing["outputs"].get("n") for firing in step["firings"]]


def test_a_changed_setting_holds_from_the_next_step(serve):
    server, definition = serve(), graphs.counter(10).to_dict()
    server.post("/threads", definition=definition, thread_id="t", steps=2, wait=True)
    count = next(node for node in definition["nodes"] if node["id"] == "count")
    server.post("/threads/t/resume", definition=definition, steps=1, wait=True)
    count["config"]["by"] = 4
    done = server.post("/threads/t/resume", definition=definition, wait=True)
    assert (done["step"], done["outputs"]["result"]) == (5, 11)
    assert server.get("/threads/t/steps/5")["state"][0]["value"] == [1, 2, 3, 7, 11]


@pytest.mark.parametrize(("choice", "result"), [({}, 7), ({"graph": "g"}, 4)])
def test_a_posted_graph_outlives_its_server_and_is_not_taken_for_its_namesake(serve, choice, result):
    server = serve({"g": graphs.counter(4)})
    server.post("/threads", definition=graphs.counter(7).to_dict(), thread_id="t", steps=1, wait=True)
    for body in ({**choice, "steps": 1}, {}):
        server.close()
        server = serve({"g": graphs.counter(4)})
        thread = server.post("/threads/t/resume", **body, wait=True)
    assert thread["outputs"]["result"] == result


def test_a_moved_node_does_not_restart_a_paused_run(serve):
    graph = graphs.counter()
    graph.add("served__lock")  # With this value in it, the run could not be restarted.
    server, definition = serve(), graph.to_dict()
    assert server.post("/threads", definition=definition, thread_id="t", steps=1, wait=True)["unresumable"]
    definition["nodes"][0]["position"] = {"x": 5, "y": 5}
    assert server.post("/threads/t/resume", definition=definition, wait=True)["status"] == "done"


@pytest.mark.parametrize("kind", ASKERS)
def test_a_question_survives_a_restart_and_is_answered_once(serve, kind):
    build, inputs, question, outputs = ASKERS[kind]
    server = serve({"g": build()})
    waiting = server.post("/threads", thread_id="t", inputs=inputs, wait=True)
    assert (waiting["status"], waiting["interrupts"][0]["value"]) == ("waiting", question)
    server.close()
    server = serve({"g": build()})
    assert server.get("/threads/t")["interrupts"] == waiting["interrupts"]
    server.post("/threads/t/answer", 400, answer=None)
    server.post("/threads/t/answer", 409, answer=True, interrupt_id="other")
    body = {"answer": False, "interrupt_id": waiting["interrupts"][0]["id"]}
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda _: server.http.post("/api/threads/t/answer", json=body), range(6))
    assert sorted(reply.status_code for reply in replies) == [200] + 5 * [409]
    assert server.thread("t", "done")["outputs"] == outputs


def test_a_state_graph_takes_another_turn_on_its_thread_but_a_dataflow_graph_does_not(serve):
    server = serve({"state": graphs.tally(1), "flow": graphs.counter()})
    for n in (0, 5):
        assert server.post("/threads", graph="state", thread_id="s", inputs={"n": n}, wait=True)[
            "outputs"
        ] == {"n": n + 1}
    server.post("/threads", graph="flow", thread_id="f", wait=True)
    assert "already" in server.post("/threads", 409, graph="flow", thread_id="f")


def test_a_topology_is_drawn_and_run(serve):
    folder = ROOT / "examples/topology"
    server = serve([folder / "review.json"], nodes=[str(folder / "review_nodes.py")])
    drawn = server.get("/graphs/review.json")
    assert (drawn["kind"], drawn["editable"]) == ("state", False)
    assert {"gather", "accept"} < {node["id"] for node in drawn["definition"]["nodes"]}
    done = server.post("/threads", thread_id="t", inputs={"text": "simply so"}, wait=True)
    assert done["outputs"]["verdict"] == "needs work"
    assert [firing["node_id"] for firing in server.get(f"/threads/t/steps/{done['step']}")["firings"]] == [
        "reject"
    ]


def test_a_run_that_cannot_begin_leaves_nothing_behind(serve):
    server = serve({"g": graphs.tally()})
    assert "Did you mean 'n'" in server.post("/threads", 400, thread_id="t", inputs={"N": 0}, current=True)
    assert server.get("/navigate/run/status")["status"] == "idle"
    for path in ("", "/history", "/steps/0", "/nodes/add"):
        server.get(f"/threads/t{path}", 404)
    for action in ("pause", "stop", "resume"):
        server.post(f"/threads/t/{action}", 404)


def test_a_value_that_cannot_be_stored_is_named_and_fails_a_run_only_on_a_chosen_journal(serve, tmp_path):
    served = {"g": graphs.single("served__lock")}
    server = serve(served)
    done = server.post("/threads", thread_id="t", wait=True)
    assert done["status"] == "done"
    assert "handle" in done["unresumable"] and "lock" in done["unresumable"]
    assert "handle" in server.post("/threads/t/resume", 400, from_step=0)
    server.close()
    assert serve(served).get("/threads/t")["unresumable"] == done["unresumable"]
    with SqliteSaver(tmp_path / "chosen.db") as saver:
        failed = serve(served, saver=saver).post("/threads", wait=True)
    assert failed["status"] == "error" and "handle" in failed["error"]


def test_an_unfired_node_says_which_ports_it_lacks(serve):
    paused = serve({"g": graphs.filming()}).post("/threads", steps=0)
    assert paused["waiting"]["camera"] == ["n"]


def test_nodes_that_overlap_each_show_their_own_tokens_and_count_once(serve):
    graph = graphs.single("served__speak", gated=True)
    graph.add("served__speak", id="other", gated=True)
    server = serve({"g": graph})
    server.post("/threads", thread_id="t")
    for node_id in ("only", "other"):
        read = partial(server.http.get, f"/api/threads/t/nodes/{node_id}")
        eventually(read, lambda reply: reply.json().get("tokens") == "try 2")
    graphs.gate.release(2)
    server.thread("t", "done")
    for node_id in ("only", "other"):
        fired = server.get(f"/threads/t/nodes/{node_id}")
        assert (fired["firings"], fired["attempt"], fired["tokens"]) == (1, 2, "try 2, done")


def test_many_runs_go_at_once_and_every_watcher_gets_every_result(serve, monkeypatch):
    monkeypatch.setattr(runs, "ENDED_RUNS_KEPT", 3)
    monkeypatch.setattr(runs, "MAX_LIVE_RUNS", 20)
    server, results = serve(), {f"t{n}": n for n in range(1, 21)}
    with server.socket("/ws/threads") as first, server.socket("/ws/threads") as second:
        for thread_id, n in results.items():
            server.post("/threads", thread_id=thread_id, definition=graphs.counter(n, gated=True).to_dict())
        assert "limit" in server.post("/threads", 429, definition=graphs.counter().to_dict())
        graphs.gate.release(1000)
        for watcher in (first, second):
            ends = [
                frames_until(watcher, lambda frame: frame["data"]["status"] == "done")[-1] for _ in results
            ]
            assert {
                data["thread_id"]: data["outputs"]["result"] for data in data_of(ends, "thread_status")
            } == results
    server.post("/threads", definition=graphs.counter().to_dict(), wait=True)
    assert {id: server.get(f"/threads/{id}")["outputs"]["result"] for id in results} == results


def test_a_threads_socket_starts_with_everything_and_then_sends_changes(serve):
    server = serve({"g": graphs.filming(3)})
    server.post("/threads", thread_id="t", steps=1, wait=True)
    assert server.get("/threads/t/nodes/view")["viewer"] is None  # Nobody has watched yet.
    with server.socket("/ws/threads/t") as socket:
        (first,) = data_of(frames_until(socket, "thread"), "thread")
        assert first["reset"] and {"zero", "count", "view"} < {node["node_id"] for node in first["nodes"]}
        server.post("/threads/t/resume")
        later = data_of(
            frames_until(socket, lambda frame: frame["data"]["thread"]["status"] == "done"), "thread"
        )
    nodes = {node["node_id"]: node for update in later for node in update["nodes"]}
    assert "zero" not in nodes
    assert nodes["count"]["firings"] == 3
    assert nodes["path"]["viewer"]["pose"]["points"] == [[2, 0, 4], [3, 0, 9]]


def test_a_later_server_lists_each_thread_at_the_step_of_its_head(serve, tmp_path):
    served = {
        "loop": graphs.counter(4),
        "no loop": graphs.single("served__constant"),
        "flow asks": graphs.single("served__ask"),
        "state": graphs.tally(4),
        "state asks": graphs.approval(),
    }
    inputs = {"flow asks": {"n": 1}, "state": {"n": 0}, "state asks": {"item": "tea"}}
    with SqliteSaver(tmp_path / "runs.db") as saver:
        server = serve(served, saver=saver)
        for name in served:
            server.post("/threads", graph=name, thread_id=name, inputs=inputs.get(name), wait=True)
        server.post("/threads/state/fork", from_step=1, new_thread_id="fork", wait=True)
        server.close()
        listed = {
            entry["thread_id"]: entry["step"] for entry in serve(saver=saver).get("/threads")["threads"]
        }
        heads = {name: saver.load(name) for name in listed}
    assert (listed["loop"], listed["state"], len(listed)) == (4, 4, 6)
    assert listed == {
        name: head.frontier["step"] if "loop" in name or "flow" in name else head.step
        for name, head in heads.items()
    }


def test_an_output_that_json_refuses_fails_the_request_and_leaves_the_server_working(serve):
    server = serve({"g": graphs.tally(1), "huge": graphs.squaring()})
    body = {"graph": "huge", "inputs": {"n": 10**3000}, "wait": True}
    assert "digits" in server.call("POST", "/threads", 500, json=body, headers={"Connection": "close"})
    assert server.post("/threads", graph="g", inputs={"n": 0}, wait=True)["outputs"] == {"n": 1}
