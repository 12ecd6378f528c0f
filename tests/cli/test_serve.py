import signal
import socket

from tests.server.serving import DOORKEY, serve_command


def test_the_printed_address_works_and_a_run_goes_on_after_the_server_is_killed(tmp_path):
    with serve_command(tmp_path, *DOORKEY) as first:
        assert first.base.startswith("http://127.0.0.1:") and len(first.token) >= 32
        unbroken = first.post("/threads", inputs={"seed": 3}, wait=True)
        first.post("/threads", thread_id="t", inputs={"seed": 3}, steps=5, wait=True)
        first.process.kill()
    with serve_command(tmp_path, *DOORKEY, "--token", "chosen") as second:
        assert second.token == "chosen"
        assert (second.get("/threads/t")["status"], second.get("/threads/t")["step"]) == ("crashed", 5)
        assert second.post("/threads/t/resume", wait=True)["outputs"] == unbroken["outputs"]
        second.post("/threads", step_delay_ms=60_000)
        with second.socket():
            second.process.send_signal(signal.SIGINT)
            assert second.process.wait(30) == 0


def test_a_port_that_is_taken_is_bad_input(wireloop):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in wireloop("serve", "--port", taken.getsockname()[1], status=2).stderr
