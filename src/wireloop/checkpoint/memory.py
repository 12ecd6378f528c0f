"""A journal that lasts as long as its process."""

from __future__ import annotations

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence

from wireloop.checkpoint.base import BaseCheckpointSaver
from wireloop.checkpoint.storage import (
    Anchor,
    Ending,
    Lease,
    LogInfo,
    Storage,
    ThreadRow,
    WholeLog,
    taken,
    written_twice,
)

__all__ = ["InMemorySaver", "MemorySaver"]


class InMemorySaver(BaseCheckpointSaver):
    """Keeps threads in memory, encoded just as the database savers keep them."""

    def __init__(self, *, serde: object = None) -> None:
        super().__init__(MemoryStorage(), serde=serde)


MemorySaver = InMemorySaver


class _Log:
    __slots__ = ("anchor", "id", "last", "ns", "prunings", "rows")

    def __init__(self, id: int, ns: str, anchor: Anchor | None) -> None:
        self.id, self.ns, self.anchor = id, ns, anchor
        self.last = self.prunings = 0
        self.rows: dict[int, bytes] = {}


class _Thread:
    __slots__ = ("ending", "graph", "kind", "logs", "owner")

    def __init__(self, lease: Lease, time: int) -> None:
        self.owner: str | None = None
        self.graph, self.kind = lease.graph, lease.kind
        self.ending: Ending = ("crashed", time, None, "")
        self.logs: dict[str, _Log] = {}


class MemoryStorage(Storage):
    blocking = False
    lends_rows = True

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._threads: OrderedDict[str, _Thread] = OrderedDict()
        """The last written comes last."""
        self._logs: dict[int, _Log] = {}
        self._log_ids = itertools.count(1)

    def _owned(self, lease: Lease) -> _Thread:
        thread = self._threads.get(lease.name)
        if thread is None or thread.owner != lease.owner:
            raise taken(lease.name)
        return thread

    def acquire(self, lease: Lease, replacing: str | None, time: int) -> str | None:
        with self._lock:
            thread = self._threads.get(lease.name) or self._threads.setdefault(
                lease.name, _Thread(lease, time)
            )
            if thread.owner not in (None, replacing):
                return thread.owner
            if thread.owner:
                thread.ending = ("crashed", *thread.ending[1:])
            thread.owner, lease.is_empty, lease.may_be_foreign = lease.owner, not thread.logs, False
            return None

    def set_parked(self, lease: Lease, parked: bool) -> None:
        """Every rival is in this process, and asks the claim itself."""

    def release(self, lease: Lease, ending: Ending | None) -> None:
        with self._lock:
            thread = self._owned(lease)
            thread.owner = None
            if not thread.logs:
                del self._threads[lease.name]
            elif ending:
                status, time, step, note = ending
                thread.ending = ending if step is not None else (status, time, thread.ending[2], note)
                thread.graph, thread.kind = lease.graph or thread.graph, lease.kind or thread.kind
                self._threads.move_to_end(lease.name)

    def create_log(self, lease: Lease, ns: str, anchor: Anchor | None) -> int:
        with self._lock:
            log = self._owned(lease).logs.setdefault(ns, _Log(next(self._log_ids), ns, anchor))
            self._logs[log.id], log.anchor, lease.is_empty = log, anchor, False
            return log.id

    def append(self, lease: Lease, log: int, first: int, rows: Sequence[bytes], sync: bool) -> None:
        # No lock: a claim that is writing cannot be overtaken, and readers look no further than `last`.
        thread = self._threads.get(lease.name)
        if thread is None or thread.owner != lease.owner:
            raise taken(lease.name)
        target = self._logs[log]
        if first != target.last + 1:
            raise written_twice(lease.name)
        for row in rows:
            target.rows[first] = row
            first += 1
        lease.last_write = target.last = first - 1

    def add_logs(self, lease: Lease, logs: Sequence[WholeLog]) -> None:
        with self._lock:
            for info, rows in logs:
                log = self._logs[self.create_log(lease, info.ns, info.anchor)]
                log.rows, log.last, log.prunings = dict(rows), info.last, info.prunings

    def prune_log(self, lease: Lease, log: int, below: int, rows: Mapping[int, bytes]) -> None:
        with self._lock:
            self._owned(lease)
            target = self._logs[log]
            target.rows = {number: row for number, row in target.rows.items() if number >= below} | dict(rows)
            target.prunings += 1

    def drop_logs(self, lease: Lease, logs: Sequence[int]) -> None:
        with self._lock:
            thread = self._owned(lease)
            for log in logs:
                del thread.logs[self._logs.pop(log).ns]

    def logs(self, thread: str, ns: str | None = None) -> list[LogInfo]:
        with self._lock:
            logs = self._threads[thread].logs if thread in self._threads else {}
            chosen = logs.values() if ns is None else [logs[ns]] if ns in logs else []
            return [LogInfo(log.id, log.ns, log.last, log.prunings, log.anchor) for log in chosen]

    def read(self, log: int, start: int, count: int, forward: bool = False) -> list[tuple[int, bytes]]:
        with self._lock:
            rows = self._logs[log].rows if log in self._logs else {}
            if start not in rows:  # Pruned.
                numbers = sorted((n for n in [*rows] if (n > start) == forward), reverse=not forward)[:count]
                return [(number, rows[number]) for number in numbers]
            span = range(start, start + count) if forward else range(start, start - count, -1)
            return [(number, rows[number]) for number in span if number in rows]

    def search(self, log: int, start: int, count: int, needles: Sequence[bytes]) -> list[tuple[int, bytes]]:
        rows = found.rows if (found := self._logs.get(log)) else {}
        hits = []
        for number in range(start, 0, -1):
            for needle in needles:
                if number in rows and rows[number].find(needle) >= 0:
                    hits.append((number, rows[number]))
                    if len(hits) == count:
                        return hits
                    break
        return hits

    def tail(self, thread: str, ns: str, also: range | None) -> tuple[LogInfo, dict[int, bytes]] | None:
        with self._lock:
            log = self._threads[thread].logs.get(ns) if thread in self._threads else None
            if log is None or not log.last:
                return None
            # The rows can be lent as they are: a log only gains rows, and pruning gives it a new dict.
            return tuple.__new__(LogInfo, (log.id, ns, log.last, log.prunings, log.anchor)), log.rows

    def watch(self, log: LogInfo, ending: Sequence[tuple[int, bytes]]) -> Callable[[], bool]:
        logs, id, last, prunings = self._logs, log.id, log.last, log.prunings
        return lambda: (now := logs.get(id)) is not None and now.last == last and now.prunings == prunings

    def thread(self, name: str) -> ThreadRow | None:
        thread = self._threads.get(name)
        if thread is None or not thread.logs:
            return None
        status, time, step, note = thread.ending
        return ThreadRow(name, thread.owner, False, status, time, step, thread.graph, thread.kind, note)

    def threads(self, offset: int = 0, status: str | None = None) -> Iterator[ThreadRow]:
        with self._lock:
            names = [*self._threads]
        return itertools.islice(filter(None, map(self.thread, reversed(names))), offset, None)
