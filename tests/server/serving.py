"""Real servers on loopback, and their clients."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

import httpx
import uvicorn
from websockets.sync.client import connect

from tests.waiting import PATIENCE, eventually

ROOT = Path(__file__).parents[2]
TOKEN = "test-token"
DOORKEY = (ROOT / "examples/doorkey.json", "--nodes", ROOT / "examples/doorkey_nodes.py")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class Client:
    def __init__(self, base, token=TOKEN):
        self.base, self.token = base, token
        self.address = f"{base}/#token={token}"
        self.http = httpx.Client(
            base_url=base, headers={"Authorization": f"Bearer {token}"}, timeout=PATIENCE, trust_env=False
        )

    def call(self, method, path, status=200, **options):
        response = self.http.request(method, f"/api{path}", **options)
        assert response.status_code == status, response.text
        return response.json() if status == 200 else response.json()["detail"]

    def get(self, path, status=200):
        return self.call("GET", path, status)

    def post(self, path, status=200, /, **body):
        return self.call("POST", path, status, json=body)

    def status(self, wanted):
        return eventually(lambda: self.get("/navigate/run/status"), lambda found: found["status"] == wanted)

    def thread(self, thread_id, wanted):
        return eventually(lambda: self.get(f"/threads/{thread_id}"), lambda found: found["status"] == wanted)

    def socket(self, path="/ws", **options):
        headers = options.pop("additional_headers", {"Authorization": f"Bearer {self.token}"})
        address = self.base.replace("http", "ws") + path
        return connect(address, additional_headers=headers, proxy=None, max_size=None, **options)


def frames_until(connection, is_last):
    """The frames up to the first of a type, or the first that a function accepts."""
    frames = [json.loads(connection.recv(PATIENCE))]
    while not (frames[-1]["type"] == is_last if isinstance(is_last, str) else is_last(frames[-1])):
        frames.append(json.loads(connection.recv(PATIENCE)))
    return frames


def data_of(frames, kind):
    return [frame["data"] for frame in frames if frame["type"] == kind]


@contextmanager
def running(app, prefix=""):
    """Serve an ASGI application from a thread of this process."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            app, log_config=None, timeout_graceful_shutdown=1, ws_per_message_deflate=False
        )
        server = uvicorn.Server(config)
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        client = Client(f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}")
        try:
            with client.http:
                yield client
        finally:
            server.should_exit = True
            thread.join(PATIENCE)


@contextmanager
def serve_command(folder, *arguments):
    """Run `wireloop serve` in `folder`, which is also its home. The client has the `process`."""
    command = [sys.executable, "-m", "wireloop", "serve", "--port", "0", *map(str, arguments)]
    environment = {**os.environ, "HOME": str(folder), "XDG_CONFIG_HOME": str(folder), "PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            client = Client(*process.stdout.readline().strip().split("/#token="))
            client.process = process
            with client.http:
                yield client
        finally:
            process.terminate()
