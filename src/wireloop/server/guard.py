"""Who may talk to the server.

A page on another site can send requests to loopback, and can point its own host name there. So
every request must name one of our hosts and come from our own origin, and the API also wants a token.
"""

from collections.abc import Collection
from hmac import compare_digest

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")

SAFETY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'self'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class SameSite:
    """Refuses a foreign Host or Origin, and forbids the page to load anything from elsewhere."""

    def __init__(self, app: ASGIApp, hosts: Collection[str]) -> None:
        self.app, self.hosts = app, {host.lower() for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SAFETY_HEADERS)
            await send(message)

        if scope["type"] != "lifespan" and (objection := self._objection(HTTPConnection(scope))):
            await _refuse(scope, receive, send, JSONResponse({"detail": objection}, 403))
        else:
            await self.app(scope, receive, send_with_headers)

    def _objection(self, connection: HTTPConnection) -> str | None:
        host = connection.headers.get("host", "").lower()
        name, _, port = host.rpartition(":")
        if (name if port.isdigit() else host) not in self.hosts:
            return f"The Host {host!r} is not this server's; use {' or '.join(sorted(self.hosts))}."
        origin = connection.headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return f"Requests from the Origin {origin!r} are refused; only the server's own page may call it."
        return None


class RequireToken:
    """Wants `Authorization: Bearer TOKEN`. A socket may give `?token=`, since a browser's sets no header."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if compare_digest(_offered_token(HTTPConnection(scope)).encode(), self.token):
            await self.app(scope, receive, send)
            return
        detail = (
            "The token is missing or wrong. Open the whole address that `wireloop serve` printed, "
            "or send its token as `Authorization: Bearer TOKEN`."
        )
        await _refuse(
            scope, receive, send, JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        )


def _offered_token(connection: HTTPConnection) -> str:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    return connection.query_params.get("token", "") if connection.scope["type"] == "websocket" else ""


async def _refuse(scope: Scope, receive: Receive, send: Send, response: JSONResponse) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close", "code": 1008})
    else:
        await response(scope, receive, send)
