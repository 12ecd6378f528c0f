"""The store's table, in SQL that SQLite and Postgres share."""

import warnings
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from time import time_ns
from typing import Any

from wireloop.checkpoint.codec import dumps, thaw
from wireloop.checkpoint.database import Database, Query, Rows
from wireloop.checkpoint.packing import pack, unpack, unseal
from wireloop.store.base import IndexConfig
from wireloop.store.entries import EntryStore, Put
from wireloop.store.filters import Filter, Test, compile_filter
from wireloop.store.items import NO_LIMIT, PAYLOAD, Entry, Namespace, Value
from wireloop.store.summaries import WIDTH, encode, ranges, summarise

FORMAT = 1
MAX_NAME_BYTES = 2000
"""For an item's namespace and key together. Postgres cannot index much more."""
_FIRST_LOOK = 4
_TAG = pack("$")
"""The codec marks with this whatever is not plain data."""

# Names are bytes, so that they sort alike everywhere and may hold any character. Times are in microseconds.
_TABLES = (
    """CREATE TABLE {prefix}items (
        namespace {blob} NOT NULL, name {blob} NOT NULL, created BIGINT NOT NULL, updated BIGINT NOT NULL,
        summary {blob}, value {blob} NOT NULL, vectors {blob}, PRIMARY KEY (namespace, name)
    )""",
    "CREATE INDEX wireloop_items_by_time ON {prefix}items (namespace, updated)",
)
_PUT = """
    INSERT INTO {prefix}items SELECT ?, ?, ?, ?, ?, ?, ? WHERE {commit_mode} ON CONFLICT (namespace, name)
    DO UPDATE SET updated = excluded.updated, summary = excluded.summary,
        value = excluded.value, vectors = excluded.vectors"""
_DELETE = "DELETE FROM {prefix}items WHERE namespace = ? AND name = ? AND {commit_mode}"
_SELECT = "SELECT namespace, name, value, created, updated, NULL FROM {prefix}items WHERE "
_GET = _SELECT + "namespace = ? AND name = ?"
_SCAN = _SELECT + "namespace >= ? AND namespace < ?"
_SCAN_WITH_VECTORS = _SCAN.replace("NULL", "vectors")
# One step through the index for each namespace, where DISTINCT would read an entry for each item.
_NAMESPACES = """
    SELECT namespace FROM (
        WITH RECURSIVE found (namespace) AS (
            SELECT (SELECT namespace FROM {prefix}items WHERE namespace >= ? ORDER BY namespace LIMIT 1)
            UNION ALL
            SELECT (
                SELECT namespace FROM {prefix}items WHERE namespace > found.namespace
                ORDER BY namespace LIMIT 1
            ) FROM found WHERE found.namespace < ?
        ) SELECT namespace FROM found
    ) AS namespaces WHERE namespace < ?"""


class SqlStore(EntryStore):
    """Values come back exactly, or `put` refuses them. A search lists the most recently put first."""

    _place_in_summary: str
    """SQL for where the bytes of a parameter begin in the column `summary`; 0 if they are not there."""

    def __init__(self, database: Database, index: IndexConfig | None, ttl: None) -> None:
        super().__init__(index=index, ttl=ttl)
        self._database = database
        self._has_tables = False
        self.blocking = database.blocking

    def setup(self) -> Any:
        """Create the table if it is missing. The first use of the store does so too."""
        self._create_tables()

    def _create_tables(self) -> None:
        database = self._database
        database.create_tables("store", FORMAT, _TABLES)
        self._has_tables = True
        if not database.query("SELECT 1 FROM {prefix}items LIMIT 1"):
            theirs = database.find_table("store", "prefix", anywhere=True)
            if theirs and database.query(f"SELECT 1 FROM {theirs} LIMIT 1"):
                warnings.warn(
                    f"{database.name} holds the items of a LangGraph store, which wireloop's store does not "
                    "read. Copy them with wireloop.store.import_items(langgraph_store, this_store).",
                    stacklevel=1,
                )

    def _query(self, sql: str, parameters: Sequence[Any], sync: bool = False) -> Rows:
        if not self._has_tables:
            self._create_tables()
        return self._database.query(sql, parameters, sync)

    def _payload_of(self, value: Value) -> bytes:
        return dumps(value)

    def _value_of(self, payload: bytes) -> Value:
        tree: Value = unpack(unseal(payload))
        return thaw(tree) if _TAG in payload else tree

    def _keep(self, namespace: Namespace, key: str, payload: bytes | None, vectors: bytes | None) -> None:
        self._query(*_statement(namespace, key, payload, vectors), sync=True)

    def _keep_all(self, puts: list[Put]) -> None:
        if len(puts) == 1:  # A statement on its own takes fewer round trips.
            return self._keep(*puts[0])
        # In one order, so that two batches cannot deadlock.
        statements = sorted([_statement(*put) for put in puts], key=lambda statement: statement[1][:2])

        def run_all(query: Query) -> None:
            for statement in statements:
                query(*statement)

        if not self._has_tables:
            self._create_tables()
        self._database.transaction(run_all, sync=True)

    def _find(self, namespace: Namespace, key: str) -> Entry | None:
        rows = self._query(_GET, (_path(namespace), encode(key)))
        return _entry(rows[0]) if rows else None

    def _scan(self, prefix: Namespace, filter: Filter | None, count: int | None) -> Iterator[Entry]:
        passes = compile_filter(filter) if filter else None
        sql = _SCAN_WITH_VECTORS if count is None else _SCAN
        parameters: list[Any] = [*_bounds(prefix)]
        for marker, least, greatest in ranges(filter or {}):
            rank = f"substr(summary, NULLIF({self._place_in_summary}, 0) + {len(marker)}, {WIDTH})"
            sql += f" AND (summary IS NULL OR {rank} BETWEEN ? AND ?)"
            parameters += marker, least, greatest
        sql += " ORDER BY updated DESC, namespace, name"
        if count is None:
            rows = self._query(sql, parameters)
            return map(_entry, rows if passes is None else self._passing(rows, passes))
        sql += " LIMIT ?"
        if passes is None:
            return map(_entry, self._query(sql, [*parameters, count]))
        # Most filters are content with the newest rows, which spares the database a sort of them all.
        for limit in (min(count * _FIRST_LOOK, NO_LIMIT), NO_LIMIT):
            rows = self._query(sql, [*parameters, limit])
            found = [*islice(self._passing(rows, passes), count)]
            if len(found) == count or len(rows) < limit:
                break
        return map(_entry, found)

    def _passing(self, rows: Rows, passes: Test) -> Iterator[tuple[Any, ...]]:
        return (row for row in rows if passes(self._value_of(row[PAYLOAD])))

    def _namespaces(self, prefix: Namespace) -> list[Namespace]:
        first, past = _bounds(prefix)
        return sorted([_labels(path) for (path,) in self._query(_NAMESPACES, (first, past, past))])

    def close(self) -> None:
        """Close the connections that this store opened."""
        self._database.close()


class AsyncSqlStore(SqlStore):
    async def setup(self) -> None:
        await self._off_loop(self._create_tables)


def _statement(
    namespace: Namespace, key: str, payload: bytes | None, vectors: bytes | None
) -> tuple[str, tuple[Any, ...]]:
    path, name = _path(namespace), encode(key)
    if payload is None:
        return _DELETE, (path, name)
    if len(path) + len(name) > MAX_NAME_BYTES:
        raise ValueError(
            f"The namespace and key of an item may take {MAX_NAME_BYTES} bytes, but {key!r:.60} and its "
            f"namespace take {len(path) + len(name)}. Use a hash of the text as the key."
        )
    now = time_ns() // 1000
    # What is not plain data, such as an enum, may equal anything, so its row is left to the filter.
    summary = None if _TAG in payload else summarise(unpack(unseal(payload)))
    return _PUT, (path, name, now, now, summary, payload, vectors)


def _path(namespace: Namespace) -> bytes:
    """Each label ends with a dot, so that ("user", "1") is no prefix of ("user", "10")."""
    return encode(".".join((*namespace, "")))


def _bounds(prefix: Namespace) -> tuple[bytes, bytes]:
    path = _path(prefix)
    return path, path + b"\xff"  # UTF-8 never has this byte.


@lru_cache(maxsize=1024)
def _labels(path: bytes) -> Namespace:
    return tuple(path.decode(errors="surrogatepass").split(".")[:-1])


def _entry(row: tuple[Any, ...]) -> Entry:
    path, name, payload, created, updated, vectors = row
    created_at = datetime.fromtimestamp(created / 1e6, UTC)
    updated_at = created_at if updated == created else datetime.fromtimestamp(updated / 1e6, UTC)
    return _labels(path), name.decode(errors="surrogatepass"), payload, created_at, updated_at, vectors
