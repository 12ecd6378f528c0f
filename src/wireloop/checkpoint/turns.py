"""The lock at which the tasks of one run take turns to write to a database."""

from _thread import RLock, get_ident
from collections.abc import Callable
from threading import main_thread

from wireloop.workers import at_database


class TurnLock(RLock):  # type: ignore[misc]
    """A thread that waits for it counts as being at the database, so that no more are started to join it."""

    __slots__ = ()

    @property
    def __enter__(self) -> Callable[[], bool]:  # type: ignore[override]
        # Ctrl-C, which strikes only the main thread, can end a Python `__enter__` with the lock still held.
        return self.acquire if get_ident() == main_thread().ident else self._wait

    def _wait(self) -> bool:
        if not self.acquire(False):
            at_database.add(get_ident())
            self.acquire()
            at_database.discard(get_ident())
        return True
