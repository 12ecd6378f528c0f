"""The threads of one fan-out, and whether more of them would only wait for its database too."""

from _thread import get_ident
from time import monotonic

from wireloop.workers import at_database

CROWD = 16
"""While this many threads wait for a database, it has all the work that it can take."""
STALL_SECONDS = 0.5


class Crew:
    """A thread belongs to it while inside its `with` block."""

    def __init__(self) -> None:
        self._threads: set[int] = set()
        self._left = 0
        self._moved_at = 0.0

    def __enter__(self) -> None:
        self._threads.add(get_ident())

    def __exit__(self, *_: object) -> None:
        self._threads.discard(get_ident())

    def is_crowded(self, left: int) -> bool:
        """`left` items wait. If they stand still for long, those at the database may be waiting for them."""
        if left != self._left:
            self._left, self._moved_at = left, monotonic()
        return len(self._threads & at_database) >= CROWD and monotonic() - self._moved_at < STALL_SECONDS
