"""One writer to a thread.

A claim is taken in storage by compare-and-swap under a name that is never used again, and every write is
fenced by that name. It lapses when its process dies, and while it is parked anyone may take it.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from time import sleep, time_ns

from wireloop.checkpoint import parking
from wireloop.checkpoint.errors import StorageError, ThreadBusyError, ThreadTakenError, UnstorableValueError
from wireloop.checkpoint.reader import Reader
from wireloop.checkpoint.storage import Anchor, Ending, Lease, Storage, WholeLog, taken
from wireloop.checkpoint.writer import Writer
from wireloop.errors import JournalError
from wireloop.forking import after_fork
from wireloop.typing import DURABILITIES, Durability

OnRefusal = Callable[[str, UnstorableValueError], None]

_held: dict[str, weakref.ref[Claim]] = {}
"""The claims of this process, by owner."""
_serial_numbers = itertools.count()

after_fork(_held.clear)


def _now() -> int:
    return time_ns() // 1000


def is_held(storage: Storage, owner: str) -> bool:
    """Whether a run that is still going on has the claim named `owner`."""
    if owner in _held:
        return True
    writer_id = owner.partition(":")[0]
    return not storage.presence.is_own(writer_id) and storage.presence.is_alive(writer_id)


class Claim:
    """The right to write to one thread, in all its namespaces. Get one from the saver's `claim`."""

    def __init__(
        self,
        storage: Storage,
        reader: Reader,
        thread_id: str,
        durability: Durability,
        graph: str,
        kind: str,
        on_refusal: OnRefusal | None,
    ) -> None:
        if durability not in DURABILITIES:
            raise ValueError(f"durability must be 'async', 'sync' or 'exit', not {durability!r}.")
        self.thread_id = thread_id
        self.durability = durability
        self.reader = reader
        self.lock = threading.RLock()
        self.failure: JournalError | None = None
        """Why nothing more can be written."""
        self.note = ""
        """The refusal after which the run went on unrecorded."""
        self.lease = Lease(thread_id, f"{storage.presence.writer_id()}:{next(_serial_numbers)}", graph, kind)
        self.guard = _Guard(self, on_refusal)
        self.parked_in_storage = False
        """If so, `unpark` has to write, and may block."""
        self.now: Callable[[], int] = _now
        """In microseconds. An import sets it to the times of the original."""
        self._storage = storage
        self._sync = durability == "sync"
        self._writers: dict[Writer, None] = {}
        self._root: Writer | None = None
        self._clock = 0
        self._parked = False
        self._closed = False
        self._acquire()

    def _acquire(self) -> None:
        owner = self.lease.owner
        _held[owner] = weakref.ref(self, lambda _: _held.pop(owner, None))
        try:
            holder = None
            while holder := self._storage.acquire(self.lease, holder, _now()):
                if not self._has_lapsed(holder):
                    raise ThreadBusyError(
                        f"Thread {self.thread_id!r} is being written by another run, and a thread has one "
                        "writer at a time. Wait for that run to end or pause, or use another thread_id."
                    )
        except BaseException:
            _held.pop(owner, None)
            raise

    def _has_lapsed(self, holder: str) -> bool:
        reference = _held.get(holder)
        rival = reference and reference()
        if rival:
            return rival._give_way()
        if (lag := self._storage.presence.death_lag) and is_held(self._storage, holder):
            sleep(lag)
        return not is_held(self._storage, holder)

    def writer(
        self,
        ns: str = "",
        checkpoint_id: str | None = None,
        parent: Writer | None = None,
        fresh: bool = False,
    ) -> Writer:
        """Open a namespace at its head, at `checkpoint_id`, or if `fresh` before its first checkpoint.

        `parent` is the writer of the enclosing graph, for a child whose state lasts for one call.
        """
        with self.lock, self.guard:
            writer = Writer(self, ns, checkpoint_id, parent, fresh)
            self._writers[writer] = None
            if not ns:
                self._root = writer
        return writer

    def close(self, status: str, check: bool = True) -> None:
        """Close the writers, make what they wrote safe from loss of power, and free the thread.

        A claim that wrote nothing leaves the thread as it was, unless it found the run `done`.
        """
        with self.lock:
            if self._closed:
                return
            self._closed = True
            try:
                for writer in reversed([*self._writers]):
                    writer.close(check)
            finally:
                self._release(status)

    def _release(self, status: str) -> None:
        earlier_failure, step = self.failure, self._root.step if self._root else None
        self._root, self._parked = None, False
        self.guard.claim = None
        ending = None
        if self.lease.last_write or self.note or (status == "done" and step is not None):
            status = "unrecorded" if self.note else "failed" if earlier_failure else status
            ending = Ending(status, self.tick(), step, self.note)
        try:
            if not isinstance(earlier_failure, ThreadTakenError):
                self._storage.release(self.lease, ending)
        except ThreadTakenError:
            pass
        except JournalError as error:
            if isinstance(error, StorageError):
                _release_later(self._storage, self.lease, ending and ending._replace(status="failed"))
            if earlier_failure is None:
                raise
        finally:
            _held.pop(self.lease.owner, None)

    def adopt(self, logs: Sequence[WholeLog], ending: Ending) -> None:
        """Fill an empty thread with logs from elsewhere, in one transaction."""
        with self.lock, self.guard:
            self._storage.add_logs(self.lease, logs)
            self._storage.release(self.lease, ending._replace(time=self.tick()))

    def park(self) -> None:
        """Let another run take the thread while this one waits for its reader. This never blocks."""
        self._parked = True
        if self._storage.blocking:
            parking.watch(self)

    def unpark(self) -> None:
        """Take up the run again; raise `ThreadTakenError` if another has had the thread meanwhile."""
        with self.lock, self.guard:
            self._parked = False
            if self.parked_in_storage:
                self.parked_in_storage = False
                try:
                    self._storage.set_parked(self.lease, False)
                except JournalError as error:
                    self.failure = error
                    raise

    def publish_parking(self) -> None:
        """Tell other processes, too, that the thread may be taken."""
        with self.lock:
            if self._parked and not (self.parked_in_storage or self.failure or self._closed):
                self.parked_in_storage = True
                self._storage.set_parked(self.lease, True)

    def _give_way(self) -> bool:
        if not self._parked:
            return False
        with self.lock:
            if self._parked:
                self.failure = taken(self.thread_id)
            return self._parked or self._closed

    # For writers.

    def tick(self) -> int:
        """The time in microseconds; later than any that this thread has seen, whatever the clock does."""
        now = self.now()
        self._clock = now if now > self._clock else self._clock + 1
        return self._clock

    def move_clock_past(self, time: int) -> None:
        self._clock = max(self._clock, time)

    def append(self, log: int, ns: str, anchor: Anchor | None, first: int, rows: Sequence[bytes]) -> int:
        """Store `rows`, creating the log if it is 0, and return it. A failure ends the claim's writing."""
        if self.note:
            return log
        try:
            if not log:
                return self._storage.start_log(self.lease, ns, anchor, rows, self._sync)
            self._storage.append(self.lease, log, first, rows, self._sync)
        except JournalError as error:
            self.failure = error
            raise
        return log

    def forget(self, writer: Writer) -> bool:
        """Whether `writer` was still open."""
        return self._writers.pop(writer, False) is None


def _release_later(storage: Storage, lease: Lease, ending: Ending | None, pause: float = 0.1) -> None:
    """Free a thread once its database works again. Until then other processes would take it for busy."""

    def attempt() -> None:
        try:
            storage.release(lease, ending)
        except JournalError as error:
            if isinstance(error, StorageError):
                _release_later(storage, lease, ending, min(2 * pause, 2.0))

    if not storage.is_closed():
        lease.last_write = 0
        timer = threading.Timer(pause, attempt)
        timer.daemon = True
        timer.start()


class _Guard:
    """The context of every write, inside the claim's lock: none follows a failure.

    It does not take the lock itself, since Ctrl-C can end a Python `__enter__` with the lock still held.
    """

    __slots__ = ("_on_refusal", "_thread_id", "claim")

    def __init__(self, claim: Claim, on_refusal: OnRefusal | None) -> None:
        self.claim: Claim | None = claim
        self._thread_id = claim.thread_id
        self._on_refusal = on_refusal

    def __enter__(self) -> None:
        claim = self.claim
        if claim is None:
            raise ThreadTakenError(
                f"This run on thread {self._thread_id!r} has ended, and may write no more."
            )
        if claim.failure:
            raise type(claim.failure)(*claim.failure.args) from claim.failure.__cause__

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> bool:
        claim = self.claim
        if error is not None and claim and not isinstance(error, JournalError):
            # Such as Ctrl-C. It may have come when the writer was ahead of what is stored.
            claim.failure = JournalError(f"A write to thread {self._thread_id!r} was cut short by {error!r}.")
        if error is None or not (self._on_refusal and claim and isinstance(error, UnstorableValueError)):
            return False
        if not claim.note:
            claim.note = str(error)
            self._on_refusal(self._thread_id, error)
        return True
