"""The journal's three tables, in SQL that SQLite and Postgres share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from wireloop.checkpoint.base import BaseCheckpointSaver
from wireloop.checkpoint.database import Database, Query, Rows
from wireloop.checkpoint.errors import ForeignThreadError, StorageError
from wireloop.checkpoint.packing import seal, unseal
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

_SPAN = 1 << 30
"""A record's key is its log's id times this, plus its number. So an append touches no index but the key's."""
_ROWS_IN_A_STATEMENT = 200
_LONG_RUN = 128
_LARGEST_RECORD = 900_000_000
"""In bytes. Both databases refuse a gigabyte, and Postgres does so by hanging up."""

_TABLES = (
    """CREATE TABLE {prefix}threads (
        name TEXT PRIMARY KEY, owner TEXT, parked INTEGER NOT NULL, status TEXT NOT NULL,
        updated BIGINT NOT NULL, step BIGINT, graph TEXT NOT NULL, kind TEXT NOT NULL, note TEXT NOT NULL
    ) {clustered}""",
    "CREATE INDEX wireloop_threads_by_time ON {prefix}threads (updated, name)",
    """CREATE TABLE {prefix}logs (
        id {serial}, thread TEXT NOT NULL, ns TEXT NOT NULL, prunings INTEGER NOT NULL,
        anchor_ns TEXT, anchor_number BIGINT, UNIQUE (thread, ns)
    )""",
    "CREATE TABLE {prefix}records (id {key}, body {blob} NOT NULL)",
)

_OWNED = "SELECT 1 FROM {prefix}threads WHERE name = ? AND owner = ? {locked}"
# A Postgres server that crashes forgets commits that it had not synced. Nothing may be built on top of a gap.
_NOTHING_LOST = "(? = 0 OR EXISTS (SELECT 1 FROM {prefix}records WHERE id = ?))"
_HAS_LOG = "EXISTS (SELECT 1 FROM {prefix}logs WHERE thread = name)"
_THREADS = "SELECT name, owner, parked, status, updated, step, graph, kind, note FROM {prefix}threads WHERE "

# On one line, since SQLite reads what follows `returning` as a comment.
_SEES_FOREIGN_TABLE = (
    "EXISTS (SELECT 1 FROM pg_class WHERE relname = 'checkpoints' AND (pg_table_is_visible(oid) "
    "OR relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = old.tableoid)))"
)

_ACQUIRE = f"""
    INSERT INTO {{prefix}}threads AS old SELECT ?, ?, 0, 'crashed', ?, NULL, ?, ?, '' WHERE {{commit_mode}}
    ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, parked = 0, status = CASE
        WHEN old.owner IS NULL OR old.owner = excluded.owner THEN old.status
        WHEN old.parked = 1 THEN 'paused' ELSE 'crashed' END
    WHERE old.owner IS NULL OR old.parked = 1 OR old.owner IN (excluded.owner, ?)
    {{returning}} xmax = 0, {_SEES_FOREIGN_TABLE}"""
_END = f"""
    UPDATE {{prefix}}threads SET owner = NULL, parked = 0, status = ?, updated = ?, step = COALESCE(?, step),
        note = ?, graph = COALESCE(NULLIF(?, ''), graph), kind = COALESCE(NULLIF(?, ''), kind)
    WHERE name = ? AND owner = ? AND {_NOTHING_LOST} AND {_HAS_LOG} AND {{commit_mode}}"""
_IN_LOG = f"record.id > log.id * {_SPAN} AND record.id < (log.id + 1) * {_SPAN}"
_LOGS = f"""
    SELECT id, ns, prunings, anchor_ns, anchor_number, (
        SELECT MAX(record.id) FROM {{prefix}}records AS record WHERE {_IN_LOG})
    FROM {{prefix}}logs AS log WHERE thread = ?"""
# A head and its parent. Where a second trip costs more, also enough for the records of a pause.
_TAIL = f"""
    SELECT record.id, body, prunings, anchor_ns, anchor_number
    FROM {{prefix}}logs AS log, {{prefix}}records AS record
    WHERE thread = ? AND ns = ? AND {_IN_LOG} ORDER BY record.id DESC LIMIT 2"""
# Postgres would sort the whole log to apply a LIMIT to a plain join.
_LATERAL_TAIL = f"""
    SELECT record.id, body, prunings, anchor_ns, anchor_number
    FROM (SELECT * FROM {{prefix}}logs WHERE thread = ? AND ns = ?) AS log, LATERAL (
        SELECT * FROM {{prefix}}records AS record WHERE {_IN_LOG} ORDER BY record.id DESC LIMIT 6
    ) AS record"""
_CREATE_LOG = f"""
    INSERT INTO {{prefix}}logs (thread, ns, prunings, anchor_ns, anchor_number)
    SELECT ?, ?, ?, ?, CAST(? AS BIGINT) WHERE EXISTS ({_OWNED}) AND {{commit_mode}}
    ON CONFLICT DO NOTHING {{returning}} id"""
_FIND_LOG = "SELECT id FROM {prefix}logs WHERE thread = ? AND ns = ?"
_READ = "SELECT id, body FROM {prefix}records WHERE id BETWEEN ? AND ? ORDER BY id"
_BODIES = "SELECT body FROM {prefix}records WHERE id BETWEEN ? AND ? ORDER BY id"
_READ_FORWARD, _READ_BACKWARD = f"{_READ} LIMIT ?", f"{_READ} DESC LIMIT ?"


def _pairs(rows: int) -> str:
    return "SELECT ?, ?" if rows == 1 else f"SELECT * FROM (VALUES {', '.join(['(?, ?)'] * rows)}) AS new"


@cache
def _insert_statement(rows: int) -> str:
    return f"INSERT INTO {{prefix}}records {_pairs(rows)}"


@cache
def _append_statement(rows: int, checks_for_loss: bool) -> str:
    intact = f"AND {_NOTHING_LOST}" if checks_for_loss else ""
    return (
        f"INSERT INTO {{prefix}}records {_pairs(rows)} WHERE EXISTS ({_OWNED}) {intact} AND {{commit_mode}} "
        "ON CONFLICT DO NOTHING"
    )


@cache
def _start_statement(rows: int) -> str:
    return f"""
        WITH log AS ({_CREATE_LOG}), first (number, body) AS ({_pairs(rows)})
        INSERT INTO {{prefix}}records SELECT log.id * {_SPAN} + number, body FROM log, first
        WHERE {_NOTHING_LOST} ON CONFLICT DO NOTHING RETURNING id"""


@cache
def _ending_statement(rows: int) -> str:
    return f"""
        WITH ended AS ({_END} RETURNING 1)
        INSERT INTO {{prefix}}records {_pairs(rows)} WHERE EXISTS (SELECT 1 FROM ended)"""


class SqlStorage(Storage):
    joins_release = True

    def __init__(self, database: Database) -> None:
        self.blocking = database.blocking
        self._database = database
        self._is_set_up = False
        self._foreign_table: str | None = None

    @property
    def database(self) -> Database:
        """The database, with the journal's tables in it."""
        if not self._is_set_up:
            self.set_up()
        return self._database

    def set_up(self) -> None:
        self._database.create_tables("journal", FORMAT, _TABLES)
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
        while not (outcome := self.database.run(_ACQUIRE, parameters))[1]:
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
        if ending and database.execute(_END, _end_fields(lease, ending), True):
            return self._tidy_after(lease)
        where = "WHERE name = ? AND owner = ? AND {commit_mode}"
        if not database.execute(f"DELETE FROM {{prefix}}threads {where} AND NOT {_HAS_LOG}", mine):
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
            query(_END, end)
            ((has_ended,),) = query("SELECT changes()")
            if has_ended:
                query(_insert_statement(len(rows)), values)
            return int(has_ended)

        if database.nests_writes:
            written = database.execute(_ending_statement(len(rows)), (*end, *values), True)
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
        for (log,) in query(_CREATE_LOG, _log_fields(lease, ns, 0, anchor)) or query(
            _FIND_LOG, (lease.name, ns)
        ):
            return int(log)
        raise taken(lease.name)

    def start_log(
        self, lease: Lease, ns: str, anchor: Anchor | None, rows: Sequence[bytes], sync: bool
    ) -> int:
        database, lease.is_empty = self.database, False
        fields = _log_fields(lease, ns, 0, anchor)

        def in_turn(query: Query) -> Rows:
            query(_CREATE_LOG, fields)
            ((is_made, log),) = query("SELECT changes(), last_insert_rowid()")
            if not is_made:
                return []
            query(_insert_statement(len(rows)), _sealed(lease, log, 1, rows))
            return [(log * _SPAN + len(rows),)]

        if len(rows) <= _ROWS_IN_A_STATEMENT:
            if database.nests_writes:
                values = (*fields, *_sealed(lease, 0, 1, rows), lease.last_write, lease.last_write)
                keys = database.query(_start_statement(len(rows)), values, sync)
            else:
                keys = database.transaction(in_turn, sync)
            if keys:
                lease.last_write = max(keys)[0]
                lease.appends += 1
                return int(lease.last_write // _SPAN)
        # If that wrote nothing, it had landed before its connection broke, or these steps will say why not.
        return super().start_log(lease, ns, anchor, rows, sync)

    def append(self, lease: Lease, log: int, first: int, rows: Sequence[bytes], sync: bool) -> None:
        database, values = self._database, _sealed(lease, log, first, rows)
        fence: tuple[Any, ...] = (lease.name, lease.owner)
        if database.may_forget:
            fence += (lease.last_write, lease.last_write)
        if len(rows) <= _ROWS_IN_A_STATEMENT:
            added = database.run(_append_statement(len(rows), database.may_forget), (*values, *fence), sync)[
                1
            ]
        else:
            database.transaction(partial(_append_in_parts, values=values, fence=fence), sync)
            added = 0  # Unknown, so the rows are read back.
        # A write that is repeated, because its connection broke, may find that it had landed.
        if added != len(rows) and [row for _, row in self.read(log, first, len(rows), True)] != list(rows):
            self._refuse_if_lost(lease)
            raise (written_twice if database.query(_OWNED, fence[:2]) else taken)(lease.name)
        lease.last_write = values[-2]
        lease.appends += 1

    def _refuse_if_lost(self, lease: Lease) -> None:
        if not self.database.query(f"SELECT {_NOTHING_LOST}", (lease.last_write, lease.last_write))[0][0]:
            raise StorageError(
                f"{self.database.name} no longer has the latest steps of thread {lease.name!r}: its server "
                "crashed before they were synced, or the thread was deleted. Resume the thread to go on "
                "from what is there."
            )

    def _fenced(self, lease: Lease, work: Callable[[Query], None]) -> None:
        def fenced_work(query: Query) -> None:
            if not query(_OWNED, (lease.name, lease.owner)):
                raise taken(lease.name)
            work(query)

        self.database.transaction(fenced_work, sync=True)

    def add_logs(self, lease: Lease, logs: Sequence[WholeLog]) -> None:
        def add(query: Query) -> None:
            for info, rows in logs:
                query(_CREATE_LOG, _log_fields(lease, info.ns, info.prunings, info.anchor))
                base = query(_FIND_LOG, (lease.name, info.ns))[0][0] * _SPAN
                values = [field for number, row in rows for field in (base + number, seal(row, number))]
                _append_in_parts(query, values, (lease.name, lease.owner))

        lease.is_empty = False
        self._fenced(lease, add)

    def prune_log(self, lease: Lease, log: int, below: int, rows: Mapping[int, bytes]) -> None:
        def prune(query: Query) -> None:
            base = log * _SPAN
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
                query("DELETE FROM {prefix}records WHERE id > ? AND id < ?", (log * _SPAN, (log + 1) * _SPAN))
                query("DELETE FROM {prefix}logs WHERE id = ?", (log,))

        self._fenced(lease, drop)

    def logs(self, thread: str, ns: str | None = None) -> list[LogInfo]:
        if ns is None:
            rows = self.database.query(_LOGS + " ORDER BY id", (_text(thread),))
        else:
            rows = self.database.query(_LOGS + " AND ns = ?", (_text(thread), _text(ns)))
        return [
            LogInfo(log, name, (last or 0) % _SPAN, prunings, None if parent is None else (parent, number))
            for log, name, prunings, parent, number, last in rows
        ]

    def read(self, log: int, start: int, count: int, forward: bool = False) -> list[tuple[int, bytes]]:
        base = log * _SPAN
        if forward:
            rows = self._database.query(_READ_FORWARD, (base + start, base + _SPAN - 1, count))
        else:
            rows = self._database.query(_READ_BACKWARD, (base, base + start, count))
        return [(key - base, unseal(body, key - base)) for key, body in rows]

    def tail(self, thread: str, ns: str) -> tuple[LogInfo, dict[int, bytes]] | None:
        database = self.database
        found = database.query(
            _LATERAL_TAIL if database.joins_laterally else _TAIL, (_text(thread), ns and _text(ns))
        )
        if not found:
            return None
        rows = {}
        for row in found:
            number = row[0] % _SPAN
            rows[number] = unseal(row[1], number)
        key, _, prunings, parent, anchor = row
        fields = key // _SPAN, ns, max(rows), prunings, None if parent is None else (parent, anchor)
        return tuple.__new__(LogInfo, fields), rows

    def watch(self, log: LogInfo, ending: Sequence[tuple[int, bytes]]) -> Callable[[], bool]:
        # Numbers alone would not do: after a crash, Postgres may hold other records under them.
        bodies = [(seal(row, number),) for number, row in ending]
        query, base = self._database.query, log.id * _SPAN
        span = (base + ending[0][0], base + log.last + 1)
        return lambda: query(_BODIES, span) == bodies

    def thread(self, name: str) -> ThreadRow | None:
        rows = self.database.query(f"{_THREADS} name = ? AND {_HAS_LOG}", (_text(name),))
        return ThreadRow(*rows[0]) if rows else None

    def threads(self, offset: int = 0, status: str | None = None) -> Iterator[ThreadRow]:
        chosen = _THREADS + _HAS_LOG + ("" if status is None else " AND (status = ? OR owner IS NOT NULL)")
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
    if number + len(rows) > _SPAN:
        raise StorageError(f"Thread {lease.name!r} is full, at {_SPAN:,} records. Go on in a new thread.")
    values: list[Any] = []
    for row in rows:
        if len(row) > _LARGEST_RECORD:
            raise StorageError(
                f"A step of thread {lease.name!r} takes {len(row):,} bytes, and the most is "
                f"{_LARGEST_RECORD:,}. Keep such data in a file, and its path in the state."
            )
        values += (log * _SPAN + number, seal(row, number))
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
        query(_append_statement(len(part) // 2, len(fence) > 2), (*part, *fence))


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
