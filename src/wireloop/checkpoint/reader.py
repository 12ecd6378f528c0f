"""Finding checkpoints in a saver's logs."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from wireloop.checkpoint.codec import thaw, to_json
from wireloop.checkpoint.errors import NONSENSE, UnknownCheckpointError, UnknownThreadError
from wireloop.checkpoint.layout import SOURCE, STEP, TIME, parse_checkpoint_id
from wireloop.checkpoint.log import Log, State, unknown_checkpoint
from wireloop.checkpoint.storage import Storage
from wireloop.checkpoint.view import Checkpoint

_REMEMBERED_STATES = 256
_REMEMBERED_BYTES = 64 << 20
_OWN_FIELDS = {"source": SOURCE, "step": STEP}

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
        self._lock = threading.Lock()

    def remember(
        self, place: tuple[str, str], version: tuple[int, int], state: State, head: Checkpoint | None = None
    ) -> None:
        size, watched = state.size(), None
        # After a replay the log holds all that it has read, which is too much to keep.
        if head is not None and (held := head.log.light_size()):
            size, watched = size + 2 * held, (head, head.log.watch())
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

    def log(self, thread: str, ns: str, importing: bool = False) -> Log | None:
        """A namespace's log, unless it has no record."""
        log = Log.open(self.storage, thread, ns)
        if log is None:
            if not ns and not importing:
                self.storage.refuse_foreign(thread)
        elif (recent := self._recent.get((thread, ns))) and recent[0] == (log.info.id, log.info.prunings):
            log.known = recent[1]
        return log

    def open(
        self, thread: str, ns: str, checkpoint_id: str | None, *, live: bool, plain: bool = False
    ) -> tuple[Log | None, Checkpoint | None]:
        """The log and one of its checkpoints. If `live`, the head shows changes that its open step made."""
        log = self.log(thread, ns)
        if log is None:
            if checkpoint_id:
                raise unknown_checkpoint(thread, ns, checkpoint_id)
            return None, None
        try:
            number = head = log.head()
            if checkpoint_id:
                number = log.locate(checkpoint_id)
            return log, Checkpoint(log, number, live and number == head, plain).fetch()
        except NONSENSE as error:
            log.blame(error)

    def latest(self, thread: str, ns: str) -> Checkpoint | None:
        """The live head. It is shared, so take a `copy` before asking for an attribute that keeps values.

        While a thread stands still, one small read shows that the last answer holds.
        """
        recent = self._recent.get((thread, ns))
        if recent and (watched := recent[3]) and watched[1]():
            return watched[0]
        log, head = self.open(thread, ns, None, live=True)
        if log and head:
            # Most threads are read once, and keeping all their heads would cost more than reading them.
            is_wanted_again = recent is not None and recent[1] is head.stored
            self.remember(
                (thread, ns), (log.info.id, log.info.prunings), head.stored, head if is_wanted_again else None
            )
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
        if before is not None:
            numbers = _numbers_before(log, before)
        elif type(filter.get("step")) is int and not log.info.prunings:
            numbers, walking = log.checkpoints_of(filter["step"]), False
        else:
            numbers = log.checkpoints()
        numbers = islice(_matching(log, numbers, filter, plain) if filter else numbers, limit)
        try:
            for number in numbers:
                yield Checkpoint(log, number, False, plain, walking).fetch()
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
        with log.checked:
            number = log.find_step(step)
            if number:
                return Checkpoint(log, number, live=False, plain=plain)
            latest = log.record(log.head())[STEP]
        pruned = ", and earlier ones have been pruned" if log.info.prunings else ""
        raise UnknownCheckpointError(f"Thread {thread!r} has no step {step}; its latest is {latest}{pruned}.")


def _numbers_before(log: Log, before: str) -> Iterator[int]:
    time, number = parse_checkpoint_id(before)
    if not number:
        raise unknown_checkpoint(log.thread, log.info.ns, before)
    is_here = log.has_checkpoint(time, number)
    for earlier in log.checkpoints(number if is_here else None):
        if log.record(earlier)[TIME] < time:
            yield earlier


def _matching(log: Log, numbers: Iterator[int], filter: Mapping[str, Any], plain: bool) -> Iterator[int]:
    """Those whose metadata has all that `filter` has. Metadata that many share is decoded once."""
    own = [(_OWN_FIELDS[key], wanted) for key, wanted in filter.items() if key in _OWN_FIELDS]
    shared = [(key, wanted) for key, wanted in filter.items() if key not in _OWN_FIELDS]
    judged, is_wanted = None, True
    for number in numbers:
        if shared and (tree := log.metadata(number)) is not judged:
            metadata = to_json(tree) if plain else thaw(tree, "metadata")
            judged, is_wanted = tree, all(metadata.get(key) == wanted for key, wanted in shared)
        if is_wanted:
            for field, wanted in own:
                if log.record(number)[field] != wanted:
                    break
            else:
                yield number
