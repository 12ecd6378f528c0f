"""Runs the sync nodes of a fan-out on the user's `concurrent.futures.Executor`, one attempt at a time.

No executor is told from another. An attempt is an ordinary call until the executor pickles it; only
then does it become a plain request for `remote`. Retries, routers and the journal stay here.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor, wait
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any

from wireloop.errors import GraphInterrupt, RunCancelled

if TYPE_CHECKING:
    from wireloop.graph.task import StepTask
    from wireloop.graph.topology.task import TopologyTask

    PooledTask = StepTask | TopologyTask

CANCEL_CHECK_SECONDS = 0.1

# A graph nested in a pooled task must not wait for a place in the pool that its parent holds.
_occupied: ContextVar[tuple[Executor, ...]] = ContextVar("wireloop_pools", default=())


def call_on(pool: Executor, function: Callable[[Any], Any], task: PooledTask) -> Any:
    if not task.fans_out or pool in _occupied.get():
        return function(task)
    _occupied.set((*_occupied.get(), pool))
    while True:
        attempt = _Attempt(function, task)
        outcome = attempt.run_on(pool)
        if attempt.ran_here:
            return outcome
        from wireloop.graph.remote import receive

        try:
            return receive(task, outcome)
        except GraphInterrupt as pause:
            # An answer that came before its question could not be sent along with the request.
            [question, *_] = pause.interrupts or [None]
            if question is None or (answer := task.run.take_answer(task, question.id)) is None:
                raise
            task.answers = [*task.answers, (question.value, answer)]


class _Attempt:
    def __init__(self, function: Callable[[Any], Any], task: PooledTask) -> None:
        self.function, self.task, self.context = function, task, copy_context()
        self.ran_here = False
        self.request: bytes | None = None
        self.refusal: TypeError | None = None

    def __call__(self) -> Any:
        self.ran_here = True
        return self.context.run(self.function, self.task)

    def __reduce__(self) -> tuple[Any, ...]:
        from wireloop.graph.remote import RemoteAttempt, request_for

        try:
            self.request = self.request or request_for(self.task)
        except TypeError as error:
            self.refusal = error
            raise
        return RemoteAttempt, (self.request,)

    def run_on(self, pool: Executor) -> Any:
        try:
            future = pool.submit(self)
            while not wait([future], CANCEL_CHECK_SECONDS).done:
                if self.task.run.cancelled and future.cancel():
                    raise RunCancelled
            return future.result()
        except Exception:
            if self.refusal is None:
                raise
        raise self.refusal  # Each executor wraps a pickling error in its own way.
