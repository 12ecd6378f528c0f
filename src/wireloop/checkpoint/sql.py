"""Keeping the journal in a SQL database."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from wireloop.checkpoint import statements
from wireloop.checkpoint.base import BaseCheckpointSaver
from wireloop.checkpoint.database import Database, Query, Rows
from wireloop.checkpoint.errors import ForeignThreadError, StorageError
from wireloop.checkpoint.packing import seal, unseal
from wireloop.checkpoint.statements import SPAN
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
from wireloop.errors import BadInputError

FORMAT = 1

_ROWS_IN_A_STATEMENT = 200
_LONG_RUN = 128
_LARGEST_RECORD = 900_000_000
"""In bytes. Both databases refuse a gigabyte, and Postgres does so by hanging up."""


class SqlStorage(Storage):
    joins_release = True

    def __init__(self, database: Database) -> None:
        self.blocking = database.blocking
        self._database = database
        self._is_set_up = False
        self._foreign_table: str | None = None
        self._tail, self._tail_and_part = (
            statements.LATERAL_TAILS if database.joins_laterally else statements.TAILS
        )

    @property
    def database(self) -> Database:
        """The database, with the journal's tables in it."""
        if not self._is_set_up:
            self.set_up()
        return self._database

    def set_up(self) -> None:
        self._database.create_tables("journal", FORMAT, statements.TABLES)
        self._is_set_up = True

    def tidy(self) -> None:
        self._database.tidy()

    def exists(self) -> bool:
        return self._database.version_of("journal") is not None

    def is_closed(self) -> bool:
        return self._database.closed

    def close(self) -> None:
        self._database.close()

    @property
    def presence(self) -> Database:
        return self.database

    def acquire(self, lease: Lease, replacing: str | None, time: int) -> str | None:
        parameters = (_text(lease.name), lease.owner, time, lease.graph, lease.kind, replacing or "")
        while not (outcome := self.database.run(statements.ACQUIRE, parameters))[1]:
            for (owner,) in self.database.query(
                "SELECT owner FROM {prefix}threads WHERE name = ?", (lease.name,)
            ):
                if owner:
                    return str(owner)
        if outcome[0]:  # `xmax` is 0 in a row that was inserted, not updated.
            lease.is_empty, lease.may_be_foreign = outcome[0][0]
        return None

    def set_parked(self, lease: Lease, parked: bool) -> None:
        sql = "UPDATE {prefix}threads SET parked = ? WHERE name = ? AND owner = ? AND {commit_mode}"
        if not self.database.execute(sql, (int(parked), lease.name, lease.owner), sync=parked):
            raise taken(lease.name)

    def release(self, lease: Lease, ending: Ending | None) -> None:
        database, mine = self.database, (lease.name, lease.owner)
        if ending and database.execute(statements.END_IF_WRITTEN, _end_fields(lease, ending), True):
            return self._tidy_after(lease)
        where = "WHERE name = ? AND owner = ? AND {commit_mode}"
        if not database.execute(f"DELETE FROM {{prefix}}threads {where} AND NOT {statements.HAS_LOG}", mine):
            database.execute(f"UPDATE {{prefix}}threads SET owner = NULL, parked = 0 {where}", mine)
        if ending:
            self._refuse_if_lost(lease)

    def append_and_release(
        self, lease: Lease, log: int, first: int, rows: Sequence[bytes], ending: Ending
    ) -> bool:
        if len(rows) > _ROWS_IN_A_STATEMENT:
            return False
        database, values, end = self._database, _sealed(lease, log, first, rows), _end_fields(lease, ending)

        def in_turn(query: Query) -> int:
            query(statements.END, end)
            ((has_ended,),) = query("SELECT changes()")
            if has_ended:
                query(statements.insert(len(rows)), values)
            return int(has_ended)

        if database.nests_writes:
            written = database.execute(statements.append_and_end(len(rows)), (*end, *values), True)
        else:
            written = database.transaction(in_turn, True)
        if written:  # If not, it had landed before its connection broke, or `append` will say why not.
            self._tidy_after(lease)
        return bool(written)

    def _tidy_after(self, lease: Lease) -> None:
        if lease.appends >= _LONG_RUN:
            self._database.tidy()

    def create_log(self, lease: Lease, ns: str, anchor: Anchor | None) -> int:
        query, lease.is_empty = self.database.query, False
        returned, is_new = self.database.run(statements.CREATE_LOG, _log_fields(lease, ns, 0, anchor))
        for (log,) in returned or query(statements.FIND_LOG, (lease.name, ns)):
            if not is_new:
                query(statements.ANCHOR_LOG, (*(anchor or (None, None)), log, lease.name, lease.owner))
            return int(log)
        raise taken(lease.name)

    def start_log(
        self, lease: Lease, ns: str, anchor: Anchor | None, rows: Sequence[bytes], sync: bool
    ) -> int:
        database, lease.is_empty = self.database, False
        fields = _log_fields(lease, ns, 0, anchor)

        def in_turn(query: Query) -> Rows:
            query(statements.CREATE_LOG, fields)
            ((is_made, log),) = query("SELECT changes(), last_insert_rowid()")
            if not is_made:
                return []
            query(statements.insert(len(rows)), _sealed(lease, log, 1, rows))
            return [(log * SPAN + len(rows),)]

        if len(rows) <= _ROWS_IN_A_STATEMENT:
            if database.nests_writes:
                values = (*fields, *_sealed(lease, 0, 1, rows), lease.last_write, lease.last_write)
                keys = database.query(statements.start_log(len(rows)), values, sync)
            else:
                keys = database.transaction(in_turn, sync)
            if keys:
                lease.last_write = max(keys)[0]
                lease.appends += 1
                return int(lease.last_write // SPAN)
        # If that wrote nothing, it had landed before its connection broke, or these steps will say why not.
        return super().start_log(lease, ns, anchor, rows, sync)

    def append(self, lease: Lease, log: int, first: int, rows: Sequence[bytes], sync: bool) -> None:
        database, values = self._database, _sealed(lease, log, first, rows)
        fence: tuple[Any, ...] = (lease.name, lease.owner)
        if database.may_forget:
            fence += (lease.last_write, lease.last_write)
        if len(rows) <= _ROWS_IN_A_STATEMENT:
            added = database.execute(
                statements.append(len(rows), database.may_forget), (*values, *fence), sync
            )
        else:
            database.transaction(partial(_append_in_parts, values=values, fence=fence), sync)
            added = 0  # Unknown, so the rows are read back.
        # A write that is repeated, because its connection broke, may find that it had landed.
        if added != len(rows) and [row for _, row in self.read(log, first, len(rows), True)] != list(rows):
            self._refuse_if_lost(lease)
            raise (written_twice if database.query(statements.OWNED, fence[:2]) else taken)(lease.name)
        lease.last_write = values[-2]
        lease.appends += 1

    def _refuse_if_lost(self, lease: Lease) -> None:
        ((is_whole,),) = self.database.query(f"SELECT {statements.NOTHING_LOST}", (lease.last_write,) * 2)
        if not is_whole:
            raise StorageError(
                f"{self.database.name} no longer has the latest steps of thread {lease.name!r}: its server "
                "crashed before they were synced, or the thread was deleted. Resume the thread to go on "
                "from what is there."
            )

    def _fenced(self, lease: Lease, work: Callable[[Query], None]) -> None:
        def fenced_work(query: Query) -> None:
            if not query(statements.OWNED, (lease.name, lease.owner)):
                raise taken(lease.name)
            work(query)

        self.database.transaction(fenced_work, sync=True)

    def add_logs(self, lease: Lease, logs: Sequence[WholeLog]) -> None:
        def add(query: Query) -> None:
            for info, rows in logs:
                query(statements.CREATE_LOG, _log_fields(lease, info.ns, info.prunings, info.anchor))
                base = query(statements.FIND_LOG, (lease.name, info.ns))[0][0] * SPAN
                values = [field for number, row in rows for field in (base + number, seal(row, number))]
                _append_in_parts(query, values, (lease.name, lease.owner))

        lease.is_empty = False
        self._fenced(lease, add)

    def prune_log(self, lease: Lease, log: int, below: int, rows: Mapping[int, bytes]) -> None:
        def prune(query: Query) -> None:
            base = log * SPAN
            query("DELETE FROM {prefix}records WHERE id > ? AND id < ?", (base, base + below))
            for number, row in rows.items():
                query(
                    "INSERT INTO {prefix}records VALUES (?, ?) "
                    "ON CONFLICT (id) DO UPDATE SET body = excluded.body",
                    (base + number, seal(row, number)),
                )
            query("UPDATE {prefix}logs SET prunings = prunings + 1 WHERE id = ?", (log,))

        self._fenced(lease, prune)

    def drop_logs(self, lease: Lease, logs: Sequence[int]) -> None:
        def drop(query: Query) -> None:
            for log in logs:
                query("DELETE FROM {prefix}records WHERE id > ? AND id < ?", (log * SPAN, (log + 1) * SPAN))
                query("DELETE FROM {prefix}logs WHERE id = ?", (log,))

        self._fenced(lease, drop)

    def logs(self, thread: str, ns: str | None = None) -> list[LogInfo]:
        if ns is None:
            rows = self.database.query(statements.LOGS + " ORDER BY id", (_text(thread),))
        else:
            rows = self.database.query(statements.LOGS + " AND ns = ?", (_text(thread), _text(ns)))
        return [
            LogInfo(log, name, (last or 0) % SPAN, prunings, None if parent is None else (parent, number))
            for log, name, prunings, parent, number, last in rows
        ]

    def read(self, log: int, start: int, count: int, forward: bool = False) -> list[tuple[int, bytes]]:
        base = log * SPAN
        if forward:
            rows = self._database.query(statements.READ_FORWARD, (base + start, base + SPAN - 1, count))
        else:
            rows = self._database.query(statements.READ_BACKWARD, (base, base + start, count))
        return [(key - base, unseal(body, key - base)) for key, body in rows]

    def search(self, log: int, start: int, count: int, needles: Sequence[bytes]) -> list[tuple[int, bytes]]:
        base = log * SPAN
        rows = self._database.query(statements.search(len(needles)), (base, base + start, *needles, count))
        return [(key - base, unseal(body, key - base)) for key, body in rows]

    def tail(self, thread: str, ns: str, also: range | None) -> tuple[LogInfo, dict[int, bytes]] | None:
        if not self._is_set_up:
            self.set_up()
        thread, ns = _text(thread), ns and _text(ns)
        if also is None:
            found = self._database.query(self._tail, (thread, ns))
        else:
            first, last = also.start if also.start > 0 else 1, also.stop - 1 if also.stop < SPAN else 0
            found = self._database.query(self._tail_and_part, (thread, ns, thread, ns, first, last))
        if not found or found[0][0] is None:
            if not ns and (found or also is not None):
                self.refuse_foreign(thread)
            return None
        rows = {}
        for key, body, prunings, parent, anchor in found:  # noqa: B007
            number = key % SPAN
            rows[number] = unseal(body, number)
        last = max(rows) if len(rows) > 1 else number
        fields = key // SPAN, ns, last, prunings, None if parent is None else (parent, anchor)
        return tuple.__new__(LogInfo, fields), rows

    def watch(self, log: LogInfo, ending: Sequence[tuple[int, bytes]]) -> Callable[[], bool]:
        # Numbers alone would not do: after a crash, Postgres may hold other records under them.
        bodies = [(seal(row, number),) for number, row in ending]
        query, base = self._database.query, log.id * SPAN
        span = (base + ending[0][0], base + log.last + 1)
        return lambda: query(statements.BODIES, span) == bodies

    def thread(self, name: str) -> ThreadRow | None:
        rows = self.database.query(f"{statements.THREADS} name = ? AND {statements.HAS_LOG}", (_text(name),))
        return ThreadRow(*rows[0]) if rows else None

    def threads(self, offset: int = 0, status: str | None = None) -> Iterator[ThreadRow]:
        chosen = (
            statements.THREADS
            + statements.HAS_LOG
            + ("" if status is None else " AND (status = ? OR owner IS NOT NULL)")
        )
        order = " ORDER BY updated DESC, name DESC LIMIT ?"
        parameters = () if status is None else (status,)
        size = 64
        rows = self.database.query(chosen + order + " OFFSET ?", (*parameters, size, offset))
        while True:
            yield from map(ThreadRow._make, rows)
            if len(rows) < size:
                return
            last, size = ThreadRow._make(rows[-1]), min(4 * size, 4096)
            after = " AND (updated, name) < (?, ?)"
            rows = self.database.query(chosen + after + order, (*parameters, last.updated, last.name, size))

    def latest_threads(self, count: int, statuses: Sequence[str]) -> tuple[list[ThreadRow], int]:
        query = self.database.query
        for (time,) in query(statements.TIME_OF_NTH_LATEST, (count,)):
            rows = query(statements.latest_threads(len(statuses)), (time, *statuses))
            return [*map(ThreadRow._make, rows)], time
        return super().latest_threads(count, statuses)

    def foreign_table(self) -> str | None:
        """LangGraph's table of checkpoints, if the database has one."""
        return self._database.find_table("checkpoints", "checkpoint_ns", anywhere=True)

    def _is_foreign(self, name: str) -> bool:
        lookup = "SELECT 1 FROM {} WHERE thread_id = ? LIMIT 1".format
        if self._foreign_table:
            with suppress(StorageError):  # The table may have been dropped since.
                return bool(self._database.query(lookup(self._foreign_table), (name,)))
        table = self._foreign_table = self.foreign_table()
        return bool(table and self._database.query(lookup(table), (name,)))

    def refuse_foreign(self, name: str) -> None:
        if self._is_foreign(name):
            raise ForeignThreadError(
                f"Thread {name!r} exists only in LangGraph's tables in {self._database.name}. Copy it with "
                "wireloop.checkpoint.import_threads(langgraph_saver, wireloop_saver), or use a new thread_id."
            )


def _sealed(lease: Lease, log: int, number: int, rows: Sequence[bytes]) -> list[Any]:
    """The key and the body of each of `rows` in turn, the first of which has that `number`."""
    if number + len(rows) > SPAN:
        raise StorageError(f"Thread {lease.name!r} is full, at {SPAN:,} records. Go on in a new thread.")
    values: list[Any] = []
    for row in rows:
        if len(row) > _LARGEST_RECORD:
            raise StorageError(
                f"A step of thread {lease.name!r} takes {len(row):,} bytes, and the most is "
                f"{_LARGEST_RECORD:,}. Keep such data in a file, and its path in the state."
            )
        values += (log * SPAN + number, seal(row, number))
        number += 1
    return values


def _end_fields(lease: Lease, ending: Ending) -> tuple[Any, ...]:
    status, time, step, note = ending
    note = note and note.encode(errors="backslashreplace").decode().replace("\0", "\\0")
    mine = (lease.name, lease.owner, lease.last_write, lease.last_write)
    return (status, time, step, note, lease.graph, lease.kind, *mine)


def _append_in_parts(query: Query, values: list[Any], fence: tuple[Any, ...]) -> None:
    for start in range(0, len(values), 2 * _ROWS_IN_A_STATEMENT):
        part = values[start : start + 2 * _ROWS_IN_A_STATEMENT]
        query(statements.append(len(part) // 2, len(fence) > 2), (*part, *fence))


def _log_fields(lease: Lease, ns: str, prunings: int, anchor: Anchor | None) -> tuple[Any, ...]:
    return (lease.name, _text(ns), prunings, *(anchor or (None, None)), lease.name, lease.owner)


def _text(name: str) -> str:
    if "\0" in name or (not name.isascii() and name.encode(errors="replace").decode() != name):
        raise BadInputError(
            f"A thread id or node name cannot hold NUL or a lone surrogate, as {name!r} does."
        )
    return name


class SqlSaver(BaseCheckpointSaver):
    """What the SQLite and Postgres savers share. The tables are made on first use."""

    storage: SqlStorage

    def __init__(self, database: Database, serde: object) -> None:
        super().__init__(SqlStorage(database), serde=serde)
        self.database = database

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self.database.name}>"

    def setup(self) -> Any:
        """Make the tables now, if they are missing."""
        self.storage.set_up()


class AwaitedSetup(SqlSaver):
    """The `Async` savers differ from the others only in how they are opened."""

    async def setup(self) -> None:
        """Make the tables now, if they are missing."""
        await self._off_loop(self.storage.set_up)
