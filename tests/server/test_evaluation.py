from tests.server import graphs
from tests.server.serving import DOORKEY, data_of, frames_until


def test_an_evaluation_reports_each_episode_and_then_its_summary(serve):
    server = serve([DOORKEY[0]], nodes=[str(DOORKEY[2])])
    assert server.get("/eval/v2/status") == {"status": "none", "run": None}
    assert server.get("/eval/v2/episodes") == {"episodes": []}
    server.post("/eval/v2/stop", 404)
    with server.socket() as socket:
        started = server.post("/eval/v2/start", graph_name="doorkey", episodes=[{"seed": 1}, {"seed": 2}])
        assert started["status"] == "pending"
        assert server.get("/navigate/execution-mode") == {"mode": "eval", "holder": started["run_id"]}
        server.post("/navigate/run", 409)
        server.post("/eval/v2/start", 409, episode_count=1)
        frames = frames_until(socket, "eval_complete")
    kinds = ["eval_progress", *2 * ["eval_episode_done", "eval_progress"], "eval_complete"]
    assert [(frame["type"], frame["source"]) for frame in frames] == [(kind, "eval") for kind in kinds]
    assert server.get("/eval/v2/status") == {"status": "completed", "run": frames[-1]["data"]}
    assert frames[-1]["data"]["aggregate_metrics"]["success"] == 1
    assert server.get("/eval/v2/episodes")["episodes"] == data_of(frames, "eval_episode_done")
    assert server.get("/navigate/execution-mode")["mode"] == "idle"


def test_a_stopped_evaluation_ends_cancelled(serve):
    server = serve({"g": graphs.tally()})
    with server.socket() as socket:
        run_id = server.post("/eval/v2/start", episodes=[{"n": 0}] * 5000)["run_id"]
        assert server.post("/eval/v2/stop") == {"run_id": run_id, "status": "stopping"}
        assert frames_until(socket, "eval_complete")[-1]["data"]["status"] == "cancelled"


def test_an_evaluation_that_cannot_start_says_why(serve):
    server = serve({"g": graphs.tally()})
    assert "worker_count" in server.post("/eval/v2/start", 400, worker_count=0)
    with server.socket() as socket:
        server.post("/eval/v2/start")
        summary = frames_until(socket, "eval_complete")[-1]["data"]
    assert summary["status"] == "error" and "episode_count" in summary["error"]
