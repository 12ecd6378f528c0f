import base64
import io
import json
from datetime import UTC, datetime
from urllib.parse import quote

import pytest
from PIL import Image

from tests.server import graphs
from tests.server.serving import data_of, frames_until
from tests.waiting import eventually
from wireloop.server import feed, live

IDLE = {"status": "idle", "step": 0, "metrics": None, "execution_id": None}


def run(server, graph, status=200, /, **fields):
    fields = {"loop_definition": graph.to_dict(), "step_delay_ms": 0, **fields}
    return server.post("/navigate/run", status, **fields)


def frames_of(server, graph, until="nav_complete"):
    with server.socket() as socket:
        run(server, graph, execution_id="e1")
        return frames_until(socket, until)


def image_in(png):
    return Image.open(io.BytesIO(base64.b64decode(png)))


def test_with_no_run_there_is_nothing_to_steer(serve):
    server = serve()
    for action in ("pause", "resume", "step", "stop"):
        assert server.post(f"/navigate/run/{action}") == {"ok": True}
    assert server.get("/navigate/run/status") == IDLE
    assert server.get("/navigate/run/checkpoints") == {"steps": []}
    assert server.get("/navigate/execution-mode") == {"mode": "idle", "holder": None}
    assert "idle" in server.post("/navigate/run/restore/1", 400)


def test_a_run_ends_done_with_its_metrics_and_its_id_may_be_used_again(serve):
    server = serve()
    for until in (3, 2):
        assert run(server, graphs.counter(until), execution_id="e1") == {"ok": True, "execution_id": "e1"}
        done = {"status": "done", "step": until, "metrics": {"n": until}, "execution_id": "e1"}
        assert server.status("done") == done
    assert len(server.get("/threads")["threads"]) == 2


def test_a_served_graph_runs_without_a_definition(serve):
    server = serve({"tally": graphs.tally(4)})
    with server.socket() as socket:
        server.post("/navigate/run", inputs={"n": 0}, step_delay_ms=0)
        frames = frames_until(socket, "nav_complete")
    assert data_of(frames, "nav_step") == [{"step": step, "done": False} for step in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"loop_definition": {"nodes": [{"id": "a", "type": "served__cout"}]}}, "served__count"),
        ({"loop_definition": {"nodes": 3}}, "nodes"),
        ({"loop_definition": {}}, "empty_graph"),
        ({"loop_definition": []}, "must be object"),
        ({"step_delay": 1}, "Did you mean 'step_delay_ms'"),
        ({"step_delay_ms": -1}, "at least 0"),
        ({"step_delay_ms": True}, "not boolean"),
        ({}, "Say which graph"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(serve, body, cause):
    server = serve()
    assert cause in server.post("/navigate/run", 400, **body)
    assert server.get("/navigate/run/status") == IDLE


def test_a_second_run_is_refused_while_one_goes(serve):
    server = serve()
    run(server, graphs.counter(gated=True), execution_id="first")
    assert "'first'" in run(server, graphs.counter(), 409)
    assert server.get("/navigate/execution-mode") == {"mode": "canvas", "holder": "first"}
    graphs.gate.release(3)
    assert server.status("done")["execution_id"] == "first"


def test_pause_step_restore_and_resume(serve):
    server = serve()
    with server.socket() as socket:
        run(server, graphs.counter(6, gated=True))
        graphs.gate.release(2)
        eventually(lambda: server.get("/navigate/run/status")["step"] == 2)
        assert "running" in server.post("/navigate/run/restore/1", 400)
        server.post("/navigate/run/pause")
        assert server.get("/navigate/run/status")["status"] == "paused"
        graphs.gate.release(100)
        server.post("/navigate/run/step")
        assert server.status("paused")["step"] == 3
        assert server.get("/navigate/run/checkpoints") == {"steps": [1, 2, 3]}
        server.post("/navigate/run/restore/9", 404)
        assert server.post("/navigate/run/restore/1") == {"ok": True, "restored_to": 1}
        assert server.get("/navigate/run/status")["step"] == 1
        assert server.get("/navigate/run/checkpoints") == {"steps": [1]}
        server.post("/navigate/run/resume")
        frames = frames_until(socket, "nav_complete")
    statuses = [data["status"] for data in data_of(frames, "nav_status")]
    assert statuses == ["running", "paused", "running", "paused", "running"]
    # The container went back to step 1; the value on the wire did not.
    assert (
        data_of(frames, "nav_step")[-1]["containers"]["memory"]["states"]["total"]["value"] == 1 + 4 + 5 + 6
    )


def test_stop_answers_once_the_run_is_over_and_leaves_the_server_idle(serve):
    server = serve()
    with server.socket() as socket:
        run(server, graphs.counter(1000), step_delay_ms=60_000)
        frames_until(socket, "nav_step")
        assert server.post("/navigate/run/stop") == {"ok": True}
        assert server.get("/navigate/run/status") == IDLE
        assert frames_until(socket, "nav_status")[-1]["data"] == {"status": "idle", "step": 0}
    run(server, graphs.counter())


@pytest.mark.parametrize("stuck", [lambda: graphs.single("served__hang"), lambda: graphs.counter(gated=True)])
def test_a_run_that_will_not_stop_is_cancelled(serve, monkeypatch, stuck):
    monkeypatch.setattr(live, "STOP_SECONDS", 0.05)
    monkeypatch.setattr(live, "CANCEL_SECONDS", 0.2)
    server = serve()
    thread_id = run(server, stuck())["execution_id"]
    eventually(
        lambda: any(
            server.http.get(f"/api/threads/{thread_id}/nodes/{n}").is_success for n in ("only", "count")
        )
    )
    server.post("/navigate/run/stop")
    assert server.get("/navigate/run/status") == IDLE
    run(server, graphs.counter())
    server.status("done")


def test_frames_have_their_envelope_and_come_in_order(serve):
    frames = frames_of(serve(), graphs.counter(4))
    for frame in frames:
        assert frame.keys() == {"type", "data", "timestamp", "execution_id", "source"}
        assert (frame["execution_id"], frame["source"]) == ("e1", None)
        assert datetime.fromisoformat(frame["timestamp"]).tzinfo == UTC
    assert frames[0]["data"] == {"status": "running", "step": 0}
    assert frames[-1]["data"] == {"step": 4, "metrics": {"n": 4}}
    assert data_of(frames, "viewer_data")[1] == {
        "node_id": "log",
        "step": 1,
        "fields": {"text": ["at 1", "at 2"]},
    }
    logged = [entry for entry in data_of(frames, "exec_log") if entry["node_id"] == "count"]
    assert [entry.pop("step") for entry in logged] == [0, 1, 2, 3]
    assert logged[0].pop("duration_ms") == logged[0].pop("compute_ms") > logged[0].pop("queue_wait_ms")
    about = {"node_id": "count", "node_type": "served__count", "node_label": "count"}
    assert logged[0] == {**about, "error": None, "has_inner_log": False}
    states = {
        "seen": {"type": "accumulator", "value_type": "ANY", "size": 4, "preview": "[1, 2, 3]..."},
        "total": {"type": "counter", "value_type": "ANY", "value": 10},
    }
    steps = data_of(frames, "nav_step")
    assert [step["action_name"] for step in steps] == ["FORWARD", "TURN_LEFT", "TURN_RIGHT", ""]
    containers = {"memory": {"label": "Memory", "owner": "home", "states": states}}
    assert steps[3] == {"step": 4, "done": False, "action": 4, "action_name": "", "containers": containers}


def test_images_travel_as_png_and_poses_as_numbers(serve):
    frames = frames_of(serve(), graphs.filming(2))
    step = data_of(frames, "nav_step")[1]
    assert (step["position"], step["orientation"]) == ([2, 0, 4], [0, 0, 0, 1])
    assert image_in(step["rgb_base64"]).getpixel((0, 0)) == (2, 2, 2)
    assert [image_in(step["depth_base64"]).getpixel(at) for at in ((0, 0), (0, 1))] == [255, 0]
    shown = [data["fields"]["rgb"] for data in data_of(frames, "viewer_data") if data["node_id"] == "view"]
    assert [image_in(png).getpixel((0, 0))[0] for png in shown] == [1, 2]


def test_a_failure_is_told_in_the_log_and_the_status(serve):
    server = serve()
    frames = frames_of(
        server, graphs.single("served__fail"), lambda frame: frame["data"].get("status") == "error"
    )
    assert frames[-1]["data"].keys() == {"status", "error"}
    assert "motor" in frames[-1]["data"]["error"]
    assert "motor" in data_of(frames, "exec_log")[0]["error"]
    assert server.get("/navigate/run/status")["status"] == "error"


def test_tokens_carry_their_attempt_and_a_failed_one_is_marked(serve):
    frames = frames_of(serve(), graphs.single("served__speak"))
    told = [
        (f["type"], f["data"]["attempt"], f["data"].get("text")) for f in frames if "attempt" in f["data"]
    ]
    assert told == [
        ("token", 1, "try 1"),
        ("attempt_failed", 1, None),
        ("token", 2, "try 2"),
        ("token", 2, ", done"),
    ]


def test_a_ping_is_answered_and_other_messages_are_ignored(serve):
    with serve().socket() as socket:
        for message in ("", "not json", "[]", b"\xff", '{"type": "ping"}'):
            socket.send(message)
        assert json.loads(socket.recv(30)) == {"type": "pong"}


def test_a_client_that_reconnects_catches_up(serve):
    server = serve()
    with server.socket() as socket:
        run(server, graphs.counter(5, gated=True))
        graphs.gate.release()
        seen = frames_until(socket, "nav_step")
    graphs.gate.release(2)
    eventually(lambda: server.get("/navigate/run/status")["step"] == 3)
    with server.socket(f"/ws?since={quote(seen[-1]['timestamp'])}") as exact, server.socket() as fresh:
        present = frames_until(fresh, "nav_status")
        assert [data["step"] for data in data_of(present, "nav_step")] == [3]
        assert present[-1]["data"] == {"status": "running", "step": 3}
        graphs.gate.release(2)
        seen += frames_until(exact, "nav_complete")
    assert [data["step"] for data in data_of(seen, "nav_step")] == [1, 2, 3, 4, 5]


def test_a_client_that_does_not_read_holds_nothing_up_and_is_told_the_end(serve, monkeypatch):
    monkeypatch.setattr(feed, "MAX_FRAMES", 50)
    server = serve()
    with server.socket(max_queue=1) as stalled:
        run(server, graphs.counter(1500, budget=1500))
        assert server.status("done")["step"] == 1500
        is_end = lambda frame: frame["type"] == "nav_complete" or frame["data"].get("status") == "done"  # noqa: E731
        frames = frames_until(stalled, is_end)
    assert frames[-1]["data"]["step"] == 1500
    assert len(data_of(frames, "nav_step")) < 1500
