"""Watches the fan-outs in flight, and gives more lanes to one whose items are slow.

Its thread exists only while fan-outs do, and for a moment after, in case the next is near.
"""

from __future__ import annotations

from _thread import allocate_lock
from collections.abc import Sized
from time import monotonic, sleep
from typing import TYPE_CHECKING, Protocol

from wireloop.forking import after_fork
from wireloop.kernel.ctrl_c import ctrl_c_deferred

if TYPE_CHECKING:
    from threading import Thread

TICK_SECONDS = 0.001
LINGER_TICKS = 20
# Items that come slower than this are worth a thread hop each.
SLOW_SECONDS = 0.0002


class FanOut(Protocol):
    @property
    def waiting(self) -> Sized: ...

    def widen(self) -> None: ...


_watched: set[FanOut] = set()
_awake = allocate_lock()
_thread: Thread | None = None
unwatch = _watched.discard


def watch(fan_out: FanOut) -> None:
    _watched.add(fan_out)
    if not _awake.locked():
        _start()


def _start() -> None:
    from threading import Thread

    global _thread
    with ctrl_c_deferred():  # Else it could count as awake for ever, without a thread.
        if _awake.acquire(blocking=False):
            (thread := Thread(target=_patrol, name="wireloop-monitor", daemon=True)).start()
            _thread = thread


def retire() -> None:
    """Wait out the thread's last moments, so that Ctrl-C leaves none behind."""
    if _thread is not None and not _watched:
        _thread.join(timeout=1)


def _patrol() -> None:
    while True:
        try:
            _watch_until_quiet()
        finally:
            _awake.release()
        # A fan-out that began just before the release took this thread to be awake.
        if not (_watched and _awake.acquire(blocking=False)):
            return


def _watch_until_quiet() -> None:
    seen: dict[FanOut, tuple[int, float]] = {}
    quiet_ticks = 0
    while quiet_ticks < LINGER_TICKS:
        quiet_ticks = 0 if _watched else quiet_ticks + 1
        seen = {
            fan_out: _inspect(fan_out, seen.get(fan_out)) for fan_out in _watched.copy() if fan_out.waiting
        }
        sleep(TICK_SECONDS)


def _inspect(fan_out: FanOut, before: tuple[int, float] | None) -> tuple[int, float]:
    if before is not None:
        taken = before[0] - len(fan_out.waiting)
        if taken * SLOW_SECONDS < monotonic() - before[1]:
            fan_out.widen()
    return len(fan_out.waiting), monotonic()


def _forget() -> None:
    global _awake
    _watched.clear()
    _awake = allocate_lock()


after_fork(_forget)
