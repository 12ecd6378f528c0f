"""Frames on their way from runs to sockets.

A run only appends to a bounded log, and each socket reads that log at its own pace. So a slow
client neither delays a run nor makes memory grow: it misses frames, and is told the present state.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from threading import Lock
from time import time_ns
from typing import Any

from wireloop.kernel.waiting import LoopWaiter

MAX_FRAMES = 50_000
MAX_BYTES = 64 * 2**20
EPOCH = datetime.fromtimestamp(0, UTC)
MICROSECOND = timedelta(microseconds=1)

Data = dict[str, Any] | Callable[[], dict[str, Any]]

_rings = count(1)


class Bell:
    """Lets any thread wake those who wait. Ringing takes no lock, since a run rings at every event."""

    def __init__(self) -> None:
        self.rings = 0
        """Takes a value that it never had at each ring."""
        self._waiters: set[LoopWaiter] = set()

    def ring(self) -> None:
        self.rings = next(_rings)
        while self._waiters:
            with suppress(KeyError):  # Another thread took the last.
                self._waiters.pop().wake()

    async def after(self, rings: int, timeout: float | None = None) -> None:
        """Wait until the bell has rung since `rings` was read, or the time is up."""
        self._waiters.add(waiter := LoopWaiter(asyncio.get_running_loop()))  # First, so that no ring is lost.
        try:
            if self.rings == rings:
                await waiter.wait(timeout)
        finally:
            self._waiters.discard(waiter)


class Frame:
    """One message. Its data may be a function, so that costly encoding is done only if a client reads it."""

    __slots__ = ("_data", "_text", "execution_id", "microseconds", "source", "type", "weight")

    def __init__(
        self, type: str, data: Data, execution_id: str | None, source: str | None = None, weight: int = 0
    ) -> None:
        self.type, self.execution_id, self.source, self.weight = type, execution_id, source, weight
        self.microseconds = time_ns() // 1000
        self._data, self._text = data, ""

    def encoded(self) -> "Frame":
        """This frame, encoded now: it then holds no live value, and its weight is known."""
        self.weight = len(self.text())
        return self

    def text(self) -> str:
        data = self._data
        if not self._text:
            message = {
                "type": self.type,
                "data": data() if callable(data) else data,
                "timestamp": (EPOCH + self.microseconds * MICROSECOND).isoformat(timespec="microseconds"),
                "execution_id": self.execution_id,
                "source": self.source,
            }
            self._text, self._data = json.dumps(message), {}
        return self._text


class Feed:
    """The latest frames, numbered from 0. Their timestamps strictly increase, so one marks a place."""

    def __init__(self) -> None:
        self.bell = Bell()
        self.end = 0
        self._frames: dict[int, Frame] = {}
        self._weight = 0
        self._latest_time = 0
        self._lock = Lock()

    @property
    def start(self) -> int:
        """The number of the oldest frame that is left."""
        with self._lock:
            return self.end - len(self._frames)

    def publish(self, frame: Frame) -> None:
        with self._lock:
            frame.microseconds = self._latest_time = max(frame.microseconds, self._latest_time + 1)
            self._frames[self.end] = frame
            self.end += 1
            self._weight += frame.weight
            self._trim()
        self.bell.ring()

    def read(self, number: int) -> str | None:
        """The text of a frame, or None if it has been dropped."""
        frame = self._frames.get(number)
        if frame is None:
            return None
        text = frame.text()
        with self._lock:
            if number in self._frames:
                self._weight += len(text) - frame.weight
                frame.weight = len(text)
                self._trim()
        return text

    def place_after(self, moment: datetime) -> int | None:
        """The number of the frame that follows the one sent at `moment`, if that is still here."""
        wanted = (moment - EPOCH) // MICROSECOND
        with self._lock:
            return next(
                (n + 1 for n, frame in reversed(self._frames.items()) if frame.microseconds == wanted), None
            )

    def _trim(self) -> None:
        while len(self._frames) > MAX_FRAMES or (self._weight > MAX_BYTES and len(self._frames) > 1):
            self._weight -= self._frames.pop(self.end - len(self._frames)).weight
