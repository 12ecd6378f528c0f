"""`wireloop serve`."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

import click

from wireloop.cli.options import db_option, hooks_options, nodes_option
from wireloop.cli.output import say
from wireloop.errors import BadInputError, MissingExtraError
from wireloop.kernel.hooks import Hook

if TYPE_CHECKING:
    import socket

HOST = "127.0.0.1"
MAX_SOCKET_MESSAGE_BYTES = 2**16
SHUTDOWN_SECONDS = 2


@click.command("serve")
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@nodes_option
@hooks_options
@db_option(required=False)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8765, show_default=True, help="0 takes any free port."
)
@click.option(
    "--token", envvar="WIRELOOP_TOKEN", help="The token that requests need. By default a random one."
)
def command(
    targets: tuple[str, ...],
    nodes: tuple[str, ...],
    hooks: tuple[Hook, ...],
    allow_hooks: bool,
    db: str | None,
    port: int,
    token: str | None,
) -> None:
    """Watch, steer and edit graphs in the browser, and run them over HTTP.

    A .json file that does not exist yet opens as an empty canvas, and Save creates it.
    """
    try:
        import uvicorn
    except ModuleNotFoundError as error:
        raise MissingExtraError("The server", "server") from error

    import secrets
    from urllib.parse import quote

    from wireloop.checkpoint import open_saver, redact
    from wireloop.server.app import create_app, default_journal

    token = secrets.token_urlsafe(24) if token is None else token
    with ExitStack() as held:
        listener = held.enter_context(_listen(port))
        saver = None if db is None else held.enter_context(open_saver(db, create=True))
        app = create_app(
            targets, token=token, saver=saver, nodes=nodes, allow_hooks=allow_hooks, global_hooks=hooks
        )
        config = uvicorn.Config(
            app,
            log_level="warning",
            proxy_headers=False,
            ws_max_size=MAX_SOCKET_MESSAGE_BYTES,
            ws_per_message_deflate=False,  # On loopback it only costs time.
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        say(f"http://{HOST}:{listener.getsockname()[1]}/#token={quote(token, safe='')}")
        for notice in app.state.library.notices():
            say(notice, err=True)
        say(
            f"Runs are kept in {default_journal() if db is None else redact(db)}. Ctrl-C ends the server.",
            err=True,
        )
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listen(port: int) -> socket.socket:
    """Bound before the address is printed, so that the address works at once."""
    import socket

    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise BadInputError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
        ) from None
    # Accepted sockets inherit this. Without it each answer on a kept connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
