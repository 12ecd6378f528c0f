import asyncio
import json
import sys

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from websockets.exceptions import InvalidStatus

from tests.server import graphs
from tests.server.serving import TOKEN, frames_until, running, serve_command
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.errors import BadInputError
from wireloop.server import create_app, operations

SOCKETS = ("/ws", "/ws/threads", "/ws/threads/t")
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def refusal_of_socket(server, path, headers):
    with pytest.raises(InvalidStatus) as refused, server.socket(path, additional_headers=headers):
        pass
    return refused.value.response.status_code


@pytest.mark.parametrize("offered", ["", "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x"])
def test_every_route_and_socket_wants_the_token(serve, offered):
    server = serve()
    described = server.get("/openapi.json")["paths"] | {"/api/openapi.json": {"get": {}}}
    headers = {"Authorization": offered}
    for path, methods in described.items():
        for method in methods:
            reply = server.http.request(method, path, headers=headers, params={"token": TOKEN})
            assert (reply.status_code, list(reply.json())) == (401, ["detail"]), path
    assert {refusal_of_socket(server, path, headers) for path in SOCKETS} == {403}


def test_a_socket_takes_the_token_in_its_address(serve):
    with serve().socket(f"/ws?token={TOKEN}", additional_headers={}) as socket:
        socket.send('{"type": "ping"}')
        frames_until(socket, "pong")


@pytest.mark.parametrize("origin", ["http://other.test", "null", "http://127.0.0.1:1", "http://localhost"])
def test_a_foreign_origin_is_refused_even_with_the_token(serve, origin):
    server = serve()
    assert origin in server.call("POST", "/navigate/run/pause", 403, headers={"Origin": origin})
    assert refusal_of_socket(server, "/ws", {**BEARER, "Origin": origin}) == 403
    server.call("POST", "/navigate/run/pause", headers={"Origin": server.base})


@pytest.mark.parametrize("host", ["other.test", "127.0.0.1.other.test:80", "localhost:80@other.test"])
def test_a_foreign_host_is_refused_even_the_page(serve, host):
    server = serve()
    for path in ("/", "/api/server"):
        assert server.http.get(path, headers={"Host": host}).status_code == 403
        assert server.http.get(path, headers={"Host": "LOCALHOST:9"}).status_code == 200


def test_only_the_served_files_are_read_or_written(serve, tmp_path):
    definition = graphs.counter().to_dict()
    for name in ("served.json", "other.json"):
        (tmp_path / name).write_text(json.dumps(definition))
    server = serve(["served.json"])
    for name in ("other.json", "..%2Fother.json", f"{tmp_path}/other.json", "new.json"):
        server.get(f"/graphs/{name}", 404)
        server.call("PUT", f"/graphs/{name}", 404, json={"definition": {}, "revision": ""})
        server.post("/threads", 404, graph=name)
        server.post("/eval/v2/start", 404, graph_name=name)
    server.post("/eval/v2/start", 400, episodes="other.json")
    for path in ("/other.json", "/%2E%2E/app.py", "/assets/..%2F..%2Fapp.py", "/%00"):
        assert server.http.get(path).status_code == 404
    assert json.loads((tmp_path / "other.json").read_text()) == definition
    assert not (tmp_path / "new.json").exists()


@pytest.mark.parametrize("allowed", [False, True])
def test_hooks_run_only_with_leave_whether_posted_or_saved(serve, tmp_path, allowed):
    hooked, mark = graphs.counter(1), tmp_path / "mark"
    hooked.hook("GraphStart", f"{sys.executable} -c \"open('{mark}', 'a').write('x')\"", timeout_ms=30_000)
    hooked.save(tmp_path / "hooked.json")
    server = serve(["hooked.json"], allow_hooks=allowed)
    problems = server.get("/graphs/hooked.json")["outline"]["problems"]
    assert [problem["code"] for problem in problems] == ([] if allowed else ["hooks_not_allowed"])
    for body in ({"loop_definition": hooked.to_dict()}, {}):
        if allowed:
            server.post("/navigate/run", step_delay_ms=0, **body)
            server.status("done")
        else:
            assert "--allow-hooks" in server.post("/navigate/run", 400, **body)
    assert (mark.read_text() if mark.exists() else "") == ("xx" if allowed else "")


def test_serve_says_at_once_which_files_cannot_run(tmp_path, capfd):
    hooked = graphs.counter(1)
    hooked.hook("GraphStart", "true")
    hooked.save(tmp_path / "hooked.json")
    with serve_command(tmp_path, "hooked.json", "new.json", "--nodes", graphs.__name__) as server:
        assert "/api/navigate/run" in server.http.get("/openapi.json").json()["paths"]
        assert server.http.get("/openapi.json", headers={"Authorization": ""}).status_code == 401
    said = capfd.readouterr().err
    assert "--allow-hooks" in said and "new.json has no graph yet" in said


def test_a_client_that_leaves_in_mid_request_is_no_fault_of_the_server():
    app, sent = create_app(token=TOKEN, saver=InMemorySaver()), []
    headers = [(b"host", b"localhost"), (b"authorization", f"Bearer {TOKEN}".encode())]
    scope = {"type": "http", "method": "POST", "path": "/api/outline", "headers": headers}

    async def receive():
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    asyncio.run(app(scope, receive, send))
    assert sent[0]["status"] == 400


def test_a_body_that_is_too_large_too_deep_or_not_json_is_refused(serve, monkeypatch):
    monkeypatch.setattr(operations, "MAX_BODY_BYTES", 10_000)
    server = serve()
    for body, status, cause in [
        (b" " * 10_001, 413, "limit"),
        (iter([b" " * 6000] * 2), 413, "limit"),
        (b"[" * 4000 + b"]" * 4000, 400, "nests deeper"),
        (b'{"a": ', 400, "not valid JSON"),
        (b"[]", 400, "object"),
    ]:
        assert cause in server.call("POST", "/outline", status, content=body)


@pytest.mark.parametrize("token", ["", " ", "a\nb", "é"])
def test_a_token_that_no_header_can_carry_is_refused(token):
    with pytest.raises(BadInputError, match="token"):
        create_app(token=token)


def test_the_app_can_be_mounted_and_keeps_its_guards():
    inner = create_app({"g": graphs.tally()}, token=TOKEN, saver=InMemorySaver(), allowed_hosts=["127.0.0.1"])
    with running(Starlette(routes=[Mount("/tools/graphs", inner)]), "/tools/graphs") as server:
        with server.socket() as socket:
            server.post("/navigate/run", inputs={"n": 0}, step_delay_ms=0)
            frames_until(socket, "nav_complete")
        assert "<title>wireloop" in server.http.get("/").text
        server.call("GET", "/server", 401, headers={"Authorization": ""})
        server.call("GET", "/server", 403, headers={"Host": "localhost"})
