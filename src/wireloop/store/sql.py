"""The store's table, in SQL that SQLite and Postgres share."""

import warnings
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from time import time_ns
from typing import Any

from wireloop.checkpoint.codec import dumps, loads
from wireloop.checkpoint.database import Database, Rows
from wireloop.checkpoint.packing import pack
from wireloop.store.base import BaseStore, IndexConfig
from wireloop.store.filters import Filter, compile_filter
from wireloop.store.items import PAYLOAD, Entry, Namespace, Value

FORMAT = 1
MAX_NAME_BYTES = 2000
"""For an item's namespace and key together. Postgres cannot index much more."""

# Names are bytes, so that they sort alike everywhere and may hold any character. Times are in microseconds.
_TABLES = (
    """CREATE TABLE {prefix}items (
        namespace {blob} NOT NULL, name {blob} NOT NULL, created BIGINT NOT NULL, updated BIGINT NOT NULL,
        value {blob} NOT NULL, vectors {blob}, PRIMARY KEY (namespace, name)
    )""",
    "CREATE INDEX wireloop_items_by_time ON {prefix}items (namespace, updated)",
)
_PUT = """
    INSERT INTO {prefix}items SELECT ?, ?, ?, ?, ?, ? WHERE {commit_mode} ON CONFLICT (namespace, name)
    DO UPDATE SET updated = excluded.updated, value = excluded.value, vectors = excluded.vectors"""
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


class SqlStore(BaseStore):
    """Values come back exactly, or `put` refuses them. A search lists the most recently put first."""

    _value_contains: str
    """The condition that the column `value` holds the bytes of a parameter."""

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
        return loads(payload)  # type: ignore[no-any-return]

    def _keep(self, namespace: Namespace, key: str, payload: bytes | None, vectors: bytes | None) -> None:
        path, name = _path(namespace), _encode(key)
        if payload is None:
            self._query(_DELETE, (path, name), sync=True)
            return
        if len(path) + len(name) > MAX_NAME_BYTES:
            raise ValueError(
                f"The namespace and key of an item may take {MAX_NAME_BYTES} bytes, but {key!r:.60} and its "
                f"namespace take {len(path) + len(name)}. Use a hash of the text as the key."
            )
        now = time_ns() // 1000
        self._query(_PUT, (path, name, now, now, payload, vectors), sync=True)

    def _find(self, namespace: Namespace, key: str) -> Entry | None:
        rows = self._query(_GET, (_path(namespace), _encode(key)))
        return _entry(rows[0]) if rows else None

    def _scan(self, prefix: Namespace, filter: Filter | None, count: int | None) -> Iterator[Entry]:
        passes = compile_filter(filter) if filter else None
        sql = _SCAN_WITH_VECTORS if count is None else _SCAN
        parameters: list[Any] = [*_bounds(prefix)]
        for needles in _needles(filter or {}):
            sql += f" AND ({' OR '.join([self._value_contains] * len(needles))})"
            parameters += needles
        sql += " ORDER BY updated DESC, namespace, name"
        if passes is None and count is not None:
            sql += " LIMIT ?"
            parameters.append(count)
        rows = self._query(sql, parameters)
        return (_entry(row) for row in rows if passes is None or passes(loads(row[PAYLOAD])))

    def _namespaces(self, prefix: Namespace) -> list[Namespace]:
        first, past = _bounds(prefix)
        return [_labels(path) for (path,) in self._query(_NAMESPACES, (first, past, past))]

    def close(self) -> None:
        """Close the connections that this store opened."""
        self._database.close()


class AsyncSqlStore(SqlStore):
    async def setup(self) -> None:
        await self._off_loop(self._create_tables)


def _needles(filter: Filter) -> Iterator[list[bytes]]:
    """For each field that must equal a text or a number, byte strings of which a passing value holds one.

    With these the database drops most rows unread; the filter itself still decides on the rest.
    """
    for name, wanted in filter.items():
        if isinstance(wanted, dict):
            wanted = wanted.get("$eq")
        if type(wanted) is str:
            equals = [wanted]
        elif type(wanted) in (int, float, bool) and abs(wanted) < 2**53:
            forms: list[Any] = [int(wanted), float(wanted), -float(wanted), bool(wanted)]
            equals = [form for form in forms if form == wanted]
        else:
            continue
        if type(name) is str:
            # The codec marks with "$" whatever is not plain data, such as an enum, which may be equal too.
            yield [*(pack(name) + pack(equal) for equal in equals), pack("$")]


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _path(namespace: Namespace) -> bytes:
    """Each label ends with a dot, so that ("user", "1") is no prefix of ("user", "10")."""
    return _encode(".".join((*namespace, "")))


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
