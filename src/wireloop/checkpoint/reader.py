"""Finding checkpoints in a saver's logs."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

from wireloop.checkpoint.errors import UnknownCheckpointError, UnknownThreadError
from wireloop.checkpoint.layout import STEP, TIME, parse_checkpoint_id
from wireloop.checkpoint.log import Log, State, unknown_checkpoint
from wireloop.checkpoint.storage import Storage
from wireloop.checkpoint.view import Checkpoint

_REMEMBERED_STATES = 256
_REMEMBERED_BYTES = 64 << 20


class Reader:
    """Reads never wait for a writer. The states where recent calls ended are kept, to save a replay."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._recent: OrderedDict[tuple[int, int], tuple[State, int]] = OrderedDict()
        self._recent_bytes = 0
        self._lock = threading.Lock()

    def remember(self, log: int, prunings: int, state: State) -> None:
        # Without waiting: this is only a saving, and a forked child may have inherited the lock held.
        if not self._lock.acquire(blocking=False):
            return
        try:
            _, old_size = self._recent.pop((log, prunings), (None, 0))
            size = state.size()
            self._recent[log, prunings] = (state, size)
            self._recent_bytes += size - old_size
            while len(self._recent) > _REMEMBERED_STATES or self._recent_bytes > _REMEMBERED_BYTES:
                self._recent_bytes -= self._recent.popitem(last=False)[1][1]
        finally:
            self._lock.release()

    def forget(self) -> None:
        """Keep nothing of a thread that was deleted."""
        with self._lock:
            self._recent.clear()
            self._recent_bytes = 0

    def log(self, thread: str, ns: str, importing: bool = False) -> Log | None:
        for info in self._storage.logs(thread, ns):
            known = self._recent.get((info.id, info.prunings))
            return Log(self._storage, thread, info, known[0] if known else None)
        if not ns and not importing:
            self._storage.refuse_foreign(thread)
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
            if all(checkpoint.metadata.get(key) == value for key, value in filter.items()):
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
