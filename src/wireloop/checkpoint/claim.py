"""One writer to a thread.

A claim is taken in storage by compare-and-swap under a name that is never used again, and every write is
fenced by that name. It lapses when its process dies, and while it is parked anyone may take it.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from _thread import RLock
from collections.abc import Callable, Sequence
from functools import partial
from time import sleep, time_ns

from wireloop.checkpoint import parking
from wireloop.checkpoint.errors import StorageError, ThreadBusyError, ThreadTakenError, UnstorableValueError
from wireloop.checkpoint.reader import Reader
from wireloop.checkpoint.storage import Ending, Lease, Storage, WholeLog, taken
from wireloop.checkpoint.turns import TurnLock
from wireloop.checkpoint.writer import Writer
from wireloop.errors import JournalError
from wireloop.forking import after_fork
from wireloop.typing import DURABILITIES, Durability

OnRefusal = Callable[[str, UnstorableValueError], None]

_held: dict[str, weakref.ref[Claim]] = {}
"""The claims of this process, by owner."""
_serial_numbers = itertools.count()

after_fork(_held.clear)


def is_held(storage: Storage, owner: str) -> bool:
    """Whether a run that is still going on has the claim named `owner`."""
    if owner in _held:
        return True
    writer_id = owner.partition(":")[0]
    return not storage.presence.is_own(writer_id) and storage.presence.is_alive(writer_id)


class Claim:
    """The right to write to one thread, in all its namespaces. Get one from the saver's `claim`.

    As a context it guards a write, inside `lock`: none follows a failure. It does not take the lock itself,
    since Ctrl-C can end a Python `__enter__` with the lock still held.
    """

    __slots__ = (
        *("__weakref__", "_clock", "_closing_as", "_on_refusal", "_parked", "_released", "_root", "_writers"),
        *("durability", "failure", "is_barred", "lease", "lock", "note", "now", "parked_in_storage"),
        *("reader", "storage", "syncs", "thread_id"),
    )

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
        self.syncs = durability == "sync"
        self.storage = storage
        self.reader = reader
        self.lock = TurnLock() if storage.blocking else RLock()
        self.is_barred = False
        """Nothing more can be written, because of `failure` or because the run has ended."""
        self.failure: JournalError | None = None
        self.note = ""
        """The refusal after which the run went on unrecorded."""
        self.parked_in_storage = False
        """If so, `unpark` has to write, and may block."""
        self.now: Callable[[], int] | None = None
        """In microseconds. An import sets it to the times of the original."""
        self._on_refusal = on_refusal
        self._writers: dict[Writer, None] = {}
        self._root: Writer | None = None
        self._clock = 0
        self._closing_as: str | None = None
        self._parked = self._released = False

        owner = f"{storage.presence.writer_id()}:{next(_serial_numbers)}"
        self.lease = Lease(thread_id, owner, graph, kind)
        _held[owner] = weakref.ref(self, partial(_held.pop, owner))
        try:
            holder = None
            while holder := storage.acquire(self.lease, holder, time_ns() // 1000):
                if not self._has_lapsed(holder):
                    raise ThreadBusyError(
                        f"Thread {thread_id!r} is being written by another run, and a thread has one "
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
        if (lag := self.storage.presence.death_lag) and is_held(self.storage, holder):
            sleep(lag)
        return not is_held(self.storage, holder)

    def writer(
        self,
        ns: str = "",
        checkpoint_id: str | None = None,
        parent: Writer | None = None,
        fresh: bool = False,
        is_new: bool = False,
    ) -> Writer:
        """Open a namespace at its head, at `checkpoint_id`, or if `fresh` before its first checkpoint.

        `parent` is the writer of the enclosing graph, for a child whose state lasts for one call. If the
        namespace `is_new` for certain, storage is not asked.
        """
        if ns and self._root is not None:
            self._root.blocks = self.storage.blocking
        with self.lock:
            if self.is_barred:
                raise self.refusal()
            writer = Writer(self, ns, checkpoint_id, parent, fresh, is_new)
            self._writers[writer] = None
            if not ns:
                self._root = writer
        return writer

    def close(self, status: str, check: bool = True) -> None:
        """Close the writers, make what they wrote safe from loss of power, and free the thread.

        A claim that wrote nothing leaves the thread as it was, unless it found the run `done`.
        """
        with self.lock:
            if self._closing_as is not None:
                return
            self._closing_as = status
            try:
                while self._writers:
                    self._writers.popitem()[0].finish(check)
            finally:
                try:
                    self._release(status)
                finally:  # Here, since Ctrl-C may strike as that is entered.
                    self._released = self.is_barred = True
                    _held.pop(self.lease.owner, None)

    def _ending(self, status: str) -> Ending:
        status = "unrecorded" if self.note else "failed" if self.failure else status
        return status, self.tick(), self._root.step if self._root else None, self.note

    def _release(self, status: str) -> None:
        is_news = (
            self.lease.last_write
            or self.note
            or (status == "done" and self._root and self._root.step is not None)
        )
        ending = self._ending(status) if is_news and not self._released else None
        self._root, self._parked, self.is_barred = None, False, True
        try:
            if not (self._released or isinstance(self.failure, ThreadTakenError)):
                self.storage.release(self.lease, ending)
        except ThreadTakenError:
            pass
        except JournalError as error:
            if isinstance(error, StorageError):
                _release_later(self.storage, self.lease, ending and ("failed", *ending[1:]))
            if self.failure is None:
                raise

    def adopt(self, logs: Sequence[WholeLog], status: str, step: int | None, note: str) -> None:
        """Fill an empty thread with logs from elsewhere, in one transaction."""
        with self.lock, self:
            self.storage.add_logs(self.lease, logs)
            self.storage.release(self.lease, (status, self.tick(), step, note))

    def park(self) -> None:
        """Let another run take the thread while this one waits for its reader. This never blocks."""
        self._parked = True
        if self.storage.blocking:
            parking.watch(self)

    def unpark(self) -> None:
        """Take up the run again; raise `ThreadTakenError` if another has had the thread meanwhile."""
        with self.lock, self:
            self._parked = False
            if self.parked_in_storage:
                self.parked_in_storage = False
                try:
                    self.storage.set_parked(self.lease, False)
                except JournalError as error:
                    self.fail(error)
                    raise

    def publish_parking(self) -> None:
        """Tell other processes, too, that the thread may be taken."""
        with self.lock:
            if self._parked and not (self.parked_in_storage or self.is_barred):
                self.parked_in_storage = True
                self.storage.set_parked(self.lease, True)

    def _give_way(self) -> bool:
        if not self._parked:
            return False
        with self.lock:
            if self._parked:
                self.fail(taken(self.thread_id))
            return self._parked or self._released

    # For writers.

    def tick(self) -> int:
        """The time in microseconds; later than any that this thread has seen, whatever the clock does."""
        now = time_ns() // 1000 if self.now is None else self.now()
        self._clock = now = now if now > self._clock else self._clock + 1
        return now

    def move_clock_past(self, time: int) -> None:
        if time > self._clock:
            self._clock = time

    def append_last(self, log: int, first: int, rows: Sequence[bytes]) -> bool:
        """If these `rows` are the last of a claim that is closing, try to store them with its release."""
        if not self.storage.joins_release or self._closing_as is None or self._writers or self.note:
            return False
        try:
            ending = self._ending(self._closing_as)
            self._released = self.storage.append_and_release(self.lease, log, first, rows, ending)
        except JournalError as error:
            self.fail(error)
            raise
        return self._released

    def forget(self, writer: Writer) -> bool:
        """Whether `writer` was still open."""
        return self._writers.pop(writer, False) is None

    def fail(self, error: JournalError) -> None:
        self.failure, self.is_barred = error, True

    def refusal(self) -> JournalError:
        """What to raise at a write, if the claim `is_barred`."""
        if self._released or self.failure is None:
            return ThreadTakenError(
                f"This run on thread {self.thread_id!r} has ended, and may write no more."
            )
        error = type(self.failure)(*self.failure.args)
        error.__cause__ = self.failure.__cause__
        return error

    def excuses(self, error: BaseException) -> bool:
        """Note that a write raised `error`, and say whether the run goes on regardless."""
        if not isinstance(error, JournalError):
            # Such as Ctrl-C. It may have come when the writer was ahead of what is stored.
            self.fail(JournalError(f"A write to thread {self.thread_id!r} was cut short by {error!r}."))
        if not (self._on_refusal and isinstance(error, UnstorableValueError)):
            return False
        if not self.note:
            for writer in self._writers:
                writer.flush()
            self.note = str(error)
            self._on_refusal(self.thread_id, error)
        return True

    def __enter__(self) -> None:
        if self.is_barred:
            raise self.refusal()

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> bool:
        return error is not None and self.excuses(error)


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
