"""The WebSockets. Each sends only as fast as its client reads."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from datetime import datetime

from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from wireloop.errors import WireloopError
from wireloop.server.feed import Bell, Feed, Frame
from wireloop.server.service import Service
from wireloop.server.watching import ThreadWatch

REST_SECONDS = 1 / 30
"""A sender rests this long after each burst, or until a run's status changes, so that it seldom
takes the interpreter from a fast run."""
FRAMES_A_TURN = 32


def routes(service: Service, middleware: Sequence[Middleware]) -> list[WebSocketRoute]:
    runs = service.runs

    async def current_run(socket: WebSocket) -> None:
        await _serve(socket, _follow(runs.feed, runs.present_frames, socket, runs.thread_feed.bell))

    async def all_threads(socket: WebSocket) -> None:
        await _serve(socket, _follow(runs.thread_feed, runs.present_thread_frames, socket, Bell()))

    async def one_thread(socket: WebSocket) -> None:
        await _serve(socket, _watch(ThreadWatch(service, socket.path_params["thread_id"])))

    endpoints = {"/ws": current_run, "/ws/threads": all_threads, "/ws/threads/{thread_id:path}": one_thread}
    return [WebSocketRoute(path, endpoint, middleware=middleware) for path, endpoint in endpoints.items()]


async def _serve(socket: WebSocket, texts: AsyncIterator[str]) -> None:
    async def send() -> None:
        try:
            async for text in texts:
                await socket.send_text(text)
        except WireloopError as error:
            await socket.close(1008, ascii(str(error))[1:-1][:120])

    await socket.accept()
    tasks = [asyncio.create_task(send()), asyncio.create_task(_answer_pings(socket))]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            with suppress(WebSocketDisconnect):
                task.result()
    finally:
        for task in tasks:
            task.cancel()


async def _answer_pings(socket: WebSocket) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        try:
            is_ping = json.loads(message.get("text") or message.get("bytes") or "")["type"] == "ping"
        except (ValueError, TypeError, KeyError, RecursionError):
            continue
        if is_ping:
            await socket.send_text('{"type":"pong"}')


def _follow(
    feed: Feed, present: Callable[[], list[Frame]], socket: WebSocket, urgent: Bell
) -> AsyncIterator[str]:
    """A feed's frames from now on, or from after `?since=TIMESTAMP`. The present state fills any gap."""
    # Before the socket is accepted, so that a client who then starts a run misses nothing of it.
    place = _place_after(feed, socket.query_params.get("since"))
    first, opening = (feed.end, present()) if place is None else (place, [])

    async def texts(number: int, frames: list[Frame]) -> AsyncIterator[str]:
        while True:
            for frame in frames:
                yield frame.text()
            rings, urgent_rings, frames = feed.bell.rings, urgent.rings, []
            while number < feed.end and (text := feed.read(number)) is not None:
                yield text
                number += 1
                if number % FRAMES_A_TURN == 0:
                    await asyncio.sleep(0)
            if number < feed.start:
                number, frames = feed.end, present()
            else:
                await urgent.after(urgent_rings, REST_SECONDS)
                await feed.bell.after(rings)

    return texts(first, opening)


def _place_after(feed: Feed, timestamp: str | None) -> int | None:
    try:
        # An unescaped "+" in a query reads as a space.
        return feed.place_after(datetime.fromisoformat((timestamp or "").replace(" ", "+")))
    except (ValueError, TypeError):
        return None


async def _watch(watch: ThreadWatch) -> AsyncIterator[str]:
    while True:
        bell, urgent = watch.bells()
        rings, urgent_rings = bell.rings, urgent.rings
        if text := await run_in_threadpool(watch.news):
            yield text
        await urgent.after(urgent_rings, REST_SECONDS)
        if watch.bells()[0] is bell:
            await bell.after(rings)
