"""What the journal asks of a place to keep it. Nothing here knows what a record means."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from wireloop.checkpoint.errors import ThreadBusyError, ThreadTakenError

Anchor = tuple[str, int]
"""The namespace and record number of the checkpoint in whose step a child graph was called."""


class LogInfo(NamedTuple):
    id: int
    ns: str
    last: int
    """The number of the newest record; 0 if there is none."""
    prunings: int
    anchor: Anchor | None


WholeLog = tuple[LogInfo, Sequence[tuple[int, bytes]]]
"""A log with all its numbered records."""


class ThreadRow(NamedTuple):
    name: str
    owner: str | None
    parked: bool
    status: str
    updated: int
    step: int | None
    graph: str
    kind: str
    note: str


class Lease:
    """A claim as storage sees it. Every write names one, and fails unless it still holds the thread."""

    __slots__ = ("appends", "graph", "is_empty", "kind", "last_write", "may_be_foreign", "name", "owner")

    def __init__(self, name: str, owner: str, graph: str, kind: str) -> None:
        self.name = name
        self.owner = owner
        """`<writer id>:<serial number>`, never used twice."""
        self.graph = graph
        self.kind = kind
        self.is_empty = False
        """If set, the thread is known to have no log."""
        self.may_be_foreign = True
        """If not, the database is known to have no table of another engine's."""
        self.appends = 0
        self.last_write = 0
        """Storage's own mark of the last record appended; 0 until there is one."""


Ending = tuple[str, int, int | None, str]
"""How a claim leaves its thread: the status, the time, the step, and the note."""


class Presence:
    """How the processes that share a journal tell which of them live. As it stands, there is only one."""

    death_lag = 0.0
    """For how many seconds a process that has died may still seem alive."""

    def writer_id(self) -> str:
        """A name that `is_alive` reports as alive, in any process, until this one closes or dies."""
        return "memory"

    def is_own(self, writer_id: str) -> bool:
        return True

    def is_alive(self, writer_id: str) -> bool:
        return True


_ONE_PROCESS = Presence()


class Storage(ABC):
    """Threads, their logs, and numbered records. Each method is atomic, and safe from any thread."""

    blocking = True
    lends_rows = False
    """Whether `tail` gives the storage's own dict of all the rows, from which none may be taken."""
    joins_release = False
    """Whether `append_and_release` is worth trying."""

    @property
    def presence(self) -> Presence:
        return _ONE_PROCESS

    @abstractmethod
    def acquire(self, lease: Lease, replacing: str | None, time: int) -> str | None:
        """Take the thread, creating it, if it is free, parked or held by `replacing`; else name its owner."""

    @abstractmethod
    def set_parked(self, lease: Lease, parked: bool) -> None: ...

    @abstractmethod
    def release(self, lease: Lease, ending: Ending | None) -> None:
        """Make the lease's writes safe from loss of power and free the thread; forget an empty one."""

    @abstractmethod
    def create_log(self, lease: Lease, ns: str, anchor: Anchor | None) -> int:
        """One that a failure has left there empty is taken over, and gets this `anchor`."""

    @abstractmethod
    def append(self, lease: Lease, log: int, first: int, rows: Sequence[bytes], sync: bool) -> None:
        """Add `rows`, numbered from `first`, all or none."""

    def start_log(
        self, lease: Lease, ns: str, anchor: Anchor | None, rows: Sequence[bytes], sync: bool
    ) -> int:
        """Create a log and append its first rows. A failure may leave the log there, empty."""
        log = self.create_log(lease, ns, anchor)
        self.append(lease, log, 1, rows, sync)
        return log

    def append_and_release(
        self, lease: Lease, log: int, first: int, rows: Sequence[bytes], ending: Ending
    ) -> bool:
        """Do both in one transaction, or return False, and leave them to `append` and `release`."""
        return False

    @abstractmethod
    def add_logs(self, lease: Lease, logs: Sequence[WholeLog]) -> None:
        """Give a thread that has no logs all of these, or none."""

    @abstractmethod
    def prune_log(self, lease: Lease, log: int, below: int, rows: Mapping[int, bytes]) -> None:
        """Remove the records numbered under `below`, then put each of `rows` in its place."""

    @abstractmethod
    def drop_logs(self, lease: Lease, logs: Sequence[int]) -> None: ...

    @abstractmethod
    def logs(self, thread: str, ns: str | None = None) -> list[LogInfo]:
        """The thread's logs, oldest first; or just that of `ns`."""

    @abstractmethod
    def read(self, log: int, start: int, count: int, forward: bool = False) -> list[tuple[int, bytes]]:
        """Up to `count` numbered records, going backward or forward from `start`."""

    @abstractmethod
    def search(self, log: int, start: int, count: int, needles: Sequence[bytes]) -> list[tuple[int, bytes]]:
        """As `read` going backward, but only records whose bytes contain one of `needles`."""

    @abstractmethod
    def tail(self, thread: str, ns: str, also: range | None) -> tuple[LogInfo, dict[int, bytes]] | None:
        """A log with its newest record, those numbered in `also`, and perhaps more; None if it has none.

        Where the root's log is lacking, this does as `refuse_foreign`.
        """

    @abstractmethod
    def watch(self, log: LogInfo, ending: Sequence[tuple[int, bytes]]) -> Callable[[], bool]:
        """A quick test of whether `log` still ends with just these numbered records."""

    @abstractmethod
    def thread(self, name: str) -> ThreadRow | None: ...

    @abstractmethod
    def threads(self, offset: int = 0, status: str | None = None) -> Iterator[ThreadRow]:
        """Threads with a log, last written first. `status` leaves out free threads that have another."""

    def latest_threads(self, count: int, statuses: Sequence[str]) -> tuple[list[ThreadRow], int]:
        """Those with a log that are held, have one of `statuses` or were written after a time; and that time.

        It leaves about `count` after it, and is 0 if no thread is left out.
        """
        return [*self.threads()], 0

    def refuse_foreign(self, name: str) -> None:  # noqa: B027
        """Raise if the thread, which the journal lacks, is in another engine's tables."""

    def tidy(self) -> None:  # noqa: B027
        """Give back working space."""

    def is_closed(self) -> bool:
        return False

    def close(self) -> None:  # noqa: B027
        """Give back what this storage opened."""


def taken(thread: str) -> ThreadTakenError:
    return ThreadTakenError(
        f"Another run has taken over thread {thread!r}, so this one writes nothing more. What it had "
        "committed is kept; read the thread to see where it stands."
    )


def written_twice(thread: str) -> ThreadBusyError:
    return ThreadBusyError(
        f"Two calls within one run wrote to the same namespace of thread {thread!r} at once. A subgraph "
        "compiled with checkpointer=True has one state, so it cannot run beside itself; leave that out."
    )
