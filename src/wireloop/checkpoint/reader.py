"""Finding checkpoints in a saver's logs."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from wireloop.checkpoint.errors import UnknownCheckpointError, UnknownThreadError
from wireloop.checkpoint.layout import STEP, TIME, parse_checkpoint_id
from wireloop.checkpoint.log import Log, State, unknown_checkpoint
from wireloop.checkpoint.storage import Storage
from wireloop.checkpoint.view import Checkpoint

_REMEMBERED_STATES = 256
_REMEMBERED_BYTES = 64 << 20
_FEW_RECORDS = 16


class _Recent(NamedTuple):
    version: tuple[int, int]
    """The log's id, and how often it had been pruned."""
    state: State
    size: int
    head: Checkpoint | None


class Reader:
    """Reads never wait for a writer. The latest states of recent threads are kept, to save a replay."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._recent: OrderedDict[tuple[str, str], _Recent] = OrderedDict()
        self._recent_bytes = 0
        self._lock = threading.Lock()

    def remember(
        self, place: tuple[str, str], version: tuple[int, int], state: State, head: Checkpoint | None = None
    ) -> None:
        # Without waiting: this is only a saving, and a forked child may have inherited the lock held.
        if not self._lock.acquire(blocking=False):
            return
        try:
            old = self._recent.pop(place, None)
            size = state.size() + (head.log.size() if head else 0)
            self._recent[place] = _Recent(version, state, size, head)
            self._recent_bytes += size - (old.size if old else 0)
            while len(self._recent) > _REMEMBERED_STATES or self._recent_bytes > _REMEMBERED_BYTES:
                self._recent_bytes -= self._recent.popitem(last=False)[1].size
        finally:
            self._lock.release()

    def forget(self) -> None:
        """Keep nothing of a thread that was deleted."""
        with self._lock:
            self._recent.clear()
            self._recent_bytes = 0

    def log(self, thread: str, ns: str, importing: bool = False) -> Log | None:
        for info in self.storage.logs(thread, ns):
            recent = self._recent.get((thread, ns))
            known = recent.state if recent and recent.version == (info.id, info.prunings) else None
            return Log(self.storage, thread, info, known)
        if not ns and not importing:
            self.storage.refuse_foreign(thread)
        return None

    def open(
        self, thread: str, ns: str, checkpoint_id: str | None, *, live: bool, plain: bool = False
    ) -> tuple[Log | None, Checkpoint | None]:
        """The log and one of its checkpoints. If `live`, the head shows changes that its open step made."""
        log = self.log(thread, ns)
        if log is None or not log.info.last:
            if checkpoint_id:
                raise unknown_checkpoint(thread, ns, checkpoint_id)
            return log, None
        with log.checked:
            number = log.locate(checkpoint_id) if checkpoint_id else log.head()
            return log, Checkpoint(log, number, live=live and number == log.head(), plain=plain).fetch()

    def latest(self, thread: str, ns: str) -> Checkpoint | None:
        """The live head. While a thread stands still, one small read shows that the last answer holds."""
        recent = self._recent.get((thread, ns))
        if recent and (head := recent.head) and head.log.still_ends_with(head.number):
            return head.copy()
        log = None
        if recent and not (recent.head or ns) and self.storage.blocking:  # After a run, this saves a query.
            log = Log.standing_at(self.storage, thread, recent.version, recent.state)
        if log:
            with log.checked:
                head = Checkpoint(log, log.head(), live=True, plain=False).fetch()
        else:
            head = self.open(thread, ns, None, live=True)[1]
        if head:
            info, state = head.log.info, head.stored
            # After a replay the log holds all that it has read, which is too much to keep.
            is_light = recent and recent.state is state and len(head.step_records) <= _FEW_RECORDS
            self.remember((thread, ns), (info.id, info.prunings), state, head.copy() if is_light else None)
        return head

    def history(
        self,
        thread: str,
        ns: str,
        before: str | None,
        limit: int | None,
        filter: Mapping[str, Any],
        plain: bool,
    ) -> Iterator[Checkpoint]:
        log = self.log(thread, ns)
        if log is None or (limit is not None and limit <= 0):
            return
        walking = limit is None or limit > 1 or bool(filter)
        for number in _numbers_before(log, before):
            with log.checked:
                checkpoint = Checkpoint(log, number, live=False, plain=plain, walking=walking)
            if not filter or all(checkpoint.metadata.get(key) == value for key, value in filter.items()):
                yield checkpoint.fetch()
                if limit is not None and (limit := limit - 1) == 0:
                    return

    def existing_log(self, thread: str, ns: str) -> Log:
        log = self.log(thread, ns)
        if log is None or not log.info.last:
            where = f" with a namespace {ns!r}" if ns else ""
            raise UnknownThreadError(f"There is no thread {thread!r}{where}; `wireloop threads` lists them.")
        return log

    def find_step(self, thread: str, ns: str, step: int) -> Checkpoint:
        log = self.existing_log(thread, ns)
        with log.checked:
            number = log.find_step(step)
            if number:
                return Checkpoint(log, number, live=False, plain=True)
            latest = log.record(log.head())[STEP]
        pruned = ", and earlier ones have been pruned" if log.info.prunings else ""
        raise UnknownCheckpointError(f"Thread {thread!r} has no step {step}; its latest is {latest}{pruned}.")


def _numbers_before(log: Log, before: str | None) -> Iterator[int]:
    with log.checked:
        if before is None:
            yield from log.checkpoints()
            return
        time, number = parse_checkpoint_id(before)
        if not number:
            raise unknown_checkpoint(log.thread, log.info.ns, before)
        is_here = log.has_checkpoint(time, number)
        for earlier in log.checkpoints(number if is_here else None):
            if log.record(earlier)[TIME] < time:
                yield earlier
