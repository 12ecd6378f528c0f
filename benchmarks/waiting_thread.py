"""The floor of every thread hop: a bare visit to a thread that is waiting for it."""

from asyncio import Future, get_running_loop
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue
from threading import Thread
from typing import Any

_answers: SimpleQueue = SimpleQueue()


def visit(function: Callable[..., Any], *arguments: Any) -> Any:
    _visits().put((function, arguments, None))
    return _answers.get()


def avisit(function: Callable[..., Any], *arguments: Any) -> Future:
    _visits().put((function, arguments, back := get_running_loop().create_future()))
    return back


@cache
def _visits() -> SimpleQueue:
    def serve():
        for function, arguments, back in iter(visits.get, None):
            if back is None:
                _answers.put(function(*arguments))
            else:
                back.get_loop().call_soon_threadsafe(back.set_result, function(*arguments))

    visits = SimpleQueue()
    Thread(target=serve, daemon=True).start()
    return visits
