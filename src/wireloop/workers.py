"""The threads that wireloop runs on, kept briefly for reuse.

The pool is unbounded, so that nested fan-outs cannot starve each other; callers bound their own
use. `concurrent.futures` offers neither that, nor a worker that can be kept for a whole run.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from wireloop.forking import after_fork

IDLE_SECONDS = 1.0


class Outcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None

    @classmethod
    def of(cls, job: Callable[[], Any]) -> "Outcome":
        try:
            return cls(job())
        except BaseException as error:
            return cls(error=error)

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


_Job = tuple[Callable[[], Any], Callable[[Outcome], object], bool]
_idle: list["Worker"] = []
at_database: set[int] = set()
"""The threads that are using a database, or waiting for their turn to."""
overdue: set[int] = set()
"""Those of them that have been retrying for so long that their database may be down."""


class Worker:
    def __init__(self) -> None:
        from queue import SimpleQueue
        from threading import Thread

        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._thread = Thread(target=self._serve, name="wireloop-worker", daemon=True)
        self._thread.start()
        self.ident = self._thread.ident

    def submit(
        self, job: Callable[[], Any], done: Callable[[Outcome], object], *, keep: bool = False
    ) -> None:
        """Run `job`, then `done`. Unless kept, the worker goes back to the pool in between."""
        self._jobs.put((job, done, keep))

    def release(self) -> None:
        """Give back a worker that was kept and has no job."""
        _idle.append(self)

    def _serve(self) -> None:
        from queue import Empty

        while True:
            try:
                if not self._do(self._jobs.get(timeout=IDLE_SECONDS)):
                    return
            except Empty:
                with suppress(ValueError):  # Somebody holds this worker.
                    return _idle.remove(self)

    def _do(self, message: _Job | None) -> bool:
        if message is None:
            return False
        job, done, keep = message
        outcome = Outcome.of(job)
        if not keep:
            self.release()
        done(outcome)
        return True


def borrow() -> Worker:
    try:
        return _idle.pop()
    except IndexError:
        return Worker()


def retire_idle() -> None:
    """End the idle workers now, so that Ctrl-C leaves no thread behind."""
    while _idle:
        worker = borrow()
        worker._jobs.put(None)
        worker._thread.join()


after_fork(_idle.clear)
after_fork(at_database.clear)
after_fork(overdue.clear)
