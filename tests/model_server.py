"""A scripted OpenAI-compatible chat server on loopback.

    with ModelServer(Say("Hello"), Fail(429, retry_after="0"), Say(tool_calls=[("add", {"a": 1})])) as server:
        ...  # POST {server.url}/chat/completions; see server.requests and server.headers

Each request takes the next step of the script; `ModelServer(respond=f)` asks `f(body)` for it instead.
The shapes are those of the SDK's `ChatCompletion` and `ChatCompletionChunk`, which a test checks.
"""

import json
import re
import sys
import threading
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROMPT_TOKENS = 7


@dataclass
class Say:
    """An answer, streamed a word at a time if the request asks. `tool_calls` are (name, arguments)."""

    text: str = ""
    tool_calls: tuple = ()
    finish_reason: str | None = None
    cut_after: int | None = None
    """Drop the connection after this many chunks."""
    end_after: int | None = None
    """End the response properly, but after this many chunks."""

    @property
    def tokens(self):
        return re.findall(r"\s*\S+|\s+", self.text)


@dataclass
class Fail:
    status: int
    message: str = "Scripted failure."
    retry_after: str | None = None
    code: str | None = None
    should_retry: str | None = None


@dataclass
class Raw:
    """A body sent as it is, with status 200."""

    body: str
    content_type: str = "application/json"


class Hang:
    """Say nothing until the server is closed."""


class ModelServer:
    def __init__(self, *script, respond=None):
        self.script = deque(script)
        self.respond = respond or self._next_step
        self.requests, self.headers, self.client_ports = [], [], []
        self.closing = threading.Event()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def _next_step(self, body):
        return self.script.popleft() if self.script else Fail(400, "The script has run out.")

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # Clients may hang up.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        owner = self.server.owner
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        owner.requests.append(body)
        owner.headers.append({name.lower(): value for name, value in self.headers.items()})
        owner.client_ports.append(self.client_address[1])
        number = len(owner.requests)
        step = owner.respond(body) if self.path == "/v1/chat/completions" else Fail(404, "No such route.")
        match Say(step) if isinstance(step, str) else step:
            case Say() as say if body.get("stream"):
                self._stream(say, _chunks(say, body, number))
            case Say() as say:
                self._send(200, json.dumps(_completion(say, body, number)))
            case Fail() as fail:
                error = {"message": fail.message, "type": "scripted_error", "param": None, "code": fail.code}
                headers = {"Retry-After": fail.retry_after, "x-should-retry": fail.should_retry}
                headers = {name: value for name, value in headers.items() if value is not None}
                self._send(fail.status, json.dumps({"error": error}), **headers)
            case Raw() as raw:
                self._send(200, raw.body, raw.content_type)
            case Hang():
                owner.closing.wait()
                self.close_connection = True

    def _send(self, status, text, content_type="application/json", **headers):
        data = text.encode()
        self._start(status, {"Content-Type": content_type, "Content-Length": len(data), **headers})
        self.wfile.write(data)

    def _stream(self, say, chunks):
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in [*map(json.dumps, chunks), "[DONE]"][: say.cut_after][: say.end_after]:
            data = f"data: {event}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if say.cut_after is None:
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.close_connection = True

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *arguments):
        pass


def _envelope(kind, body, number):
    return {"id": f"chatcmpl-{number}", "object": kind, "created": 1_700_000_000, "model": body["model"]}


def _usage(say):
    written = len(say.tokens) + len(say.tool_calls)
    return {
        "prompt_tokens": PROMPT_TOKENS,
        "completion_tokens": written,
        "total_tokens": PROMPT_TOKENS + written,
    }


def _finish_reason(say):
    return say.finish_reason or ("tool_calls" if say.tool_calls else "stop")


def _tool_calls(say, number):
    return [
        {
            "id": f"call_{number}_{position}",
            "type": "function",
            "function": {"name": name, "arguments": args if isinstance(args, str) else json.dumps(args)},
        }
        for position, (name, args) in enumerate(say.tool_calls)
    ]


def _completion(say, body, number):
    message = {"role": "assistant", "content": say.text, "refusal": None}
    if say.tool_calls:
        message |= {"content": say.text or None, "tool_calls": _tool_calls(say, number)}
    choice = {"message": message, "finish_reason": _finish_reason(say), "logprobs": None}
    choices = [{"index": index, **choice} for index in range(body.get("n") or 1)]
    return {**_envelope("chat.completion", body, number), "choices": choices, "usage": _usage(say)}


def _chunks(say, body, number):
    envelope = _envelope("chat.completion.chunk", body, number)
    deltas = [{"role": "assistant", "content": ""}, *({"content": token} for token in say.tokens)]
    for index, call in enumerate(_tool_calls(say, number)):
        arguments = call["function"]["arguments"]
        deltas.append(
            {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        )
        for piece in (arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    for delta in [*deltas, {}]:
        for index in range(body.get("n") or 1):
            choice = {"index": index, "delta": delta, "finish_reason": None if delta else _finish_reason(say)}
            yield {**envelope, "choices": [choice]}
    if (body.get("stream_options") or {}).get("include_usage"):
        yield {**envelope, "choices": [], "usage": _usage(say)}
