"""Finding checkpoints in a saver's logs."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from wireloop.checkpoint.errors import (
    NONSENSE,
    DamagedJournalError,
    ForeignThreadError,
    UnknownCheckpointError,
    UnknownThreadError,
)
from wireloop.checkpoint.filters import selected
from wireloop.checkpoint.layout import STEP, TIME, parse_checkpoint_id
from wireloop.checkpoint.log import Log, State, unknown_checkpoint
from wireloop.checkpoint.pages import WALK_WINDOW, blame, damaged
from wireloop.checkpoint.storage import Storage
from wireloop.checkpoint.view import Checkpoint

_REMEMBERED_STATES = 256
_REMEMBERED_BYTES = 64 << 20
_SHORT_LOG = range(1, 9)
_WORTH_REMEMBERING = 400
"""A state that is smaller, with its replay, is as soon read again."""

_Head = tuple[Checkpoint, Callable[[], bool]]
"""A log's head, and a test of whether it still is that."""
_Recent = tuple[tuple[int, int], State, int, _Head | None]
"""A log's id and how often it had been pruned; a state of it; the bytes held; and perhaps its head."""


class Reader:
    """Reads never wait for a writer. The latest states of recent threads are kept, to save a replay."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._recent: OrderedDict[tuple[str, str], _Recent] = OrderedDict()
        self._recent_bytes = 0
        self._read_once: set[tuple[int, int]] = set()
        """The id and last number of the logs whose heads were read lately."""
        self._lock = threading.Lock()

    def remember(
        self, place: tuple[str, str], version: tuple[int, int], state: State, head: Checkpoint | None = None
    ) -> None:
        size, watched = state.size(), None
        # After a replay the log holds all that it has read, which is too much to keep.
        if head is not None and (watch := head.log.watch()):
            size, watched = size + 2 * watch[1], (head, watch[0])
        # Without waiting: this is only a saving, and a forked child may have inherited the lock held.
        if not self._lock.acquire(False):
            return
        try:
            recent = self._recent
            old = recent.pop(place, None)
            recent[place] = version, state, size, watched
            self._recent_bytes += size - old[2] if old else size
            while len(recent) > _REMEMBERED_STATES or self._recent_bytes > _REMEMBERED_BYTES:
                self._recent_bytes -= recent.popitem(False)[1][2]
        finally:
            self._lock.release()

    def forget(self) -> None:
        """Keep nothing of a thread that was deleted."""
        with self._lock:
            self._recent.clear()
            self._recent_bytes = 0

    def log(self, thread: str, ns: str, also: range | None = None) -> Log | None:
        """A namespace's log, unless it has no record. The records numbered in `also` come with it."""
        try:
            found = self.storage.tail(thread, ns, also)
        except DamagedJournalError as error:
            raise damaged(thread, f"some records cannot be read ({error})") from error
        if found is None:
            return None
        info, rows = found
        log = Log(self.storage, thread, info, rows)
        if (recent := self._recent.get((thread, ns))) and recent[0] == (info.id, info.prunings):
            log.known = recent[1]
        return log

    def log_to_import_into(self, thread: str, ns: str) -> Log | None:
        with suppress(ForeignThreadError):
            return self.log(thread, ns)
        return None

    def open(
        self, thread: str, ns: str, checkpoint_id: str | None, *, live: bool, plain: bool = False
    ) -> tuple[Log | None, Checkpoint | None]:
        """The log and one of its checkpoints. If `live`, the head shows changes that its open step made."""
        time, number = parse_checkpoint_id(checkpoint_id) if checkpoint_id else (0, 0)
        log = self.log(thread, ns, range(number, number + 2) if number else None)
        try:
            if checkpoint_id and not (log and log.has_checkpoint(time, number)):
                raise unknown_checkpoint(thread, ns, checkpoint_id)
            if log is None:
                return None, None
            head = log.head()
            return log, Checkpoint(log, number or head, live and number in (0, head), plain).fetch()
        except NONSENSE as error:
            blame(thread, error)

    def latest(self, thread: str, ns: str) -> Checkpoint | None:
        """The live head. It is shared, so take a `copy` before asking for an attribute that keeps values.

        While a thread stands still, one small read shows that the last answer holds.
        """
        recent = self._recent.get((thread, ns))
        if recent and (watched := recent[3]) and watched[1]():
            return watched[0]
        log, head = self.open(thread, ns, None, live=True)
        if log and head:
            # Most heads are read once, and keeping them all would cost more than reading them.
            ending, read_once = (log.info.id, log.info.last), self._read_once
            is_wanted_again = ending in read_once
            if len(read_once) >= _REMEMBERED_STATES:
                read_once.clear()
            read_once.add(ending)
            if is_wanted_again or head.stored.size() >= _WORTH_REMEMBERING:
                version = log.info.id, log.info.prunings
                self.remember((thread, ns), version, head.stored, head if is_wanted_again else None)
        return head

    def history(
        self,
        thread: str,
        ns: str,
        before: str | None,
        limit: int | None,
        filter: Mapping[str, Any],
        plain: bool,
        is_lazy: bool = False,
    ) -> Iterator[Checkpoint]:
        """If it `is_lazy`, a checkpoint's state is read only when someone asks for it, which may block."""
        time, below = (0, 0) if before is None else parse_checkpoint_id(before)
        page = 0 if filter or limit is None else min(limit, WALK_WINDOW)
        is_whole = limit is None and not filter
        also = range(below - page, below + 1) if below else _SHORT_LOG if is_whole else None
        log = self.log(thread, ns, also)
        if log is None or (limit is not None and limit <= 0):
            return
        if before is not None and not below:
            raise unknown_checkpoint(thread, ns, before)
        window = 0 if limit == 1 or "step" in filter else page or WALK_WINDOW
        try:
            if not (below and log.has_checkpoint(time, below)):
                below = log.info.last + 1
            for number in selected(log, below, filter, plain) if filter else log.checkpoints(below):
                if before is not None and log.record(number)[TIME] >= time:
                    continue
                found = Checkpoint(log, number, False, plain)
                yield found if is_lazy else found.fetch(window)
                if limit is not None and not (limit := limit - 1):
                    return
        except NONSENSE as error:
            log.blame(error)

    def existing_log(self, thread: str, ns: str) -> Log:
        log = self.log(thread, ns)
        if log is None:
            where = f" with a namespace {ns!r}" if ns else ""
            raise UnknownThreadError(f"There is no thread {thread!r}{where}; `wireloop threads` lists them.")
        return log

    def find_step(self, thread: str, ns: str, step: int, plain: bool = True) -> Checkpoint:
        log = self.existing_log(thread, ns)
        try:
            if number := log.find_step(step):
                return Checkpoint(log, number, False, plain)
            latest = log.record(log.head())[STEP]
        except NONSENSE as error:
            log.blame(error)
        pruned = ", and earlier ones have been pruned" if log.info.prunings else ""
        raise UnknownCheckpointError(f"Thread {thread!r} has no step {step}; its latest is {latest}{pruned}.")
