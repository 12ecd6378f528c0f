"""Assembles the ASGI application."""

import os
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import click
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from wireloop.checkpoint import open_saver
from wireloop.checkpoint.base import BaseCheckpointSaver
from wireloop.checkpoint.errors import ThreadBusyError, UnknownCheckpointError, UnknownThreadError
from wireloop.errors import BadInputError, UnknownInterruptError, WireloopError
from wireloop.kernel.hooks import parse_hooks
from wireloop.kernel.wording import headline
from wireloop.server.guard import LOOPBACK_HOSTS, RequireToken, SameSite
from wireloop.server.library import Library
from wireloop.server.openapi import describe_api
from wireloop.server.operations import json_response
from wireloop.server.routes import evaluation, graphs, navigate, sockets, threads
from wireloop.server.runs import Runs
from wireloop.server.service import Service

OPERATIONS = (*navigate.route, *evaluation.route, *threads.route, *graphs.route)

STATUS_OF_ERROR: dict[type[Exception], int] = {
    UnknownThreadError: 404,
    UnknownCheckpointError: 404,
    ThreadBusyError: 409,
    UnknownInterruptError: 409,
    ValueError: 400,
}


def create_app(
    graphs: Iterable[str | os.PathLike[str]] | Mapping[str, Any] = (),
    *,
    token: str,
    saver: BaseCheckpointSaver | None = None,
    nodes: Sequence[str] = (),
    allow_hooks: bool = False,
    global_hooks: Sequence[Any] = (),
    allowed_hosts: Collection[str] = LOOPBACK_HOSTS,
) -> Starlette:
    """An ASGI application that serves `graphs`: targets as on the command line, or graphs by name.

    Without a `saver`, runs go to the working folder's default journal, and a run whose values cannot be
    stored goes on unrecorded. A `saver` that is given is left open.
    """
    if not (token.isascii() and token.isprintable() and token) or token != token.strip():
        raise BadInputError("The token must be printable ASCII text, with no space at either end.")
    library = Library(graphs, nodes, allow_hooks)
    runs = Runs(saver or _open_default_journal(), parse_hooks(global_hooks))
    if saver is None:
        runs.saver.on_refusal = runs.note_refusal
    service = Service(library, runs)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        await service.close()
        if saver is None:
            runs.saver.close()

    guarded = [Middleware(RequireToken, token)]
    api = [operation.route(service) for operation in OPERATIONS]
    openapi = Route("/openapi.json", lambda _: json_response(describe_api(OPERATIONS)), middleware=guarded)
    app = Starlette(
        routes=[
            Mount("/api", routes=[*api, openapi], middleware=guarded),
            openapi,
            *sockets.routes(service, guarded),
            Route("/{path:path}", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ],
        middleware=[Middleware(SameSite, allowed_hosts)],
        exception_handlers=dict.fromkeys((HTTPException, WireloopError, Exception), _answer_failure),
        lifespan=lifespan,
    )
    app.state.library = library
    return app


def default_journal() -> Path:
    """The working folder's journal. It lies among the user's own data, so that no project gains a file."""
    here = Path.cwd()
    name = f"{here.name[:40]}-{sha256(os.fsencode(here)).hexdigest()[:8]}.db"
    return Path(click.get_app_dir("wireloop"), "journals", name)


def _open_default_journal() -> BaseCheckpointSaver:
    path = default_journal()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise BadInputError(
            f"Cannot make {path.parent}: {error.strerror}. Name a journal with --db."
        ) from None
    return open_saver(path, create=True)


async def _answer_failure(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = json_response({"detail": error.detail}, error.status_code)
        response.headers.update(error.headers or {})
        return response
    if not isinstance(error, WireloopError):
        return json_response({"detail": headline(error)}, 500)
    status = next((status for kind, status in STATUS_OF_ERROR.items() if isinstance(error, kind)), 500)
    return json_response({"detail": str(error)}, status)
